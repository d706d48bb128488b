"""What an identity holds beyond what a run asks for."""

from collections.abc import Iterator, Sequence

from provision.model import access
from provision.model.estate import Estate
from provision.model.objects import Identity
from provision.model.spec import Target


def held_and_not_asked_for(
    estate: Estate, identity: Identity, targets: Sequence[Target], unless_held_by: Identity | None = None
) -> Iterator[str]:
    """Each such grant in words. Any policy on a target's vault counts as asked for."""
    other = unless_held_by.principal_id if unless_held_by else ""
    vaults = {target.vault for target in targets}
    for vault in estate.vaults_naming(identity.principal_id):
        if not (vault.rbac or vault.id in vaults or vault.policies_of(other)):
            yield f"its access policy on {vault.id.name}"
    roles = {(grant.role.guid, grant.scope) for target in targets for grant in target.roles}
    roles |= {(assignment.role_guid, assignment.scope) for assignment in estate.assignments_of(other)}
    keys = (target.key for target in targets if target.key)
    principal = identity.principal_id
    decrypting = [a for key in keys for a in access.granting_assignments(estate, principal, access.DECRYPT, key)]
    for assignment in estate.assignments_of(principal):
        is_asked_for = (assignment.role_guid, assignment.scope) in roles or assignment in decrypting
        if not (is_asked_for or access.role_is_dormant(estate, assignment)):
            yield f"{estate.role_name(assignment)} on {assignment.scope.name}"
