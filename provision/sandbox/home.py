"""A home folder inside the sandbox, in which the Azure CLI is signed in."""

import json
from contextlib import suppress
from pathlib import Path

from provision.sandbox.entra.access_tokens import AZURE_CLI_CLIENT_ID
from provision.sandbox.entra.state import Principal
from provision.sandbox.formats import Json
from provision.sandbox.tenant import Tenant

# What tools need from the user's own home to start and to find providers. Nothing here signs in to Azure or a cluster.
LINKED = (
    ".terraformrc",
    ".terraform.d",
    ".tofurc",
    ".config/opentofu",
    ".local/share/terraform",
    ".local/share/opentofu",
    ".gitconfig*",
    ".gitignore*",
    ".config/git",
    # `pip install --user`, and version managers, whose shims look here.
    ".local/lib",
    ".asdf",
    ".tool-versions",
    ".config/mise",
    ".local/share/mise",
    ".pyenv",
    ".tfenv",
)


def link_settings(home: Path, users_home: Path) -> None:
    for source in (path for pattern in LINKED for path in users_home.glob(pattern)):
        link = home / source.relative_to(users_home)
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(source.absolute())


def sign_cli_in(folder: Path, tenant: Tenant, principal: Principal) -> None:
    """Writes the files that `az login` would leave, which takes `az` itself seconds. An earlier sign-in is kept."""
    if folder.exists():
        return
    folder.mkdir(parents=True)
    own_tenant = principal.home_tenant or tenant.id
    user = {
        "name": principal.user_name or principal.client_id,
        "type": "user" if principal.user_name else "servicePrincipal",
    }
    subscriptions = [
        {
            "id": subscription.guid,
            "name": subscription.name,
            "state": "Enabled",
            "user": user,
            "isDefault": index == 0,
            "tenantId": own_tenant,
            "homeTenantId": tenant.id,
            "managedByTenants": [{"tenantId": own_tenant}] if principal.home_tenant else [],
            "environmentName": tenant.cloud.cli_name,
        }
        for index, subscription in enumerate(tenant.subscriptions.values())
    ]
    files: dict[str, object] = {"azureProfile": {"installationId": tenant.id, "subscriptions": subscriptions}}
    if principal.user_name:
        files["msal_token_cache"] = _session(principal, own_tenant, tenant.cloud.login)
    else:
        entry = {"client_id": principal.client_id, "client_secret": principal.secret}
        files["service_principal_entries"] = [{**entry, "tenant": guid} for guid in principal.object_ids(tenant.id)]
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), encoding="utf-8")


def _session(person: Principal, tenant_id: str, login_host: str) -> Json:
    """MSAL's cache, with the person's secret as the refresh token."""
    owner = {"home_account_id": f"{person.object_id}.{tenant_id}", "environment": login_host}
    account = {"realm": tenant_id, "local_account_id": person.object_id, "username": person.user_name}
    token = {"credential_type": "RefreshToken", "client_id": AZURE_CLI_CLIENT_ID, "secret": person.secret}
    key = "-".join(owner.values())
    return {
        "Account": {f"{key}-{tenant_id}": {**owner, **account, "authority_type": "MSSTS"}},
        "RefreshToken": {f"{key}-refreshtoken-{AZURE_CLI_CLIENT_ID}--": {**owner, **token}},
    }
