"""Finds the cluster and connects to it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from provision.azure.services import Azure
from provision.model import commands
from provision.model.ids import ResourceId
from provision.model.objects import AKS_SERVER_ID, Absent, ApiServer, Caller, Cluster, Unreadable
from provision.model.problems import Failure, Problem, near_names
from provision.model.refusal import Refusal
from provision.reconcile.explain import explain, unreadable

if TYPE_CHECKING:
    from provision.kube.client import Kube


@dataclass(frozen=True)
class Site:
    """Everything that a command can ask. Without `kube` the cluster is never contacted."""

    azure: Azure
    caller: Caller
    cluster: Cluster
    kube: "Kube | None" = None
    api_server: ApiServer | None = None
    kube_context: str | None = None
    # Why the cluster could not be reached; told along with whatever else is wrong.
    problems: tuple[Problem, ...] = ()


def open_site(azure: Azure, caller: Caller, cluster_id: ResourceId, *, connect: bool, kube_context: str | None) -> Site:
    cluster = azure.clusters.get(cluster_id)
    if isinstance(cluster, Unreadable):
        raise Failure(unreadable(f"cluster {cluster_id.name}", cluster, caller, cluster_id.group_id))
    if isinstance(cluster, Absent):
        raise Failure(_unknown_cluster(azure, cluster_id, cluster))
    if not connect:
        return Site(azure, caller, cluster)
    try:
        return Site(azure, caller, cluster, *_connect(azure, caller, cluster, kube_context), kube_context)
    except Refusal as refusal:
        return Site(azure, caller, cluster, problems=(explain(f"cluster {cluster.id.name}", refusal),))
    except _NoWayIn as error:
        return Site(azure, caller, cluster, problems=error.problems)


class _NoWayIn(Failure):
    pass


def _connect(
    azure: Azure, caller: Caller, cluster: Cluster, kube_context: str | None
) -> "tuple[Kube, ApiServer | None]":
    from provision.kube import kubeconfig
    from provision.kube.client import Kube

    def entra_token() -> str:
        return azure.sign_in.get_token(f"{AKS_SERVER_ID}/.default").token

    subject = f"cluster {cluster.id.name}"
    if not cluster.running:
        next_step = "Start it, or pass --no-cluster to leave the account to a manifest."
        start = commands.on_cluster("start", cluster.id)
        raise _NoWayIn(Problem("cluster-stopped", subject, "It is stopped.", next_step, (start,)))
    try:
        handed_out = azure.clusters.kubeconfig(cluster.id)
    except Refusal:
        if not kube_context:
            raise
        handed_out = Absent()
    own = kubeconfig.from_aks(handed_out, entra_token) if isinstance(handed_out, bytes) else None
    if kube_context is None:
        if own:
            return Kube(own), own.server
        grant = commands.assign_role(caller.principal, "Azure Kubernetes Service Cluster User Role", cluster.id)
        cause = (
            "You may not fetch its credentials "
            "(Microsoft.ContainerService/managedClusters/listClusterUserCredential/action)."
        )
        next_step = "Pass --kube-context or --no-cluster, or ask an administrator to run:"
        raise _NoWayIn(Problem("not-allowed", subject, cause, next_step, (grant,)))

    chosen = kubeconfig.from_context(kube_context, entra_token)
    kube = Kube(chosen)
    issuer = kube.issuer()
    # Not every user may read the issuer. Trusting the cluster's own CA proves as much.
    same_ca = own and chosen.verify_tls and own.server.ca_certificate == chosen.server.ca_certificate
    if issuer == cluster.issuer or (issuer is None and same_ca) or cluster.issuer is None:
        return kube, own.server if own else None
    found = f"Its issuer is {issuer}" if issuer else "Its issuer cannot be read"
    cause = f"{found}, and that of {subject} is {cluster.issuer}."
    next_step = "Name the context that leads to this cluster, or leave --kube-context out."
    raise _NoWayIn(Problem("wrong-cluster", f"kubeconfig context {kube_context}", cause, next_step))


def _unknown_cluster(azure: Azure, wanted: ResourceId, absent: Absent) -> Problem:
    visible = azure.clusters.visible(ResourceId.of_subscription(wanted.subscription))
    near = near_names(wanted.name, (cluster.name for cluster in visible))
    candidates = [cluster for name in near for cluster in visible if cluster.name == name]
    offers = [f"--cluster {cluster.name} -g {cluster.group}" for cluster in candidates or sorted(visible)[:5]]
    if absent.group_missing:
        cause = f"Subscription {wanted.subscription} has no resource group {wanted.group}."
    else:
        cause = f"Resource group {wanted.group} has no such cluster."
    if not offers:
        next_step = "You can see no cluster in this subscription: check --subscription."
    else:
        next_step = f"Did you mean {' or '.join(offers)}?" if candidates else f"You can see {', '.join(offers)}."
    return Problem("unknown-cluster", f"cluster {wanted.name}", cause, next_step)
