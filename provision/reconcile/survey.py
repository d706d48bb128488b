"""One reading of Azure and the cluster. Each thing is asked for once, however many threads want it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from datetime import UTC, datetime
from typing import Any, TypeVar

from provision.azure.connection import listed
from provision.model.estate import ClusterRight, Estate, NameTaken, SeenKey, SeenVault
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import (
    Absent,
    Account,
    Credential,
    Identity,
    RoleAssignment,
    RoleDefinition,
    SoftDeleted,
    Unreadable,
    Vault,
)
from provision.model.parallel import each, together
from provision.model.pods import POD_KINDS
from provision.reconcile.site import Site

T = TypeVar("T")


class Survey:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._azure = site.azure
        self._tables: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        self._locks: defaultdict[tuple[str, Hashable], threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[tuple[str, Hashable], Exception] = {}

    def estate(self) -> Estate:
        """All that has been read so far."""
        tables = self._tables
        return Estate(
            caller=self.site.caller,
            cluster=self.site.cluster,
            read_at=datetime.now(UTC),
            api_server=self.site.api_server,
            cloud=self._azure.sign_in.cloud,
            token_issuer=tables["cluster"].get("issuer"),
            kustomizations=tables["cluster"].get("kustomizations", ()),
            key_versions=dict(tables["key versions"]),
            kube_context=self.site.kube_context,
            accounts=dict(tables["accounts"]),
            unlisted_namespaces=self._refused("account lists"),
            namespaces=dict(tables["namespaces"]),
            pods=dict(tables["pods"]),
            identities=dict(tables["identities"]),
            credentials=dict(tables["credentials"]),
            vaults=dict(tables["vaults"]),
            keys=dict(tables["keys"]),
            key_names=dict(tables["key names"]),
            assignments=dict(tables["assignments"]),
            assignments_within=dict(tables["assignment lists"]),
            closed_scopes=self._refused("deleted vaults") | self._refused("assignment lists"),
            roles={guid: role for guid, role in tables["roles"].items() if isinstance(role, RoleDefinition)},
            caller_permissions=dict(tables["permissions"]),
            cluster_rights=dict(tables["cluster rights"]),
        )

    def account(self, name: AccountName) -> Account | Absent | Unreadable | None:
        """None where the cluster is not contacted."""
        kube, lists = self.site.kube, self._tables["account lists"]
        was_listed = any(isinstance(lists.get(namespace), tuple) for namespace in (name.namespace, None))
        return self._once("accounts", name, Absent if was_listed else lambda: kube.account(name)) if kube else None

    def accounts_in(self, namespace: str | None) -> None:
        """Of every namespace, without one."""
        if kube := self.site.kube:
            found = self._once("account lists", namespace, lambda: kube.accounts(namespace))
            self._tables["accounts"].update({account.name: account for account in listed(found)})

    def namespace(self, name: str) -> None:
        if kube := self.site.kube:
            self._once("namespaces", name, lambda: kube.namespace_phase(name))

    def pods_in(self, namespace: str | None) -> None:
        """With the templates of their controllers. Of every namespace, without one."""
        if kube := self.site.kube:
            each(lambda kind: self._once("pods", (kind, namespace), lambda: kube.pods(kind, namespace)), POD_KINDS)

    def kustomizations(self) -> None:
        if kube := self.site.kube:
            self._once("cluster", "kustomizations", kube.kustomizations)

    def token_issuer(self) -> None:
        if kube := self.site.kube:
            self._once("cluster", "issuer", kube.issuer)

    def cluster_right(self, right: ClusterRight) -> None:
        if kube := self.site.kube:
            self._once("cluster rights", right, lambda: kube.allows(right))

    def identity(self, identity: ResourceId) -> Identity | Absent | Unreadable:
        return self._once("identities", identity, lambda: self._azure.identities.get(identity))

    def identities_in(self, scope: ResourceId) -> tuple[Identity, ...] | Absent | Unreadable:
        found = self._once("identity lists", scope, lambda: self._azure.identities.within(scope))
        for identity in listed(found):
            self._tables["identities"].setdefault(identity.id, identity)
        return found

    def credentials(self, identity: ResourceId) -> tuple[Credential, ...] | Absent | Unreadable:
        return self._once("credentials", identity, lambda: self._azure.identities.credentials(identity))

    def credentials_of_all(self, identities: Collection[ResourceId]) -> None:
        """Azure has no list of them across identities, and allows five requests a second."""

        def read(identity: ResourceId) -> None:
            self.credentials(identity)
            advance()

        with self._azure.progress.counting("Reading credentials", len(identities)) as advance:
            each(read, identities)

    def vault(self, vault: ResourceId) -> SeenVault:
        return self._once("vaults", vault, lambda: self._look_for_vault(vault))

    def live_vault(self, vault: ResourceId) -> Vault | Absent | Unreadable:
        """Without a look at what else may hold its name."""
        return self._once("live vaults", vault, lambda: self._azure.vaults.get(vault))

    def vaults_in(self, scope: ResourceId) -> tuple[Vault, ...] | Absent | Unreadable:
        return self._once("vault lists", scope, lambda: self._azure.vaults.within(scope))

    def deleted_vaults(self, subscription: ResourceId) -> tuple[SoftDeleted, ...] | Absent | Unreadable:
        return self._once("deleted vaults", subscription, lambda: self._azure.vaults.deleted(subscription))

    def key(self, vault: Vault, name: str) -> SeenKey:
        return self._once("keys", vault.id.child("keys", name), lambda: self._azure.keys.get(vault, name))

    def listed_key(self, vault: Vault, name: str) -> SeenKey:
        return self._once("keys", vault.id.child("keys", name), lambda: self._azure.keys.get_listed(vault, name))

    def key_version(self, vault: Vault, name: str, version: str) -> None:
        version_id = vault.id.child("keys", name).child("versions", version)
        self._once("key versions", version_id, lambda: self._azure.keys.version(vault, name, version))

    def key_names(self, vault: ResourceId) -> tuple[str, ...] | Absent | Unreadable:
        return self._once("key names", vault, lambda: self._azure.keys.names(vault))

    def assignments_in(self, scope: ResourceId) -> tuple[RoleAssignment, ...] | Absent | Unreadable:
        return self._once("assignment lists", scope, lambda: self._azure.roles.assignments_within(scope))

    def assignments(self, scope: ResourceId) -> tuple[RoleAssignment, ...] | Absent | Unreadable:
        return self._once("assignments", scope, lambda: self._azure.roles.assignments_at(scope))

    def role(self, scope: ResourceId, guid: str) -> RoleDefinition | Absent | Unreadable:
        return self._once("roles", guid.lower(), lambda: self._azure.roles.definition(scope, guid))

    def roles_named(self, scope: ResourceId, name: str | None) -> tuple[RoleDefinition, ...] | Absent | Unreadable:
        """All that can be assigned at the scope, without a name."""
        return self._once("role lists", (scope, name), lambda: self._azure.roles.definitions(scope, name))

    def caller_permissions(self, scope: ResourceId) -> None:
        self._once("permissions", scope, lambda: self._azure.roles.caller_permissions(scope))

    def _look_for_vault(self, vault: ResourceId) -> SeenVault:
        vaults = self._azure.vaults
        seen = self.live_vault(vault)
        if seen != Absent():
            return seen
        subscription = ResourceId.of_subscription(vault.subscription)

        def deleted() -> SeenVault | None:
            candidates = listed(self.deleted_vaults(subscription))
            return next((entry for entry in candidates if entry.id.name.lower() == vault.name.lower()), None)

        def taken() -> SeenVault | None:
            return NameTaken() if self._once("taken names", vault, lambda: vaults.is_name_taken(vault)) else None

        together(deleted, taken)
        if deleted() or not taken():
            return deleted() or seen
        # Another run may have made it a moment ago.
        again = vaults.get(vault)
        return again if isinstance(again, Vault) else NameTaken()

    def _refused(self, table: str) -> frozenset[Any]:
        return frozenset(key for key, seen in self._tables[table].items() if isinstance(seen, Unreadable))

    def _once(self, table: str, key: Hashable, fetch: Callable[[], T]) -> T:
        with self._locks[table, key]:
            entries: dict[Hashable, T] = self._tables[table]
            # A failure has been retried already, and each thread that asked again would wait as long.
            if failure := self._failures.get((table, key)):
                raise failure
            if key not in entries:
                try:
                    entries[key] = fetch()
                except Exception as error:
                    self._failures[table, key] = error
                    raise
            return entries[key]
