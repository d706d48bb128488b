"""Decides every file that a set of live objects needs. It reads the folders and writes nothing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from provision.gitops.git_file import GitFile
from provision.handover.accounts import keep_in_git, second_owners, with_owners, without_provider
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
from provision.terraform.claims import Claims
from provision.terraform.cluster import ClusterAccess
from provision.terraform.describe import describe
from provision.terraform.existing.findings import purge_warnings
from provision.terraform.providers import Providers
from provision.terraform.resource import ACCOUNT, ASSIGNMENT, KEY, POLICY, Resource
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
    # Each account that is kept in git, and its files there, new or not.
    in_git: dict[AccountName, list[GitFile]]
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

    access = ClusterAccess(estate.cluster, estate.api_server, estate.cloud, destination.kube_context)
    accounts = selection.accounts.values()
    resources = amend(with_owners(describe(estate, selection, referenced), accounts, estate, destination))
    root, claims = fit(resources, destination, access)
    dialect = destination.dialect(root)
    providers = Providers(root, dialect, access)
    claims.obstacles = without_provider(resources, root, providers, destination) | claims.obstacles
    warnings += _import_what_was_just_made(claims, root, created)
    binding = bind(resources, root, dialect, providers, claims)
    if any(placement.resource.type == KEY and placement.new for placement in binding.placements):
        warnings += purge_warnings(root)

    in_git = keep_in_git(wiring, binding, estate, destination, new_accounts=new_accounts)
    files = {destination.terraform / name: text for name, text in binding.files.items()} | in_git.new_files
    warnings += [*binding.warnings, *second_owners(accounts, binding), *in_git.warnings]
    placed = {placement.resource.id for placement in binding.placements}
    selection.keys = {key_id: key for key_id, key in selection.keys.items() if key_id in placed}
    declared = {parent: offer.address for parent, offer in claims.offers.items() if offer.values is None}
    left_out = excluded + binding.left_out
    return Handover(
        root, selection, declared, files, binding.placements, in_git.files, left_out, binding.problems, warnings
    )


def _import_what_was_just_made(claims: Claims, root: RootModule, created: Collection[str]) -> list[Problem]:
    """Read as code, a block without an import counts as applied, which is wrong for one older than its object."""
    remade = [r for r, claim in claims.declared.items() if _is_among(r, created) and claim.address not in root.imports]
    warnings = []
    for resource in () if root.is_foreign else remade:
        claims.declared[resource] = replace(claims.declared[resource], needs_import=True)
        if resource.type in (POLICY, ASSIGNMENT):
            warnings.append(_under_old_id(resource, claims.declared[resource].address))
    return warnings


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
    return {vault for vault in selection.named_vaults(by_roles=False) if matches(patterns, vault.name, vault)}


def _matches_nothing(flag: str, pattern: str) -> Problem:
    return Problem(
        "no-match",
        f"{flag} {pattern}",
        "It matches nothing, so it keeps nothing out of Terraform.",
        "Check its spelling.",
    )
