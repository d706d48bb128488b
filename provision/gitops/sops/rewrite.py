"""Edits a configuration's text. Each change is made twice, in the text and in plain values, and the two must agree."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml.nodes import SequenceNode

from provision.gitops.sops.config import AZURE, Rule, SopsConfig, parse_config
from provision.gitops.sops.keys import KeyUrl
from provision.gitops.sops.source import READ_BY_SOPS, RULES, Source, comma_list, invalid, plain
from provision.gitops.sops.splice import Splice, Splicer, spliced
from provision.gitops.sops.versions import Versions
from provision.model.problems import BadInput, some_of
from provision.model.yaml_nodes import entries


@dataclass(frozen=True)
class SetField:
    rule: Rule
    name: str
    value: str


@dataclass(frozen=True)
class AddKeys:
    rule: Rule
    # None for a rule without key groups.
    group: int | None
    keys: Sequence[KeyUrl]


@dataclass(frozen=True)
class InsertRules:
    # The rule before which they go; None for the end.
    rule: Rule | None
    new_rules: Sequence[dict[str, Any]]


Change = SetField | AddKeys | InsertRules


class Rewriter:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.config = parse_config(source)

    def move_versions(self, keys: Iterable[KeyUrl]) -> None:
        root = self.source.root
        if root is None or not (outdated := Versions(keys).outdated(root)):
            return
        versions = Versions(outdated)
        if not self._accept(list(versions.move_splices(Splicer(self.source), root)), versions.moved(self._values())):
            raise self._unsafe(min(outdated.values()), f"Set {some_of(outdated)} by hand")
        # Two versions of a key may have become the same. A repeat does no harm, so one that an anchor holds may stay.
        expected = versions.without_repeats(self._values())
        if self.source.root and _meaning(expected) != _meaning(self._values()):
            self._accept(list(versions.repeat_splices(Splicer(self.source), self.source.root)), expected)

    def make(self, changes: Sequence[Change]) -> None:
        """All at once, since parsing is slow. They are of one kind, and in the order of their rules."""
        if not changes:
            return
        splicer = Splicer(self.source)
        if not self._accept(*self._both_ways(splicer, changes)):
            culprit = next((c for c in changes if not self._edited(*self._both_ways(splicer, [c]))), changes[0])
            raise self._unsafe(culprit.rule.line if culprit.rule else None, _by_hand(culprit))

    def _both_ways(self, splicer: Splicer, changes: Sequence[Change]) -> tuple[list[Splice], dict[str, Any]]:
        values, splices = self._values(), []
        rules = values[RULES] = values.get(RULES) or []
        # From the end, so that an insertion moves no rule that is still to be changed.
        for change in reversed(changes):
            match change:
                case SetField(rule, name, value):
                    splices += splicer.set_field(self.config.rules[rule.index].node, name, value)
                    rules[rule.index][name] = value
                case AddKeys(rule, group, keys):
                    splices += self._key_splices(splicer, change)
                    add_keys(rules[rule.index], group, keys)
                case InsertRules(rule, new_rules):
                    index = rule.index if rule else len(self.config.rules)
                    splices += self._rule_splices(splicer, index, new_rules)
                    rules[index:index] = new_rules
        return splices, values

    def _key_splices(self, splicer: Splicer, change: AddKeys) -> list[Splice]:
        mapping, items = self.config.rules[change.rule.index].node, _items(change.group, change.keys)
        if change.group is not None:
            mapping = entries(mapping)["key_groups"].value.value[change.group]
        old = entries(mapping).get(AZURE)
        if old and isinstance(old.value, SequenceNode):
            return splicer.add_items(old.value, len(old.value.value), items)
        if old and (plain(old.value) or "").strip():
            return splicer.add_to_comma_list(mapping, old.value, items)
        return splicer.set_field(mapping, AZURE, ",".join(items) if change.group is None else items)

    def _rule_splices(self, splicer: Splicer, index: int, new_rules: Sequence[dict[str, Any]]) -> list[Splice]:
        root = self.source.root
        if root is None:
            return splicer.start_document({RULES: list(new_rules)})
        rules = entries(root).get(RULES)
        if rules and isinstance(rules.value, SequenceNode) and rules.value.value:
            return splicer.add_items(rules.value, index, new_rules)
        return splicer.set_field(root, RULES, list(new_rules))

    def _values(self) -> dict[str, Any]:
        return dict(plain(self.source.root)) if self.source.root else {}

    def _accept(self, splices: list[Splice], expected: dict[str, Any]) -> bool:
        if edited := self._edited(splices, expected):
            self.source, self.config = edited
        return edited is not None

    def _edited(self, splices: list[Splice], expected: dict[str, Any]) -> tuple[Source, SopsConfig] | None:
        """None unless the new text means what is expected."""
        source = replace(self.source, text=spliced(self.source.text, splices))
        with contextlib.suppress(BadInput):
            config, actual = parse_config(source), plain(source.root) if source.root else {}
            if all(_meaning(actual.get(name)) == _meaning(expected.get(name)) for name in READ_BY_SOPS):
                return source, config
        return None

    def _unsafe(self, line: int | None, by_hand: str) -> BadInput:
        cause = "The way that it is written here cannot be edited safely."
        if re.search(r"(^|[\s\[{,])\*\w", self.source.text):
            cause = "An edit here could change other rules too, through a YAML anchor that they share."
        return invalid(self.source.path, line, cause, f"{by_hand}, or write it out as plain YAML, and run this again.")


def add_keys(rule: dict[str, Any], group: int | None, keys: Sequence[KeyUrl]) -> None:
    """To the plain values of a rule."""
    fields, items = rule if group is None else rule["key_groups"][group], _items(group, keys)
    old = fields.get(AZURE)
    if isinstance(old, list) or group is not None:
        fields[AZURE] = [*(old or ()), *items]
    else:
        fields[AZURE] = ",".join([*comma_list(old or ""), *items])


def _items(group: int | None, keys: Sequence[KeyUrl]) -> list[Any]:
    if group is None:
        return list(map(str, keys))
    return [{"vaultUrl": key.vault_url, "key": key.name, "version": key.version} for key in keys]


def _by_hand(change: Change) -> str:
    match change:
        case SetField(_, name, value):
            return f"Add `{name}: {value}` to this rule by hand"
        case AddKeys(_, _, keys):
            return f"Add {some_of(keys)} to this rule by hand"
        case InsertRules(_, new_rules):
            return f"Add a rule for {some_of(fields['path_regex'] for fields in new_rules)} by hand"


def _meaning(value: Any, field: str = "") -> Any:
    """Without the space around recipients, which sops ignores."""
    if isinstance(value, dict):
        return {name: _meaning(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    return value if value is None or field.endswith(("_regex", "_suffix")) else comma_list(value)
