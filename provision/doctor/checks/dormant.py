"""Grants that their vault ignores: a data role where it uses access policies, and a policy where it uses roles."""

from collections.abc import Iterator

from provision.doctor.chain import Chain
from provision.doctor.findings import Finding, advice, error
from provision.model.access import is_data_role, role_is_dormant
from provision.model.estate import Estate
from provision.model.objects import Identity, Vault
from provision.model.problems import some_of


def check_dormant(chain: Chain, identity: Identity) -> Iterator[Finding]:
    """An error where the identity has no other grant on that vault. With --vault, other vaults are left out."""
    estate, principal = chain.estate, identity.principal_id
    ignored = {v.id: ["a policy"] for v in estate.vaults_naming(principal) if v.rbac and v.policies_of(principal)}
    for assignment in estate.assignments_of(principal):
        if role_is_dormant(estate, assignment):
            ignored.setdefault(assignment.scope.top, []).append(estate.role_name(assignment))
    stated = {aim.vault for aim in chain.aims if aim.stated}
    for vault in filter(None, map(estate.vault, sorted(ignored.keys() & stated if stated else ignored))):
        uses, ignores = ("roles", "access policies") if vault.rbac else ("access policies", "roles")
        expected = "a Key Vault data role" if vault.rbac else "an access policy"
        report = advice if stated or _may_have_grant(estate, principal, vault) else error
        yield report(
            "grant-wrong-model",
            f"identity {identity.id.name} on vault {vault.id.name}",
            f"A grant has no effect, because the vault uses {uses} and ignores {ignores}.",
            some_of(ignored[vault.id]),
            expected,
            f"If the workload needs that access, give it {expected} for the same. If not, remove the grant, "
            f"in Terraform if it is there: it takes effect when the vault is switched to {ignores}.",
            key=vault.id,
        )


def _may_have_grant(estate: Estate, principal: str, vault: Vault) -> bool:
    """A group's role counts. Another entry of a policy vault does not: nearly every vault has one."""
    if not vault.rbac:
        return bool(vault.policies_of(principal))
    held = (*estate.assignments_of(principal), *estate.group_assignments)
    roles = (estate.roles.get(a.role_guid) for a in held if vault.id.contains(a.scope) or estate.applies(a, vault.id))
    return not estate.knows_assignments_at(vault.id) or any(role is None or is_data_role(role) for role in roles)
