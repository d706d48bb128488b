"""Compares the blocks that a root has with the live objects. The files are the user's, so this only reports."""

import unicodedata
from collections.abc import Iterator

from provision.model.names import region
from provision.model.problems import Problem
from provision.terraform.dialects import Dialect, newest_name
from provision.terraform.hcl import Block, Expression, render_inline
from provision.terraform.match import Matches, Unknown, comparable_import_id
from provision.terraform.resource import ASSIGNMENT, CREDENTIAL, IDENTITY, KEY, Resource
from provision.terraform.root import RootModule

# Terraform normalises these, or takes them from the import ID, so Azure's spelling of the day does not matter.
_ANY_CASE = {(IDENTITY, "name"), (IDENTITY, "resource_group_name"), (CREDENTIAL, "user_assigned_identity_id")}
_NEVER_COMPARED = {(CREDENTIAL, "resource_group_name"), (ASSIGNMENT, "principal_type")}
# The provider fills these in where the code leaves them out.
_COMPUTED = ("network_acls", "role_definition_", "condition_version", "curve", "metadata.namespace")


def stale_blocks(root: RootModule, matches: Matches, dialect: Dialect) -> Iterator[Problem]:
    for resource, address in matches.addresses.items():
        block = root.declarations.get(address)
        # An obstacle may mean that the object could be read only in part.
        if block is None or block.type == "data" or resource.referenced or resource.obstacle:
            continue
        found = list(_differences(resource, block, matches, dialect))
        if lines := tuple(line for line, _ in found):
            cause = f"{address} differs from the live {resource.kind}, so the next apply would change that."
            if resource.type == KEY and any(
                line.startswith((*resource.replaced_by, "release_policy")) for line in lines
            ):
                cause = f"{address} differs from the live key in a way that can make Terraform DESTROY and replace it."
            cause += "".join(effect for _, effect in found)
            yield Problem("stale", block.place, cause, "To keep what is live, set:", lines)
        importing = root.imports.get(address)
        written = matches.evaluate(importing.get("id")) if importing else None
        live = comparable_import_id(resource.type, resource.import_id)
        if importing and isinstance(written, str) and comparable_import_id(resource.type, written) != live:
            cause = f"The import of {address} names an object that has since been replaced."
            yield Problem("stale", importing.place, cause, "Set:", (f"id = {render_inline(resource.import_id)}",))


def _differences(resource: Resource, block: Block, matches: Matches, dialect: Dialect) -> Iterator[tuple[str, str]]:
    """Each line to set, and what the apply would do without it."""
    declared = matches.arguments(resource.type, block.body)
    live = matches.arguments(resource.type, dialect.spell(resource.type, resource.body.items))
    live |= {name: default for name, default in resource.body.defaults.items() if name in declared}
    for path, value in live.items():
        found = declared.get(path)
        if isinstance(found, Unknown) or (resource.type, path) in _NEVER_COMPARED or is_ignored(block, path):
            continue
        if found is None and (path.startswith(_COMPUTED) or block.blocks("dynamic")):
            continue
        loose = path == "location" or (resource.type, path) in _ANY_CASE
        if _normal(found, loose) != _normal(value, loose):
            name = dialect.name(resource.type, newest_name(resource.type, path)) or path
            yield f"{name} = {render_inline(value)}", gain_and_loss(value, found)


def gain_and_loss(live: object, planned: object) -> str:
    """For lists of words, such as permissions. Starts with a space."""
    if not (isinstance(live, list) and isinstance(planned, list) and all(isinstance(w, str) for w in live + planned)):
        return ""
    changes = {"add": [w for w in planned if w not in live], "remove": [w for w in live if w not in planned]}
    effects = " and ".join(f"{verb} {', '.join(words)}" for verb, words in changes.items() if words)
    return f" It would {effects}." if effects else " Only the order differs."


def is_ignored(block: Block, path: str) -> bool:
    for lifecycle in block.blocks("lifecycle"):
        ignored = lifecycle.get("ignore_changes")
        for entry in ignored if isinstance(ignored, list) else [ignored]:
            text = entry.text.replace("[0]", "").partition("[")[0] if isinstance(entry, Expression) else None
            if text and (text == "all" or f"{path}.".startswith(f"{text}.")):
                return True
    return False


def _normal(value: object, loose: bool) -> str:
    text = render_inline(dict(sorted(value.items())) if isinstance(value, dict) and value else value or None)
    return unicodedata.normalize("NFC", region(text) if loose else text)
