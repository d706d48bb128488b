"""Signs in, says who is acting, and finds the cluster."""

import os

from provision.azure.clouds import PUBLIC
from provision.azure.services import Azure
from provision.azure.sign_in import SignIn, find_subscription
from provision.azure.sign_in_settings import choose_sign_in
from provision.cli.options import Shared
from provision.cli.report import Report
from provision.cli.terminal import Styled
from provision.model import ids
from provision.model.ids import ResourceId
from provision.reconcile.site import Site, open_site


def connect(report: Report, shared: Shared) -> Site:
    with report.activity.working("Signing in"):
        settings = choose_sign_in(os.environ, shared.auth)
        subscription = (shared.subscription or find_subscription(os.environ, settings)).lower()
        sign_in = SignIn(settings, os.environ, PUBLIC, subscription)
        caller = sign_in.caller()
    report.screen.line(
        "Acting as ",
        Styled(caller.name, "strong"),
        f" ({caller.method}) in subscription ",
        Styled(subscription, "strong"),
        " on cluster ",
        Styled(shared.cluster, "strong"),
    )
    report.warn(settings.warnings)
    cluster = ResourceId.of_group(subscription, shared.resource_group).resource(ids.CLUSTER, shared.cluster)
    report.document |= {
        "caller": {"name": caller.name, "object_id": caller.principal.object_id, "sign_in": settings.method},
        "subscription": subscription,
        "cluster": str(cluster),
    }
    with report.activity.working(f"Connecting to {shared.cluster}"):
        return open_site(
            Azure(sign_in, report.activity, shared.timeout),
            caller,
            cluster,
            connect=not shared.no_cluster,
            kube_context=shared.kube_context,
        )
