"""Compares a spec with an estate and says what has to be written. Pure: it asks nobody."""

from collections.abc import Sequence

from provision.model.estate import Estate
from provision.model.spec import Spec, Target
from provision.reconcile.explain import cluster_switches
from provision.reconcile.plan.account import plan_account
from provision.reconcile.plan.changes import Action, Change, Draft, Plan
from provision.reconcile.plan.grants import plan_key_grant, plan_operators, plan_roles, warn_of_shared_policies
from provision.reconcile.plan.identity import plan_credential, plan_identity
from provision.reconcile.plan.rights import check_rights
from provision.reconcile.plan.shared_identity import check_shared_identity
from provision.reconcile.plan.vault import plan_key, plan_vault

__all__ = ["Action", "Change", "Plan", "make_plan"]


def make_plan(spec: Spec, targets: Sequence[Target], estate: Estate) -> Plan:
    draft = Draft(spec, targets, estate)
    for problem in cluster_switches(estate.cluster):
        draft.refuse(problem)
    for target in targets:
        draft.target = target
        plan_identity(draft)
        if target.vault and plan_vault(draft, target.vault):
            plan_operators(draft, target.vault)
            if key := plan_key(draft, target.vault):
                plan_key_grant(draft, key)
    # A role's scope may be an object that a later workload makes.
    for target in targets:
        draft.target = target
        if draft.will_exist(target.identity):
            plan_roles(draft)
            plan_credential(draft)
        plan_account(draft)
    for target in targets:
        draft.target = target
        check_shared_identity(draft, targets)
    warn_of_shared_policies(draft, targets)
    if spec.needs_rights:
        check_rights(draft)
    return draft.finish()
