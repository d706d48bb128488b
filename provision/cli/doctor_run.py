"""A check-up as its user sees it."""

from collections.abc import Sequence
from pathlib import Path

from provision.cli.connect import Connecting
from provision.cli.report import Report
from provision.cli.settings import Where
from provision.cli.show_findings import show_findings
from provision.doctor.chain import Chain
from provision.doctor.claims import prove_chains
from provision.doctor.examine import examine, without_strays
from provision.doctor.findings import Severity
from provision.doctor.proof import Proof, not_possible
from provision.doctor.read import Question, read_chains, without_a_silent_cluster
from provision.doctor.repo import read_repo
from provision.model.ids import ResourceId
from provision.model.problems import Failure
from provision.reconcile.site import Site
from provision.reconcile.survey import Survey


def run_doctor(
    report: Report,
    where: Where,
    question: Question,
    subscriptions: Sequence[str],
    folder: Path | None,
    *,
    prove: bool,
    strict: bool,
) -> None:
    repo = read_repo(folder.expanduser()) if folder else None
    site = without_a_silent_cluster(Connecting(report, where).site())
    if wrong := [problem for problem in site.problems if problem.code == "wrong-cluster"]:
        raise Failure(*wrong)
    searched = map(ResourceId.of_subscription, dict.fromkeys((site.cluster.id.subscription, *subscriptions)))
    with report.activity.working("Reading Azure and the cluster"):
        estate, chains = read_chains(Survey(site), question, tuple(searched), repo)
        chains = without_strays(chains)
    with report.activity.working("Proving"):
        proofs = _prove(site, chains) if prove else []
    entries = examine(estate, chains, site.problems, proofs, repo, whole_cluster=question.name is None)
    show_findings(report, chains, entries, proofs, repo)
    failing = (Severity.ERROR, Severity.WARNING) if strict else (Severity.ERROR,)
    report.found_fault = any(entry.finding.severity in failing for entry in entries)


def _prove(site: Site, chains: Sequence[Chain]) -> list[Proof]:
    why = "The pods sign in through an AKS identity binding, which a proof cannot use."
    bound = [not_possible(c.name, why, "Check the sign-in from a pod.") for c in chains if c.uses_identity_binding]
    return prove_chains(site, [chain for chain in chains if not chain.uses_identity_binding]) + bound
