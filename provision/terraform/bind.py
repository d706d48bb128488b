"""Gives resources addresses, references and files in a root module. Pure, and it only ever adds files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from provision.model import ids
from provision.model.ids import ResourceId
from provision.model.problems import Problem
from provision.model.selection import LeftOut
from provision.terraform.cluster import ClusterAccess
from provision.terraform.dialects import Dialect
from provision.terraform.hcl import Attribute, Block, Commented, Expression, Item, Template, render_file
from provision.terraform.labels import Names
from provision.terraform.match import Matches
from provision.terraform.providers import Providers
from provision.terraform.resource import CREDENTIAL, IDENTITY, KEY, Issuer, Reference, Resource
from provision.terraform.root import MARK, RootModule
from provision.terraform.stale import stale_blocks

_HEADER = f"{MARK} The file is yours now: later runs only add new ones."
_IMPORTS_HEADER = f"{MARK} Delete this file once it has been applied."


@dataclass(frozen=True)
class Placement:
    resource: Resource
    address: str
    file: str
    new: bool


@dataclass
class Binding:
    # In the order of writing. Imports precede resources: a resource without one would be taken as applied.
    files: dict[str, str] = field(default_factory=dict)
    placements: list[Placement] = field(default_factory=list)
    declared: Mapping[ResourceId, str] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def bind(resources: Sequence[Resource], root: RootModule, dialect: Dialect, access: ClusterAccess) -> Binding:
    providers = Providers(root, dialect, access)
    matches = Matches(root, providers, resources)
    binding = Binding(
        declared=matches.parents, warnings=[*providers.cluster.stale(), *stale_blocks(root, matches, dialect)]
    )
    addresses = _address_new(resources, root, dialect, matches, binding)
    parents = matches.parents | {resource.id: address for resource, address in addresses.items() if resource.id}

    file_names = Names(root.names_in_use)
    groups: defaultdict[str, list[Resource]] = defaultdict(list)
    blocks = {}
    for resource, address in addresses.items():
        groups[resource.file.lower()].append(resource)
        blocks[resource] = _block(resource, address, dialect, providers, parents)
        binding.warnings += _unwritten(resource, dialect)

    for name, content in providers.new_files(list(addresses), file_names).items():
        binding.files[name] = render_file(_HEADER, content)
    importing = [r for group in groups.values() for r in group if not r.referenced and addresses[r] not in root.imports]
    if importing:
        imports = (
            Block(
                "import",
                body=[Attribute("to", Expression(addresses[r])), Attribute("id", _import_id(r, root, parents))],
            )
            for r in importing
        )
        binding.files[file_names.file("imports")] = render_file(_IMPORTS_HEADER, imports)
    # Vaults first, since the files of identities refer to them.
    for stem in sorted(groups, key=lambda stem: not stem.startswith("vault-")):
        name = file_names.file(stem)
        binding.files[name] = render_file(_HEADER, map(blocks.__getitem__, groups[stem]))
        binding.placements += [Placement(resource, addresses[resource], name, new=True) for resource in groups[stem]]
    return binding


def _address_new(
    resources: Sequence[Resource], root: RootModule, dialect: Dialect, matches: Matches, binding: Binding
) -> dict[Resource, str]:
    """Files in `binding` what is declared already or may not be written, and gives the rest their addresses."""
    labels = Names([*root.declarations, *root.imports])
    addresses: dict[Resource, str] = {}
    # The vaults whose keys are not this root's to declare. One that the root looks up stays so without the flag.
    others_vaults = {vault for vault, address in matches.parents.items() if address.startswith("data.")}
    others_vaults |= {resource.id for resource in resources if resource.referenced and resource.id}
    withheld: set[ResourceId | None] = set()

    for resource in resources:
        address = matches.addresses.get(resource)
        declared = root.declarations.get(address.partition("[")[0]) if address else None
        obstacle = resource.obstacle or _lost_in_upgrade(resource, dialect)
        if resource.type == KEY and resource.id and resource.id.parent in others_vaults:
            obstacle = LeftOut(resource.kind, resource.name, "its vault is only referenced")
        elif not isinstance(obstacle, LeftOut) and withheld.intersection(resource.depends_on):
            obstacle = Problem("withheld", resource.subject, "Withheld from Terraform along with what it refers to.")
        elif doubt := matches.doubts.get(resource):
            obstacle = obstacle or _in_doubt(resource, doubt)

        if address and declared:
            binding.placements.append(Placement(resource, address, declared.file, new=False))
        elif isinstance(obstacle, LeftOut):
            binding.left_out.append(obstacle)
        elif obstacle:
            binding.problems.append(obstacle)
            withheld.add(resource.id)
        else:
            prefix = f"data.{resource.type}." if resource.referenced else f"{resource.type}."
            addresses[resource] = (
                address if address and address.startswith(prefix) else labels.label(resource.label, prefix)
            )
    return addresses


def _import_id(resource: Resource, root: RootModule, parents: Mapping[ResourceId, str]) -> str:
    """A credential's ID must spell its identity as the root does, or Terraform replaces it."""
    if resource.type != CREDENTIAL:
        return resource.import_id
    credential = ResourceId.stored(resource.import_id)
    identity = root.declarations.get(parents.get(credential.parent, ""))
    group, name = (identity and identity.get(argument) for argument in ("resource_group_name", "name"))
    if not (isinstance(group, str) and isinstance(name, str)):
        return resource.import_id
    spelled = ResourceId.of_group(credential.subscription, group).resource(ids.IDENTITY, name)
    return str(spelled.child(*credential.segments[-2:]))


def _in_doubt(resource: Resource, block: Block) -> Problem:
    cause = (
        f"Withheld from Terraform: {'.'.join(block.labels)} at {block.place} may be the same object, "
        "and the code alone does not say."
    )
    next_step = (
        f"If it is, give that block an import with the ID {resource.import_id}. If not, write its names as literals."
    )
    return Problem("withheld", resource.subject, cause, next_step)


def _has_release_policy(resource: Resource) -> bool:
    return bool(Block("", body=resource.body.items).blocks("release_policy"))


def _lost_in_upgrade(resource: Resource, dialect: Dialect) -> Problem | None:
    """No one text for a key with a release policy suits the providers on both sides of 4.76."""
    later = Dialect(dialect.upgradable_to or dialect.version)
    if (
        not _has_release_policy(resource)
        or dialect.name(KEY, "release_policy")
        or not later.name(KEY, "release_policy")
    ):
        return None
    cause = (
        f"Withheld from Terraform: azurerm {dialect.version} cannot write its release policy, "
        "and an upgrade that this root allows would replace the key for lack of it."
    )
    return Problem(
        "withheld", resource.subject, cause, 'Upgrade azurerm to 4.76 or later, or constrain it to "< 4.76".'
    )


def _unwritten(resource: Resource, dialect: Dialect) -> Iterator[Problem]:
    if _has_release_policy(resource) and not dialect.name(KEY, "release_policy"):
        cause = "It has a release policy, which azurerm knows from 4.76 on, and replaces the key if the code lacks it."
        yield Problem(
            "not-written", resource.subject, cause, "Add a release_policy block when you upgrade the provider."
        )
    if Block("", body=resource.body.items).get("isolation_scope") and not dialect.name(IDENTITY, "isolation_scope"):
        cause = "Its isolation scope is Regional, which azurerm knows from 4.59 on, and removes if the code lacks it."
        yield Problem("not-written", resource.subject, cause, "Add isolation_scope when you upgrade the provider.")


def _block(
    resource: Resource, address: str, dialect: Dialect, providers: Providers, parents: Mapping[ResourceId, str]
) -> Block:
    def resolve(value: object) -> object:
        match value:
            case Reference(target, attribute, fallback, suffix):
                if target not in parents:
                    return resolve(fallback)
                expression = Expression(f"{parents[target]}.{attribute}")
                return Template((expression, suffix)) if suffix else expression
            case Issuer(url):
                return providers.cluster.issuer(url)
            case dict():
                return {key: resolve(item) for key, item in value.items()}
        return value

    def resolve_all(items: Sequence[Item]) -> list[Item]:
        return [
            replace(item, value=resolve(item.value))
            if isinstance(item, Attribute)
            else item and replace(item, body=resolve_all(item.body))
            for item in items
        ]

    provider = providers.provider_for(resource)
    body: list[Item] = [Attribute("provider", Expression(provider)), None] if "." in provider else []
    body += resolve_all(dialect.spell(resource.type, resource.body.items))
    lifecycle: list[Item] = [Attribute("prevent_destroy", True)] if resource.protected else []
    known = ((name, why) for name, why in resource.body.ignored.items() if dialect.name(resource.type, name))
    if ignored := [Commented(Expression(name), why) for name, why in known]:
        lifecycle.append(Attribute("ignore_changes", ignored))
    if lifecycle:
        body.append(Block("lifecycle", body=lifecycle))
    return Block("data" if resource.referenced else "resource", (resource.type, address.rpartition(".")[2]), body)
