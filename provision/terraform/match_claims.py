"""The claims of a root whose code can be read without a plan."""

from dataclasses import replace

from provision.model.problems import Problem
from provision.terraform.claims import Claim, Claims, Offer
from provision.terraform.dialects import Dialect
from provision.terraform.hcl import Block
from provision.terraform.match import Matches
from provision.terraform.resource import Resource
from provision.terraform.root import RootModule
from provision.terraform.stale import stale_blocks


def claims_from_code(root: RootModule, matches: Matches, dialect: Dialect) -> Claims:
    claims = Claims(
        obstacles={resource: _in_doubt(resource, block) for resource, block in matches.doubts.items()},
        offers={
            parent: Offer(address) for parent, address in matches.parents.items() if not address.startswith("module.")
        },
    )
    for resource, address in matches.addresses.items():
        block = root.declarations.get(address.partition("[")[0])
        if block or address.startswith("module."):
            claims.declared[resource] = Claim(address, block.file if block else "")
        else:
            claims.reserved[resource] = address
    for stale in stale_blocks(root, matches, dialect):
        if stale.subject.rpartition(":")[0] in root.own_files:
            claims.warnings.append(stale)
        else:
            claims.problems.append(replace(stale, code="differs"))
    return claims


def _in_doubt(resource: Resource, block: Block) -> Problem:
    cause = (
        f"Withheld from Terraform: {'.'.join(block.labels)} at {block.place} may be the same object, "
        "and the code alone does not say."
    )
    next_step = (
        f"If it is, give that block an import with the ID {resource.import_id}. If not, write its names as literals."
    )
    return Problem("withheld", resource.subject, cause, next_step)
