"""How slow work says what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Progress(Protocol):
    def working(self, what: str) -> AbstractContextManager[None]: ...

    def waiting(self, what: str) -> AbstractContextManager[None]: ...

    def counting(self, what: str, total: int) -> AbstractContextManager[Callable[[], None]]: ...

    def done(self, what: str) -> None: ...
