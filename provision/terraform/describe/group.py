"""The resource group that an identity or a vault has to name."""

import re

from provision.model.ids import ResourceId
from provision.model.problems import Problem
from provision.terraform.resource import Reference


def group_of(resource: ResourceId) -> Reference:
    return Reference(resource.group_id, "name", resource.group)


def group_obstacle(kind: str, resource: ResourceId) -> Problem | None:
    """Azure allows any letter in a group's name, and the provider only ASCII."""
    if re.fullmatch(r"[\w().-]+", resource.group, re.ASCII):
        return None
    cause = f"Withheld from Terraform: azurerm does not accept the name of its resource group, {resource.group}."
    return Problem("withheld", f"{kind} {resource.name}", cause, "Give it a home in another group, or --exclude it.")
