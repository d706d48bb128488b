"""Which live objects of a bootstrap go to Terraform: the chain of each workload, and nobody else's grants."""

from collections.abc import Collection, Iterable

from provision.model import access
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.objects import Identity, RoleAssignment
from provision.model.selection import Selection, VaultPolicy
from provision.model.spec import Target


def select_targets(estate: Estate, targets: Iterable[Target], waiting: Collection[AccountName] = ()) -> Selection:
    """The accounts in `waiting` are still to be moved, and stay out until they are."""
    selection = Selection()
    for target in targets:
        if (account := estate.account(target.workload.account)) and account.name not in waiting:
            selection.accounts[account.name] = account
        vault = estate.vault(target.vault) if target.vault else None
        if vault:
            selection.vaults[vault.id] = vault
            if key := target.key and estate.key(target.key):
                selection.keys[key.id] = key
        identity = estate.identity(target.identity)
        if identity is None:
            continue
        selection.identities[identity.id] = identity
        if credential := estate.credential_for(identity.id, target.workload.account):
            selection.credentials[credential.id] = credential
        selection.assignments.update((found.id, found) for found in _assignments(estate, target, identity))
        if vault and not vault.rbac:
            # Terraform can address only the first of a principal's entries.
            for policy in vault.policies_of(identity.principal_id)[:1]:
                selection.policies.add(VaultPolicy(vault.id, identity.id, policy))
    return selection


def waiting_to_move(estate: Estate, targets: Iterable[Target]) -> set[AccountName]:
    """The accounts that name another identity than their workload's."""
    pairs = ((estate.account(name), identity) for name, identity in wiring_of(estate, targets).items())
    return {a.name for a, identity in pairs if a and a.client_id and a.client_id.lower() != identity.client_id.lower()}


def wiring_of(estate: Estate, targets: Iterable[Target]) -> dict[AccountName, Identity]:
    """Without those whose identity does not exist: it has no client ID yet."""
    return {target.workload.account: identity for target in targets if (identity := estate.identity(target.identity))}


def _assignments(estate: Estate, target: Target, identity: Identity) -> list[RoleAssignment]:
    principal = identity.principal_id
    found = [estate.assignment(principal, grant.role.guid, grant.scope) for grant in target.roles]
    vault = estate.vault(target.vault) if target.vault else None
    if vault and vault.rbac and target.key:
        granting = access.granting_assignments(estate, principal, access.DECRYPT, target.key)
        if not granting:  # it may be there with a condition
            found.append(estate.assignment(principal, access.CRYPTO_USER.guid, target.key))
        elif vault.id.contains(granting[0].scope):
            found.append(granting[0])
    return list(filter(None, found))
