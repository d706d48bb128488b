"""Looks up the names of a workload: which identity, which vault and which roles does it mean?"""

from collections.abc import Iterator
from functools import partial

from provision.azure.connection import listed
from provision.model import ids
from provision.model.ids import AccountName, ResourceId, is_guid
from provision.model.names import default_identity_name
from provision.model.objects import Absent, Account, Identity, RoleDefinition, SoftDeleted, Unreadable, Vault
from provision.model.parallel import together
from provision.model.problems import Failure, Problem, near_names
from provision.model.refusal import Faulty
from provision.model.spec import RoleGrant, RoleRequest, Target, Workload
from provision.reconcile.explain import unreadable
from provision.reconcile.survey import Survey


def resolve(survey: Survey, workload: Workload) -> tuple[Target, list[Problem]]:
    """Where a name cannot be settled the target is the best guess, so that the rest can still be checked."""
    problems: list[Problem] = []
    home = survey.site.cluster.id.group_id

    if isinstance(workload.identity, ResourceId):
        identity = workload.identity
    else:
        identity = home.resource(ids.IDENTITY, workload.identity or default_identity_name(workload.account))
    if workload.identity is None:
        try:
            identity = _identity_in_use(survey, workload.account, identity) or identity
        except Failure as failure:
            problems.extend(failure.problems)

    roles = []
    for request in workload.roles:
        try:
            roles.append(RoleGrant(_role(survey, request), request.scope))
        except Failure as failure:
            problems.extend(failure.problems)

    vault = vault_named(survey, workload.vault) if isinstance(workload.vault, str) else workload.vault
    target = Target(workload, identity, vault, tuple(roles))
    return target, [*problems, *dict.fromkeys(_unknown_locations(survey, target))]


def _unknown_locations(survey: Survey, target: Target) -> Iterator[Problem]:
    """A location counts only for what will be created. Without a list of regions nothing is known to be wrong."""
    for resource, location, read in (
        (target.identity, target.workload.identity_location, survey.identity),
        (target.vault, target.workload.vault_location, survey.vault),
    ):
        if resource and location and location != survey.site.cluster.location and read(resource) == Absent():
            regions = listed(survey.regions(ResourceId.of_subscription(resource.subscription)))
            if regions and location not in regions:
                near = near_names(location, regions)
                next_step = f"Did you mean {' or '.join(near)}?" if near else "`az account list-locations` shows them."
                cause = f"Subscription {resource.subscription} has no such region."
                yield Problem("unknown-location", f"location {location}", cause, next_step)


def visible_identities(survey: Survey) -> tuple[Identity, ...]:
    home = survey.site.cluster.id.group_id
    # Without a right on the subscription its list may be refused or empty.
    return listed(survey.identities_in(home.parent)) or listed(survey.identities_in(home))


def _identity_in_use(survey: Survey, name: AccountName, default: ResourceId) -> ResourceId | None:
    identities = visible_identities(survey)
    account = survey.account(name)
    if isinstance(account, Account) and account.client_id:
        for identity in identities:
            if identity.client_id.lower() == account.client_id.lower():
                return identity.id

    def is_federated(identity: ResourceId) -> bool:
        return any(c.trusts(survey.site.cluster.issuer, name) for c in listed(survey.credentials(identity)))

    candidates = sorted(identity.id for identity in identities)
    if default in candidates and is_federated(default):
        return default
    survey.credentials_of_all(candidates)
    federated = list(filter(is_federated, candidates))
    if len(federated) > 1:
        cause = f"Several identities trust it: {', '.join(map(str, federated))}."
        raise Failure(Problem("ambiguous-identity", f"service account {name}", cause, "Pick one with --identity."))
    return federated[0] if federated else None


def vault_named(survey: Survey, name: str) -> ResourceId:
    home = survey.site.cluster.id.group_id
    beside_cluster = home.resource(ids.VAULT, name)
    if isinstance(survey.live_vault(beside_cluster), Absent):
        together(partial(survey.vault, beside_cluster), partial(survey.vaults_in, home.parent))
    seen = survey.vault(beside_cluster)
    if isinstance(seen, Vault | SoftDeleted):
        return seen.id
    # The list is cached and may show a vault that is gone, so a hit counts unless a read finds nothing.
    hits = [vault.id for vault in listed(survey.vaults_in(home.parent))]
    hits += [vault for vault, entry in survey.estate().vaults.items() if isinstance(entry, Faulty)]
    elsewhere = (vault for vault in hits if vault.name.lower() == name.lower())
    return next((vault for vault in elsewhere if isinstance(survey.vault(vault), Vault | Unreadable)), beside_cluster)


def _role(survey: Survey, request: RoleRequest) -> RoleDefinition:
    subject = f"role {request.role}"
    # The scope may not exist yet, or be closed to the caller. Built-in roles are the same everywhere.
    scopes = dict.fromkeys((request.scope, request.scope.group_id, survey.site.cluster.id.group_id))
    for scope in scopes:
        if is_guid(request.role):
            seen = survey.role(scope, request.role)
            if isinstance(seen, RoleDefinition):
                return seen
            continue
        for name in (request.role, None):
            for role in listed(survey.roles_named(scope, name)):
                if role.name.lower() == request.role.lower():
                    return role
    # A custom role is known only where it can be assigned, so a closed scope may well have it.
    place = request.scope.group_id
    there = survey.role(place, request.role) if is_guid(request.role) else survey.roles_named(place, None)
    if isinstance(there, Unreadable):
        raise Failure(unreadable(subject, there, survey.site.caller, place))
    known = survey.roles_named(survey.site.cluster.id.group_id, None)
    if isinstance(known, Unreadable):
        raise Failure(unreadable(subject, known, survey.site.caller, survey.site.cluster.id.group_id))
    near = near_names(request.role, (role.name for role in listed(known)))
    next_step = (
        f"Did you mean {' or '.join(map(repr, near))}?" if near else "`az role definition list` shows the roles."
    )
    raise Failure(Problem("unknown-role", subject, f"There is no such role at {request.scope}.", next_step))
