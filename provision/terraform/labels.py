"""Names for blocks, locals and files that are valid and not yet in use."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count


def slug(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = "_".join(re.findall(r"[a-z0-9]+", plain.lower())) or "this"
    return f"_{words}" if words[0].isdigit() else words


class Names:
    def __init__(self, in_use: Iterable[str]) -> None:
        self._in_use = set(in_use)
        self._numbers: dict[tuple[str, str], Iterator[int]] = {}

    def label(self, name: str, prefix: str = "") -> str:
        """The result starts with `prefix`, which keeps apart what Terraform keeps apart."""
        return self._claim(prefix + slug(name), "_", "")

    def file(self, name: str) -> str:
        # With hyphens, a name can never end in `_override.tf`, which Terraform would merge into other blocks.
        return self._claim(slug(name).replace("_", "-"), "-", ".tf")

    def _claim(self, stem: str, joint: str, ending: str) -> str:
        # It goes on from the last number: a thousand credentials may all be called `app`.
        numbers = self._numbers.setdefault((stem, ending), count(1))
        candidates = (f"{stem}{joint}{number}{ending}" if number > 1 else stem + ending for number in numbers)
        name = next(candidate for candidate in candidates if candidate not in self._in_use)
        self._in_use.add(name)
        return name
