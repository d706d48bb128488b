"""Finds out what the destination's Terraform says about a set of resources, in the cheapest way that is certain."""

from collections.abc import Sequence

from provision.handover.destination import Destination
from provision.model.problems import Failure
from provision.model.selection import LeftOut
from provision.terraform.claims import Claims
from provision.terraform.cluster import ClusterAccess
from provision.terraform.existing.import_ids import malformed_imports
from provision.terraform.existing.survey import claims_from_plans
from provision.terraform.match import Matches
from provision.terraform.match_claims import claims_from_code
from provision.terraform.providers import Providers
from provision.terraform.resource import Resource
from provision.terraform.root import RootModule


def match_imports(resources: Sequence[Resource], destination: Destination, access: ClusterAccess) -> Matches:
    """Raises Failure for an import block that would fail every plan."""
    root = destination.read()
    matches = Matches(root, Providers(root, destination.dialect(root), access), resources)
    if malformed := list(malformed_imports(root, matches, resources)):
        raise Failure(*malformed)
    return matches


def fit(resources: Sequence[Resource], destination: Destination, access: ClusterAccess) -> tuple[RootModule, Claims]:
    matches, planner = match_imports(resources, destination, access), destination.planner
    root = matches.root
    all_imported = all(
        resource in matches.addresses or isinstance(resource.obstacle, LeftOut) for resource in resources
    )
    if not planner.is_saved and (all_imported or not (root.is_foreign or matches.doubts)):
        return root, claims_from_code(root, matches, destination.dialect(root))
    with_import = {resource: address for resource, address in matches.addresses.items() if address in root.imports}
    claims, view = claims_from_plans(destination.terraform, root, resources, with_import, planner)
    # Read again, since `init` may have written the lock file.
    return view.complete(destination.read()), claims
