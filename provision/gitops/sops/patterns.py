"""`path_regex` in Go's syntax, matched in linear time."""

from functools import lru_cache
from typing import Any

import re2

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


def why_bad_regex(text: str) -> str | None:
    """One sentence, or None if sops takes it."""
    if not text:
        return "It is empty."
    try:
        _compiled(text)
    except UnicodeEncodeError:
        return "It is not valid UTF-8."
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        return f"It is not a regular expression in Go's syntax (no globs, lookaround or backreferences): {reason}."
    if r"\C" in text.replace("\\\\", "") and r"\Q" not in text:
        return r"It holds \C, which Go's regular expressions lack."
    return None


def matches(pattern: str, path: str) -> bool:
    # A file name need not be UTF-8.
    return _compiled(pattern).search(path.encode(errors="replace")) is not None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _OPTIONS)
