"""Signs in, says who is acting, and finds the cluster."""

import os

from provision.azure.services import Azure
from provision.azure.sign_in import SignIn, find_subscription
from provision.azure.sign_in_settings import choose_sign_in
from provision.cli.options import Where
from provision.cli.report import Report
from provision.cli.terminal import Styled
from provision.model import ids
from provision.model.clouds import PUBLIC
from provision.model.ids import ResourceId
from provision.reconcile.site import Site, open_site


def connect(report: Report, where: Where) -> Site:
    with report.activity.working("Signing in"):
        settings = choose_sign_in(os.environ, where.auth)
        subscription = (where.subscription or find_subscription(os.environ, settings)).lower()
        sign_in = SignIn(settings, os.environ, PUBLIC, subscription)
        caller = sign_in.caller()
    report.screen.line(
        "Acting as ",
        Styled(caller.name, "strong"),
        f" ({caller.method}) in subscription ",
        Styled(subscription, "strong"),
        " on cluster ",
        Styled(where.cluster, "strong"),
    )
    report.warn(settings.warnings)
    cluster = ResourceId.of_group(subscription, where.resource_group).resource(ids.CLUSTER, where.cluster)
    report.document |= {
        "caller": {"name": caller.name, "object_id": caller.principal.object_id, "sign_in": settings.method},
        "subscription": subscription,
        "cluster": str(cluster),
    }
    with report.activity.working(f"Connecting to {where.cluster}"):
        return open_site(
            Azure(sign_in, report.activity, where.timeout),
            caller,
            cluster,
            connect=not where.no_cluster,
            kube_context=where.kube_context,
        )
