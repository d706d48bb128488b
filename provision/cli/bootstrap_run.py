"""A bootstrap as its user sees it: the plan, the question, the work, the files, and what is left to do."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import click

from provision.cli.bootstrap_guard import guard, with_declared_names, with_key_uses
from provision.cli.code_only_run import run_code_only
from provision.cli.connect import Connecting
from provision.cli.next_steps import show_steps
from provision.cli.report import Report
from provision.cli.rest_of_root import with_rest_of_root
from provision.cli.settings import Shared
from provision.cli.show_handover import hand_over, show_terraform_steps
from provision.cli.show_outcome import closing_steps, show_outcome, wiring_steps
from provision.cli.show_plan import change_document, show_plan
from provision.cli.show_pods import show_pods
from provision.cli.show_proofs import show_proofs
from provision.cli.sops_config import edit_sops_config, plan_sops_edit, show_sops_edit, sops_steps
from provision.doctor.claims import prove_targets
from provision.gitops.sops import ConfigEdit
from provision.handover.lock import locked
from provision.handover.prepare import Handover, prepare
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.problems import BadInput, Failure, Problem, some_of
from provision.model.spec import Spec, Target
from provision.reconcile.bootstrap import Bootstrap, Outcome, Reading
from provision.reconcile.consumers import find_consumers
from provision.reconcile.plan import Action, Change, Plan
from provision.reconcile.select import select_targets, waiting_to_move, wiring_of
from provision.reconcile.site import Site
from provision.reconcile.steps import Grantee, WireAccount
from provision.reconcile.survey import Survey
from provision.reconcile.written import Written

_DRIFT = ("stale", "differs", "inline-policy")


class BootstrapRun:
    def __init__(self, report: Report, shared: Shared, spec: Spec, *, yes: bool, prove: bool) -> None:
        self._report = report
        self._shared = shared
        self._spec = spec
        self._yes = yes
        self._prove = prove
        self._destination = shared.destination(report.activity)
        self._sops_edit: ConfigEdit | None = None
        self._deferred_for: set[Grantee] = set()
        self._named_credentials = {workload.credential for workload in spec.workloads if workload.credential}
        self._lock = partial(locked, self._destination.terraform, shared.timeout, report.activity)
        report.document |= {"dry_run": shared.dry_run, "changes": [], "applied": [], "files": []}

    def run(self, connecting: Connecting) -> None:
        report = self._report
        report.problems += self._destination.problems()
        site = connecting.site()
        # What the run does not write is read once, however often it is planned.
        self._rest_of_root = Survey(site)
        report.epilogue = lambda: self._say_what_was_done([])
        self._find_consumers(site)
        bootstrap, reading = self._read(site)
        if reading.plan.writes and not report.problems and not reading.plan.problems:
            with self._lock():
                bootstrap, reading = self._ask_folder(site, bootstrap, reading)
        report.epilogue = lambda: self._say_what_was_done(bootstrap.journal.done)
        self._show_first_plan(reading)
        if self._spec.code_only:
            with self._lock():
                run_code_only(report, reading, self._rest_of_root, self._destination, dry_run=self._shared.dry_run)
        elif self._shared.dry_run:
            if not reading.plan.writes:
                self._hand_over(reading.estate, reading.targets)
            report.screen.heading("Dry run: nothing was changed.")
        else:
            self._finish(site, bootstrap.journal.done, self._carry_out(bootstrap, reading))
        if self._spec.check:
            self._report_drift(reading.plan)

    def _carry_out(self, bootstrap: Bootstrap, reading: Reading) -> Outcome:
        if reading.plan.writes:
            self._ask()
        else:
            # With nothing to write in Azure the files are known already, and may be nothing too.
            with self._lock():
                handover = self._prepare(reading.estate, reading.targets)
            if handover.refusals:
                raise Failure(*handover.refusals, *handover.problems)
            if not ((handover.files or (self._sops_edit and self._sops_edit.changed)) and self._ask()):
                return bootstrap.conclude(reading)
        self._report.screen.line()
        try:
            with self._report.activity.working("Working"):
                return bootstrap.run(reading, self._guard_later_plan, self._approve_later_plan)
        except BaseException:
            # Whatever ends the run, the writes that were refused before it are still to be explained.
            self._report.problems += bootstrap.journal.failed.values()
            raise

    def _finish(self, site: Site, done: Sequence[Change], outcome: Outcome) -> None:
        report, estate, finished = self._report, outcome.estate, outcome.finished
        report.problems += outcome.problems
        show_outcome(report, outcome)
        if not finished:
            return
        if any(change.action is not Action.CREATE for change in done):
            self._destination.planner.forget()
        elif done:
            self._destination.planner.forget_failures()
        handover = self._hand_over(estate, finished, done)
        waiting = self._waiting(estate, finished)
        finished = tuple(target for target in finished if target.workload.account not in waiting)
        edit = None
        if self._spec.sops_config and any(target.key for target in outcome.finished):
            edit = edit_sops_config(report, self._spec.sops_config, outcome, approved=self._sops_edit)
        if self._prove:
            with report.activity.working("Proving"):
                proofs = prove_targets(site, estate, finished, outcome.waiter)
            show_proofs(report, proofs)
        if not (done or handover.files or report.problems or (edit and edit.changed)):
            report.screen.heading("Nothing to do: everything is in place.")
        rewired = {change.step.account for change in done if isinstance(change.step, WireAccount)}
        steps = wiring_steps(estate, finished, handover, rewired)
        show_steps(report, [*steps, *sops_steps(estate, finished, edit), *closing_steps(self._spec, outcome)])
        show_terraform_steps(report, handover, self._destination, estate)

    def _find_consumers(self, site: Site) -> None:
        self._spec, warnings = find_consumers(site, self._spec)
        self._report.warn(warnings)
        consumers = {workload.account: workload.consumer for workload in self._spec.workloads if workload.consumer}
        self._destination = replace(self._destination, consumers=consumers)

    def _show_first_plan(self, reading: Reading) -> None:
        """Raises if anything stands in the way, once all of it is known."""
        report = self._report
        if (path := self._spec.sops_config) and self._spec.code_only:
            cause = "--code-only leaves it as it is, since the key's version may not be known yet."
            report.warn([Problem("sops-config-not-edited", str(path), cause, "After the apply, run this without it.")])
        elif path:
            try:
                self._sops_edit = plan_sops_edit(path, reading.estate, reading.targets)
            except BadInput as bad:
                report.problems += bad.problems
        self._show(reading.plan)
        if report.problems:
            raise BadInput
        if self._sops_edit:
            show_sops_edit(report, self._sops_edit)
        show_pods(report, reading.estate, reading.targets)

    def _report_drift(self, plan: Plan) -> None:
        pending: list[object] = [change.subject for change in plan.changes if change.step]
        pending += self._report.document["files"]
        pending += [self._sops_edit.path] if self._sops_edit and self._sops_edit.changed else []
        if pending:
            cause = f"It would change {some_of(pending, 10, '; ')}."
            self._report.problems.append(Problem("drift", "--check", cause, "Run it without --dry-run and --check."))
        # An apply or a sync of these would change the live objects.
        if stale := [warning.subject for warning in self._report.warnings if warning.code in _DRIFT]:
            cause = f"Out of date: {some_of(stale, 10, '; ')}."
            self._report.problems.append(Problem("drift", "--check", cause, "Make the edits that the warnings show."))

    def _read(self, site: Site) -> tuple[Bootstrap, Reading]:
        bootstrap = Bootstrap(site, self._spec, self._report.activity, self._shared.timeout)
        with self._report.activity.working("Reading Azure and the cluster"):
            return bootstrap, bootstrap.read()

    def _ask_folder(self, site: Site, bootstrap: Bootstrap, reading: Reading) -> tuple[Bootstrap, Reading]:
        """Before the first write: what do the Terraform and the files that are there say about these objects?"""
        for complete in (with_declared_names, with_key_uses):
            if (spec := complete(self._spec, reading, self._destination)) != self._spec:
                self._spec = spec
                bootstrap, reading = self._read(site)
        named, code_only = self._named_credentials, self._spec.code_only
        return bootstrap, guard(reading, self._rest_of_root, self._destination, named, code_only=code_only)

    def _guard_later_plan(self, reading: Reading) -> Reading:
        self._destination.planner.forget()
        self._rest_of_root = Survey(self._rest_of_root.site)
        with self._lock():
            return guard(reading, self._rest_of_root, self._destination, self._named_credentials)

    def _show(self, plan: Plan) -> None:
        self._deferred_for = plan.deferred_for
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

    def _waiting(self, estate: Estate, targets: Sequence[Target]) -> set[AccountName]:
        """The accounts whose move waits for an administrator. One that was not read may be about to move."""
        unread = (t for t in targets if self._spec.rebind and t.workload.account not in estate.accounts)
        deferred = {t.workload.account for t in unread if t.identity in self._deferred_for}
        return waiting_to_move(estate, targets) | deferred

    def _prepare(self, estate: Estate, targets: Sequence[Target], done: Sequence[Change] = ()) -> Handover:
        waiting = self._waiting(estate, targets)
        handover = prepare(
            estate,
            select_targets(estate, targets, waiting),
            self._destination,
            {name: identity for name, identity in wiring_of(estate, targets).items() if name not in waiting},
            was_created=Written(change.step for change in done if change.action is Action.CREATE).has,
            was_written=Written(change.step for change in done).has,
            new_accounts=True,
        )
        return with_rest_of_root(handover, self._rest_of_root, self._destination, identities=False)

    def _hand_over(self, estate: Estate, targets: Sequence[Target], done: Sequence[Change] = ()) -> Handover:
        with self._lock():
            handover = self._prepare(estate, targets, done)
            hand_over(self._report, handover, self._destination, dry_run=self._shared.dry_run)
        return handover

    def _say_what_was_done(self, done: Sequence[Change]) -> None:
        report = self._report
        report.document["applied"] = list(map(change_document, done))
        if report.problems:
            report.errors.line()
            if done:
                subjects = some_of((change.subject for change in done), 20, "; ")
                report.errors.paragraph(f"Done so far, and kept: {subjects}.", 0)
            elif any(problem.code in ("interrupted", "unreachable", "timeout", "bug") for problem in report.problems):
                report.errors.line("No change to Azure or the cluster was confirmed.")
            else:
                report.errors.line("Nothing was changed in Azure or the cluster.")
