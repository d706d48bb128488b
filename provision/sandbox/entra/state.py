"""The directory: service principals and groups."""

import secrets
from dataclasses import dataclass, field

from cryptography import x509

from provision.sandbox.formats import new_guid
from provision.sandbox.identity.state import Credential


def _new_secret() -> str:
    return f"sandbox~{secrets.token_hex(16)}"


@dataclass(eq=False)
class Principal:
    """An application that can sign in: a person's stand-in, or a pipeline."""

    name: str
    object_id: str = field(default_factory=new_guid)
    client_id: str = field(default_factory=new_guid)
    secret: str = field(default_factory=_new_secret, repr=False)
    certificates: list[x509.Certificate] = field(default_factory=list, repr=False)
    credentials: dict[str, Credential] = field(default_factory=dict, repr=False)
    # What its CI job presents to get an OIDC token.
    job_token: str = field(default_factory=_new_secret, repr=False)


@dataclass(eq=False)
class EntraGroup:
    name: str
    object_id: str = field(default_factory=new_guid)
    # Object IDs of principals, identities and other groups.
    members: set[str] = field(default_factory=set)


@dataclass
class Directory:
    principals: list[Principal] = field(default_factory=list)
    groups: list[EntraGroup] = field(default_factory=list)

    def has(self, object_id: str) -> bool:
        return any(p.object_id == object_id for p in self.principals) or self.has_group(object_id)

    def has_group(self, object_id: str) -> bool:
        return any(group.object_id == object_id for group in self.groups)

    def with_groups(self, object_id: str) -> set[str]:
        """The object's own ID, and that of every group that it is in, however deeply."""
        found = {object_id.lower()}
        while more := {group.object_id for group in self.groups if group.members & found} - found:
            found |= more
        return found
