"""What a root declares and Azure no longer has. A list may be filtered, so only a direct read shows that."""

from collections.abc import Mapping

from provision.model import ids
from provision.model.ids import ResourceId
from provision.model.objects import Absent, SoftDeleted, Vault
from provision.model.parallel import each
from provision.model.problems import Problem
from provision.reconcile.survey import Survey


def vanished(survey: Survey, declared: Mapping[ResourceId, str]) -> list[Problem]:
    """`declared` holds the addresses of identities, vaults and keys that this run did not come across."""
    found = each(lambda entry: _check(survey, *entry), sorted(declared.items()))
    return list(filter(None, found))


def _check(survey: Survey, object_id: ResourceId, address: str) -> Problem | None:
    if object_id.is_a(ids.IDENTITY):
        if not isinstance(survey.identity(object_id), Absent):
            return None
        cause = "The identity no longer exists, so Terraform would fail to import it, or create it anew."
        return Problem("stale", address, cause, "If it is gone for good, remove its blocks and their imports.")
    vault = survey.live_vault(object_id.top)
    if object_id.is_a(ids.VAULT):
        kind, is_gone = "vault", isinstance(vault, Absent)
    else:
        key = survey.key(vault, object_id.name) if isinstance(vault, Vault) else None
        kind, is_gone = "key", isinstance(key, Absent | SoftDeleted)
    if not is_gone:
        return None
    cause = (
        f"The {kind} is deleted, so Terraform would fail to import it, or make a new {kind} of that name "
        "which decrypts none of the old files."
    )
    next_step = (
        "Do not apply. Bring it back with `provision bootstrap --recover`, or restore a backup. "
        "If it is gone for good, remove its block and its import, and `terraform state rm` it."
    )
    return Problem("stale", address, cause, next_step)
