"""Says what a refusal means and what to do about it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from provision.model import commands
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import Caller, Cluster, ClusterUser, Unreadable
from provision.model.problems import Problem
from provision.model.refusal import Refusal
from provision.model.token_refusal import TokenRefusal

RECOVER_HINT = "Pass --recover to bring it back, or choose another name."
TAKEN_HINT = "Vault names are unique worldwide. Choose another, or give the full resource ID if the vault is yours."

_BY_CODE = {
    "VaultAlreadyExists": ("name-taken", f"{TAKEN_HINT} If it is soft-deleted here, pass --recover."),
    "SoftDeletedVaultDoesNotExist": ("name-taken", "It was deleted from another group, location or subscription."),
    "RequestDisallowedByPolicy": (
        "policy-denied",
        "Meet the policy (--tag and --rbac change what is made), have the object exempted, or create it by hand: "
        "the next run adopts it.",
    ),
    "RequestDisallowedByAzure": (
        "policy-denied",
        "This is Azure's own rule, which no role lifts. It usually takes another --location, or a sign-in with MFA.",
    ),
    "LocationNotAvailableForResourceType": ("refused", "Check --location; `az account list-locations` shows them."),
    "ScopeLocked": ("locked", "Have the lock lifted (`az lock list` shows it), then run this again."),
    "MissingSubscriptionRegistration": (
        "not-registered",
        "Have the namespace registered with `az provider register --namespace NAMESPACE`, then run this again.",
    ),
    "SubscriptionNotFound": (
        "unknown-subscription",
        "Check --subscription, and that it is in the tenant you signed in to.",
    ),
    "InvalidAuthenticationTokenTenant": ("unknown-subscription", "Sign in to the tenant that holds this subscription."),
    "PrincipalNotFound": ("unknown-principal", "Give an object ID of this tenant; a client ID does not work here."),
    "ForbiddenByFirewall": ("firewall", "Run this from a network that the vault admits."),
    "ForbiddenByConnection": ("firewall", "Run this from a network that reaches the vault's private endpoint."),
    "ForbiddenByNsp": ("firewall", "Run this from a network that the vault's network security perimeter admits."),
}


def explain(subject: str, refusal: Refusal) -> Problem:
    if isinstance(refusal, TokenRefusal):
        return replace(refusal.problem, subject=subject)
    if refusal.claims:
        sign_in = commands.command("az", "login", "--claims-challenge", refusal.claims)
        next_step = "Azure wants a fresh sign-in, or one with MFA. Run this, then the same command again:"
        return Problem("sign-in", subject, str(refusal), next_step, (sign_in,))
    code, next_step = _BY_CODE.get(refusal.code) or _by_status(refusal)
    return Problem(code, subject, str(refusal), next_step)


def _by_status(refusal: Refusal) -> tuple[str, str]:
    if refusal.is_soft_deleted_name:
        return "soft-deleted", RECOVER_HINT
    if refusal.service == "the cluster" and refusal.status is None:
        return "unreachable", "For a private cluster, open a tunnel and pass --kube-context; or pass --no-cluster."
    if refusal.is_fault or refusal.is_busy:
        return "unreachable", "Check the network and any proxy, then run the same command again."
    if refusal.service == "Azure" and refusal.status == 401:
        return "sign-in", "Sign in again, then run the same command again."
    if refusal.status in (401, 403):
        return "not-allowed", "Ask an administrator for that access, then run the same command again."
    return "refused", "Put that right, then run the same command again."


def unreadable(subject: str, seen: Unreadable, caller: Caller, scope: ResourceId) -> Problem:
    action = re.search(r"action '([^']+)'", seen.message)
    reason = f"you lack {action[1]}." if action else seen.message
    cause = f"It cannot be read, so it may well exist: {reason}"
    if seen.obstacle == "token":
        return Problem("unreadable", subject, cause, "Sign in again, to the vault's own tenant. No role is missing.")
    ask, grant = ask_for_role(caller, "Reader", scope)
    return Problem("unreadable", subject, cause, f"Ask {ask}", grant)


def ask_for_role(caller: Caller, role: str, scope: ResourceId) -> tuple[str, tuple[str, ...]]:
    """The end of a sentence that starts with "Ask", and the commands that follow it."""
    if caller.delegated_from:
        return f"an administrator to add {role} on {scope} to your Azure Lighthouse delegation.", ()
    return "an administrator to run:", (commands.assign_role(caller.principal, role, scope),)


def delegation(caller: Caller, subscription: str) -> Iterator[Problem]:
    """What a caller who acts through Azure Lighthouse cannot do."""
    if caller.delegated_from:
        cause = (
            f"You signed in to tenant {caller.delegated_from}, and act in tenant {caller.tenant_id} through Azure "
            "Lighthouse. New identities and vaults belong to that tenant, which does not know you: you cannot read or "
            "use a key in its vaults, a grant to you there has no effect, and your roles come only from the delegation."
        )
        next_step = f"To write keys to Terraform, plan them or use sops, sign in to tenant {caller.tenant_id}."
        yield Problem("delegated", f"subscription {subscription}", cause, next_step)


def cluster_switches(cluster: Cluster) -> Iterator[Problem]:
    """Turning these on can restart the API server, so that is left to the user."""
    switches = (
        ("oidc-issuer-off", "Its OIDC issuer", cluster.issuer, "--enable-oidc-issuer"),
        ("workload-identity-off", "Workload identity", cluster.workload_identity, "--enable-workload-identity"),
    )
    for code, feature, is_on, flag in switches:
        if not is_on:
            turn_on = commands.on_cluster("update", cluster.id, flag)
            next_step = "Turn it on at a quiet moment, since the API server may restart:"
            yield Problem(code, f"cluster {cluster.id.name}", f"{feature} is off.", next_step, (turn_on,))


def cluster_access_command(caller: Caller, account: AccountName) -> str:
    return _assign_cluster_role(caller, "Writer", account.namespace) or bind_role(caller, "edit", account.namespace)


def account_reader_commands(caller: Caller, namespaces: Iterable[str]) -> tuple[str, ...]:
    """For the whole cluster, without namespaces."""
    places = list(namespaces) or [""]
    if assignments := tuple(filter(None, (_assign_cluster_role(caller, "Reader", place) for place in places))):
        return assignments
    role = "serviceaccount-reader"
    create = commands.command("kubectl", "create", "clusterrole", role, "--verb=get,list", "--resource=serviceaccounts")
    return create, *(bind_role(caller, role, place) for place in places)


def _assign_cluster_role(caller: Caller, role: str, namespace: str) -> str | None:
    """None unless Azure's roles count inside the cluster."""
    user = caller.in_cluster
    if not (user and user.azure_rbac_on):
        return None
    scope = user.azure_rbac_on.child("namespaces", namespace) if namespace else user.azure_rbac_on
    return commands.assign_role(user.principal, f"Azure Kubernetes Service RBAC {role}", scope)


def bind_role(caller: Caller, role: str, namespace: str, *flags: str) -> str:
    """A Kubernetes binding, which also counts beside Azure's roles and can be narrower than any of them."""
    user = caller.in_cluster or ClusterUser(caller.principal.object_id, caller.principal)
    name = f"{role}-{user.principal.object_id[:8]}"
    binding = ("rolebinding", name, "-n", namespace) if namespace else ("clusterrolebinding", name)
    return commands.command("kubectl", *flags, "create", *binding, f"--clusterrole={role}", f"--user={user.name}")
