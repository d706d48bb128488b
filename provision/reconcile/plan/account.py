"""The ServiceAccount and its namespace."""

from provision.model.commands import command
from provision.model.objects import TENANT_ID_ANNOTATION, Absent, Account, Unreadable
from provision.model.problems import Problem, some_of
from provision.reconcile.explain import cluster_access_command
from provision.reconcile.plan.changes import Action, Change, Draft
from provision.reconcile.plan.held import held_and_not_asked_for
from provision.reconcile.steps import CreateNamespace, WireAccount

_KIND = "service account"


def plan_account(draft: Draft) -> None:
    estate, name = draft.estate, draft.target.workload.account
    identity = estate.identity(draft.target.identity)
    consumer = draft.target.workload.consumer
    wiring = {
        "client ID": identity.client_id if identity else f"that of identity {draft.target.identity.name}",
        "tenant ID": identity.tenant_id if identity else estate.caller.tenant_id,
    }
    match estate.accounts.get(name):
        case Unreadable() as seen:
            cause = f"It cannot be read, so it may well exist: {seen.message}"
            next_step = "Pass --no-cluster to get a manifest instead, or ask a cluster administrator to run:"
            grant = cluster_access_command(estate.caller, name)
            # A role is bound in a namespace, which may not exist yet. This does nothing to one that does.
            namespace = command("kubectl", "create", "namespace", name.namespace, "--dry-run=client", "-o", "yaml")
            draft.conflict(
                name, _KIND, str(name), "unreadable", cause, next_step, f"{namespace} | kubectl apply -f -", grant
            )
        case Absent() if consumer and consumer.brings_account and draft.spec.account_owner != "terraform":
            note = f"missing, and left for {consumer.preset.title} to bring: an installer may refuse one that exists"
            draft.add(name, Change(Action.UNCHANGED, _KIND, str(name), note=note))
        case Absent():
            _plan_namespace(draft, name.namespace)
            step = WireAccount(name, draft.target.identity, exists=False)
            change = Change(Action.CREATE, _KIND, str(name), after=wiring, step=step)
            draft.add(name, change, [draft.target.identity, ("namespace", name.namespace)])
        case Account() as account if draft.will_exist(draft.target.identity):
            _plan_existing(draft, account, wiring)


def _plan_namespace(draft: Draft, namespace: str) -> None:
    about, seen = ("namespace", namespace), draft.estate.namespaces.get(namespace)
    if isinstance(seen, Absent):
        note = "stays out of Terraform"
        draft.add(about, Change(Action.CREATE, "namespace", namespace, note=note, step=CreateNamespace(namespace)))
    elif seen == "Terminating":
        next_step = "Wait until it is gone, then run this again."
        draft.conflict(about, "namespace", namespace, "namespace-terminating", "It is being deleted.", next_step)


def _plan_existing(draft: Draft, account: Account, wiring: dict[str, str]) -> None:
    name = account.name
    annotated = {"client ID": account.client_id, "tenant ID": account.annotations.get(TENANT_ID_ANNOTATION)}
    before = {what: value for what, value in annotated.items() if value}
    wrong = [what for what, value in before.items() if value.lower() != wiring[what].lower()]

    if "client ID" in wrong and draft.spec.rebind:
        _warn_of_what_a_move_loses(draft, account)
    if account.client_id and not wrong:
        draft.add(name, Change(Action.ADOPT, _KIND, str(name), before, before))
    elif wrong and not draft.spec.rebind:
        if "client ID" in wrong:
            other = draft.estate.identity_with_client_id(before["client ID"])
            whose = other.id if other else "no identity that you can see"
            cause = f"It is wired to another identity: client ID {account.client_id} ({whose})."
            keep = "Leave --identity out to keep that one, or pass" if other else "Pass"
            next_step = (
                f"{keep} --rebind to move it to identity {draft.target.identity.name}; "
                "its pods then lose the old access."
            )
        else:
            cause = f"It names tenant {before['tenant ID']}, and the identity is in {wiring['tenant ID']}."
            next_step = "Pass --rebind to correct it."
        draft.add(name, Change(Action.CONFLICT, _KIND, str(name), before, wiring))
        draft.conflict(name, _KIND, str(name), "account-wired-elsewhere", cause, next_step)
    elif "client ID" in wrong and draft.target.identity in draft.finish().deferred_for:
        note = "moves once an administrator has made the grants; until then its pods keep the old identity"
        draft.add(name, Change(Action.DEFER, _KIND, str(name), before, wiring, note))
    else:
        step = WireAccount(name, draft.target.identity, exists=True, replaces=account.client_id)
        note = f"managed by {account.manager}; only these annotations are patched" if account.manager else ""
        # Pods may be running on this account, so it is pointed only at a chain that is complete.
        rest_of_chain = [about for about, change in draft.changes.items() if name in change.workloads]
        draft.add(name, Change(Action.UPDATE, _KIND, str(name), before, wiring, note, step), rest_of_chain)


def _warn_of_what_a_move_loses(draft: Draft, account: Account) -> None:
    estate, target = draft.estate, draft.target
    old, subject = estate.identity_with_client_id(account.client_id), f"service account {account.name}"
    if old is None:
        cause = "Its present identity was not found, so what its pods lose by the move is not known."
        draft.warn(Problem("access-lost", subject, cause, "Check that the new identity has all that they need."))
    elif lost := list(held_and_not_asked_for(estate, old, [target], estate.identity(target.identity))):
        cause = f"Once they restart, its pods lose what only identity {old.id.name} has: {some_of(lost, 10, '; ')}."
        next_step = "If they still need any of it, add --vault and --role for that before you go ahead."
        draft.warn(Problem("access-lost", subject, cause, next_step))
