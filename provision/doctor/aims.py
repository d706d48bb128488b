"""What an identity should be able to decrypt with, where the user does not say. Pure."""

from dataclasses import dataclass

from provision.model import access, ids, names
from provision.model.access import granting_assignments, policy_allows, role_allows
from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import Identity, Key, Vault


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
    """Wherever a grant to decrypt names either of the identity's GUIDs, whether or not it works."""
    guids = (identity.principal_id.lower(), identity.client_id.lower())
    roles = [a for guid in guids for a in estate.assignments_of(guid) if role_allows(estate, a, access.DECRYPT)]
    on_keys = sorted({a.scope for a in roles if a.scope.top.is_a(ids.VAULT) and a.scope.parent == a.scope.top})
    aims = [Aim(key.parent, key, firm=True) for key in on_keys if not _is_for_signing(estate.key(key))]
    for vault in sorted(filter(None, map(estate.vault, estate.vaults)), key=lambda vault: vault.id):
        policies = [policy for policy in vault.policies if policy.object_id.lower() in guids]
        own = policy_allows(policies, "Decrypt") or any(assignment.scope == vault.id for assignment in roles)
        inherited = vault.rbac and granting_assignments(estate, identity.principal_id, access.DECRYPT, vault.id)
        if (own or inherited) and vault.id not in (key.parent for key in on_keys):
            key, evident = _likeliest_key(estate, vault)
            if own or key:
                aims.append(Aim(vault.id, key, firm=own and evident))
    return tuple(aims)


def _is_for_signing(key: Key | None) -> bool:
    return key is not None and "decrypt" not in key.operations and key.id.name.lower() != names.DEFAULT_KEY


def _likeliest_key(estate: Estate, vault: Vault) -> tuple[ResourceId | None, bool]:
    """With whether it is evidently the one that is meant."""
    keys = [vault.id.child("keys", name) for name in estate.keys_in(vault.id)]
    if (usual := vault.id.child("keys", names.DEFAULT_KEY)) in keys:
        return usual, True
    decrypting = [key for key in filter(None, map(estate.key, keys)) if not _is_for_signing(key)]
    best = max(decrypting, key=lambda key: key.enabled, default=None)
    return (best.id, True) if best else (None, False)
