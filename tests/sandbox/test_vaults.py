"""Key Vault on both planes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError

VAULTS = "providers/Microsoft.KeyVault/vaults"


def vault_body(sb, **properties) -> dict:
    required = {"tenantId": sb.tenant_id, "sku": {"family": "A", "name": "standard"}, "accessPolicies": []}
    return {"location": "westus2", "properties": {**required, **properties}}


def grant(sb, object_id: str, *keys: str) -> dict:
    entry = {"tenantId": sb.tenant_id, "objectId": object_id, "permissions": {"keys": list(keys)}}
    return {"properties": {"accessPolicies": [entry]}}


def inner_code(call) -> str:
    with pytest.raises(HttpResponseError) as raised:
        call()
    assert raised.value.status_code == 403
    return raised.value.response.json()["error"]["innererror"]["code"]


@pytest.fixture
def vault(sb):
    vault = sb.add_vault("civic-kv", "civic")
    sb.add_key(vault, "sops")
    return vault


def test_creation_is_long_running_without_looking_like_it(sb, group, owner):
    path = f"{group.id}/{VAULTS}/Civic-KV"
    response = owner.arm("PUT", path, vault_body(sb, networkAcls={"defaultAction": "Allow"}))
    first, later = response.json()["properties"], owner.arm("GET", path).json()["properties"]
    assert response.status_code == 200
    assert not {"Location", "Azure-AsyncOperation"} & set(response.headers)
    assert (first["provisioningState"], first["vaultUri"]) == ("RegisteringDns", "https://civic-kv.vault.azure.net")
    assert (later["provisioningState"], later["vaultUri"]) == ("Succeeded", "https://civic-kv.vault.azure.net/")
    assert not {"networkAcls", "enablePurgeProtection"} & set(later)
    assert (later["publicNetworkAccess"], later["enabledForDeployment"]) == ("Enabled", False)


@pytest.mark.parametrize(("version", "rbac"), [("2026-02-01", True), ("2023-02-01", None)])
def test_the_default_model_depends_on_the_api_version(sb, group, owner, version, rbac):
    created = owner.arm("PUT", f"{group.id}/{VAULTS}/civic-kv", vault_body(sb), version=version).json()
    assert created["properties"].get("enableRbacAuthorization") is rbac


def test_a_host_does_not_resolve_while_it_registers(sb, group, owner):
    sb.vault_creation_delay = 60
    path = f"{group.id}/{VAULTS}/civic-kv"
    owner.arm("PUT", path, vault_body(sb))
    assert owner.arm("GET", path).json()["properties"]["provisioningState"] == "RegisteringDns"
    with pytest.raises(requests.ConnectionError):
        requests.get("https://civic-kv.vault.azure.net/keys")


def test_names_are_checked_and_unique_worldwide(sb, group, owner):
    sb.reserve_vault_name("taken")

    def reason(name: str) -> str | None:
        return owner.keyvault.vaults.check_name_availability({"name": name, "type": "Microsoft.KeyVault/vaults"}).reason

    assert [reason(name) for name in ("free", "TAKEN", "a--b")] == [None, "AlreadyExists", "AccountNameInvalid"]
    assert sb.writes == []
    assert owner.refusal("PUT", f"{group.id}/{VAULTS}/taken", vault_body(sb)) == (409, "VaultAlreadyExists")
    assert owner.refusal("PUT", f"{group.id}/{VAULTS}/a--b", vault_body(sb)) == (400, "VaultNameNotValid")


def test_recovery_returns_keys_and_policies_but_no_roles(sb, vault, owner):
    sb.add_policy(vault, sb.owner.object_id, keys=["get"])
    assignment = sb.add_role_assignment(sb.owner.object_id, "Key Vault Reader", vault.id)
    sb.soft_delete_vault(vault)
    assert owner.keyvault.vaults.get_deleted("civic-kv", "westus2").properties.vault_id == vault.id
    assert [deleted.name for deleted in owner.keyvault.vaults.list_deleted()] == ["civic-kv"]
    assert owner.refusal("PUT", vault.id, vault_body(sb)) == (409, "ConflictError")
    body = vault_body(sb, createMode="recover")
    owner.keyvault.vaults.begin_create_or_update("civic", "civic-kv", body, polling_interval=0).result()
    assert owner.keys(vault).get_key("sops").id == vault.keys["sops"].url
    assert assignment not in sb.role_assignments


def test_a_put_replaces_all_policies_and_a_patch_leaves_them(sb, vault, owner):
    sb.add_policy(vault, sb.owner.object_id, keys=["get"])
    assert owner.arm("PATCH", vault.id, {"tags": {"a": "b"}}).ok
    assert len(vault.policies) == 1
    assert owner.refusal("PUT", vault.id, vault_body(sb, softDeleteRetentionInDays=7)) == (400, "BadRequest")
    assert owner.arm("PUT", vault.id, vault_body(sb)).ok
    assert (vault.policies, vault.rbac) == ([], False)


def test_policy_changes_keep_order_and_letter_case(sb, vault, owner):
    me = sb.owner.object_id
    sb.add_policy(vault, me, keys=["list", "Get"])

    def change(operation: str, *keys: str) -> list[list[str]]:
        owner.keyvault.vaults.update_access_policy("civic", "civic-kv", operation, grant(sb, me, *keys))
        return [entry["permissions"]["keys"] for entry in vault.policies]

    assert change("add", "get", "Decrypt") == [["list", "Get", "Decrypt"]]
    assert change("remove", "get", "list") == [["Get", "Decrypt"]]
    assert change("replace", "Sign") == [["Sign"]]
    assert change("remove", "Sign") == []
    assert owner.refusal("PUT", f"{vault.id}/accessPolicies/add", grant(sb, me, "Fly")) == (400, "BadRequest")


def test_a_new_policy_lags_for_reads_and_for_use(sb, vault, owner):
    sb.read_lag = sb.propagation_delay = 60
    owner.arm("PUT", f"{vault.id}/accessPolicies/add", grant(sb, sb.owner.object_id, "Get"))
    assert len(vault.policies) == 1
    assert owner.keyvault.vaults.get("civic", "civic-kv").properties.access_policies == []
    assert inner_code(lambda: owner.keys(vault).get_key("sops")) == "ForbiddenByPolicy"


def test_parallel_writes_to_a_vault_conflict(sb, vault, owner):
    owner.arm("GET", vault.id)
    sb.latency = 0.5
    bodies = [grant(sb, object_id, "Get") for object_id in (sb.owner.object_id, sb.owner.client_id)]
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda body: owner.arm("PUT", f"{vault.id}/accessPolicies/add", body), bodies))
    assert sorted(answer.status_code for answer in answers) == [200, 409]
    assert any("parallel operations" in answer.text for answer in answers)


def test_arm_creates_a_key_only_if_absent_and_passes_the_firewall(sb, vault, owner):
    vault.properties["publicNetworkAccess"] = "Disabled"
    keys = owner.keyvault.keys
    first = keys.create_if_not_exist("civic", "civic-kv", "new", {"properties": {"kty": "RSA", "keySize": 3072}})
    again = keys.create_if_not_exist("civic", "civic-kv", "NEW", {"properties": {"kty": "EC"}})
    assert again.key_uri_with_version == first.key_uri_with_version == vault.keys["new"].url
    assert keys.get("civic", "civic-kv", "new").key_size == 3072
    assert [(key.name, key.kty) for key in keys.list("civic", "civic-kv")] == [("sops", None), ("new", None)]


def test_the_challenge_comes_before_the_body_and_wants_a_vault_token(sb, vault, owner):
    url = f"{vault.url}/keys/new/create?api-version=7.4"
    response = requests.post(url)
    assert response.json()["error"]["message"].startswith("AKV10000")
    assert response.headers["WWW-Authenticate"] == (
        f'Bearer authorization="https://login.microsoftonline.com/{sb.tenant_id}", resource="https://vault.azure.net"'
    )
    assert sb.writes == []
    assert requests.post(url, headers=owner.bearer("https://management.azure.com")).status_code == 401
    vault.properties["tenantId"] = sb.subscription_id
    assert "AKV10032" in requests.post(url, headers=owner.bearer("https://vault.azure.net")).text


def test_each_refusal_has_its_inner_code(sb, vault, owner):
    def read():
        return owner.keys(vault).get_key("sops")

    sb.add_policy(vault, sb.owner.object_id, keys=["all"], application_id=sb.owner.client_id)
    assert inner_code(read) == "AccessDenied"
    entry = sb.add_policy(vault, sb.owner.object_id, keys=["List"])
    assert inner_code(read) == "ForbiddenByPolicy"
    entry["permissions"]["keys"] = ["all"]
    vault.properties["networkAcls"] = {"defaultAction": "Deny", "ipRules": []}
    assert inner_code(read) == "ForbiddenByFirewall"
    vault.properties["networkAcls"]["ipRules"].append({"value": "203.0.113.0/24"})
    assert read().name == "sops"
    vault.properties["enableRbacAuthorization"] = True
    assert inner_code(read) == "ForbiddenByRbac"
    vault.properties["publicNetworkAccess"] = "Disabled"
    assert inner_code(read) == "ForbiddenByConnection"


def test_crypto_user_on_one_key_decrypts_with_it_and_no_more(sb, caller):
    vault = sb.add_vault("civic-kv", "civic", rbac=True)
    key = sb.add_key(vault, "sops")
    sb.add_key(vault, "other")
    keys = caller(("Key Vault Crypto User", key.id)).keys(vault)
    crypto = keys.get_cryptography_client("sops", key_version=key.latest.version)
    # The SDK encrypts locally with the public key, so this also shows that the published key is the real one.
    sealed = crypto.encrypt("RSA-OAEP-256", b"data key").ciphertext
    assert crypto.decrypt("RSA-OAEP-256", sealed).plaintext == b"data key"
    assert inner_code(lambda: keys.get_key_rotation_policy("sops")) == "ForbiddenByRbac"
    assert inner_code(lambda: keys.get_key("other")) == "ForbiddenByRbac"
    assert sb.writes == []


@pytest.mark.parametrize(
    ("options", "code"),
    [({"ops": ["sign"]}, "KeyOperationForbidden"), ({"enabled": False}, "KeyDisabled"), ({"expires": 1}, "KeyExpired")],
)
def test_a_key_refuses_what_it_is_not_fit_for(sb, vault, owner, options, code):
    sb.add_policy(vault, sb.owner.object_id, keys=["Encrypt"])
    crypto = owner.keys(vault).get_cryptography_client(
        "sops", key_version=sb.add_key(vault, "sops", **options).latest.version
    )
    assert inner_code(lambda: crypto.encrypt("RSA-OAEP-256", b"data key")) == code


def test_the_data_plane_adds_versions_of_distinct_keys(sb, vault, owner):
    sb.add_policy(vault, sb.owner.object_id, keys=["all"])
    keys = owner.keys(vault)
    old, new = keys.get_key("sops"), keys.create_rsa_key("sops")
    assert old.key.n != new.key.n
    assert len(old.key.n) == len(new.key.n) == 256
    assert new.key_operations == ["encrypt", "decrypt", "sign", "verify", "wrapKey", "unwrapKey"]
    sb.page_size = 1
    assert {version.id for version in keys.list_properties_of_key_versions("sops")} == {old.id, new.id}
    assert [key.name for key in keys.list_properties_of_keys()] == ["sops"]
    (default,) = keys.get_key_rotation_policy("sops").lifetime_actions
    assert (default.action, default.time_before_expiry) == ("Notify", "P30D")


def test_a_deleted_key_blocks_its_name_until_it_is_recovered(sb, vault, owner):
    sb.add_policy(vault, sb.owner.object_id, keys=["all"])
    keys, url = owner.keys(vault), vault.keys["sops"].url
    sb.soft_delete_key(vault, "sops")
    with pytest.raises(ResourceNotFoundError):
        keys.get_key("sops")
    with pytest.raises(HttpResponseError, match="ObjectIsDeletedButRecoverable"):
        keys.create_rsa_key("sops")
    assert owner.refusal("PUT", f"{vault.id}/keys/sops", {"properties": {"kty": "RSA"}}) == (409, "Conflict")
    assert keys.get_deleted_key("sops").recovery_id
    keys.begin_recover_deleted_key("sops", _polling_interval=0).wait()
    assert keys.get_key("sops").id == url
