"""Import blocks whose ID names one of the live objects in a way that the provider refuses."""

from collections.abc import Iterator, Sequence

from provision.model.ids import ResourceId
from provision.model.problems import Problem
from provision.terraform.addresses import type_of
from provision.terraform.hcl import render_inline
from provision.terraform.match import Matches, finder_by_import_id
from provision.terraform.resource import KEY, Resource
from provision.terraform.root import RootModule


def malformed_imports(root: RootModule, matches: Matches, resources: Sequence[Resource]) -> Iterator[Problem]:
    find = finder_by_import_id(resources)
    for address, block in root.imports.items():
        written, resource_type = matches.evaluate(block.get("id")), type_of(address)
        if not isinstance(written, str):
            continue
        resource = find(resource_type, written)
        if resource and (flaw := _flaw(resource, written)):
            cause = f"The ID for {address} {flaw}, and the provider refuses it."
            place = f"{block.file}:{block.attributes['id'].line}"
            yield Problem("malformed-import", place, cause, "Set:", (f"id = {render_inline(resource.import_id)}",))


def _flaw(resource: Resource, written: str) -> str | None:
    if written != written.strip():
        return "has a space at its start or end"
    if written.endswith("/"):
        return "ends in a slash"
    if resource.type == KEY:
        return None if written.count("/") == resource.import_id.count("/") else "has no key version"
    if written.startswith("/"):
        # Only the part that the provider parses: a role's scope may be in any letter case.
        pairs = zip(written.strip("/").split("/"), ResourceId.stored(written).segments, strict=False)
        wrong = [(given, right) for given, right in pairs if given != right]
        if wrong and (resource.kind != "role" or {right for _, right in wrong} & {"subscriptions", "roleAssignments"}):
            return f"spells {wrong[0][1]} as {wrong[0][0]}"
    return None
