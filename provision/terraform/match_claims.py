"""The claims of a root whose code can be read without a plan."""

from dataclasses import replace

from provision.terraform.claims import Claim, Claims, Offer
from provision.terraform.dialects import Dialect
from provision.terraform.match import Matches
from provision.terraform.root import RootModule
from provision.terraform.stale import stale_blocks


def claims_from_code(root: RootModule, matches: Matches, dialect: Dialect) -> Claims:
    claims = Claims(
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
