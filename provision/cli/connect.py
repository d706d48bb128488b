"""Signs in, says who is acting, and finds the cluster."""

import os
from typing import TYPE_CHECKING

from provision.azure.choose_cloud import choose_cloud
from provision.azure.choose_subscription import choose_subscription
from provision.azure.sign_in_settings import choose_sign_in
from provision.cli.report import Report
from provision.cli.settings import Where
from provision.cli.terminal import Styled
from provision.model import ids
from provision.model.ids import ResourceId
from provision.model.parallel import in_background

if TYPE_CHECKING:
    from provision.reconcile.site import Site


class Connecting:
    """Loading the SDKs takes as long as the first requests do, so each request is sent as soon as its SDK is there.

    Only this thread imports: two that do can find each other's modules half made.
    """

    def __init__(self, report: Report, where: Where, *, uses_vault: bool = True) -> None:
        self._report = report
        self._where = where
        with report.activity.working("Signing in"):
            self._settings = settings = choose_sign_in(os.environ, where.auth)
            cloud = choose_cloud(where.cloud, os.environ, uses_cli=settings.method == "cli")
            chosen = in_background(lambda: where.subscription or choose_subscription(os.environ, settings))

            from provision.azure.sign_in import SignIn

            subscription = chosen.result().lower()
            sign_in = SignIn(settings, os.environ, cloud, subscription, where.answer_timeout)
            self._caller = in_background(sign_in.caller)

            from provision.azure.services import Azure
            from provision.reconcile.site import Approach

            cluster = ResourceId.of_group(subscription, where.resource_group).resource(ids.CLUSTER, where.cluster)
            azure = Azure(sign_in, report.activity, where.timeout)
            self._approach = Approach(azure, cluster, self._caller, connect=not where.no_cluster, uses_vault=uses_vault)

    def site(self) -> "Site":
        from provision.reconcile.explain import delegation

        report, cluster = self._report, self._approach.cluster_id
        with report.activity.working("Signing in"):
            caller = self._caller.result()
        report.screen.line(
            "Acting as ",
            Styled(caller.name, "strong"),
            f" ({caller.method}) in subscription ",
            Styled(cluster.subscription, "strong"),
            " on cluster ",
            Styled(cluster.name, "strong"),
        )
        report.warn(self._settings.warnings)
        report.document |= {
            "caller": {"name": caller.name, "object_id": caller.principal.object_id, "sign_in": self._settings.method},
            "subscription": cluster.subscription,
            "cluster": str(cluster),
        }
        with report.activity.working(f"Connecting to {cluster.name}"):
            site = self._approach.arrive(self._where.kube_context)
        report.warn(delegation(site.caller, cluster.subscription))
        return site
