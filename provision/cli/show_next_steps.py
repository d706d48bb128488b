"""What is left to do once the objects exist: they decrypt nothing until the pod and `sops` know of them."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from provision.cli.report import Report
from provision.cli.terminal import Styled
from provision.handover.prepare import Handover
from provision.model.commands import command
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.objects import USE_LABEL
from provision.model.spec import ME, Spec, Target
from provision.reconcile.bootstrap import Outcome


@dataclass(frozen=True)
class NextStep:
    code: str
    text: str
    commands: tuple[str, ...] = ()


def show_next_steps(report: Report, spec: Spec, outcome: Outcome, handover: Handover) -> None:
    estate = outcome.estate
    report.document["workloads"] = [_workload_document(estate, target) for target in outcome.finished]
    steps = (step for target in outcome.finished for step in _steps(spec, estate, target, handover))
    for step in dict.fromkeys(steps):
        show_step(report, step)


def show_step(report: Report, step: NextStep) -> None:
    shown = report.document.setdefault("next_steps", [])
    if not shown:
        report.screen.heading("Left to do")
    shown.append(asdict(step))
    report.screen.paragraph(step.text, 5, lead=f"  {len(shown)}. ")
    for line in step.commands:
        report.screen.line(" " * 7, Styled(line, "known"))


def _workload_document(estate: Estate, target: Target) -> dict[str, object]:
    identity = estate.identity(target.identity)
    vault = estate.vault(target.vault) if target.vault else None
    key = estate.key(target.key) if target.key else None
    return {
        "service_account": str(target.workload.account),
        "identity": identity and str(identity.id),
        "client_id": identity and identity.client_id,
        "principal_id": identity and identity.principal_id,
        "tenant_id": identity and identity.tenant_id,
        "vault": vault and str(vault.id),
        "key_url": key and key.url,
    }


def _steps(spec: Spec, estate: Estate, target: Target, handover: Handover) -> Iterator[NextStep]:
    name = target.workload.account
    if path := handover.in_git.get(name):
        account = estate.account(name)
        if account is None:
            yield NextStep(
                "account", f"Create or annotate {name}: commit {path}, or:", (command("kubectl", "apply", "-f", path),)
            )
        elif account.manager:
            yield NextStep(
                "account", f"Merge {path} into what {account.manager} deploys, or it may drop the annotations."
            )
        else:
            yield NextStep("account", f"Commit {path}, which keeps the account in git.")

    yield pod_label_step(name)
    if key := target.key and estate.key(target.key):
        encrypt = command(
            "sops", "encrypt", "--azure-kv", key.url, "--encrypted-regex", "^(data|stringData)$", "secret.yaml"
        )
        yield NextStep("sops", "Encrypt with the key. In .sops.yaml its URL goes under azure_keyvault.", (encrypt,))
        if not set(spec.operators) - {ME, estate.caller.principal.object_id}:
            text = (
                "Whoever else plans this Terraform, such as CI, must read the key: "
                "run this again with --operator OBJECT_ID."
            )
            yield NextStep("ci-access", text)


def pod_label_step(name: AccountName) -> NextStep:
    patch = json.dumps({"spec": {"template": {"metadata": {"labels": {USE_LABEL: "true"}}}}}, separators=(",", ":"))
    text = f'Label the pods that run as {name} with {USE_LABEL}: "true". Only new pods get the identity.'
    return NextStep(
        "pod-label", text, (command("kubectl", "-n", name.namespace, "patch", "deployment", "NAME", "-p", patch),)
    )
