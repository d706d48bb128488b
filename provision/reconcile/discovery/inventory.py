"""Sorts what was discovered into what goes to Terraform, what does not and why, and what could not be seen. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import IDENTITY_BINDING_AUDIENCE, Credential, Identity, Key, Vault
from provision.model.problems import Problem
from provision.model.selection import LeftOut, Selection, VaultPolicy
from provision.reconcile.discovery.gaps import find_gaps, without_credentials
from provision.reconcile.discovery.links import Link, Search, find_links, trusted_account
from provision.reconcile.discovery.reach import Reach, find_reach


@dataclass
class Inventory:
    links: list[Link]
    # By identity.
    reach: dict[ResourceId, Reach]
    selection: Selection = field(default_factory=Selection)
    left_out: list[LeftOut] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def take_inventory(estate: Estate, search: Search) -> Inventory:
    links = find_links(estate, search)
    identities = {link.identity.id: link.identity for link in links}
    vaults = [seen for seen in estate.vaults.values() if isinstance(seen, Vault)]
    inventory = Inventory(links, find_reach(estate, identities.values(), vaults), Selection(identities=identities))
    selection = inventory.selection

    for link in links:
        if link.credential and trusted_account(estate, link.credential):
            selection.credentials[link.credential.id] = link.credential
        if account := estate.account(link.account):
            selection.accounts[account.name] = account
    for identity in identities.values():
        _take_grants(estate, inventory, identity)
    selection.keys = {k.id: k for k in estate.keys.values() if isinstance(k, Key) and k.id.parent in selection.vaults}

    inventory.left_out += [
        *_vaults_without_key_use(estate, selection),
        *_other_credentials(estate, selection),
        *(
            LeftOut("credential", f"{identity.name}/*", "the identity's region does not offer federated credentials")
            for identity in without_credentials(estate)
        ),
        *_other_accounts(estate, search, selection),
        *_clusters_own_identities(estate),
    ]
    inventory.problems, inventory.warnings = find_gaps(estate, search)
    for namespace in sorted({*search.namespaces} - {link.account.namespace for link in links}):
        cause = "No account there uses an identity that was found."
        inventory.warnings.append(Problem("no-match", f"--namespace {namespace}", cause, "Check its spelling."))
    return inventory


def _take_grants(estate: Estate, inventory: Inventory, identity: Identity) -> None:
    selection, reach = inventory.selection, inventory.reach[identity.id]
    selection.vaults.update((vault.id, vault) for vault in filter(None, map(estate.vault, reach.key_scopes)))

    addressed = set()
    for vault, policy in reach.policies:
        name, entry = f"{identity.id.name} on {vault.id.name}", (vault.id, (policy.application_id or "").lower())
        if vault.rbac:
            inventory.left_out.append(LeftOut("access policy", name, "the vault uses RBAC, so it has no effect"))
        elif entry in addressed:
            reason = "a second entry for the same principal; Terraform can address only the first"
            inventory.left_out.append(LeftOut("access policy", name, reason))
        else:
            selection.policies.add(VaultPolicy(vault.id, identity.id, policy))
        addressed.add(entry)

    for assignment in reach.assignments:
        if assignment.scope.subscription:
            selection.assignments[assignment.id] = assignment
        else:
            name = f"{identity.id.name} as {estate.role_name(assignment)} on {assignment.scope.name}"
            inventory.left_out.append(
                LeftOut("role", name, f"inherited from {assignment.scope}, above the subscription")
            )


def _vaults_without_key_use(estate: Estate, selection: Selection) -> Iterator[LeftOut]:
    granted = selection.named_vaults(by_roles=True)
    for vault in filter(None, map(estate.vault, sorted(granted - selection.vaults.keys()))):
        yield LeftOut("vault", vault.id.name, "no workload may use its keys; only the grants on it are written")


def _other_credentials(estate: Estate, selection: Selection) -> Iterator[LeftOut]:
    """Those of the identities in use, and any that nearly names this cluster."""
    for identity in sorted(estate.credentials):
        for credential in sorted(estate.credentials_of(identity), key=lambda credential: credential.id):
            concerns_us = credential.nearly_trusts(estate.cluster.issuer) and not trusted_account(estate, credential)
            if credential.id not in selection.credentials and (identity in selection.identities or concerns_us):
                yield LeftOut("credential", f"{identity.name}/{credential.id.name}", _why_not(estate, credential))


def _why_not(estate: Estate, credential: Credential) -> str:
    if IDENTITY_BINDING_AUDIENCE in credential.audiences:
        return "it belongs to an AKS identity binding, which manages it"
    if account := trusted_account(estate, credential):
        return f"its account {account} is outside --namespace"
    if not credential.subject:
        return "it matches subjects by an expression, which azurerm cannot write"
    if credential.issuer == estate.cluster.issuer:
        return f"its subject {credential.subject} is not a ServiceAccount"
    if credential.nearly_trusts(estate.cluster.issuer):
        return "its issuer differs from the cluster's by a slash or by letter case, so it does not work"
    whose = "another cluster" if credential.subject.startswith("system:serviceaccount:") else "another issuer"
    return f"it trusts {whose}, {credential.issuer}"


def _other_accounts(estate: Estate, search: Search, selection: Selection) -> Iterator[LeftOut]:
    for name in sorted(estate.accounts.keys() - selection.accounts.keys()):
        account = estate.account(name)
        if account is None or not account.client_id or not search.covers(name):
            continue
        identity = estate.identity_with_client_id(account.client_id)
        if identity:
            reason = f"it uses {identity.id.name}, {estate.cluster.role_of(identity.id)}"
        else:
            hint = "outside --identity-group" if search.identity_groups else "in another --subscription"
            reason = (
                f"no identity that was found has its client ID {account.client_id}; "
                f"that may be an app registration, or an identity that is deleted, closed to you or {hint}"
            )
        yield LeftOut("service account", str(name), reason)


def _clusters_own_identities(estate: Estate) -> Iterator[LeftOut]:
    for identity in sorted({*estate.cluster.own_identities, *estate.identities}):
        if role := estate.cluster.role_of(identity):
            yield LeftOut("identity", identity.name, f"it is {role}")
