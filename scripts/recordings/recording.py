"""One recorded exchange with Azure."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Recording:
    name: str
    method: str
    url: str
    request: Any
    status: int
    response: Any

    @classmethod
    def load(cls, file: Path) -> Self:
        """Raises ValueError for a file that is no recording."""
        match json.loads(file.read_text(encoding="utf-8")):
            case {"method": str(method), "url": str(url), "status": int(status), "response": response, **rest}:
                return cls(file.name, method.upper(), url, rest.get("request"), status, response)
        raise ValueError("it needs `method`, `url`, `status` and `response`")

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.url).path).rstrip("/")

    @property
    def code(self) -> str | None:
        return error_code(self.status, self.response)

    @property
    def objects(self) -> list[Any]:
        """What a success shows: the entries of a list, or the one object."""
        if self.status >= 300 or not self.response:
            return []
        return self.response["value"] if isinstance(self.response.get("value"), list) else [self.response]


def error_code(status: int, reply: Any) -> str | None:
    """The inner code where there is one."""
    if status < 300 or not isinstance(reply, dict):
        return None
    error = reply.get("error", reply)
    return (error.get("innererror") or error).get("code")
