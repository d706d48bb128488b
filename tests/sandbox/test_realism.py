"""The delays and oddities that the sandbox takes from reports of real Azure."""

import pytest

from tests.sandbox.test_arm import HERE, IDENTITIES, trust
from tests.sandbox.test_vaults import VAULTS, grant, inner_code, vault_body

RSA = {"properties": {"kty": "RSA"}}


def test_what_lies_under_something_new_is_not_found(sb, group, owner):
    old = sb.add_vault("old", group)
    sb.child_lag = 600
    identity, vault, key = f"{group.id}/{IDENTITIES}/web", f"{group.id}/{VAULTS}/new", f"{old.id}/keys/new"
    for path, body in ((identity, HERE), (vault, vault_body(sb)), (key, RSA)):
        assert owner.arm("PUT", path, body).ok
        assert owner.arm("GET", path).ok

    for method, path, body in (
        ("PUT", f"{identity}/federatedIdentityCredentials/one", trust("one")),
        ("PUT", f"{vault}/keys/one", RSA),
        ("PUT", f"{vault}/accessPolicies/add", grant(sb, sb.owner.object_id, "Get")),
        ("GET", f"{key}/providers/Microsoft.Authorization/roleAssignments", None),
    ):
        assert owner.refusal(method, path, body) == (404, "ParentResourceNotFound")


@pytest.mark.parametrize(("answer", "shown"), [("empty", 0), ("filtered", 1), ("refused", None)])
def test_two_lists_without_the_right(sb, group, caller, answer, shown):
    sb.quirks.deleted_vault_list = sb.quirks.assignment_list = answer
    for name, home in (("mine", group), ("theirs", "other")):
        sb.soft_delete_vault(sb.add_vault(name, home))
    local = caller(("Reader", group.id))

    for kind in ("Microsoft.KeyVault/deletedVaults", "Microsoft.Authorization/roleAssignments"):
        reply = local.arm("GET", f"/subscriptions/{sb.subscription_id}/providers/{kind}")
        assert (len(reply.json()["value"]) if reply.ok else None) == shown


def test_a_perimeter_refuses_on_both_planes(sb, owner):
    vault = sb.add_vault("civic-kv", "civic", publicNetworkAccess="SecuredByPerimeter")
    sb.add_policy(vault, sb.owner.object_id, keys=["all"])
    sb.quirks.vault_judges_arm_keys = True

    assert inner_code(lambda: owner.keys(vault).get_key("sops")) == "ForbiddenByNsp"
    assert owner.refusal("GET", f"{vault.id}/keys") == (400, "ForbiddenByNsp")


def test_an_unknown_region_is_refused(sb, group, owner):
    refused = owner.refusal("PUT", f"{group.id}/{IDENTITIES}/web", {"location": "westeurop"})

    assert refused == (400, "LocationNotAvailableForResourceType")


def test_the_one_switch_and_how_a_vault_is_stored(sb, group, owner):
    sb.make_realistic()
    path, rules = f"{group.id}/{VAULTS}/civic-kv", {"virtualNetworkRules": [{"id": "/Subnets/Nodes"}]}
    assert owner.refusal("PUT", path, vault_body(sb)) == (403, "RequestDisallowedByPolicy")

    stored = owner.arm("PUT", path, vault_body(sb, enableSoftDelete=True, networkAcls=rules) | HERE).json()

    assert (stored["location"], stored["properties"]["sku"]["name"]) == ("West US 2", "Standard")
    assert stored["properties"]["networkAcls"]["virtualNetworkRules"] == [{"id": "/subnets/nodes"}]
    assert [len(list(page)) for page in owner.keyvault.vaults.list_by_subscription().by_page()] == [0, 1, 0]
