"""Writes that would change or duplicate something that Terraform manages. Those are Terraform's to make."""

from collections.abc import Iterator

from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import CLIENT_ID_ANNOTATION
from provision.model.problems import Problem
from provision.reconcile.plan import Plan
from provision.reconcile.steps import AddPolicy, CreateCredential, WireAccount
from provision.terraform.existing.findings import inline_policy_warning, lists_policies_inline
from provision.terraform.existing.sources import Sources
from provision.terraform.existing.view import Instance, PlanView
from provision.terraform.hcl import render_inline
from provision.terraform.match import Unknown
from provision.terraform.resource import ACCOUNT, CREDENTIAL, POLICY, VAULT

_APPLY = "The code says so already: apply it, then run this again."


def conflicts_with_code(
    plan: Plan, estate: Estate, view: PlanView, sources: Sources, named: set[str]
) -> Iterator[Problem]:
    """`named` holds the credentials that the user named, and so asked for beside any other."""

    def conflict(
        instance: Instance, argument: str, cause: str, pending: bool, line: str, other_way: str = ""
    ) -> Problem:
        next_step, lines = (
            (_APPLY, ()) if pending else (f"{other_way}Set this there, apply, then run this again:", (line,))
        )
        return Problem("managed-by-code", sources.place(instance.address, argument), cause, next_step, lines)

    for step in plan.writes:
        if isinstance(step, CreateCredential):
            for old in _in_state(view, CREDENTIAL, f"{step.credential.parent}/"):
                pending = old.planned("issuer") in (step.issuer, Unknown())
                if old.stored("subject") == step.account.subject and (pending or step.credential.name not in named):
                    cause = f"{old.address} trusts {step.account} at another issuer, as after a rebuild of the cluster."
                    other_way = "If that cluster still runs, add a second credential with --credential NAME. If not: "
                    yield conflict(old, "issuer", cause, pending, f"issuer = {render_inline(step.issuer)}", other_way)
        elif isinstance(step, AddPolicy):
            identity = estate.identity(step.grantee) if isinstance(step.grantee, ResourceId) else None
            object_id = identity.principal_id if identity else getattr(step.grantee, "object_id", None)
            for policy in _in_state(view, POLICY, f"{step.vault}/objectId/{object_id}"):
                listed = policy.planned("key_permissions")
                held = listed if isinstance(listed, list) else []
                missing = [permission for permission in step.key_permissions if permission not in held]
                cause = f"{policy.address} manages the policy that lacks {', '.join(step.key_permissions)}."
                if not policy.stored("application_id"):
                    line = f"key_permissions = {render_inline(held + missing)}"
                    yield conflict(policy, "key_permissions", cause, not missing, line)
        elif isinstance(step, WireAccount) and step.exists:
            identity, account = estate.identity(step.identity), estate.account(step.account)
            for managed in view.managed(ACCOUNT):
                if account and managed.stored("metadata.uid") == account.uid:
                    annotations = managed.planned("metadata.annotations")
                    wanted = identity.client_id if identity else f"the client ID of {step.identity.name}"
                    pending = isinstance(annotations, dict) and annotations.get(CLIENT_ID_ANNOTATION) == wanted
                    cause = f"{managed.address} manages {step.account}, and would undo a patch to its annotations."
                    line = f"{render_inline(CLIENT_ID_ANNOTATION)} = {render_inline(wanted)}"
                    other_way = "" if identity else "Make the identity first, with --no-cluster. "
                    yield conflict(managed, "metadata.annotations", cause, pending, line, other_way)


def warnings_about_code(plan: Plan, view: PlanView, sources: Sources) -> Iterator[Problem]:
    for step in plan.writes:
        vault = view.named(VAULT, step.vault.name) if isinstance(step, AddPolicy) else None
        if vault and lists_policies_inline(vault, view, sources):
            yield inline_policy_warning(vault, sources, None)


def _in_state(view: PlanView, resource_type: str, id_prefix: str) -> list[Instance]:
    return [i for i in view.managed(resource_type) if str(i.stored("id")).lower().startswith(id_prefix.lower())]
