"""`path_regex` in Go's syntax, matched in linear time."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import re2

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_SET_OPTIONS = re2.Options()
_SET_OPTIONS.log_errors = False
_SET_OPTIONS.max_mem = 256 << 20


class PatternSet:
    """Tries a path on many patterns at once, and remembers the answers."""

    def __init__(self, patterns: Iterable[str]) -> None:
        """Raises ValueError if they are too large together."""
        self._patterns = list(dict.fromkeys(patterns))
        self._set = re2.Set.SearchSet(_SET_OPTIONS)
        try:
            for pattern in self._patterns:
                self._set.Add(pattern.encode())
            self._set.Compile()
        except re2.error as error:
            raise ValueError("The patterns are too large to be matched together.") from error
        self._by_path: dict[str, frozenset[str]] = {}
        self._by_folder: dict[tuple[str, tuple[str, ...]], frozenset[str]] = {}

    def __contains__(self, pattern: str) -> bool:
        return pattern in self._patterns

    def matching(self, path: str) -> frozenset[str]:
        if path not in self._by_path:
            found = self._set.Match(path.encode(errors="replace")) or ()
            self._by_path[path] = frozenset(self._patterns[index] for index in found)
        return self._by_path[path]

    def matching_any(self, folder: str, names: tuple[str, ...]) -> frozenset[str]:
        """The patterns that match one of these names in that folder."""
        if (folder, names) not in self._by_folder:
            self._by_folder[folder, names] = frozenset().union(*(self.matching(folder + name) for name in names))
        return self._by_folder[folder, names]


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


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _OPTIONS)
