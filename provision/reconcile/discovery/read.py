"""Reads a cluster's whole estate: one list of each kind per subscription, and the rest side by side."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TypeVar

from provision.azure.connection import listed
from provision.model import ids
from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import Absent, Identity, RoleAssignment, Unreadable, Vault
from provision.model.parallel import each, together
from provision.model.problems import Failure, Problem
from provision.reconcile.discovery.links import Search, find_links
from provision.reconcile.discovery.reach import find_reach
from provision.reconcile.explain import cluster_switches, unreadable
from provision.reconcile.survey import Survey

T = TypeVar("T", Identity, Vault, RoleAssignment)


def read_estate(survey: Survey, search: Search) -> Estate:
    site = survey.site
    if site.cluster.issuer is None:
        raise Failure(*cluster_switches(site.cluster))
    together(partial(read_lists, survey, search), partial(read_credentials, survey, search))
    links = find_links(survey.estate(), search)
    each(survey.account, {link.account for link in links})
    # An account that could not be listed has been read only now.
    read_grants(
        survey, search, {link.identity.id: link.identity for link in find_links(survey.estate(), search)}.values()
    )
    return survey.estate()


def read_lists(survey: Survey, search: Search) -> None:
    together(
        *(partial(survey.accounts_in, namespace) for namespace in search.namespaces or [None]),
        partial(_read_identities, survey, search),
        *(partial(survey.vaults_in, subscription) for subscription in search.subscriptions),
        *(partial(survey.assignments_in, subscription) for subscription in search.subscriptions),
        *(partial(survey.sees_all_of, subscription) for subscription in search.subscriptions),
    )


def read_credentials(survey: Survey, search: Search) -> None:
    identities = (identity.id for identity in _read_identities(survey, search))
    survey.credentials_of_all([identity for identity in identities if not survey.site.cluster.role_of(identity)])


def read_grants(survey: Survey, search: Search, identities: Collection[Identity]) -> None:
    """Their roles, and the vaults and keys that they reach."""
    home = survey.site.cluster.id.group_id
    groups = {home, *search.identity_groups, *(identity.id.group_id for identity in identities)}
    candidates = _list(survey, survey.vaults_in, search.subscriptions, groups)
    _list(survey, survey.assignments_in, search.subscriptions, groups | {vault.id.group_id for vault in candidates})
    _read_roles(survey, search, identities)
    _read_vaults(survey, identities, candidates)


def _list(
    survey: Survey,
    request: Callable[[ResourceId], tuple[T, ...] | Absent | Unreadable],
    scopes: Collection[ResourceId],
    groups: Iterable[ResourceId],
) -> list[T]:
    """Where a subscription is closed to the caller, its list may lack anything, so its groups are asked as well:
    those that are known to matter, and those that the caller can see."""
    subscriptions = [scope for scope in scopes if not scope.group]
    together(*(partial(request, scope) for scope in scopes), *(partial(survey.sees_all_of, s) for s in subscriptions))
    closed = [s for s in subscriptions if isinstance(request(s), Unreadable) or not survey.sees_all_of(s)]
    known: set[ResourceId] = {group for group in groups if group.parent in closed}
    visible: set[ResourceId] = {group for seen in each(survey.groups_in, closed) for group in listed(seen)}
    listings = each(request, [*scopes, *sorted(known | visible)])
    return list({item.id: item for listing in listings for item in listed(listing)}.values())


def _read_identities(survey: Survey, search: Search) -> list[Identity]:
    cluster = survey.site.cluster
    for group, seen in zip(search.identity_groups, each(survey.identities_in, search.identity_groups), strict=True):
        if isinstance(seen, Absent):
            cause = f"Subscription {group.subscription} has no such group."
            next_step = "Check --identity-group; a group in another subscription takes its full ID."
            raise Failure(Problem("unknown-group", f"resource group {group.group}", cause, next_step))
        if isinstance(seen, Unreadable):
            raise Failure(unreadable(f"resource group {group.group}", seen, survey.site.caller, group))
    return _list(survey, survey.identities_in, search.identity_groups or search.subscriptions, [cluster.id.group_id])


def _read_roles(survey: Survey, search: Search, identities: Iterable[Identity]) -> None:
    estate = survey.estate()
    principals = (*(identity.principal_id for identity in identities), *search.operators)
    assignments = [assignment for principal in principals for assignment in estate.assignments_of(principal)]
    assignments += estate.group_assignments if search.operators else ()
    # At the assignment's own scope, where a custom role is sure to be known; a management group may be closed.
    home = estate.cluster.id.group_id
    scopes = {a.role_guid: a.scope.group_id if a.scope.subscription else home for a in assignments}
    each(lambda guid: survey.role(scopes[guid], guid), scopes)


def _read_vaults(survey: Survey, identities: Iterable[Identity], candidates: list[Vault]) -> None:
    # The list is cached, so it only says where to look. A role can name a vault that the list has missed.
    wanted: set[ResourceId] = set()
    for reach in find_reach(survey.estate(), identities, candidates).values():
        wanted |= {*reach.key_scopes, *(vault.id for vault, _ in reach.policies)}
        wanted |= {a.scope.top for a in reach.assignments if a.scope.top.is_a(ids.VAULT)}
    vaults = {seen.id: seen for seen in each(survey.vault, wanted) if isinstance(seen, Vault)}

    reaches = find_reach(survey.estate(), identities, vaults.values()).values()
    used = [vaults[vault] for vault in {vault for reach in reaches for vault in reach.key_scopes}]
    names = each(lambda vault: listed(survey.key_names(vault.id)), used)
    each(
        lambda key: survey.listed_key(*key), [(vault, n) for vault, some in zip(used, names, strict=True) for n in some]
    )
