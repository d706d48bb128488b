"""The regions that a subscription offers. The clouds share one list."""

from provision.sandbox.formats import region
from provision.sandbox.transport.messages import Refusal

_NAMES = (
    "Australia East, Australia Southeast, Brazil South, Canada Central, Canada East, Central India, Central US, "
    "China East 2, China North 3, East Asia, East US, East US 2, France Central, Germany West Central, Italy North, "
    "Japan East, Japan West, Korea Central, Malaysia South, New Zealand North, North Central US, North Europe, "
    "Norway East, Poland Central, South Africa North, South Central US, Southeast Asia, Spain Central, Sweden Central, "
    "Switzerland North, UAE North, UK South, UK West, USGov Arizona, USGov Virginia, West Central US, West Europe, "
    "West US, West US 2, West US 3"
)
REGIONS = tuple(_NAMES.split(", "))
# Listed beside the regions, though nothing can be created in them.
GEOGRAPHIES = ("Asia", "Europe", "Global", "United States")


def check_region(location: str, resource_type: str) -> None:
    if location not in map(region, REGIONS):
        message = f"The provided location '{location}' is not available for resource type '{resource_type}'."
        raise Refusal(400, "LocationNotAvailableForResourceType", message)
