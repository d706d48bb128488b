"""Single values of provision.yaml. The key decides what a value is, never YAML's guess from its looks."""

import re
from collections.abc import Sequence

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from provision.model.problems import near_names

MAX_TEXT = 2048
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(map|seq|str|int|float|bool|null|timestamp|merge|value)")
_FOUND = {MappingNode: "a mapping", SequenceNode: "a list", ScalarNode: "a single value"}


class Misfit(Exception):
    """A node is of no use. The arguments are the subject, the cause and the next step."""


def wrong_type(name: str, node: Node, expected: str, next_step: str) -> Misfit:
    return Misfit(name, f"It must be {expected}, and is {_FOUND[type(node)]}.", next_step)


def refuse_yaml_tag(node: Node) -> None:
    if not _PLAIN_TAG.fullmatch(tag := str(node.tag)):
        subject = repr(tag.replace("tag:yaml.org,2002:", "!!")[:80])
        raise Misfit(subject, "YAML tags are not supported.", "Write the value itself, in quotes if it starts with !.")


def switch_of(name: str, node: Node) -> bool:
    if isinstance(node, ScalarNode) and (word := node.value.strip().lower()) in _SWITCHES:
        return _SWITCHES[word]
    raise Misfit(name, "It is neither true nor false.", "Write true or false.")


def text_of(name: str, node: Node) -> str:
    """Exactly as typed."""
    if not isinstance(node, ScalarNode):
        step = "Give one value, in quotes if it starts with [ or { or holds a colon and a space."
        raise wrong_type(name, node, "text", step)
    if len(node.value) > MAX_TEXT:
        raise Misfit(name, f"It is longer than {MAX_TEXT:,} characters.", "Shorten it.")
    try:
        # JSON writes an emoji as two escapes, which the parser leaves apart.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise Misfit(name, "It holds a \\u escape that is half a character.", "Remove it.") from None


def setting_of(name: str, node: Node, choices: Sequence[str]) -> str:
    """A name, path or pattern: one line, without the spaces around it."""
    text = text_of(name, node).replace("\N{NO-BREAK SPACE}", " ").strip()
    if not text:
        raise Misfit(name, "It has no value.", "Give it one.")
    if not text.isprintable():
        odd = next(character for character in text if not character.isprintable())
        cause = f"It holds a line break or an invisible character (U+{ord(odd):04X})."
        raise Misfit(name, cause, "Remove it. Text with a backslash goes in single quotes.")
    # A pattern or path in these would be taken with them, and match nothing.
    if text[0] in "\u2018\u2019\u201c\u201d\u201e":
        raise Misfit(name, "It is in curly quotes, which YAML takes for a part of the text.", "Use straight ones.")
    if choices and text not in choices:
        near = near_names(text, choices)
        step = f"Did you mean {near[0]}?" if near else f"Use {' or '.join(choices)}."
        raise Misfit(f"{name} {text!r}", "There is no such choice.", step)
    # `vault: false` must not make a vault of that name.
    if isinstance(node, ScalarNode) and node.style is None and text.lower() in _SWITCHES:
        step = "Remove it if you want none. If that is the name, put it in quotes."
        raise Misfit(name, f"It takes text, and `{text}` reads as a switch.", step)
    return text
