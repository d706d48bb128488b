"""Checks YAML nodes against the table of fields, and turns those that fit into plain values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from provision.model.place import Place
from provision.model.spec_file.fields import CLUSTER, EXTENSION, TOP, Field
from provision.model.spec_file.hints import hint
from provision.model.spec_file.scalars import Misfit, refuse_yaml_tag, setting_of, switch_of, text_of, wrong_type
from provision.model.spec_reader import SpecReader
from provision.model.yaml_nodes import entries, is_merge, is_null, line_of

# Of a key that is quoted in a message.
_SHOWN = 80


@dataclass(frozen=True)
class Value:
    data: Any  # text, a bool, or a list or dict of them, without the parts that were refused
    place: Place


class Shape:
    """Tells the reader of each value that does not fit, and goes on without it."""

    def __init__(self, read: SpecReader, file: str) -> None:
        self._read = read
        self._file = file

    def document(self, node: Node) -> Value:
        place = self._place(node)
        with self._telling(place):
            return self._value("the file", node, TOP, place)
        return Value({}, place)

    def _value(self, name: str, node: Node, field: Field, place: Place) -> Value:
        refuse_yaml_tag(node)
        if is_null(node):
            raise Misfit(name, "It has no value.", "Give it one." if field.required else "Give it one, or remove it.")
        if field.item:
            return self._list(name, node, field, field.item, place)
        if field.kind == "text":
            return Value(setting_of(name, node, field.choices), place)
        if field.kind == "switch":
            return Value(switch_of(name, node), place)
        if not isinstance(node, MappingNode):
            keys = "name: NAME, resource_group: GROUP" if field is CLUSTER else f"{next(iter(field.keys), 'NAME')}: ..."
            raise wrong_type(name, node, "a mapping", f"Write it like {{{keys}}}.")
        self._check_keys(node)
        return self._tags(node, place) if field.kind == "tags" else self._section(node, field, place)

    def _section(self, node: MappingNode, section: Field, place: Place) -> Value:
        values: dict[str, Value] = {}
        meant: set[str] = set()
        for key, entry in entries(node).items():
            at = self._place(entry.key)
            if key in section.keys:
                meant.add(key)
                with self._telling(at):
                    values[key] = self._value(key, entry.value, section.keys[key], at)
            elif not (section is TOP and key.startswith(EXTENSION)):
                near, step = hint(key[:_SHOWN], section)
                meant.add(near or key)
                self._read.reject(repr(key[:_SHOWN]), f"There is no such key {section.where}.", step, at)
        for key, field in section.keys.items():
            if field.required and key not in meant:
                self._read.reject(key, "It is missing.", f"Add it {section.where}.", place)
        return _mapping(values, replace(place, unread=frozenset(meant - values.keys())))

    def _list(self, name: str, node: Node, field: Field, item: Field, place: Place) -> Value:
        is_lone_text = isinstance(node, ScalarNode) and item.kind == "text"
        if not (is_lone_text or isinstance(node, SequenceNode)):
            raise wrong_type(name, node, "a list", "Start each item with `- `.")
        if field.required and not node.value:
            raise Misfit(name, "The list is empty.", "Add at least one.")
        values = []
        for child in [node] if is_lone_text else node.value:
            with self._telling(at := self._place(child)):
                values.append(self._value(f"an item of {name}", child, item, at))
        parts: dict[str | int, Place] = {index: value.place for index, value in enumerate(values)}
        return Value([value.data for value in values], replace(place, parts=parts))

    def _tags(self, node: MappingNode, place: Place) -> Value:
        values: dict[str, Value] = {}
        for key, entry in entries(node).items():
            name = f"tag {key[:_SHOWN]!r}"
            with self._telling(at := self._place(entry.key)):
                refuse_yaml_tag(entry.value)
                if is_null(entry.value) and not entry.value.value:
                    raise Misfit(name, "It has no value.", 'Write it as NAME: VALUE, or NAME: "" for an empty one.')
                values[text_of(name, entry.key)] = Value(text_of(name, entry.value), at)
        return _mapping(values, place)

    def _check_keys(self, node: MappingNode) -> None:
        """Tells what `entries` passes over in silence, in the mappings that are merged in too."""
        lines: dict[str, int] = {}
        for key, value in node.value:
            with self._telling(self._place(key)):
                refuse_yaml_tag(key)
                if not isinstance(key, ScalarNode):
                    raise wrong_type("a key", key, "text", "Fill in any {{ template }}, or put it in quotes.")
                if key.value in lines:
                    step = "Merge several as `<<: [*a, *b]`." if is_merge(key) else "Give it once."
                    raise Misfit(repr(key.value[:_SHOWN]), f"It is already given on line {lines[key.value]}.", step)
                lines[key.value] = line_of(key)
                if is_merge(key):
                    self._check_merged(value)

    def _check_merged(self, node: Node) -> None:
        refuse_yaml_tag(node)
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            refuse_yaml_tag(source)
            if not isinstance(source, MappingNode):
                raise wrong_type("<<", source, "a mapping", "Write it like `<<: *name`.")
            self._check_keys(source)

    @contextmanager
    def _telling(self, place: Place) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            subject, cause, next_step = misfit.args
            self._read.reject(subject, cause, next_step, place)

    def _place(self, node: Node) -> Place:
        return Place(self._file, line_of(node))


def _mapping(values: dict[str, Value], place: Place) -> Value:
    parts: dict[str | int, Place] = {key: value.place for key, value in values.items()}
    return Value({key: value.data for key, value in values.items()}, replace(place, parts=parts))
