"""Joins the steps of a plan with the Terraform resources that they write, by ID."""

from collections.abc import Hashable, Iterable

from provision.model.ids import ResourceId
from provision.reconcile import steps
from provision.terraform.resource import ACCOUNT, ASSIGNMENT, CREDENTIAL, POLICY, Resource


class Written:
    def __init__(self, planned: Iterable[steps.Step | None]) -> None:
        self._steps = {_object_of_step(step): step for step in planned if step}

    def step_for(self, resource: Resource) -> steps.Step | None:
        return self._steps.get(_object_of(resource))

    def has(self, resource: Resource) -> bool:
        return self.step_for(resource) is not None


def _object_of_step(step: steps.Step) -> Hashable:
    match step:
        case (
            steps.CreateIdentity(made) | steps.CreateCredential(made) | steps.CreateVault(made) | steps.CreateKey(made)
        ):
            return made
        case steps.AddPolicy(vault, grantee):
            return grantee if isinstance(grantee, ResourceId) else grantee.object_id, vault
        case steps.AssignRole(scope, grantee, role):
            return grantee, scope, role.guid
        case steps.WireAccount(account):
            return str(account)
        case _:
            return step  # a recovery brings back what was there, and a namespace stays out of Terraform


def _object_of(resource: Resource) -> Hashable:
    if resource.type == CREDENTIAL:
        return ResourceId.stored(resource.import_id)
    if resource.type == POLICY and len(resource.depends_on) == 1:  # an operator's
        return resource.argument("object_id"), *resource.depends_on
    if resource.type == POLICY:
        return None if resource.argument("application_id") else resource.depends_on
    if resource.type == ASSIGNMENT:
        return resource.depends_on[0], ResourceId.stored(str(resource.argument("scope"))), resource.exports["role_guid"]
    return resource.name if resource.type == ACCOUNT else resource.id
