"""What the cluster itself must offer. Turning these on restarts its API server, so that is left to the user."""

from provision.model import commands
from provision.model.problems import Problem
from provision.reconcile.plan.changes import Draft


def check_cluster(draft: Draft) -> None:
    cluster = draft.estate.cluster
    switches = (
        ("oidc-issuer-off", "Its OIDC issuer", cluster.issuer, "--enable-oidc-issuer"),
        ("workload-identity-off", "Workload identity", cluster.workload_identity, "--enable-workload-identity"),
    )
    for code, feature, is_on, flag in switches:
        if not is_on:
            turn_on = commands.on_cluster("update", cluster.id, flag)
            next_step = "Turn it on at a quiet moment, since the API server may restart:"
            draft.refuse(Problem(code, f"cluster {cluster.id.name}", f"{feature} is off.", next_step, (turn_on,)))
