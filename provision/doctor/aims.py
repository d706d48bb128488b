"""What an identity should be able to decrypt with, where the user does not say. Pure."""

from dataclasses import dataclass

from provision.model import access, ids, names
from provision.model.access import granting_assignments, policy_allows, policy_uses_keys, role_allows, role_uses_keys
from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import Identity, Key, RoleAssignment, Vault


@dataclass(frozen=True)
class Aim:
    vault: ResourceId
    # None where no key of the vault is one to decrypt with.
    key: ResourceId | None
    # Named by the user.
    stated: bool = False
    # Evidently meant, so that a fault in it is an error. A wide grant reaches many keys that nobody means.
    firm: bool = False


def found_aims(estate: Estate, identity: Identity) -> tuple[Aim, ...]:
    """Wherever a grant to use keys names either of the identity's GUIDs, whether or not it works."""
    guids = (identity.principal_id, identity.client_id)
    roles = [a for guid in guids for a in estate.assignments_of(guid) if role_uses_keys(estate, a)]
    in_vaults = [assignment for assignment in roles if assignment.scope.top.is_a(ids.VAULT)]
    on_keys = {a.scope for a in in_vaults if a.scope.parent == a.scope.top and _is_for_decrypting(estate, a)}
    aims = [Aim(key.parent, key, firm=True) for key in sorted(on_keys)]

    reached = {vault.id for guid in guids for vault in estate.vaults_naming(guid)} | {a.scope.top for a in in_vaults}
    if len(in_vaults) < len(roles):
        reached |= estate.vaults.keys()
    for vault in filter(None, map(estate.vault, sorted(reached - {key.parent for key in on_keys}))):
        policies = [policy for policy in vault.policies if policy.object_id.lower() in map(str.lower, guids)]
        on_vault = [assignment for assignment in in_vaults if assignment.scope == vault.id]
        key = _likeliest_key(estate, vault)
        if policy_allows(policies, "Decrypt") or any(role_allows(estate, a, access.DECRYPT) for a in on_vault):
            aims.append(Aim(vault.id, key, firm=key is not None))
        elif key and _is_usual(key) and (on_vault or any(map(policy_uses_keys, policies))):
            aims.append(Aim(vault.id, key, firm=len(estate.keys_in(vault.id)) == 1))
        elif key and vault.rbac and granting_assignments(estate, identity.principal_id, access.DECRYPT, vault.id):
            aims.append(Aim(vault.id, key))
    return tuple(aims)


def _is_usual(key: ResourceId) -> bool:
    return key.name.lower() == names.DEFAULT_KEY


def _is_for_decrypting(estate: Estate, on_key: RoleAssignment) -> bool:
    key = estate.key(on_key.scope)
    return _is_usual(on_key.scope) or (role_allows(estate, on_key, access.DECRYPT) and (not key or _decrypts(key)))


def _decrypts(key: Key) -> bool:
    return "decrypt" in key.operations


def _likeliest_key(estate: Estate, vault: Vault) -> ResourceId | None:
    keys = [vault.id.child("keys", name) for name in estate.keys_in(vault.id)]
    decrypting = sorted(filter(_decrypts, filter(None, map(estate.key, keys))), key=lambda key: not key.enabled)
    return next(filter(_is_usual, keys), decrypting[0].id if decrypting else None)
