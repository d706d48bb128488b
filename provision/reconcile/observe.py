"""Reads everything that the plan for a target depends on."""

from collections.abc import Iterable
from functools import partial

from provision.azure.connection import listed
from provision.model.estate import ClusterRight
from provision.model.ids import VAULT, AccountName, ResourceId, is_guid
from provision.model.objects import Absent, Account, Identity, Key, Unreadable, Vault
from provision.model.parallel import each, together
from provision.model.spec import Spec, Target
from provision.reconcile.discovery.links import Search
from provision.reconcile.discovery.read import read_grants
from provision.reconcile.resolve import visible_identities
from provision.reconcile.steps import Need
from provision.reconcile.survey import Survey


def observe(survey: Survey, spec: Spec, targets: Iterable[Target]) -> None:
    each(partial(_observe_target, survey, spec), targets)


def observe_rights(survey: Survey, needs: Iterable[Need | ClusterRight]) -> None:
    """Reads what the caller may do wherever a plan would write."""
    wanted = set(needs)
    in_azure = {need.scope for need in wanted if isinstance(need, Need)}
    # Azure does not answer above a group, but what is denied on the cluster's group is denied above it too.
    scopes = {scope if scope.group else survey.site.cluster.id.group_id for scope in in_azure}
    for scope in list(scopes):
        while scope != scope.group_id:
            scopes.add(scope := scope.parent)
    together(
        *(partial(survey.caller_permissions, scope) for scope in scopes),
        *(partial(survey.cluster_right, need) for need in wanted if isinstance(need, ClusterRight)),
    )


def _observe_target(survey: Survey, spec: Spec, target: Target) -> None:
    scopes = [grant.scope for grant in target.roles]
    together(
        partial(survey.identity, target.identity),
        partial(survey.credentials, target.identity),
        partial(_observe_wiring, survey, spec, target),
        lambda: scopes.extend(_observe_vault(survey, target)),
        *(partial(survey.assignments, grant.scope) for grant in target.roles),
        # Its permission model says whether the role has any effect.
        *(partial(survey.vault, grant.scope.top) for grant in target.roles if grant.scope.top.is_a(VAULT)),
    )
    identity = survey.identity(target.identity)
    principals = {survey.site.caller.principal.object_id, *filter(is_guid, spec.operators)}
    principals |= {identity.principal_id} if isinstance(identity, Identity) else set()
    roles = {
        assignment.role_guid: scope
        for scope in scopes
        for assignment in listed(survey.assignments(scope))
        if assignment.principal_id in principals
    }
    each(lambda guid: survey.role(roles[guid], guid), roles)
    if isinstance(identity, Identity):
        _observe_what_joining_would_give(survey, target, identity)


def _observe_what_joining_would_give(survey: Survey, target: Target, identity: Identity) -> None:
    """All the grants of an identity that does not trust the account yet, if it was not named or has other users."""
    issuer, credentials = survey.site.cluster.issuer, listed(survey.credentials(identity.id))
    trusts_elsewhere = any(not credential.nearly_trusts(issuer) for credential in credentials)
    if trusts_elsewhere:
        visible_identities(survey)  # to offer a name that is free
    joins = not any(credential.trusts(issuer, target.workload.account) for credential in credentials)
    if joins and (trusts_elsewhere or target.workload.identity is None):
        _observe_all_grants(survey, target, identity)


def _observe_all_grants(survey: Survey, target: Target, identity: Identity) -> None:
    subscriptions = {scope.group_id.parent for scope in (identity.id, target.vault) if scope}
    read_grants(survey, Search(tuple(sorted(subscriptions))), [identity])


def observe_account(survey: Survey, name: AccountName) -> Account | Absent | Unreadable | None:
    account = survey.account(name)
    if isinstance(account, Absent):
        survey.namespace(name.namespace)
    return account


def _observe_wiring(survey: Survey, spec: Spec, target: Target) -> None:
    account = observe_account(survey, target.workload.account)
    if isinstance(account, Account) and account.client_id:
        identity = survey.identity(target.identity)
        if not isinstance(identity, Identity) or identity.client_id.lower() != account.client_id.lower():
            # To name the one that the account is wired to, and what a move would lose.
            old = [i for i in visible_identities(survey) if i.client_id.lower() == account.client_id.lower()]
            if old and spec.rebind:
                _observe_all_grants(survey, target, old[0])


def _observe_vault(survey: Survey, target: Target) -> list[ResourceId]:
    """Returns the scope whose assignments decide who may use the key, where roles decide it."""
    if target.vault is None:
        return []
    vault = survey.vault(target.vault)
    if isinstance(vault, Vault):
        together(partial(survey.key, vault, target.workload.key_name), partial(survey.key_names, vault.id))
        if not vault.rbac:
            return []
        key = survey.key(vault, target.workload.key_name)
        scope = key.id if isinstance(key, Key) else vault.id
    elif vault == Absent() and target.workload.rbac:
        scope = target.vault.group_id
    else:
        return []
    survey.assignments(scope)
    return [scope]
