"""Decides every file that a set of live objects needs. It reads the folders and writes nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from provision.gitops.account_file import account_file, account_path
from provision.handover.destination import Destination
from provision.handover.exclusions import apply_exclusions
from provision.model.commands import command
from provision.model.estate import Estate
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import Account, Identity
from provision.model.problems import Problem
from provision.model.selection import LeftOut, Selection, matches
from provision.terraform.bind import Placement, bind
from provision.terraform.cluster import ClusterAccess
from provision.terraform.describe import describe
from provision.terraform.resource import ACCOUNT, ASSIGNMENT, POLICY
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
) -> Handover:
    """`wiring` names the accounts that get a file in git where Terraform does not own them, and `created` the
    subjects of what this run has made. With `new_accounts`, an account that was not read is yet to be made."""
    root, dialect = destination.read()
    # An account that was not read is described all the same, to learn whether the root has it already.
    unread = {name: Account(name) for name in wiring if name not in estate.accounts}
    selection = replace(selection, accounts=selection.accounts | unread)
    warnings = [_matches_nothing("--reference", p) for p in destination.reference if not _vaults_named(selection, [p])]
    selection, excluded, unused = apply_exclusions(selection, destination.exclude)
    warnings += [_matches_nothing("--exclude", pattern) for pattern in sorted(unused)]
    referenced = _vaults_named(selection, destination.reference)
    # Its data source is what tells later runs that it is somebody else's.
    selection.vaults.update((vault.id, vault) for vault in filter(None, map(estate.vault, referenced)))

    closed = _is_closed_to_accounts(root, destination)
    reasons = {
        str(name): "the cluster was not read" if name in unread else _why_not_terraform(account, closed, destination)
        for name, account in selection.accounts.items()
    }
    resources = []
    for resource in describe(estate, selection, referenced):
        reason = reasons[resource.name] if resource.type == ACCOUNT else None
        resources.append(
            replace(resource, obstacle=LeftOut(resource.kind, resource.name, reason)) if reason else resource
        )
    binding = bind(resources, root, dialect, ClusterAccess(estate.cluster, estate.api_server, destination.kube_context))

    files = {destination.terraform / name: text for name, text in binding.files.items()}
    warnings += binding.warnings
    in_git = {}
    for placement in binding.placements:
        remade = placement.resource.type in (POLICY, ASSIGNMENT) and placement.resource.subject in created
        if remade and not placement.new and placement.address not in root.imports:
            warnings.append(_under_old_id(placement))
    in_terraform = {p.resource.name for p in binding.placements if p.resource.type == ACCOUNT}
    for name, account in selection.accounts.items():
        tracked = "app.kubernetes.io/instance" in account.labels
        if str(name) in in_terraform and (account.manager or tracked):
            other = f"so does {account.manager}" if account.manager else "it has the label by which Argo CD tracks"
            cause = f"Terraform manages it, and {other}; two owners undo each other's changes."
            warnings.append(Problem("two-owners", f"service account {name}", cause, "Take it out of one of them."))
    for name, identity in wiring.items():
        if str(name) in in_terraform or name not in selection.accounts:
            continue
        path = in_git[name] = destination.gitops / account_path(name, estate.account(name))
        if not path.exists():
            files[path] = account_file(name, estate.account(name), identity, new=new_accounts)
        elif identity.client_id.encode() not in path.read_bytes():
            cause = f"It does not name the client ID of identity {identity.id.name}."
            warnings.append(Problem("stale", str(path), cause, f"Set the annotation to {identity.client_id}."))
    placed = {placement.resource.id for placement in binding.placements}
    selection.keys = {key_id: key for key_id, key in selection.keys.items() if key_id in placed}
    left_out = excluded + binding.left_out
    return Handover(
        root, selection, binding.declared, files, binding.placements, in_git, left_out, binding.problems, warnings
    )


def _under_old_id(placement: Placement) -> Problem:
    """A grant's ID holds a principal or a GUID, so one that is made again is not the one in the state."""
    cause = f"It was made again, and the state may hold {placement.address} under its old ID; an apply would then fail."
    lines = (
        command("terraform", "state", "rm", placement.address),
        command("terraform", "import", placement.address, placement.resource.import_id),
    )
    return Problem("stale", placement.resource.subject, cause, "In the Terraform folder, run:", lines)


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


def _is_closed_to_accounts(root: RootModule, destination: Destination) -> bool:
    """A root of ours that has no manifest either has only lacked an account that it could take."""
    undecided = root.is_new or (root.own_files and not destination.gitops.exists())
    return not undecided and not root.of_type("provider", "kubernetes")


def _why_not_terraform(account: Account, closed: bool, destination: Destination) -> str | None:
    if destination.account_owner:
        return "--account-owner is gitops" if destination.account_owner == "gitops" else None
    if account.manager:
        return f"{account.manager} owns it"
    if (destination.gitops / account_path(account.name, account)).exists():
        return "it has a manifest in git"
    if closed:
        return "this root has no kubernetes provider (--account-owner terraform adds one)"
    return None
