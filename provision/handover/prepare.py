"""Decides every file that a set of live objects needs. It reads the folders and writes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from provision.gitops.account_file import account_file, account_path
from provision.handover.destination import Destination
from provision.handover.exclusions import apply_exclusions, matches
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.objects import Account, Identity
from provision.model.problems import Problem
from provision.model.selection import LeftOut, Selection
from provision.terraform.bind import Placement, bind
from provision.terraform.describe import describe
from provision.terraform.providers import ClusterAccess
from provision.terraform.resource import ACCOUNT
from provision.terraform.root import RootModule


@dataclass(frozen=True)
class Handover:
    root: RootModule
    files: dict[Path, str]
    placements: list[Placement]
    # Each account that is kept in git, and its file there, new or not.
    in_git: dict[AccountName, Path]
    left_out: list[LeftOut]
    problems: list[Problem]
    warnings: list[Problem]


def prepare(
    estate: Estate, selection: Selection, destination: Destination, wiring: Mapping[AccountName, Identity]
) -> Handover:
    """`wiring` names the accounts that get a file in git where Terraform does not own them."""
    root, dialect = destination.read()
    selection, excluded = apply_exclusions(selection, destination.exclude)
    referenced = {vault for vault in selection.vaults if matches(destination.reference, vault.name, vault)}
    accounts = {str(name): account for name, account in selection.accounts.items()}
    resources = []
    for resource in describe(estate, selection, referenced):
        reason = _why_not_terraform(accounts[resource.name], root, destination) if resource.type == ACCOUNT else None
        resources.append(
            replace(resource, obstacle=LeftOut(resource.kind, resource.name, reason)) if reason else resource
        )
    binding = bind(resources, root, dialect, ClusterAccess(estate.cluster, estate.api_server, destination.kube_context))

    files = {destination.terraform / name: text for name, text in binding.files.items()}
    warnings, in_git = list(binding.warnings), {}
    in_terraform = {p.resource.name for p in binding.placements if p.resource.type == ACCOUNT}
    for name, account in selection.accounts.items():
        if str(name) in in_terraform and (manager := account.manager):
            cause = f"Both Terraform and {manager} manage it, and each will undo the other's changes."
            warnings.append(Problem("two-owners", f"service account {name}", cause, "Take it out of one of them."))
    for name, identity in wiring.items():
        if str(name) in in_terraform or matches(destination.exclude, name):
            continue
        path = in_git[name] = destination.gitops / account_path(name, estate.account(name))
        if not path.exists():
            files[path] = account_file(name, estate.account(name), identity)
        elif identity.client_id.encode() not in path.read_bytes():
            cause = f"It does not name the client ID of identity {identity.id.name}."
            warnings.append(Problem("stale", str(path), cause, f"Set the annotation to {identity.client_id}."))
    return Handover(root, files, binding.placements, in_git, excluded + binding.left_out, binding.problems, warnings)


def _why_not_terraform(account: Account, root: RootModule, destination: Destination) -> str | None:
    if destination.account_owner:
        return "--account-owner is gitops" if destination.account_owner == "gitops" else None
    if account.manager:
        return f"{account.manager} owns it"
    if (destination.gitops / account_path(account.name, account)).exists():
        return "it has a manifest in git"
    if not root.is_new and not root.of_type("provider", "kubernetes"):
        return "this root has no kubernetes provider (--account-owner terraform adds one)"
    return None
