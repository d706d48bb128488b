"""What is live and cannot be written, or not for an older provider."""

from collections.abc import Iterator

from provision.model.problems import Problem
from provision.terraform.dialects import Dialect
from provision.terraform.hcl import Block
from provision.terraform.resource import IDENTITY, KEY, POLICY, Resource


def _has_release_policy(resource: Resource) -> bool:
    return bool(Block("", body=resource.body.items).blocks("release_policy"))


def lost_in_upgrade(resource: Resource, dialect: Dialect) -> Problem | None:
    """No one text for a key with a release policy suits the providers on both sides of 4.76."""
    later = Dialect(dialect.upgradable_to or dialect.version)
    if (
        not _has_release_policy(resource)
        or dialect.name(KEY, "release_policy")
        or not later.name(KEY, "release_policy")
    ):
        return None
    cause = (
        f"Withheld from Terraform: azurerm {dialect.version} cannot write its release policy, "
        "and an upgrade that this root allows would replace the key for lack of it."
    )
    return Problem(
        "withheld", resource.subject, cause, 'Upgrade azurerm to 4.76 or later, or constrain it to "< 4.76".'
    )


def unwritten(resource: Resource, dialect: Dialect) -> Iterator[Problem]:
    if resource.type == POLICY and (lists := " and ".join(resource.body.ignored)):
        cause = (
            f"The live {lists} hold `all`, or another value that azurerm cannot write. "
            "They are in the block's ignore_changes, so an edit to those lists has no effect."
        )
        next_step = "To narrow the policy, set each list in the block, take it out of ignore_changes, and apply."
        yield Problem("permissions-ignored", resource.subject, cause, next_step)
    if _has_release_policy(resource) and not dialect.name(KEY, "release_policy"):
        cause = "It has a release policy, which azurerm knows from 4.76 on, and replaces the key if the code lacks it."
        yield Problem(
            "not-written", resource.subject, cause, "Add a release_policy block when you upgrade the provider."
        )
    if Block("", body=resource.body.items).get("isolation_scope") and not dialect.name(IDENTITY, "isolation_scope"):
        cause = "Its isolation scope is Regional, which azurerm knows from 4.59 on, and removes if the code lacks it."
        yield Problem("not-written", resource.subject, cause, "Add isolation_scope when you upgrade the provider.")
