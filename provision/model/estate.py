"""A frozen picture of what exists in Azure and in the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from provision.model.ids import AccountName, ResourceId
from provision.model.objects import (
    Absent,
    Account,
    ApiServer,
    Caller,
    Cluster,
    Credential,
    Identity,
    Key,
    Permission,
    RoleAssignment,
    RoleDefinition,
    SoftDeleted,
    Unreadable,
    Vault,
)


@dataclass(frozen=True)
class NameTaken:
    """A vault name that is held somewhere the caller cannot see."""


@dataclass(frozen=True)
class ClusterRight:
    verb: str
    resource: str
    namespace: str = ""
    name: str = ""


SeenVault = Vault | Absent | SoftDeleted | NameTaken | Unreadable
SeenKey = Key | Absent | SoftDeleted | Unreadable


@dataclass(frozen=True)
class Estate:
    """What a mapping lacks was not looked at."""

    caller: Caller
    cluster: Cluster
    read_at: datetime
    api_server: ApiServer | None = None
    accounts: Mapping[AccountName, Account | Absent | Unreadable] = field(default_factory=dict)
    # A namespace's phase: "Active" or "Terminating".
    namespaces: Mapping[str, str | Absent | Unreadable] = field(default_factory=dict)
    identities: Mapping[ResourceId, Identity | Absent | Unreadable] = field(default_factory=dict)
    # By identity.
    credentials: Mapping[ResourceId, tuple[Credential, ...] | Absent | Unreadable] = field(default_factory=dict)
    vaults: Mapping[ResourceId, SeenVault] = field(default_factory=dict)
    keys: Mapping[ResourceId, SeenKey] = field(default_factory=dict)
    # By vault.
    key_names: Mapping[ResourceId, tuple[str, ...]] = field(default_factory=dict)
    # By scope: the assignments that apply there, inherited ones included.
    assignments: Mapping[ResourceId, tuple[RoleAssignment, ...] | Absent | Unreadable] = field(default_factory=dict)
    # By GUID.
    roles: Mapping[str, RoleDefinition] = field(default_factory=dict)
    # What Azure says that the caller may do at a scope, group memberships included.
    caller_permissions: Mapping[ResourceId, tuple[Permission, ...] | Absent | Unreadable] = field(default_factory=dict)
    cluster_rights: Mapping[ClusterRight, bool] = field(default_factory=dict)

    def identity(self, identity_id: ResourceId) -> Identity | None:
        seen = self.identities.get(identity_id)
        return seen if isinstance(seen, Identity) else None

    def vault(self, vault_id: ResourceId) -> Vault | None:
        seen = self.vaults.get(vault_id)
        return seen if isinstance(seen, Vault) else None

    def key(self, key_id: ResourceId) -> Key | None:
        seen = self.keys.get(key_id)
        return seen if isinstance(seen, Key) else None

    def account(self, name: AccountName) -> Account | None:
        seen = self.accounts.get(name)
        return seen if isinstance(seen, Account) else None

    def credentials_of(self, identity_id: ResourceId) -> tuple[Credential, ...]:
        seen = self.credentials.get(identity_id)
        return seen if isinstance(seen, tuple) else ()

    def credential_for(self, identity_id: ResourceId, account: AccountName) -> Credential | None:
        return next((c for c in self.credentials_of(identity_id) if c.trusts(self.cluster.issuer, account)), None)

    def identity_with_client_id(self, client_id: str) -> Identity | None:
        readable = (seen for seen in self.identities.values() if isinstance(seen, Identity))
        return next((identity for identity in readable if identity.client_id.lower() == client_id.lower()), None)

    def assignment(self, principal_id: str, role_guid: str, scope: ResourceId) -> RoleAssignment | None:
        held = self.assignments_at(scope, principal_id)
        return next((found for found in held if found.scope == scope and found.role_guid == role_guid), None)

    def assignments_at(self, scope: ResourceId, principal_id: str) -> list[RoleAssignment]:
        """The principal's known assignments that apply at a scope, the narrowest first."""
        found = {
            assignment.name: assignment
            for listed in self.assignments.values()
            if isinstance(listed, tuple)
            for assignment in listed
            if assignment.principal_id.lower() == principal_id.lower() and assignment.scope.contains(scope)
        }
        return sorted(found.values(), key=lambda assignment: (-len(assignment.scope.segments), assignment.name))
