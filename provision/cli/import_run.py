"""An import as its user sees it: the workloads, the files, and what was left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from provision.cli.connect import Connecting
from provision.cli.next_steps import NextStep, show_step
from provision.cli.report import Report
from provision.cli.rest_of_root import with_rest_of_root
from provision.cli.settings import Shared
from provision.cli.show_handover import hand_over, show_terraform_steps
from provision.cli.show_workloads import show_workloads
from provision.cli.terminal import count
from provision.handover.lock import locked
from provision.handover.prepare import prepare
from provision.model.estate import Estate
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import Identity
from provision.model.problems import BadInput, Failure, Problem
from provision.model.spec import ME
from provision.reconcile.discovery import Inventory, Search, read_estate, take_inventory
from provision.reconcile.discovery.operators import check_operator
from provision.reconcile.dormant import dormant_roles
from provision.reconcile.explain import account_reader_commands
from provision.reconcile.site import Site
from provision.reconcile.survey import Survey


def run_import(
    report: Report,
    shared: Shared,
    namespaces: tuple[str, ...],
    groups: Sequence[str | ResourceId],
    subscriptions: Sequence[str],
    operators: Sequence[str],
) -> None:
    destination = shared.destination(report.activity)
    report.document |= {"dry_run": shared.dry_run, "files": []}
    if folder_problems := destination.problems():
        raise BadInput(*folder_problems)
    site = Connecting(report, shared).site()
    report.problems += _without_the_cluster(site, namespaces)

    home = site.cluster.id.subscription
    identity_groups = tuple(dict.fromkeys(ResourceId.of_group(home, g) if isinstance(g, str) else g for g in groups))
    searched = dict.fromkeys((home, *subscriptions, *(group.subscription for group in identity_groups)))
    principals = dict.fromkeys(site.caller.principal.object_id if name == ME else name for name in operators)
    search = Search(
        tuple(map(ResourceId.of_subscription, searched)),
        namespaces,
        identity_groups,
        tuple(principals),
        shared.exclude,
        shared.reference,
    )
    if ResourceId.of_group(home, site.cluster.node_group) in identity_groups:
        # Named outright, the node group is searched like any other.
        site = replace(site, cluster=replace(site.cluster, node_group=""))
    with report.activity.working("Reading Azure and the cluster"):
        survey = Survey(site)
        estate = read_estate(survey, search)
        inventory = take_inventory(estate, search)
    show_workloads(report, estate, inventory)
    report.warn(inventory.warnings)
    with locked(destination.terraform, shared.timeout, report.activity):
        handover = prepare(estate, inventory.selection, destination, _wiring(estate, inventory, shared.no_cluster))
        handover = with_rest_of_root(handover, survey, destination, identities=True)
        handover = replace(handover, left_out=handover.left_out + inventory.left_out)
        hand_over(report, handover, destination, dry_run=shared.dry_run)
    report.problems += inventory.problems
    report.warn(dormant_roles(estate, handover.selection))
    for finding in filter(None, (check_operator(estate, handover.selection, operator) for operator in principals)):
        if finding.code == "cannot-plan":
            report.problems.append(finding)
        else:
            report.warn([finding])

    new = sum(placement.new for placement in handover.placements)
    verb = "would be added" if shared.dry_run else "added"
    report.screen.heading(f"{count(new, 'resource')} {verb}, {len(handover.placements) - new} in Terraform already.")
    if not shared.dry_run:
        show_terraform_steps(report, handover, destination, estate)
    if principals and handover.has_accounts:
        text = "An operator must also be able to get these ServiceAccounts in the cluster, which was not checked."
        show_step(report, NextStep("ci-access", text))


def _without_the_cluster(site: Site, namespaces: Sequence[str]) -> list[Problem]:
    """Azure's half is still worth having, unless the user pointed at the wrong cluster."""
    problems = []
    for problem in site.problems:
        if problem.code == "wrong-cluster":
            raise Failure(problem)
        refused = problem.code == "not-allowed" and site.cluster.entra
        inside = account_reader_commands(site.caller, namespaces) if refused else ()
        cause = f"{problem.cause} Its ServiceAccounts are missing from the result."
        problems.append(replace(problem, cause=cause, commands=problem.commands + inside))
    return problems


def _wiring(estate: Estate, inventory: Inventory, no_cluster: bool) -> dict[AccountName, Identity]:
    """The accounts that need a manifest where Terraform does not take them. One with a manager is in git already."""
    if no_cluster:
        identities = Counter(link.account for link in inventory.links)
        return {link.account: link.identity for link in inventory.links if identities[link.account] == 1}
    annotated = ((estate.account(link.account), link) for link in inventory.links if link.annotated)
    return {link.account: link.identity for account, link in annotated if account and not account.manager}
