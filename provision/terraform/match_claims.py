"""The claims of a root whose code can be read without a plan."""

from dataclasses import replace

from provision.model.commands import command
from provision.model.problems import Problem
from provision.terraform.claims import Claim, Claims, Offer
from provision.terraform.dialects import Dialect
from provision.terraform.match import Matches, comparable_import_id
from provision.terraform.resource import ACCOUNT, Resource
from provision.terraform.stale import stale_arguments, stale_import, swallowed_edits


def claims_from_code(matches: Matches, dialect: Dialect) -> Claims:
    root = matches.root
    claims = Claims(
        matches.setting,
        matches.state,
        offers={
            parent: Offer(address) for parent, address in matches.parents.items() if not address.startswith("module.")
        },
    )
    for resource, address in matches.addresses.items():
        block = root.declarations.get(address.partition("[")[0])
        if not (block or address.startswith("module.")):
            claims.reserved[resource] = address
            continue
        # Without a state to ask, a block that has no import counts as applied.
        unapplied = matches.state is not None and not (claims.is_in_state(address) or address in root.imports)
        is_importable = resource.exists and not address.startswith("data.")
        claims.declared[resource] = Claim(address, block.file if block else "", unapplied and is_importable)
        # An obstacle may mean that the object could be read only in part.
        if address in root.declarations and is_importable and not (resource.referenced or resource.obstacle):
            _compare(claims, resource, address, matches, dialect)
    return claims


def _compare(claims: Claims, resource: Resource, address: str, matches: Matches, dialect: Dialect) -> None:
    root = matches.root
    block = root.declarations[address]
    for stale in stale_arguments(resource, address, matches, dialect):
        if stale.code == "would-destroy":
            claims.losses[address] = stale
        elif block.file in root.own_files:
            claims.drift.setdefault(resource, []).append(stale)
        else:
            claims.problems.append(replace(stale, code="differs"))
    if block.file in root.own_files:
        claims.warnings += swallowed_edits(resource, address, block)
    stored = matches.state.instances.get(address) if matches.state else None
    if stored is None and (outdated := stale_import(resource, address, matches)):
        if root.imports[address].file in root.own_files:
            claims.warnings.append(outdated)
        else:
            claims.problems.append(replace(outdated, code="differs"))
    elif stored and resource.type != ACCOUNT and not _is_same(resource, stored.id):
        cause = f"The state holds {address} under another ID, so the next apply would fail or replace an object."
        problem = Problem(
            "differs", resource.subject, cause, "Run in the Terraform folder:", reimport(resource, address)
        )
        claims.problems.append(problem)


def _is_same(resource: Resource, stored_id: str) -> bool:
    return comparable_import_id(resource.type, stored_id) == comparable_import_id(resource.type, resource.import_id)


def reimport(resource: Resource, address: str) -> tuple[str, ...]:
    return command("terraform", "state", "rm", address), command("terraform", "import", address, resource.import_id)
