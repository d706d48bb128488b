"""Real programs, unmodified, against the sandbox."""

import json
import os
import shutil
from pathlib import Path
from string import Template

import pytest

from provision.sandbox import ESTATES
from provision.sandbox.clouds import AKS_SERVER_ID

real_cluster = pytest.mark.parametrize("sb", ["real"], indirect=True)

PROVIDER = """
provider "azurerm" {
  features {}
  resource_provider_registrations = "none"
}
"""
IDENTITY = """
resource "azurerm_user_assigned_identity" "it" {
  name                = "argocd"
  resource_group_name = "civic"
  location            = "westus2"
}
"""
CHAIN = Template("""
provider "kubernetes" {
  config_path = "$kubeconfig"
}
resource "azurerm_federated_identity_credential" "it" {
  name                      = "aks-argocd"
  user_assigned_identity_id = azurerm_user_assigned_identity.it.id
  issuer                    = "$issuer"
  subject                   = "system:serviceaccount:argocd:aks-argocd"
  audience                  = ["api://AzureADTokenExchange"]
}
resource "azurerm_key_vault" "it" {
  name                = "civic-argocd"
  resource_group_name = "civic"
  location            = "westus2"
  tenant_id           = "$tenant"
  sku_name            = "standard"
}
resource "azurerm_key_vault_key" "it" {
  name         = "sops-key"
  key_vault_id = azurerm_key_vault.it.id
  key_type     = "RSA"
  key_size     = 2048
  key_opts     = ["encrypt", "decrypt"]
}
resource "azurerm_key_vault_key" "dated" {
  name            = "dated"
  key_vault_id    = azurerm_key_vault.it.id
  key_type        = "EC"
  curve           = "P-384"
  key_opts        = ["sign", "verify"]
  expiration_date = "2040-01-01T00:00:00Z"
  tags            = { team = "platform" }
  rotation_policy {
    expire_after         = "P90D"
    notify_before_expiry = "P29D"
    automatic {
      time_before_expiry = "P30D"
    }
  }
}
resource "azurerm_key_vault_access_policy" "it" {
  key_vault_id    = azurerm_key_vault.it.id
  tenant_id       = "$tenant"
  object_id       = azurerm_user_assigned_identity.it.principal_id
  key_permissions = ["Get", "List", "Decrypt", "Encrypt", "UnwrapKey", "WrapKey", "Verify", "Sign"]
}
resource "azurerm_role_assignment" "it" {
  scope                = azurerm_key_vault_key.it.resource_versionless_id
  role_definition_name = "Key Vault Crypto User"
  principal_id         = azurerm_user_assigned_identity.it.principal_id
}
resource "kubernetes_service_account_v1" "it" {
  metadata {
    namespace = "argocd"
    name      = "aks-argocd"
    labels    = { "azure.workload.identity/use" = "true" }
    annotations = {
      "azure.workload.identity/client-id" = azurerm_user_assigned_identity.it.client_id
      "azure.workload.identity/tenant-id" = "$tenant"
    }
  }
  automount_service_account_token = false
}
""")
ROTATION = {
    "attributes": {"expiryTime": "P90D"},
    "lifetimeActions": [
        {"trigger": {"timeBeforeExpiry": "P30D"}, "action": {"type": "Rotate"}},
        {"trigger": {"timeBeforeExpiry": "P29D"}, "action": {"type": "Notify"}},
    ],
}


def imports(ids: dict[str, str]) -> str:
    return "".join(f'import {{\n  to = {address}\n  id = "{value}"\n}}\n' for address, value in ids.items())


def without_secret(variables: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not name.endswith("_CLIENT_SECRET")}


def az_login(sb, tool) -> dict[str, str]:
    """Signs the CLI in, and returns an environment in which it is the only way in."""
    variables = {name: value for name, value in sb.environment().items() if "_CLIENT_" not in name}
    account = ("-u", sb.owner.client_id, "-p", sb.owner.secret, "--tenant", sb.tenant_id)
    tool("az", "login", "--service-principal", *account, env=variables)
    return variables


@pytest.mark.full
@real_cluster
@pytest.mark.parametrize("engine", ["terraform", "tofu"])
def test_terraform_imports_every_kind_of_object_without_a_change(sb, tool, tmp_path, engine):
    ESTATES["cluster"].build(sb)
    identity, vault = sb.identity("argocd"), sb.vault("civic-argocd")
    key = vault.keys["sops-key"]
    options = {"expires": "2040-01-01T00:00:00Z", "tags": {"team": "platform"}, "rotation_policy": ROTATION}
    dated = sb.add_key(vault, "dated", "EC", curve="P-384", **options)
    ids = {
        "azurerm_user_assigned_identity.it": identity.id,
        "azurerm_federated_identity_credential.it": identity.credentials["aks-argocd"].id,
        "azurerm_key_vault.it": vault.id,
        "azurerm_key_vault_key.it": key.url,
        "azurerm_key_vault_key.dated": dated.url,
        "azurerm_key_vault_access_policy.it": f"{vault.id}/objectId/{identity.principal_id}",
        "azurerm_role_assignment.it": sb.add_role_assignment(identity.principal_id, "Key Vault Crypto User", key.id).id,
        "kubernetes_service_account_v1.it": "argocd/aks-argocd",
    }
    chain = CHAIN.substitute(kubeconfig=sb.kubeconfig, issuer=sb.cluster("civic-aks").issuer, tenant=sb.tenant_id)
    (tmp_path / "main.tf").write_text(PROVIDER + IDENTITY + chain + imports(ids))
    variables = sb.environment()
    tool(engine, "init", env=variables)
    applied = tool(engine, "apply", "-auto-approve", "-no-color", env=variables)
    assert "8 imported, 0 added, 0 changed, 0 destroyed" in applied
    assert "No changes" in tool(engine, "plan", "-detailed-exitcode", "-no-color", env=variables)
    assert sb.writes == []


@pytest.mark.full
@pytest.mark.parametrize("way", ["oidc", "github", "certificate", "cli"])
def test_terraform_signs_in_without_a_secret(sb, tool, tmp_path, way):
    identity = sb.add_identity("argocd", "civic")
    (tmp_path / "main.tf").write_text(PROVIDER + IDENTITY + imports({"azurerm_user_assigned_identity.it": identity.id}))
    variables = az_login(sb, tool) if way == "cli" else without_secret(sb.environment())
    variables |= {
        "oidc": {"ARM_USE_OIDC": "true", "ARM_OIDC_TOKEN": sb.oidc_token_for(sb.owner)},
        "github": {"ARM_USE_OIDC": "true", **sb.oidc_request_environment(sb.owner)},
        "certificate": {
            "ARM_CLIENT_CERTIFICATE_PATH": str(sb.certificate_for(sb.owner, "word")),
            "ARM_CLIENT_CERTIFICATE_PASSWORD": "word",
        },
        "cli": {},
    }[way]
    tool("terraform", "init", env=variables)
    assert "1 to import, 0 to add, 0 to change" in tool("terraform", "plan", "-no-color", env=variables)


@real_cluster
def test_sops_decrypts_with_only_the_accounts_token(sb, tool, tmp_path):
    ESTATES["cluster"].build(sb)
    (tmp_path / "secret.yaml").write_text("password: opened\n")
    url = sb.vault("civic-argocd").keys["sops-key"].url
    tool("sops", "encrypt", "--azure-kv", url, "--in-place", "secret.yaml", env=sb.environment())
    assert "opened" not in (tmp_path / "secret.yaml").read_text()
    workload = sb.workload_environment("argocd", "aks-argocd")
    assert tool("sops", "decrypt", "secret.yaml", env=workload) == "password: opened\n"
    assert sb.requests[-1].principal == sb.identity("argocd").principal_id
    tool("sops", "decrypt", "secret.yaml", env=sb.workload_environment("loki", "loki"), status=128)
    assert (sb.requests[-1].status, sb.refused_hosts) == (403, [])


@pytest.mark.parametrize("way", ["secret", "certificate", "workloadidentity", "github"])
def test_kubelogin_gets_a_token(sb, tool, tmp_path, way):
    (tmp_path / "token").write_text(sb.oidc_token_for(sb.owner))
    authority = {"AZURE_AUTHORITY_HOST": "https://login.microsoftonline.com/"}
    certificate = str(sb.certificate_for(sb.owner, "word"))
    login, more = {
        "secret": ("spn", {"AZURE_CLIENT_SECRET": sb.owner.secret}),
        "certificate": (
            "spn",
            {"AZURE_CLIENT_CERTIFICATE_PATH": certificate, "AZURE_CLIENT_CERTIFICATE_PASSWORD": "word"},
        ),
        "workloadidentity": ("workloadidentity", {"AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "token"), **authority}),
        "github": ("workloadidentity", {**sb.oidc_request_environment(sb.owner), **authority}),
    }[way]
    variables = without_secret(sb.environment()) | more
    answer = tool("kubelogin", "get-token", "--login", login, "--server-id", AKS_SERVER_ID, env=variables)
    claims = sb.tenant.tokens.verify(json.loads(answer)["status"]["token"], [AKS_SERVER_ID])
    assert claims["oid"] == sb.owner.object_id


@pytest.mark.parametrize("sb", ["builtin", "real"], indirect=True)
def test_kubectl_works_with_the_kubeconfig(sb, tool):
    ESTATES["cluster"].build(sb)
    tool("kubectl", "annotate", "serviceaccount", "-n", "loki", "loki", "checked=yes", env=sb.environment())
    assert sb.kube.account("loki", "loki")["metadata"]["annotations"]["checked"] == "yes"
    assert [write.principal for write in sb.writes] == [sb.owner.object_id]


@pytest.mark.full
def test_the_azure_cli_signs_in_and_grants(sb, tool):
    identity, vault = sb.add_identity("web", "civic"), sb.add_vault("civic-kv", "civic")
    sb.add_policy(vault, sb.owner.object_id, keys=["all"])
    variables = az_login(sb, tool)
    assert json.loads(tool("az", "account", "show", env=variables))["id"] == sb.subscription_id
    assert "token" in tool("kubelogin", "get-token", "-l", "azurecli", "--server-id", AKS_SERVER_ID, env=variables)

    assignee = ("--assignee-object-id", identity.principal_id, "--assignee-principal-type", "ServicePrincipal")
    role = ("--role", "Key Vault Crypto User", "--scope", vault.id)
    tool("az", "role", "assignment", "create", *assignee, *role, env=variables)
    assert (sb.role_assignments[-1].role_name, sb.role_assignments[-1].scope) == ("Key Vault Crypto User", vault.id)

    policy = ("--object-id", identity.principal_id, "--key-permissions", "decrypt")
    tool("az", "keyvault", "set-policy", "--name", "civic-kv", *policy, env=variables)
    assert [entry["permissions"]["keys"] for entry in vault.policies] == [["all"], ["decrypt"]]


def test_the_tools_keep_the_users_settings_and_leave_nothing_in_the_users_home(sb, tool, tmp_path):
    home = tmp_path / "home"
    (home / ".azure").mkdir(parents=True)
    (home / ".gitconfig").write_text("[user]\nname = Ada\n")
    shutil.copy(os.environ["TF_CLI_CONFIG_FILE"], home / ".terraformrc")
    (tmp_path / "main.tf").write_text(PROVIDER)
    before = sorted(home.rglob("*"))
    base = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
    variables = sb.environment(base=base)

    tool("kubelogin", "get-token", "--login", "spn", "--server-id", AKS_SERVER_ID, env=variables)
    tool("terraform", "init", env=variables)
    assert tool("git", "config", "user.name", env=variables) == "Ada\n"

    assert Path(variables["HOME"]).is_relative_to(sb.directory)
    sb.reset()
    assert sorted(home.rglob("*")) == before


@pytest.mark.parametrize("cloud", ["public", pytest.param("china", marks=pytest.mark.full)])
def test_the_azure_cli_is_signed_in(sb, tool, cloud):
    sb.reset(cloud)
    group = sb.add_group("civic")

    assert (
        tool("az", "group", "show", "--name", "civic", "--query", "id", "-o", "tsv", env=sb.environment())
        == f"{group.id}\n"
    )
    assert sb.requests[-1].principal == sb.owner.object_id
