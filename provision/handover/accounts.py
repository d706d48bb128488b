"""Who owns each ServiceAccount, Terraform or git, and the files for those that are in git."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from provision.gitops.account_file import account_file, path_for
from provision.gitops.consumer_files import consumer_files
from provision.gitops.git_file import GitFile
from provision.handover.destination import Destination
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.objects import Account, Identity
from provision.model.problems import Problem
from provision.model.selection import LeftOut
from provision.terraform.bind import Binding
from provision.terraform.providers import Providers
from provision.terraform.resource import ACCOUNT, KINDS, NAMESPACE, Resource
from provision.terraform.root import RootModule


@dataclass
class InGit:
    # Each account's files, new or not.
    files: dict[AccountName, list[GitFile]] = field(default_factory=dict)
    new_files: dict[Path, str] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)


def with_owners(
    resources: Iterable[Resource], accounts: Iterable[Account], estate: Estate, destination: Destination
) -> list[Resource]:
    """Marks the accounts that are not Terraform's, whatever the root holds."""
    marks = {}
    for account in accounts:
        unread = account.name not in estate.accounts
        if reason := "the cluster was not read" if unread else _why_not_terraform(account, destination):
            marks[str(account.name)] = LeftOut(KINDS[ACCOUNT], str(account.name), reason), unread
    return [
        replace(resource, obstacle=marks[resource.name][0], unread=marks[resource.name][1])
        if resource.type == ACCOUNT and resource.name in marks
        else resource
        for resource in resources
    ]


def without_provider(
    resources: Iterable[Resource], root: RootModule, providers: Providers, destination: Destination
) -> dict[Resource, LeftOut]:
    """A root that does not reach the cluster is not made to, since its pipeline may be unable to."""
    # A root of ours that has no manifest either has only lacked an account that it could take.
    chose_git = not root.is_new and destination.gitops.exists() and not root.of_type("provider", "kubernetes")
    if destination.account_owner or not (providers.kubernetes is None if root.is_foreign else chose_git):
        return {}
    reason = "this root has no kubernetes provider for the cluster (--account-owner terraform adds one)"
    return {r: LeftOut(r.kind, r.name, reason) for r in resources if r.type in (ACCOUNT, NAMESPACE)}


def second_owners(accounts: Iterable[Account], binding: Binding) -> Iterator[Problem]:
    in_terraform = _accounts_in(binding)
    for account in accounts:
        if str(account.name) in in_terraform and (account.manager or "app.kubernetes.io/instance" in account.labels):
            other = f"so does {account.manager}" if account.manager else "it has the label by which Argo CD tracks"
            cause = f"Terraform manages it, and {other}; two owners undo each other's changes."
            yield Problem("two-owners", f"service account {account.name}", cause, "Take it out of one of them.")


def keep_in_git(
    wiring: Mapping[AccountName, Identity],
    binding: Binding,
    estate: Estate,
    destination: Destination,
    *,
    new_accounts: bool,
) -> InGit:
    """Without a preset, only for those that are left out. One that is withheld is still meant for Terraform."""
    left_out = {entry.name for entry in binding.left_out if entry.kind == KINDS[ACCOUNT]}
    placed = _accounts_in(binding)
    in_git, folder = InGit(), destination.gitops
    for name, identity in wiring.items():
        account = estate.account(name)
        if consumer := destination.consumers.get(name):
            in_git.files[name] = consumer_files(folder, consumer, account, identity, in_terraform=str(name) in placed)
        elif str(name) in left_out:
            in_git.files[name] = [account_file(folder, name, account, identity, new=new_accounts)]
        for file in in_git.files.get(name, ()):
            if not file.path.exists():
                in_git.new_files[file.path] = file.text
            else:
                in_git.warnings += _outdated(file, identity)
    return in_git


def _outdated(file: GitFile, identity: Identity) -> Iterator[Problem]:
    """The file is the user's to rearrange, so only what would undo the wiring is looked for."""
    written = file.path.read_bytes().decode(errors="replace").replace("\0", "")
    if identity.client_id in file.text and identity.client_id not in written:
        cause = f"It does not name the client ID of identity {identity.id.name}."
        yield Problem("stale", str(file.path), cause, f"Set the annotation to {identity.client_id}.")
    if "create: false" in file.text and "create: true" in written:
        cause = "It has the chart create the account, and Helm refuses one that it does not own."
        yield Problem("stale", str(file.path), cause, "Set serviceAccount.create to false.")


def _accounts_in(binding: Binding) -> set[str]:
    return {placement.resource.name for placement in binding.placements if placement.resource.type == ACCOUNT}


def _why_not_terraform(account: Account, destination: Destination) -> str | None:
    if destination.account_owner:
        return "--account-owner is gitops" if destination.account_owner == "gitops" else None
    if account.manager:
        return f"{account.manager} owns it"
    if consumer := destination.consumers.get(account.name):
        return f"it goes with {consumer.preset.title}, in git"
    if path_for(destination.gitops, account.name).exists():
        return "it has a manifest in git"
    return None
