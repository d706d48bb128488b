"""Pairs live objects with what a plan would create. Pure, and it never guesses."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from provision.terraform.existing.view import Instance, PlanView, is_mock
from provision.terraform.match import Unknown, finder_by_import_id
from provision.terraform.resource import (
    ACCOUNT,
    CREDENTIAL,
    IDENTIFYING,
    IDENTITY,
    Resource,
)

# Per type, each set of arguments that says which object an instance stands for.
_IDENTIFYING = {resource_type: [arguments] for resource_type, arguments in IDENTIFYING.items()}
_IDENTIFYING[CREDENTIAL].append(("user_assigned_identity_id", "issuer", "subject"))
# Of two arguments for one thing, the provider computes the one that the code leaves out.
_SYNONYMS = {
    "role": ("role_definition_name", "role_definition_id"),
    "user_assigned_identity_id": ("user_assigned_identity_id", "parent_id"),
}
SUBSCRIPTION = "provider's subscription"


def spellings(argument: str) -> tuple[str, ...]:
    return _SYNONYMS.get(argument, (argument,))


@dataclass(frozen=True)
class Doubt:
    instance: Instance
    unknown: tuple[str, ...]
    mocked: bool


@dataclass
class Pairing:
    # In the state, or imported by a block of the root's own.
    held: dict[Resource, str] = field(default_factory=dict)
    looked_up: dict[Resource, str] = field(default_factory=dict)
    paired: dict[Resource, str] = field(default_factory=dict)
    ambiguous: dict[Resource, list[str]] = field(default_factory=dict)
    # An account's name does not say which cluster it is in. Importing it does, by its UID.
    probes: dict[str, Resource] = field(default_factory=dict)
    ruled_out: set[str] = field(default_factory=set)

    @property
    def imports(self) -> dict[str, str]:
        tried = {address: resource for resource, address in self.paired.items()} | self.probes
        return {address: resource.import_id for address, resource in sorted(tried.items()) if resource.exists}

    @property
    def unmade(self) -> dict[str, Resource]:
        """By address, what the code declares and does not exist yet. No import will ever make their IDs known."""
        return {address: resource for resource, address in self.paired.items() if not resource.exists}

    def is_settled(self, resource: Resource) -> bool:
        return resource in self.held or resource in self.paired or resource in self.ambiguous


def note_state(pairing: Pairing, resources: Sequence[Resource], view: PlanView) -> None:
    """From a plan in which no import was tried."""
    find = finder_by_import_id(resources)
    for instance in view.instances.values():
        stored_id = str(instance.stored("id")).partition("|")[0]
        resource = find(instance.type, stored_id)
        if resource and _is_same_account(resource, instance) is not False:
            (pairing.looked_up if instance.is_data else pairing.held).setdefault(resource, instance.address)
        elif resource and pairing.held.get(resource) == instance.address:
            del pairing.held[resource]  # the import block is for a namesake in another cluster


def pair(pairing: Pairing, resources: Sequence[Resource], view: PlanView, *, can_probe: bool) -> None:
    _settle_probes(pairing, view)
    for resource_type in _IDENTIFYING:
        taken = {*pairing.paired.values(), *pairing.ruled_out}
        instances = [instance for instance in view.to_create(resource_type) if instance.address not in taken]
        unmade = pairing.unmade
        fits: defaultdict[Resource, list[str]] = defaultdict(list)
        for resource in resources if instances else ():
            if resource.type == resource_type and not pairing.is_settled(resource):
                for instance in instances:
                    if any(not doubt.unknown for doubt in _comparisons(resource, instance, view, unmade)):
                        fits[resource].append(instance.address)

        suitors = Counter(address for addresses in fits.values() for address in addresses)
        several_clusters = resource_type == ACCOUNT and view.kubernetes_providers > 1
        for resource, addresses in fits.items():
            if several_clusters and can_probe and resource.exists:
                pairing.probes |= dict.fromkeys(addresses, resource)
            elif len(addresses) > 1 or suitors[addresses[0]] > 1 or several_clusters:
                pairing.ambiguous[resource] = addresses
            else:
                pairing.paired[resource] = addresses[0]


def doubts_about(pairing: Pairing, resource: Resource, view: PlanView) -> Iterator[Doubt]:
    """The instances that would be created, or replaced by something, that differs from it in nothing that is known."""
    taken, unmade = {*pairing.paired.values(), *pairing.ruled_out}, pairing.unmade
    for instance in view.managed(resource.type):
        if instance.is_pending and instance.address not in taken:
            yield from _comparisons(resource, instance, view, unmade)


def _settle_probes(pairing: Pairing, view: PlanView) -> None:
    answers: defaultdict[Resource, dict[str, bool | None]] = defaultdict(dict)
    for address, resource in pairing.probes.items():
        instance = view.instances.get(address)
        answers[resource][address] = _is_same_account(resource, instance) if instance else None
    for resource, by_address in answers.items():
        # An import fails in a cluster that lacks the account, which leaves no answer.
        sure = [address for address, same in by_address.items() if same]
        possible = sure or [address for address, same in by_address.items() if same is None]
        pairing.ruled_out |= by_address.keys() - possible
        if len(sure) == 1:
            pairing.paired[resource] = sure[0]
        elif possible:
            pairing.ambiguous[resource] = possible
    pairing.probes.clear()
    # A root's only provider may lead to another cluster too.
    for resource, address in list(pairing.paired.items()):
        if address in view.instances and _is_same_account(resource, view.instances[address]) is False:
            pairing.ruled_out.add(pairing.paired.pop(resource))


def _is_same_account(resource: Resource, instance: Instance) -> bool | None:
    live, stored = resource.exports.get("uid"), instance.stored("metadata.uid")
    return live == stored if live and stored else None


def _comparisons(
    resource: Resource, instance: Instance, view: PlanView, unmade: Mapping[str, Resource]
) -> Iterator[Doubt]:
    if resource.type == IDENTITY and view.subscription_of(instance) not in (None, resource.subscription):
        return
    for arguments in _IDENTIFYING[resource.type]:
        unknown = [SUBSCRIPTION] if resource.type == IDENTITY and view.may_be_elsewhere(instance) else []
        mocked = False
        for argument in arguments:
            planned, live = _planned(instance, argument), _live(resource, argument)
            traced = _traced(instance, argument, view, unmade) if isinstance(planned, Unknown) else None
            if str(traced or planned or "").lower() in live:
                continue
            # A scope may add to what it refers to, which a plan does not show.
            if (traced and argument != "scope") or not (isinstance(planned, Unknown) or is_mock(planned)):
                break
            unknown.append(argument)
            mocked |= is_mock(planned)
        else:
            yield Doubt(instance, tuple(unknown), mocked)


def _planned(instance: Instance, argument: str) -> object:
    values = [instance.planned(name) for name in spellings(argument)]
    value = next((value for value in values if value and not isinstance(value, Unknown)), None)
    if value is None:
        return Unknown() if Unknown() in values else "default" if argument == "metadata.namespace" else None
    return value.rsplit("/roleDefinitions/", 1)[-1] if argument == "role" else value


def _traced(instance: Instance, argument: str, view: PlanView, unmade: Mapping[str, Resource]) -> str | None:
    """The value that an argument will have, if it is nothing but an attribute of something that is yet to be made."""
    references = view.references(instance, spellings(argument))
    address, _, attribute = references[0].rpartition(".") if references else ("", "", "")
    parent = unmade.get(instance.module + address)
    alone = all(references[0].startswith(reference) for reference in references)
    return parent.exports.get(attribute) if parent and alone else None


def _live(resource: Resource, argument: str) -> set[str]:
    if argument == "role":
        return {resource.exports["role_name"].lower(), resource.exports["role_guid"]}
    return {str(resource.argument(argument) or "").lower()}
