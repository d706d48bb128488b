"""New YAML text for plain values."""

import json
import re
from typing import Any

from provision.gitops.sops.source import Bare

_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null|\.inf|\.nan)$)[\w\\^(./$][ -~]*", re.IGNORECASE | re.ASCII)
_NUMBER = re.compile(r"[\d_.:+-]+(e[-+]?\d+)?|0[box][\da-f_]+|\d{4}-\d\d?-\d.*", re.IGNORECASE)


def scalar(text: str | None) -> str:
    if text is None or isinstance(text, Bare):
        return text or "null"
    if _PLAIN.fullmatch(text) and not _NUMBER.fullmatch(text) and not re.search(r": | #|[: ]$", text):
        return text
    return "'" + text.replace("'", "''") + "'" if text.isprintable() else json.dumps(text)


def flow(value: Any) -> str:
    """As JSON, which is safe inside brackets and keeps a file that is JSON so."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(name)}: {flow(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    return value if isinstance(value, Bare) else json.dumps(value, ensure_ascii=False)


def block(value: Any, dash_indent: int, dash: str = "- ") -> list[str]:
    """`dash_indent` is how far a list stands in from its field's name."""
    if not is_nested(value):
        return [flow(value) if isinstance(value, dict | list) else scalar(value)]
    lines = []
    if isinstance(value, list):
        for item in value:
            first, *rest = block(item, dash_indent)
            lines += [dash + first, *indented(rest, len(dash))]
        return lines
    for name, item in value.items():
        inner = block(item, dash_indent)
        if is_nested(item):
            lines += [f"{scalar(name)}:", *indented(inner, dash_indent if isinstance(item, list) else 2)]
        else:
            lines.append(f"{scalar(name)}: {inner[0]}")
    return lines


def is_nested(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def indented(lines: list[str], columns: int) -> list[str]:
    return [" " * columns + line for line in lines]
