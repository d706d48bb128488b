"""Whether any pod runs as an account and carries the label, and what its pods still need."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from provision.cli.next_steps import NextStep
from provision.cli.report import Report
from provision.cli.terminal import Styled, count
from provision.model import kubectl
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.objects import USE_LABEL
from provision.model.pods import CLIENT_ID_VARIABLE, Runner
from provision.model.spec import Target


def show_pods(report: Report, estate: Estate, targets: Sequence[Target]) -> None:
    report.document["pods"] = [_document(estate, target.workload.account) for target in targets]
    report.screen.heading("Pods")
    for target in targets:
        name = target.workload.account
        for runner in estate.runners_of(name):
            label = Styled("has the label", "good") if runner.labelled else Styled("lacks the label", "notice")
            running = "" if runner.kind == "pod" else f" ({count(len(runner.pods), 'pod')})"
            report.screen.line("  ", Styled(str(name), "strong"), f": {runner}{running} ", label)
        if not estate.runners_of(name):
            report.screen.line("  ", Styled(str(name), "strong"), f": {_why_none(estate, target)}")


def pod_steps(estate: Estate, target: Target, rewired: Collection[AccountName]) -> Iterator[NextStep]:
    name, consumer = target.workload.account, target.workload.consumer
    if consumer and consumer.per_object:
        return
    known = estate.runners_of(name)
    stand_in = Runner("deployment", consumer.deployment_name if consumer else "NAME", name, None, ())
    label = f'Label the pods with {USE_LABEL}: "true", in git too. Only new pods get the identity.'
    # A preset's files hold the label.
    if not known and not consumer:
        yield NextStep("pod-label", label, kubectl.label_pods(estate, stand_in))
    if not known and name in rewired and not estate.knows_pods_in(name.namespace):
        known = [stand_in]
    for runner in known:
        if not runner.labelled:
            yield NextStep("pod-label", label, kubectl.label_pods(estate, runner) or (_by_hand(runner),))
        if (name in rewired or _has_old_client_id(estate, runner)) and runner.kind != "cronjob":
            text = "Restart the pods: they read the account's annotations only when they are made."
            yield NextStep("restart", text, kubectl.restart(estate, runner) or (_by_hand(runner),))


def _by_hand(runner: Runner) -> str:
    return f"# {runner} in {runner.account.namespace} has to be changed and restarted in its own way"


def _has_old_client_id(estate: Estate, runner: Runner) -> bool:
    """As after a run that was cut off before it could say so."""
    account = estate.account(runner.account)
    wanted = account and account.client_id
    return bool(runner.template and wanted and any(runner.stale_values(CLIENT_ID_VARIABLE, wanted)))


def _why_none(estate: Estate, target: Target) -> str:
    name, consumer = target.workload.account, target.workload.consumer
    if consumer and consumer.per_object:
        return "needs no pod; Flux asks for its token"
    if estate.knows_pods_in(name.namespace):
        return "no pod uses it"
    return f"not checked, since {'you may not list pods there' if estate.pods else 'the cluster was not read'}"


def _document(estate: Estate, name: AccountName) -> dict[str, Any]:
    used_by = [
        {"kind": runner.kind, "name": runner.name, "pods": len(runner.pods), "labelled": runner.labelled}
        for runner in estate.runners_of(name)
    ]
    return {"service_account": str(name), "checked": estate.knows_pods_in(name.namespace), "used_by": used_by}
