"""Rights, and the routes of `Microsoft.Authorization`."""

import uuid

import pytest
from azure.core.exceptions import HttpResponseError

FORBIDDEN = (403, "AuthorizationFailed")


@pytest.fixture
def identity(sb):
    return sb.add_identity("web", "civic")


@pytest.fixture
def assign(sb):
    def assign(clients, principal_id, role, scope, name=None, **more):
        properties = {"roleDefinitionId": sb.role(role).id, "principalId": principal_id, **more}
        return clients.authorization.role_assignments.create(scope, name or uuid.uuid4(), {"properties": properties})

    return assign


@pytest.mark.parametrize("scope", ["/", "/providers/Microsoft.Management/managementGroups/platform", "{group}"])
def test_rights_are_inherited(group, identity, caller, scope):
    reader = caller(("Reader", scope.format(group=group.id.upper())))
    assert reader.arm("GET", identity.id).ok
    assert reader.refusal("DELETE", identity.id) == FORBIDDEN


def test_rights_come_through_nested_groups(sb, group, identity, caller):
    member = caller()
    assert member.refusal("GET", identity.id) == FORBIDDEN
    team = sb.add_entra_group("team", [member.principal.object_id])
    sb.add_role_assignment(sb.add_entra_group("all", [team.object_id]).object_id, "Reader", group.id, "Group")
    assert member.arm("GET", identity.id).ok


def test_a_custom_role_subtracts_its_not_actions(sb, group, identity, caller):
    sb.add_role_definition("Keeper", ["Microsoft.ManagedIdentity/*"], not_actions=["*/delete"])
    keeper = caller(("Keeper", group.id))
    assert keeper.arm("PUT", identity.id, {"location": "westus2"}).ok
    assert keeper.refusal("DELETE", identity.id) == FORBIDDEN


def test_rights_on_one_group_do_not_reach_the_subscription(sb, group, identity, caller):
    hidden = sb.add_identity("hidden", "civic-2")
    local = caller(("Contributor", group.id))
    assert [found.name for found in local.msi.user_assigned_identities.list_by_subscription()] == ["web"]
    assert local.refusal("GET", hidden.id) == local.refusal("GET", f"{hidden.id}-absent") == FORBIDDEN
    with pytest.raises(HttpResponseError, match="AuthorizationFailed"):
        local.keyvault.vaults.get_deleted("any", "westus2")
    with pytest.raises(HttpResponseError, match="AuthorizationFailed"):
        local.keyvault.vaults.check_name_availability({"name": "any", "type": "Microsoft.KeyVault/vaults"})
    sb.quirks.subscription_lists_forbidden = True
    with pytest.raises(HttpResponseError, match="AuthorizationFailed"):
        list(local.msi.user_assigned_identities.list_by_subscription())


def test_an_assignment_exists_once(sb, group, identity, owner, assign):
    made = assign(owner, identity.principal_id, "Reader", group.id)
    assert made.role_definition_id == f"/subscriptions/{sb.subscription_id}{sb.role('Reader').id}"
    assert assign(owner, identity.principal_id, "Reader", group.id, made.name).id == made.id
    with pytest.raises(HttpResponseError, match="RoleAssignmentExists"):
        assign(owner, identity.principal_id, "Reader", group.id.upper())
    with pytest.raises(HttpResponseError, match="RoleAssignmentUpdateNotPermitted"):
        assign(owner, sb.owner.object_id, "Reader", group.id, made.name)


def test_a_new_principal_needs_its_type_stated(sb, group, owner, assign):
    sb.propagation_delay = 60
    new = owner.msi.user_assigned_identities.create_or_update("civic", "new", {"location": "westus2"})
    with pytest.raises(HttpResponseError, match="PrincipalNotFound"):
        assign(owner, new.principal_id, "Reader", group.id)
    assert assign(owner, new.principal_id, "Reader", group.id, principalType="ServicePrincipal").scope == group.id


def test_a_new_assignment_is_listed_before_it_works(sb, group, owner, caller, assign):
    sb.propagation_delay = 60
    waiting = caller()
    made = assign(owner, waiting.principal.object_id, "Reader", group.id)
    assert owner.arm("GET", made.id).ok
    assert waiting.refusal("GET", group.id) == FORBIDDEN


def test_who_may_assign_what(group, identity, caller, assign):
    limited = caller(("Key Vault Data Access Administrator", group.id))
    assert assign(limited, identity.principal_id, "Key Vault Crypto User", group.id).name
    for clients in (limited, caller(("Contributor", group.id))):
        with pytest.raises(HttpResponseError, match="AuthorizationFailed"):
            assign(clients, identity.principal_id, "Reader", group.id)


def test_filters_choose_scopes_and_principals(sb, group, identity, owner):
    team = sb.add_entra_group("team", [identity.principal_id])
    sb.add_role_assignment(identity.principal_id, "AcrPull", identity.id)
    sb.add_role_assignment(team.object_id, "Reader", "/", "Group")

    def scopes(text: str) -> set[str]:
        return {found.scope for found in owner.authorization.role_assignments.list_for_scope(group.id, filter=text)}

    assert scopes("atScope()") == {"/", f"/subscriptions/{sb.subscription_id}"}
    assert scopes(f"principalId eq '{identity.principal_id}'") == {identity.id}
    assert scopes(f"assignedTo('{identity.principal_id}')") == {"/", identity.id}
    with pytest.raises(HttpResponseError, match="UnsupportedQuery"):
        scopes("roleName eq 'Reader'")


def test_definitions_are_found_by_name_and_guid(group, caller):
    definitions = caller(("Reader", group.id)).authorization.role_definitions
    (found,) = definitions.list(group.id, filter="roleName eq 'Key Vault Crypto User'")
    assert found.name == "12338af0-0e69-4776-bea7-57ae8d297424"
    assert definitions.get_by_id(found.id).role_name == "Key Vault Crypto User"


def test_permissions_list_what_is_held_at_a_scope(sb, group, caller):
    vault = sb.add_vault("civic-kv", group, rbac=True)
    permissions = caller(("Reader", group.id), ("Key Vault Administrator", vault.id)).authorization.permissions
    assert [entry.actions for entry in permissions.list_for_resource_group("civic")] == [["*/read"]]
    on_vault = permissions.list_for_resource("civic", "Microsoft.KeyVault", "", "vaults", "civic-kv")
    assert [entry.data_actions for entry in on_vault] == [[], ["Microsoft.KeyVault/vaults/*"]]
