"""How slow work says what it is doing."""

from contextlib import AbstractContextManager
from typing import Protocol


class Progress(Protocol):
    def working(self, what: str) -> AbstractContextManager[None]: ...

    def waiting(self, what: str) -> AbstractContextManager[None]: ...

    def done(self, what: str) -> None: ...
