"""Why an object that was not paired may be declared all the same. Then it must not be declared again."""

from dataclasses import replace

from provision.model.problems import Problem
from provision.terraform.existing.pairing import SUBSCRIPTION, Doubt, Pairing, doubts_about, spellings
from provision.terraform.existing.sources import Sources
from provision.terraform.existing.view import Instance, PlanView
from provision.terraform.match import Unknown
from provision.terraform.resource import ARM_TYPES, IDENTITY, VAULT, Resource

_PARENT_TYPES = {
    "key_vault_id": VAULT,
    "user_assigned_identity_id": IDENTITY,
    "object_id": IDENTITY,
    "principal_id": IDENTITY,
}
# While one of these is pending, a known value that goes in comes out unknown.
_HAND_VALUES_ON = ("terraform_data", "null_resource", "time_sleep", "time_static")


class Doubts:
    def __init__(self, pairing: Pairing, view: PlanView, tried: set[str], sources: Sources) -> None:
        """`tried` holds the addresses that were imported in that plan."""
        self._pairing = pairing
        self._view = view
        self._tried = tried
        self._sources = sources

    def about(self, resource: Resource) -> Problem | None:
        view = self._view
        if resource.obstacle or resource.referenced:
            return None
        if addresses := self._pairing.ambiguous.get(resource):
            cause = f"{' and '.join(addresses)} would create it or an object of the same name; the plan cannot tell."
            return withheld(resource, cause, _import_by_hand(resource))
        for doubt in doubts_about(self._pairing, resource, view):
            if problem := self._explain(resource, doubt):
                return problem
        if unplanned := view.unplanned(resource.type):
            cause = f"{unplanned[0]} may declare it, and {view.error_about(unplanned[0])}."
            return withheld(resource, cause, "Put that right, then run this again.")
        return None

    def _explain(self, resource: Resource, doubt: Doubt) -> Problem | None:
        """None where the instance turns out to be another object after all."""
        view, instance = self._view, doubt.instance
        where = f"{instance.address} at {self._sources.place(instance.address)}"
        if not doubt.unknown:
            cause = f"{where} holds another object, which the next apply would replace by one of this name."
            return withheld(resource, cause, "Take that address out of the state, then run this again.")
        cause = f"{where} may declare it, but the plan does not know its {' and '.join(doubt.unknown)}"
        if doubt.mocked:
            return withheld(resource, f"{cause}: it looks like a mock output.", "Plan with the real outputs.")
        if SUBSCRIPTION in doubt.unknown:
            return withheld(resource, f"{cause}.", _import_by_hand(resource))

        parents = {
            argument: self._may_stand_for_parent(resource, instance, argument)
            for argument in doubt.unknown
            if argument in _PARENT_TYPES
        }
        if not all(parents.values()):
            return None
        if "scope" in doubt.unknown:
            parents["scope"] = [
                s for s in view.unknown_from(instance, ["scope"]) if s.address in self._pairing.paired.values()
            ]
        if source := next((source for sources in parents.values() for source in sources), None):
            return self._waiting_for(resource, source, cause)
        if view.new_random_values and {"name", "resource_group_name", "metadata.name"} & {*doubt.unknown}:
            cause += f": {', '.join(view.new_random_values)} is not in the state, and a new value would replace it."
            next_step = (
                f"If it is this one, write its name as a literal, {resource.argument('name')!r}. If not, apply first."
            )
            return withheld(resource, cause, next_step)
        return withheld(resource, f"{cause}.", f"Import what it depends on. {_import_by_hand(resource)}")

    def _may_stand_for_parent(self, resource: Resource, instance: Instance, argument: str) -> list[Instance]:
        """What may be hiding this resource's own parent behind an unknown argument."""
        parent_type = _PARENT_TYPES[argument]
        names = {parent.name.lower() for parent in resource.depends_on if parent.is_a(ARM_TYPES[parent_type])}

        def is_parent(source: Instance) -> bool:
            name = source.planned("name")
            return source.type == parent_type and (isinstance(name, Unknown) or str(name).lower() in names)

        sources = self._view.unknown_from(instance, spellings(argument))
        return [s for s in sources if s.is_data or s.type in _HAND_VALUES_ON or is_parent(s)]

    def _waiting_for(self, resource: Resource, source: Instance, cause: str) -> Problem:
        paired = next((r for r, address in self._pairing.paired.items() if address == source.address), None)
        if paired and not paired.exists:
            return withheld(resource, f"{cause} until {paired.subject} exists.", "Apply, then run this again.")
        if paired and source.address not in self._tried:
            next_step = (
                "A second round is needed: plan again with the imports just written, and run this with that plan."
            )
            return replace(
                withheld(resource, f"{cause} until {paired.subject} is imported.", next_step), code="second-round"
            )
        cause += f" while {source.address} waits for a change in the plan."
        return withheld(resource, cause, f"Settle that first. {_import_by_hand(resource)}")


def withheld(resource: Resource, cause: str, next_step: str) -> Problem:
    return Problem("withheld", resource.subject, f"Withheld from Terraform: {cause}", next_step)


def _import_by_hand(resource: Resource) -> str:
    return f"An import block for the right address, with the ID {resource.import_id}, settles it."
