"""Decides every file that a set of live objects needs. It reads the folders and writes nothing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from provision.gitops.account_file import account_file, account_path
from provision.handover.destination import Destination
from provision.handover.exclusions import apply_exclusions
from provision.handover.fit import fit
from provision.model.commands import command
from provision.model.estate import Estate
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import Account, Identity
from provision.model.problems import Problem
from provision.model.selection import LeftOut, Selection, matches
from provision.terraform.bind import Placement, bind
from provision.terraform.cluster import ClusterAccess
from provision.terraform.describe import describe
from provision.terraform.existing.findings import purge_warnings
from provision.terraform.providers import Providers
from provision.terraform.resource import ACCOUNT, ASSIGNMENT, KEY, KINDS, NAMESPACE, POLICY, Resource
from provision.terraform.root import RootModule


@dataclass(frozen=True)
class Handover:
    root: RootModule
    # Without what the user excluded, and without the keys that are not in Terraform.
    selection: Selection
    # The identities, vaults and keys that the root had before, with their addresses.
    declared: Mapping[ResourceId, str]
    files: dict[Path, str]
    placements: list[Placement]
    # Each account that is kept in git, and its file there, new or not.
    in_git: dict[AccountName, Path]
    left_out: list[LeftOut]
    problems: list[Problem]
    warnings: list[Problem]

    @property
    def has_accounts(self) -> bool:
        return any(placement.resource.type == ACCOUNT for placement in self.placements)


def prepare(
    estate: Estate,
    selection: Selection,
    destination: Destination,
    wiring: Mapping[AccountName, Identity],
    created: Collection[str] = (),
    *,
    new_accounts: bool = False,
    amend: Callable[[list[Resource]], list[Resource]] = list,
) -> Handover:
    """`wiring` names the accounts that get a file in git where Terraform does not own them, and `created` the
    subjects of what this run has made. With `new_accounts`, an account that was not read is yet to be made."""
    # An account that was not read is described all the same, to learn whether the root has it already.
    unread = {name: Account(name) for name in wiring if name not in estate.accounts}
    selection = replace(selection, accounts=selection.accounts | unread)
    warnings = [_matches_nothing("--reference", p) for p in destination.reference if not _vaults_named(selection, [p])]
    selection, excluded, unused = apply_exclusions(selection, destination.exclude)
    warnings += [_matches_nothing("--exclude", pattern) for pattern in sorted(unused)]
    referenced = _vaults_named(selection, destination.reference)
    # Its data source is what tells later runs that it is somebody else's.
    selection.vaults.update((vault.id, vault) for vault in filter(None, map(estate.vault, referenced)))

    access = ClusterAccess(estate.cluster, estate.api_server, destination.kube_context)
    reasons = {
        str(name): "the cluster was not read" if name in unread else _why_not_terraform(account, destination)
        for name, account in selection.accounts.items()
    }
    resources = describe(estate, selection, referenced)
    for index, resource in enumerate(resources):
        if resource.type == ACCOUNT and (reason := reasons[resource.name]):
            obstacle = LeftOut(resource.kind, resource.name, reason)
            resources[index] = replace(resource, obstacle=obstacle, unread=resource.name in map(str, unread))
    resources = amend(resources)
    root, claims = fit(resources, destination, access)
    dialect = destination.dialect(root)
    providers = Providers(root, dialect, access)
    if not destination.account_owner and _is_closed_to_accounts(root, providers, destination):
        reason = "this root has no kubernetes provider for the cluster (--account-owner terraform adds one)"
        for account in (resource for resource in resources if resource.type in (ACCOUNT, NAMESPACE)):
            claims.obstacles.setdefault(account, LeftOut(account.kind, account.name, reason))
    # Declared before it existed, as after --code-only. If the state has it all the same, the import does nothing.
    remade = [r for r, claim in claims.declared.items() if _is_among(r, created) and claim.address not in root.imports]
    for resource in () if root.is_foreign else remade:
        claims.declared[resource] = replace(claims.declared[resource], needs_import=True)
        if resource.type in (POLICY, ASSIGNMENT):
            warnings.append(_under_old_id(resource, claims.declared[resource].address))
    binding = bind(resources, root, dialect, providers, claims)
    if any(placement.resource.type == KEY and placement.new for placement in binding.placements):
        warnings += purge_warnings(root)

    files = {destination.terraform / name: text for name, text in binding.files.items()}
    warnings += binding.warnings
    in_git = {}
    in_terraform = {p.resource.name for p in binding.placements if p.resource.type == ACCOUNT}
    for name, live in selection.accounts.items():
        tracked = "app.kubernetes.io/instance" in live.labels
        if str(name) in in_terraform and (live.manager or tracked):
            other = f"so does {live.manager}" if live.manager else "it has the label by which Argo CD tracks"
            cause = f"Terraform manages it, and {other}; two owners undo each other's changes."
            warnings.append(Problem("two-owners", f"service account {name}", cause, "Take it out of one of them."))
    elsewhere = {entry.name for entry in binding.left_out if entry.kind == KINDS[ACCOUNT]}
    for name, identity in wiring.items():
        if str(name) not in elsewhere:
            continue
        path = in_git[name] = destination.gitops / account_path(name, estate.account(name))
        if not path.exists():
            files[path] = account_file(name, estate.account(name), identity, new=new_accounts)
        elif identity.client_id.encode() not in path.read_bytes():
            cause = f"It does not name the client ID of identity {identity.id.name}."
            warnings.append(Problem("stale", str(path), cause, f"Set the annotation to {identity.client_id}."))
    placed = {placement.resource.id for placement in binding.placements}
    selection.keys = {key_id: key for key_id, key in selection.keys.items() if key_id in placed}
    declared = {parent: offer.address for parent, offer in claims.offers.items() if offer.values is None}
    left_out = excluded + binding.left_out
    return Handover(root, selection, declared, files, binding.placements, in_git, left_out, binding.problems, warnings)


def _is_among(resource: Resource, subjects: Collection[str]) -> bool:
    return (f"key {resource.id.name}" if resource.type == KEY and resource.id else resource.subject) in subjects


def _under_old_id(resource: Resource, address: str) -> Problem:
    """A grant's ID holds a principal or a GUID, so one that is made again is not the one in the state."""
    cause = f"It was declared before it was made, so the state may hold {address} under an old ID."
    lines = (
        command("terraform", "state", "rm", address),
        command("terraform", "import", address, resource.import_id),
    )
    return Problem("stale", resource.subject, cause, "If it does, run in the Terraform folder:", lines)


def _vaults_named(selection: Selection, patterns: Collection[str]) -> set[ResourceId]:
    vaults = {*selection.vaults, *(policy.vault for policy in selection.policies)}
    return {vault for vault in vaults if matches(patterns, vault.name, vault)}


def _matches_nothing(flag: str, pattern: str) -> Problem:
    return Problem(
        "no-match",
        f"{flag} {pattern}",
        "It matches nothing, so it keeps nothing out of Terraform.",
        "Check its spelling.",
    )


def _is_closed_to_accounts(root: RootModule, providers: Providers, destination: Destination) -> bool:
    if root.is_foreign:
        return providers.kubernetes is None
    # A root of ours that has no manifest either has only lacked an account that it could take.
    return not root.is_new and destination.gitops.exists() and not root.of_type("provider", "kubernetes")


def _why_not_terraform(account: Account, destination: Destination) -> str | None:
    if destination.account_owner:
        return "--account-owner is gitops" if destination.account_owner == "gitops" else None
    if account.manager:
        return f"{account.manager} owns it"
    if (destination.gitops / account_path(account.name, account)).exists():
        return "it has a manifest in git"
    return None
