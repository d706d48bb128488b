"""What a root declares and Azure no longer has."""

from collections.abc import Iterator, Mapping

from provision.model import ids
from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.problems import Problem
from provision.reconcile.discovery import Search


def vanished(estate: Estate, search: Search, declared: Mapping[ResourceId, str]) -> Iterator[Problem]:
    """Identities that a root declares and that a complete listing did not show."""
    complete = {*(search.identity_groups or search.subscriptions)} - estate.closed_scopes
    for identity, address in sorted(declared.items()):
        listed = {identity.group_id, identity.group_id.parent} & complete
        if identity.is_a(ids.IDENTITY) and listed and identity not in estate.identities:
            cause = "It no longer exists, so Terraform would fail to import it, or create it anew."
            yield Problem("stale", address, cause, "If it is gone for good, remove its blocks and their imports.")
