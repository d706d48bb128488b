"""A Key Vault data role on a vault that uses access policies, where it does nothing."""

from collections.abc import Iterator

from provision.model.access import role_is_dormant
from provision.model.estate import Estate
from provision.model.objects import Vault
from provision.model.problems import Problem
from provision.model.selection import Selection


def dormant_role(subject: str, vault: Vault) -> Problem:
    cause = f"Vault {vault.id.name} uses access policies, so this role gives no access to what is in it."
    return Problem("role-without-effect", subject, cause, "Give the identity an access policy with those permissions.")


def dormant_roles(estate: Estate, selection: Selection) -> Iterator[Problem]:
    for _, assignment in sorted(selection.assignments.items()):
        vault, identity = estate.vault(assignment.scope.top), estate.identity_with_principal_id(assignment.principal_id)
        if vault and identity and role_is_dormant(estate, assignment):
            name = f"{identity.id.name} as {estate.role_name(assignment)} on {assignment.scope.name}"
            yield dormant_role(f"role {name}", vault)
