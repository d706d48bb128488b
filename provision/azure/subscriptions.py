"""Subscriptions."""

from provision.azure.arm import Arm
from provision.azure.connection import Connection, read
from provision.model.ids import ResourceId

API_VERSION = "2022-12-01"


class Subscriptions:
    def __init__(self, connection: Connection) -> None:
        self._arm = Arm(connection, API_VERSION)

    def tenant_of(self, subscription: ResourceId) -> str | None:
        """None for a caller who may not read the subscription."""
        body = read(lambda: self._arm.get(subscription))
        return str(body["tenantId"]).lower() if isinstance(body, dict) and body.get("tenantId") else None
