"""--exclude and --reference: what the user keeps out of Terraform."""

from collections.abc import Sequence

from provision.model.ids import ResourceId
from provision.model.selection import LeftOut, Selection, matches


def apply_exclusions(selection: Selection, patterns: Sequence[str]) -> tuple[Selection, list[LeftOut], set[str]]:
    """An identity takes its credentials, grants and accounts along, and a vault its keys and the grants on it.

    Returns what is kept, what the patterns named, and the patterns that named nothing.
    """
    left_out: list[LeftOut] = []
    unused = set(patterns)

    def named(kind: str, name: str, *other_names: object) -> bool:
        hits = {pattern for pattern in patterns if matches([pattern], name, *other_names)}
        if hits:
            unused.difference_update(hits)
            left_out.append(LeftOut(kind, name, "excluded"))
        return bool(hits)

    vaults = selection.named_vaults(by_roles=True)
    gone = {identity for identity in sorted(selection.identities) if named("identity", identity.name, identity)}
    guids = {
        guid.lower() for i in map(selection.identities.__getitem__, gone) for guid in (i.principal_id, i.client_id)
    }
    gone |= {vault for vault in sorted(vaults) if named("vault", vault.name, vault)}

    def keeps_child(kind: str, child: ResourceId, *other_names: str) -> bool:
        return child.parent not in gone and not named(kind, f"{child.parent.name}/{child.name}", child, *other_names)

    kept = Selection(
        identities={i: identity for i, identity in selection.identities.items() if i not in gone},
        vaults={i: vault for i, vault in selection.vaults.items() if i not in gone},
        keys={i: selection.keys[i] for i in sorted(selection.keys) if keeps_child("key", i, i.name)},
        credentials={i: c for i, c in selection.credentials.items() if keeps_child("credential", i)},
        policies={policy for policy in selection.policies if not {policy.vault, policy.identity} & gone},
        assignments={
            i: a
            for i, a in selection.assignments.items()
            if a.principal_id.lower() not in guids and a.scope.top not in gone and not named("role", a.name, i)
        },
    )
    # An account without an annotation hangs on its identity by the credential alone.
    orphaned = {c.subject for c in selection.credentials.values() if c.id.parent in gone}
    orphaned -= {credential.subject for credential in kept.credentials.values()}
    for name, account in selection.accounts.items():
        if named("service account", str(name)):
            continue
        if account.client_id.lower() in guids if account.client_id else name.subject in orphaned:
            left_out.append(LeftOut("service account", str(name), "its identity is excluded"))
        else:
            kept.accounts[name] = account
    return kept, left_out, unused
