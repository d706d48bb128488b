"""What a discovery could not see, each with the grant that would show it. Pure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import Unreadable
from provision.model.problems import Problem
from provision.model.refusal import Faulty
from provision.model.selection import matches
from provision.reconcile.discovery.links import Search
from provision.reconcile.explain import account_reader_commands, ask_for_role, cluster_switches, unreadable
from provision.reconcile.obstacles import explain_obstacle


def find_gaps(estate: Estate, search: Search) -> tuple[list[Problem], list[Problem]]:
    """Returns problems and warnings. A closed subscription is only a warning: many callers have rights on one group."""
    caller = estate.caller
    problems = list(_unread_objects(estate, search))
    if closed := sorted(namespace or "" for namespace in estate.unlisted_namespaces):
        cause = "You may not list ServiceAccounts, so those that only an annotation links to an identity are missed."
        next_step = "Pass --namespace for those that you may read, or ask a cluster administrator to run:"
        grant = account_reader_commands(caller, filter(None, closed))
        problems.append(Problem("unreadable", f"cluster {estate.cluster.id.name}", cause, next_step, grant))
    return problems, [*cluster_switches(estate.cluster), *_closed_scopes(estate, search.subscriptions)]


def without_credentials(estate: Estate) -> list[ResourceId]:
    """The identities in a region that offers no federated credentials, so that none of them was missed."""
    faulty = ((identity, seen) for identity, seen in estate.credentials.items() if isinstance(seen, Faulty))
    return sorted(identity for identity, seen in faulty if seen.refusal.is_region_without_credentials)


def _unread_objects(estate: Estate, search: Search) -> Iterator[Problem]:
    have_none = without_credentials(estate)
    credentials = {identity: seen for identity, seen in estate.credentials.items() if identity not in have_none}
    for kind, table, unwanted in (
        ("identity", estate.identities, search.excluded),
        ("the credentials of identity", credentials, search.excluded),
        ("vault", estate.vaults, search.excluded),
        ("the keys of vault", estate.key_names, search.excluded + search.referenced),
        ("key", estate.keys, search.excluded + search.referenced),
    ):
        for scope, seen in sorted(table.items(), key=lambda entry: entry[0]):
            if isinstance(seen, Unreadable) and not matches(unwanted, scope.top.name, scope.top, scope.name):
                subject = f"{kind} {scope.name}"
                problem = explain_obstacle(estate, subject, scope, seen)
                if problem and isinstance(seen, Faulty):
                    next_step = f"{problem.next_step} To go on without it, pass --exclude {scope.name}."
                    problem = replace(problem, next_step=next_step)
                yield problem or unreadable(subject, seen, estate.caller, scope)


def _closed_scopes(estate: Estate, subscriptions: Iterable[ResourceId]) -> Iterator[Problem]:
    cause = "You may not list all of it, so identities, vaults and roles outside your groups may be missed."
    for subscription in subscriptions:
        if subscription in estate.closed_scopes:
            ask, grant = ask_for_role(estate.caller, "Reader", subscription)
            yield Problem(
                "partly-visible", f"subscription {subscription.name}", cause, f"To see everything, ask {ask}", grant
            )
