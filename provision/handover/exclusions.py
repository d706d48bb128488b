"""--exclude and --reference: what the user keeps out of Terraform."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from provision.model.ids import ResourceId
from provision.model.selection import LeftOut, Selection


def matches(patterns: Iterable[str], *names: object) -> bool:
    return any(fnmatchcase(str(name).lower(), pattern.lower()) for pattern in patterns for name in names)


def apply_exclusions(selection: Selection, patterns: Sequence[str]) -> tuple[Selection, list[LeftOut]]:
    """An identity takes its credentials and grants along, and a vault its keys and the grants on it."""
    left_out: list[LeftOut] = []
    gone: set[ResourceId] = set()

    def keeps(kind: str, resource: ResourceId, name: str) -> bool:
        if kind in ("key", "credential") and resource.parent in gone:
            return False
        if matches(patterns, name, resource):
            left_out.append(LeftOut(kind, name, "excluded"))
            gone.add(resource)
        return resource not in gone

    kept = Selection(
        identities={i: identity for i, identity in selection.identities.items() if keeps("identity", i, i.name)},
        vaults={i: vault for i, vault in selection.vaults.items() if keeps("vault", i, i.name)},
        keys={i: key for i, key in selection.keys.items() if keeps("key", i, f"{i.parent.name}/{i.name}")},
        credentials={
            i: c for i, c in selection.credentials.items() if keeps("credential", i, f"{i.parent.name}/{i.name}")
        },
        policies={policy for policy in selection.policies if not {policy.vault, policy.identity} & gone},
    )
    principals = {identity.principal_id.lower() for identity in kept.identities.values()}
    vaults_gone = selection.vaults.keys() & gone
    for assignment_id, assignment in selection.assignments.items():
        orphaned = assignment.principal_id.lower() not in principals or assignment.scope.top in vaults_gone
        if not orphaned and keeps("role", assignment_id, assignment.name):
            kept.assignments[assignment_id] = assignment
    for name, account in selection.accounts.items():
        if matches(patterns, name):
            left_out.append(LeftOut("service account", str(name), "excluded"))
        else:
            kept.accounts[name] = account
    return kept, left_out
