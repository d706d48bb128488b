"""A bootstrap as its user sees it: the plan, the question, the work, the files, and what is left to do."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from provision.cli.code_only_run import run_code_only
from provision.cli.connect import connect
from provision.cli.options import Shared
from provision.cli.report import Report
from provision.cli.show_handover import hand_over, show_terraform_steps
from provision.cli.show_next_steps import show_next_steps
from provision.cli.show_plan import change_document, show_plan
from provision.handover.fit import match_imports
from provision.handover.prepare import Handover, prepare
from provision.model.estate import Estate
from provision.model.problems import BadInput, Failure, Problem
from provision.model.spec import Spec, Target
from provision.reconcile.bootstrap import Bootstrap, Reading
from provision.reconcile.declared_names import take_declared_names
from provision.reconcile.managed_by_code import conflicts_with_code, warnings_about_code
from provision.reconcile.plan import Action, Change, Plan
from provision.reconcile.select import select_targets
from provision.reconcile.site import Site
from provision.terraform.cluster import ClusterAccess
from provision.terraform.describe import describe
from provision.terraform.existing.sources import Sources


class BootstrapRun:
    def __init__(self, report: Report, shared: Shared, spec: Spec, *, yes: bool) -> None:
        self._report = report
        self._shared = shared
        self._spec = spec
        self._yes = yes
        self._destination = shared.destination(report.activity)
        report.document |= {"dry_run": shared.dry_run, "changes": [], "applied": [], "files": []}

    def run(self) -> None:
        report = self._report
        folder_problems = self._destination.problems()
        report.problems += folder_problems
        site = connect(report, self._shared)
        report.epilogue = lambda: self._say_what_was_done([])
        bootstrap, reading = self._read(site)
        if reading.plan.writes and not folder_problems and not reading.plan.problems:
            bootstrap, reading = self._heed_code(site, bootstrap, reading)
        report.epilogue = lambda: self._say_what_was_done(bootstrap.journal.done)
        self._show(reading.plan)
        if folder_problems:
            raise BadInput
        if self._spec.code_only:
            run_code_only(report, reading, self._destination, dry_run=self._shared.dry_run)
            return

        # With nothing to write in Azure the files are known already, and may be nothing too.
        preview = None if reading.plan.writes else self._prepare(reading.estate, reading.targets)
        if self._shared.dry_run:
            if preview:
                hand_over(report, preview, self._destination, dry_run=True)
            report.screen.heading("Dry run: nothing was changed.")
            return
        asked = (preview is None or bool(preview.files)) and self._ask()
        if preview is None or asked:
            report.screen.line()
            with report.activity.working("Working"):
                outcome = bootstrap.run(reading, self._approve_later_plan)
        else:
            outcome = bootstrap.conclude(reading)

        report.problems += outcome.problems
        if bootstrap.journal.done:
            self._destination.planner.forget_failures()
        if outcome.finished:
            handover = self._prepare(outcome.estate, outcome.finished, bootstrap.journal.done)
            hand_over(report, handover, self._destination, dry_run=False)
            if not (bootstrap.journal.done or handover.files or report.problems):
                report.screen.heading("Nothing to do: everything is in place.")
            show_next_steps(report, self._spec, outcome, handover)
            show_terraform_steps(report, handover, self._destination, outcome.estate)

    def _read(self, site: Site) -> tuple[Bootstrap, Reading]:
        bootstrap = Bootstrap(site, self._spec, self._report.activity, self._shared.timeout)
        with self._report.activity.working("Reading Azure and the cluster"):
            return bootstrap, bootstrap.read()

    def _heed_code(self, site: Site, bootstrap: Bootstrap, reading: Reading) -> tuple[Bootstrap, Reading]:
        """Before the first write: what does the Terraform that is there already say about these objects?"""
        destination, estate = self._destination, reading.estate
        existing = describe(estate, select_targets(estate, reading.targets), ())
        root = match_imports(existing, destination, ClusterAccess(estate.cluster, estate.api_server)).root
        if not (root.is_foreign or destination.planner.is_saved):
            return bootstrap, reading
        view, sources = destination.planner.plan({}), Sources(destination.terraform, root)
        asked_for = {workload.credential for workload in self._spec.workloads if workload.credential}
        workloads = tuple(take_declared_names(workload, site.cluster, view) for workload in self._spec.workloads)
        if workloads != self._spec.workloads:
            self._spec = replace(self._spec, workloads=workloads)
            bootstrap, reading = self._read(site)
        plan = reading.plan
        problems = (*plan.problems, *conflicts_with_code(plan, reading.estate, view, sources, asked_for))
        warnings = (*plan.warnings, *warnings_about_code(plan, view, sources))
        return bootstrap, replace(reading, plan=replace(plan, problems=problems, warnings=warnings))

    def _show(self, plan: Plan) -> None:
        with self._report.activity.paused():
            show_plan(self._report, plan)
            self._report.warn(plan.warnings)
        if plan.problems:
            raise Failure(*plan.problems)

    def _approve_later_plan(self, plan: Plan) -> None:
        self._show(plan)
        with self._report.activity.paused():
            self._ask()
            self._report.screen.line()

    def _ask(self) -> bool:
        """Returns whether a person was asked, which may have taken a while."""
        if self._yes:
            return False
        if not sys.stdin.isatty():
            cause = "There is no terminal to ask for approval."
            raise BadInput(
                Problem("not-approved", "plan", cause, "Pass --yes to carry it out, or --dry-run only to see it.")
            )
        try:
            agreed = click.confirm(f"\nGo ahead, and write Terraform to {self._destination.terraform}/?", err=True)
        except click.Abort:
            agreed = False
        if not agreed:
            raise Failure(Problem("not-approved", "plan", "It was not approved."))
        return True

    def _prepare(self, estate: Estate, targets: Sequence[Target], done: Sequence[Change] = ()) -> Handover:
        wiring = {
            target.workload.account: identity for target in targets if (identity := estate.identity(target.identity))
        }
        created = {change.subject for change in done if change.action is Action.CREATE}
        return prepare(estate, select_targets(estate, targets), self._destination, wiring, created, new_accounts=True)

    def _say_what_was_done(self, done: Sequence[Change]) -> None:
        report = self._report
        report.document["applied"] = list(map(change_document, done))
        if report.problems:
            report.errors.line()
            if done:
                report.errors.paragraph(f"Done so far, and kept: {'; '.join(change.subject for change in done)}.", 0)
            elif any(problem.code in ("interrupted", "unreachable", "timeout") for problem in report.problems):
                report.errors.line("No change to Azure or the cluster was confirmed.")
            else:
                report.errors.line("Nothing was changed in Azure or the cluster.")
