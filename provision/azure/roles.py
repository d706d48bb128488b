"""Role definitions, role assignments, and the caller's own permissions."""

import uuid
from typing import Any

from azure.mgmt.authorization.v2022_04_01 import AuthorizationManagementClient

from provision.azure.connection import SEND_ONCE, Connection, read, refusals
from provision.model.ids import ResourceId
from provision.model.objects import Absent, Permission, Principal, RoleAssignment, RoleDefinition, Unreadable


class Roles:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def assignments_at(self, scope: ResourceId) -> tuple[RoleAssignment, ...] | Absent | Unreadable:
        """Those made at the scope or inherited by it."""
        pages = self._client(scope).role_assignments.list_for_scope(_path(scope), filter="atScope()")
        return read(lambda: tuple(map(_assignment, pages)))

    def assignments_within(self, scope: ResourceId) -> tuple[RoleAssignment, ...] | Absent | Unreadable:
        """Those too, and all that were made anywhere inside it."""
        pages = self._client(scope).role_assignments.list_for_scope(_path(scope))
        return read(lambda: tuple(map(_assignment, pages)))

    def definition(self, scope: ResourceId, guid: str) -> RoleDefinition | Absent | Unreadable:
        return read(lambda: _definition(self._client(scope).role_definitions.get(_path(scope), guid)))

    def definitions(
        self, scope: ResourceId, name: str | None = None
    ) -> tuple[RoleDefinition, ...] | Absent | Unreadable:
        only_name = "roleName eq '{}'".format(name.replace("'", "''")) if name else None
        pages = self._client(scope).role_definitions.list(_path(scope), filter=only_name)
        return read(lambda: tuple(map(_definition, pages)))

    def caller_permissions(self, scope: ResourceId) -> tuple[Permission, ...] | Absent | Unreadable:
        """Azure answers this for a group or a resource only."""
        operations = self._client(scope).permissions
        if scope == scope.group_id:
            pages = operations.list_for_resource_group(scope.group)
        else:
            namespace, *path, name = scope.segments[5:]
            pages = operations.list_for_resource(scope.group, namespace, "/".join(path[:-1]), path[-1], name)
        return read(lambda: tuple(map(_permission, pages)))

    def assign(self, principal: Principal, role_guid: str, scope: ResourceId) -> None:
        # The same grant always gets the same name, so a repeated request cannot make a second one.
        name = uuid.uuid5(uuid.NAMESPACE_URL, f"{scope}|{principal.object_id}|{role_guid}".lower())
        prefix = ResourceId.of_subscription(scope.subscription) if scope.subscription else ""
        properties = {
            "roleDefinitionId": f"{prefix}/providers/Microsoft.Authorization/roleDefinitions/{role_guid}",
            "principalId": principal.object_id,
            # With its type stated, Azure accepts a principal that has not replicated yet.
            "principalType": principal.type,
        }
        with refusals():
            self._client(scope).role_assignments.create(
                _path(scope), str(name), {"properties": properties}, **SEND_ONCE
            )

    def _client(self, scope: ResourceId) -> Any:
        return self._connection.arm_client(AuthorizationManagementClient, scope.subscription)


def _path(scope: ResourceId) -> str:
    return str(scope).lstrip("/")


def _assignment(model: Any) -> RoleAssignment:
    return RoleAssignment(
        name=model.name,
        stored_scope=model.scope,
        principal_id=model.principal_id,
        definition_id=model.role_definition_id,
        principal_type=model.principal_type,
        description=model.description or None,
        condition=model.condition or None,
        condition_version=model.condition_version or None,
        delegated_identity=model.delegated_managed_identity_resource_id or None,
    )


def _definition(model: Any) -> RoleDefinition:
    permissions = tuple(map(_permission, model.permissions or ()))
    return RoleDefinition(model.name.lower(), model.role_name, model.role_type != "CustomRole", permissions)


def _permission(model: Any) -> Permission:
    lists = (model.actions, model.not_actions, model.data_actions, model.not_data_actions)
    return Permission(*(tuple(patterns or ()) for patterns in lists))
