"""Moves keys to their newest version wherever a configuration names them: in the text, and in plain values."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from provision.gitops.sops.config import AZURE, key_in_group, key_in_value
from provision.gitops.sops.keys import KeyUrl
from provision.gitops.sops.source import comma_list, mappings, plain
from provision.gitops.sops.splice import Splice, Splicer
from provision.model.yaml_nodes import entries, line_of

_URL = re.compile(r"""https://[^\s,"'\\]+""")


class Versions:
    def __init__(self, keys: Iterable[KeyUrl]) -> None:
        self._newest = {key.recipient: key for key in keys if key.version}

    def outdated(self, root: Node) -> dict[KeyUrl, int]:
        """The keys that have another version there, each with the first such line."""
        found: dict[KeyUrl, int] = {}
        for node in _entries(root):
            value = plain(node)
            for entry in comma_list(value) if isinstance(value, str) else [value]:
                if newer := self._newer(key_in_value(entry)):
                    found.setdefault(newer, line_of(node))
        return found

    def move_splices(self, splicer: Splicer, root: Node) -> Iterator[Splice]:
        for node in _entries(root):
            if isinstance(node, MappingNode) and (newer := self._newer(key_in_group(node))):
                version = entries(node)["version"].value
                start = splicer.text.rfind(version.value.strip(), *splicer.span(version))
                if start >= 0:
                    yield Splice(start, start + len(version.value.strip()), newer.version)
            elif isinstance(node, ScalarNode) and node.value:
                urls = _URL.finditer(splicer.text, *splicer.span(node))
                yield from (Splice(*url.span(), moved) for url in urls if (moved := self._moved_url(url[0])) != url[0])

    def moved(self, value: Any, azure: bool = False) -> Any:
        if isinstance(value, list):
            return [self.moved(item, azure) for item in value]
        if not isinstance(value, dict):
            return ",".join(map(self._moved_url, comma_list(value))) if azure and value else value
        if azure and (newer := self._newer(key_in_value(value))):
            return value | {"version": newer.version}
        return {name: self.moved(item, name == AZURE) for name, item in value.items()}

    def repeat_splices(self, splicer: Splicer, root: Node) -> Iterator[Splice]:
        for node in _fields(root):
            if isinstance(node, SequenceNode):
                yield from (splice for at in self._repeats(plain(node)) for splice in splicer.remove_item(node, at))
            elif isinstance(node, ScalarNode):
                urls = list(_URL.finditer(splicer.text, *splicer.span(node)))
                yield from (
                    Splice(urls[at - 1].end(), urls[at].end(), "") for at in self._repeats([u[0] for u in urls])
                )

    def without_repeats(self, value: Any, azure: bool = False) -> Any:
        if isinstance(value, dict):
            return {name: self.without_repeats(item, name == AZURE) for name, item in value.items()}
        if isinstance(value, list):
            repeats = self._repeats(value) if azure else []
            return [self.without_repeats(item) for at, item in enumerate(value) if at not in repeats]
        return ",".join(self.without_repeats(comma_list(value), azure)) if azure and value else value

    def _newer(self, found: KeyUrl | None) -> KeyUrl | None:
        newest = self._newest.get(found.recipient) if found and found.version else None
        return newest if found and newest and not newest.same_version(found) else None

    def _moved_url(self, url: str) -> str:
        newer = self._newer(KeyUrl.parse(url))
        return f"{url.rpartition('/')[0]}/{newer.version}" if newer else url

    def _repeats(self, items: list[Any]) -> list[int]:
        seen, repeats = set(), []
        for at, found in enumerate(map(key_in_value, items)):
            if found and (newest := self._newest.get(found.recipient)) and newest.same_version(found):
                if newest in seen:
                    repeats.append(at)
                seen.add(newest)
        return repeats


def _fields(root: Node) -> Iterator[Node]:
    return (entry.value for mapping in mappings(root) if (entry := entries(mapping).get(AZURE)))


def _entries(root: Node) -> Iterator[Node]:
    for node in _fields(root):
        yield from node.value if isinstance(node, SequenceNode) else [node]
