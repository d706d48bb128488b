"""A configuration under change. Each step is made twice, in the text and in plain values, and the two must agree."""

import contextlib
import re
from dataclasses import replace
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from provision.gitops.sops.config import AZURE, Rule, key_in_group, key_in_value, parse_config
from provision.gitops.sops.keys import KeyUrl
from provision.gitops.sops.source import Source, comma_list, invalid, mappings, plain
from provision.gitops.sops.splice import Splice, Splicer, spliced
from provision.model.problems import BadInput
from provision.model.yaml_nodes import entries, line_of

_RULES = "creation_rules"
# Anything else at the top only holds anchors.
_READ_BY_SOPS = (_RULES, "destination_rules", "stores")
_URL = re.compile(r"""https://[^\s,"'\\]+""")


class Draft:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.config = parse_config(source)
        # Of each rule, its line in the file on disk; None for a new one.
        self.lines: list[int | None] = [rule.line for rule in self.config.rules]

    def move_version(self, key: KeyUrl) -> None:
        if self.source.root is None or not key.version:
            return
        splicer, splices, line = Splicer(self.source), [], None
        for mapping in mappings(self.source.root):
            if entry := entries(mapping).get(AZURE):
                for node in entry.value.value if isinstance(entry.value, SequenceNode) else [entry.value]:
                    found = _version_splices(splicer, node, key)
                    splices += found
                    line = line or (line_of(node) if found else None)
        self._commit(splices, _moved(self._values(), key), line, f"Set {key} by hand")
        if splices:
            self._drop_repeats(key)

    def _drop_repeats(self, key: KeyUrl) -> None:
        """Two versions of a key have just become the same."""
        assert self.source.root
        splicer = Splicer(self.source)
        fields = filter(None, (entries(mapping).get(AZURE) for mapping in mappings(self.source.root)))
        splices = [splice for field in fields for splice in _repeat_splices(splicer, field.value, key)]
        # A repeat does no harm, so one that an anchor holds in place is no reason to refuse.
        with contextlib.suppress(BadInput):
            self._commit(splices, _once(self._values(), key), None, "")

    def join(self, rule: Rule, key: KeyUrl) -> None:
        values, splicer = self._values(), Splicer(self.source)
        mapping, fields = rule.node, values[_RULES][rule.index]
        key = replace(key, vault_url=f"https://{key.host}")
        item: Any = str(key)
        if rule.has_key_groups:
            # An empty group makes sops fail, and one with a vault key is the likeliest home for another.
            index = max(range(len(rule.groups)), key=lambda i: (rule.groups[i].empty, bool(rule.groups[i].keys)))
            mapping, fields = entries(mapping)["key_groups"].value.value[index], fields["key_groups"][index]
            item = {"vaultUrl": key.vault_url, "key": key.name, "version": key.version}
        old = fields.get(AZURE)
        if isinstance(old, list):
            sequence = entries(mapping)[AZURE].value
            assert isinstance(sequence, SequenceNode)
            fields[AZURE], splices = [*old, item], splicer.add_item(sequence, len(old), item)
        elif old and old.strip():
            fields[AZURE] = f"{old},{item}"
            splices = splicer.add_to_comma_list(mapping, entries(mapping)[AZURE].value, item)
        else:
            fields[AZURE] = [item] if rule.has_key_groups else item
            splices = splicer.set_field(mapping, AZURE, fields[AZURE])
        self._commit(splices, values, self.lines[rule.index], f"Add {key} to this rule by hand")

    def set_field(self, rule: Rule, name: str, value: str) -> None:
        values = self._values()
        values[_RULES][rule.index][name] = value
        splices = Splicer(self.source).set_field(rule.node, name, value)
        self._commit(splices, values, self.lines[rule.index], f"Add `{name}: {value}` to this rule by hand")

    def insert_rule(self, index: int, fields: dict[str, Any]) -> None:
        values, splicer, root = self._values(), Splicer(self.source), self.source.root
        rules = entries(root).get(_RULES) if root else None
        if root is None:
            splices = splicer.start_document({_RULES: [fields]})
        elif rules and isinstance(rules.value, SequenceNode) and rules.value.value:
            splices = splicer.add_item(rules.value, index, fields)
        else:
            splices = splicer.set_field(root, _RULES, [fields])
        values[_RULES] = values.get(_RULES) or []
        values[_RULES].insert(index, fields)
        line = self.lines[index] if index < len(self.lines) else None
        self._commit(splices, values, line, f"Add a rule for {fields['path_regex']} by hand")
        self.lines.insert(index, None)

    def _values(self) -> dict[str, Any]:
        return dict(plain(self.source.root)) if self.source.root else {}

    def _commit(self, splices: list[Splice], expected: dict[str, Any], line: int | None, by_hand: str) -> None:
        source = replace(self.source, text=spliced(self.source.text, splices)) if splices else self.source
        try:
            config, actual = parse_config(source), plain(source.root) if source.root else {}
            agreed = all(_meaning(actual.get(name)) == _meaning(expected.get(name)) for name in _READ_BY_SOPS)
        except BadInput:
            agreed = False
        if not agreed:
            cause = "The way that it is written here cannot be edited safely."
            if re.search(r"(^|[\s\[{,])\*\w", self.source.text):
                cause = "An edit here could change other rules too, through a YAML anchor that they share."
            raise invalid(source.path, line, cause, f"{by_hand}, or write it out as plain YAML, and run this again.")
        self.source, self.config = source, config


def _outdated(found: KeyUrl | None, key: KeyUrl) -> bool:
    return found is not None and bool(found.version) and found.same_key(key) and not found.same_version(key)


def _moved_url(url: str, key: KeyUrl) -> str:
    return f"{url.rpartition('/')[0]}/{key.version}" if _outdated(KeyUrl.parse(url), key) else url


def _version_splices(splicer: Splicer, node: Any, key: KeyUrl) -> list[Splice]:
    if isinstance(node, MappingNode) and _outdated(key_in_group(node), key):
        version = entries(node)["version"].value
        start = splicer.text.rfind(version.value.strip(), *splicer.span(version))
        return [Splice(start, start + len(version.value.strip()), key.version)] if start >= 0 else []
    if isinstance(node, ScalarNode) and node.value:
        urls = _URL.finditer(splicer.text, *splicer.span(node))
        return [Splice(*url.span(), moved) for url in urls if (moved := _moved_url(url[0], key)) != url[0]]
    return []


def _moved(value: Any, key: KeyUrl, azure: bool = False) -> Any:
    if isinstance(value, list):
        return [_moved(item, key, azure) for item in value]
    if not isinstance(value, dict):
        return ",".join(_moved_url(url, key) for url in comma_list(value)) if azure and value else value
    if azure and _outdated(key_in_value(value), key):
        return value | {"version": key.version}
    return {name: _moved(item, key, name == AZURE) for name, item in value.items()}


def _repeats(items: list[Any], key: KeyUrl) -> list[int]:
    return [at for at, found in enumerate(map(key_in_value, items)) if found and found.same_version(key)][1:]


def _repeat_splices(splicer: Splicer, node: Node, key: KeyUrl) -> list[Splice]:
    if isinstance(node, SequenceNode):
        return [splice for at in _repeats(plain(node), key) for splice in splicer.remove_item(node, at)]
    urls = list(_URL.finditer(splicer.text, *splicer.span(node))) if isinstance(node, ScalarNode) else []
    return [Splice(urls[at - 1].end(), urls[at].end(), "") for at in _repeats([url[0] for url in urls], key)]


def _once(value: Any, key: KeyUrl, azure: bool = False) -> Any:
    if isinstance(value, dict):
        return {name: _once(item, key, name == AZURE) for name, item in value.items()}
    if isinstance(value, list):
        repeats = _repeats(value, key) if azure else []
        return [_once(item, key) for at, item in enumerate(value) if at not in repeats]
    return ",".join(_once(comma_list(value), key, azure)) if azure and value else value


def _meaning(value: Any, field: str = "") -> Any:
    """Without the space around recipients, which sops ignores."""
    if isinstance(value, dict):
        return {name: _meaning(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    return value if value is None or field.endswith(("_regex", "_suffix")) else comma_list(value)
