"""AKS clusters."""

from typing import Any

from azure.mgmt.containerservice import ContainerServiceClient

from provision.azure.connection import SAFE_TO_REPEAT, Connection, listed, read
from provision.model.ids import ResourceId
from provision.model.objects import Absent, Cluster, Unreadable

API_VERSION = "2025-10-01"


class Clusters:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, cluster: ResourceId) -> Cluster | Absent | Unreadable:
        return read(lambda: _cluster(self._operations(cluster).get(cluster.group, cluster.name)))

    def visible(self, subscription: ResourceId) -> tuple[ResourceId, ...]:
        return listed(read(lambda: tuple(ResourceId.parse(c["id"]) for c in self._operations(subscription).list())))

    def kubeconfig(self, cluster: ResourceId) -> bytes | Absent | Unreadable:
        """On a cluster with local accounts this is an administrator's credential."""

        def request() -> bytes:
            operations = self._operations(cluster)
            reply = operations.list_cluster_user_credentials(
                cluster.group, cluster.name, format="exec", **SAFE_TO_REPEAT
            )
            return bytes(reply.kubeconfigs[0].value)

        return read(request)

    def _operations(self, scope: ResourceId) -> Any:
        return self._connection.arm_client(ContainerServiceClient, scope.subscription, API_VERSION).managed_clusters


def _cluster(model: Any) -> Cluster:
    body = model.as_dict()
    properties = body["properties"]
    oidc = properties.get("oidcIssuerProfile") or {}
    workload_identity = (properties.get("securityProfile") or {}).get("workloadIdentity") or {}
    return Cluster(
        id=ResourceId.parse(body["id"]),
        location=body["location"],
        issuer=oidc.get("issuerURL") if oidc.get("enabled") else None,
        workload_identity=bool(workload_identity.get("enabled")),
        entra=bool(properties.get("aadProfile")),
        running=(properties.get("powerState") or {}).get("code") != "Stopped",
        node_group=properties.get("nodeResourceGroup") or "",
        own_identities=_own_identities(body),
    )


def _own_identities(body: dict[str, Any]) -> dict[ResourceId, str]:
    properties = body["properties"]
    roles = dict.fromkeys(
        (body.get("identity") or {}).get("userAssignedIdentities") or (), "the control plane's identity"
    )
    for reference in (properties.get("identityProfile") or {}).values():
        roles[reference.get("resourceId")] = "the kubelet's identity"
    for name, addon in ((properties.get("addonProfiles") or {}) | (properties.get("ingressProfile") or {})).items():
        if isinstance(addon, dict) and addon.get("identity"):
            roles[addon["identity"].get("resourceId")] = f"the identity of the add-on {name}"
    return {ResourceId.stored(identity): role for identity, role in roles.items() if identity}
