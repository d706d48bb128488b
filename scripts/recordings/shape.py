"""The shape of a JSON reply: its fields, and the kind of value in each."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

# Where the value is behaviour, and no mere data. So is every true or false.
_COMPARED_BY_VALUE = (".provisioningState", ".publicNetworkAccess", ".reason", ".virtualNetworkRules[].id")
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a number", float: "a number", type(None): "null"}


def differences(recorded: Any, served: Any) -> Iterator[str]:
    """The entries of a list are taken together. A field that only one side has is told without what lies in it."""
    azure, sandbox = _shape(recorded), _shape(served)
    for path in sorted(azure.keys() | sandbox.keys()):
        parent = path.removesuffix("[]") if path.endswith("[]") else path.rpartition(".")[0]
        comparable = not parent or azure.get(parent, set()) & sandbox.get(parent, set())
        if comparable and not azure.get(path, set()) & sandbox.get(path, set()):
            yield f"{path} is {_told(azure.get(path))} in Azure, and {_told(sandbox.get(path))} in the sandbox"


def _told(kinds: set[str] | None) -> str:
    return " or ".join(sorted(kinds or ["missing"]))


def _shape(reply: Any) -> dict[str, set[str]]:
    shape = defaultdict(set)

    def visit(path: str, value: Any) -> None:
        by_value = isinstance(value, bool) or path.endswith(_COMPARED_BY_VALUE)
        shape[path].add(repr(value) if by_value else _KINDS[type(value)])
        if isinstance(value, dict):
            for name, inner in value.items():
                visit(f"{path}.{name}", inner)
        elif isinstance(value, list):
            for inner in value:
                visit(f"{path}[]", inner)

    visit("reply", reply)
    return dict(shape)
