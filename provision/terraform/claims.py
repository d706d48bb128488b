"""What a root module has to say about a set of live objects, however that was found out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from provision.model.ids import ResourceId
from provision.model.problems import Problem
from provision.model.selection import LeftOut
from provision.terraform.resource import Resource


@dataclass(frozen=True)
class Claim:
    """The root declares the object here."""

    address: str
    file: str
    needs_import: bool = False


@dataclass(frozen=True)
class Offer:
    """Something in the root that new code can refer to. Without `values` it is spelled as we would spell it."""

    address: str
    values: Mapping[str, Any] | None = None

    def gives(self, attribute: str, value: str) -> bool:
        # Another letter case would replace whatever refers to it.
        return self.values is None or self.values.get(attribute) == value


@dataclass
class Claims:
    declared: dict[Resource, Claim] = field(default_factory=dict)
    # Addresses that a killed run has imported and not yet declared.
    reserved: dict[Resource, str] = field(default_factory=dict)
    obstacles: dict[Resource, Problem | LeftOut] = field(default_factory=dict)
    offers: dict[ResourceId, Offer] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
