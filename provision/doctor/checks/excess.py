"""Advice on a grant that gives more than `bootstrap` would."""

from collections.abc import Iterator

from provision.doctor.aims import Aim
from provision.doctor.findings import Finding, advice
from provision.model import access, commands
from provision.model.access import granting_assignments, role_allows
from provision.model.commands import command
from provision.model.estate import Estate
from provision.model.objects import Identity, Principal, Vault

_IN_TERRAFORM = "in Terraform if the grant is there"


def check_excess(estate: Estate, identity: Identity, vault: Vault, aim: Aim) -> Iterator[Finding]:
    subject = f"identity {identity.id.name} on vault {vault.id.name}"
    message = "It has more rights than decrypting takes."
    if not vault.rbac:
        held = [permission for policy in vault.policies_of(identity.principal_id) for permission in policy.keys]
        if {permission.lower() for permission in held} != {"decrypt"}:
            shrink = (commands.add_key_permissions(vault.id, identity.principal_id, (), ["Decrypt"]),)
            next_step = f"If it only decrypts, make it smaller, {_IN_TERRAFORM}:"
            yield advice("excess-rights", subject, message, ", ".join(held), "Decrypt", next_step, shrink)
        return
    if aim.key is None:
        return
    granting = granting_assignments(estate, identity.principal_id, access.DECRYPT, aim.key)
    wide = [
        assignment
        for assignment in granting
        if assignment.scope != aim.key or any(role_allows(estate, assignment, more) for more in access.MANAGE_KEYS)
    ]
    if wide:
        principal = Principal(identity.principal_id, "ServicePrincipal")
        smaller = [commands.assign_role(principal, access.CRYPTO_USER.name, aim.key)] * (wide == granting)
        # A role that reaches other keys may be needed for them.
        alone = len(estate.keys_in(vault.id)) == 1
        spare = [a for a in wide if a.scope == aim.key or (alone and a.scope == vault.id)]
        remove = [command("az", "role", "assignment", "delete", "--ids", assignment.id) for assignment in spare]
        swap = "swap the role" if spare == wide else "grant each key that it uses, and then remove the wide role"
        yield advice(
            "excess-rights",
            subject,
            message,
            ", ".join(f"{estate.role_name(assignment)} on {assignment.scope.name}" for assignment in wide),
            f"{access.CRYPTO_USER.name} on {aim.key.name}",
            f"If it only decrypts, {swap}, {_IN_TERRAFORM}. A new one can take ten minutes to work:",
            (*smaller, *remove),
        )
