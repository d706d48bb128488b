"""How the kubernetes provider signs in to an Entra-enabled cluster."""

from collections.abc import Iterator

from provision.model.clouds import PUBLIC, Cloud
from provision.model.objects import AKS_SERVER_ID, Cluster
from provision.model.problems import Problem
from provision.terraform.hcl import Attribute, Block, Commented, Expression, Heredoc, render_inline
from provision.terraform.root import RootModule

# The arguments between `sh -c` and the script. A heredoc keeps the line endings of its file, and sh fails on CRLF.
_WITHOUT_CARRIAGE_RETURNS = ("""eval "$(printf %s "$1" | tr -d '\\r')\"""", "sh")

# No one `--login` serves both a pipeline and a laptop, and kubelogin ignores most ARM_* variables. The ways are in
# azurerm's order. `printf` is built into the shell, so no secret becomes an argument of a process. kubelogin knows a
# PFX by its file's name, hence the link, and it does not trim a token file, hence the `cmp`. The script has no `${`,
# which Terraform would take for its own.
_CHOOSE_LOGIN = r"""on() { case "$1" in [Tt]* | 1) ;; *) false ;; esac; }
first() { for value; do [ -z "$value" ] || { printf %s "$value"; break; }; done; }
from() { [ -z "$1" ] || tr -d ' \r\n' <"$1"; }
client=$(first "$ARM_CLIENT_ID" "$(from "$ARM_CLIENT_ID_FILE_PATH")")
secret=$(first "$ARM_CLIENT_SECRET" "$(from "$ARM_CLIENT_SECRET_FILE_PATH")")
file=$ARM_OIDC_TOKEN_FILE_PATH
if on "$ARM_USE_AKS_WORKLOAD_IDENTITY"; then
  ARM_USE_OIDC=true client=$(first "$client" "$AZURE_CLIENT_ID") file=$(first "$file" "$AZURE_FEDERATED_TOKEN_FILE")
fi
token=$(first "$ARM_OIDC_REQUEST_TOKEN" "$ACTIONS_ID_TOKEN_REQUEST_TOKEN" "$SYSTEM_ACCESSTOKEN")
url=$(first "$ARM_OIDC_REQUEST_URL" "$ACTIONS_ID_TOKEN_REQUEST_URL" "$SYSTEM_OIDCREQUESTURI")
connection=$(first "$ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID" "$ARM_OIDC_AZURE_SERVICE_CONNECTION_ID" \
  "$AZURESUBSCRIPTION_SERVICE_CONNECTION_ID")

if [ -n "$secret$ARM_CLIENT_CERTIFICATE$ARM_CLIENT_CERTIFICATE_PATH" ]; then
  export AZURE_CLIENT_ID="$client" AZURE_CLIENT_SECRET="$secret"
  export AZURE_CLIENT_CERTIFICATE_PATH="$ARM_CLIENT_CERTIFICATE_PATH"
  export AZURE_CLIENT_CERTIFICATE_PASSWORD="$ARM_CLIENT_CERTIFICATE_PASSWORD"
  [ -n "$ARM_CLIENT_CERTIFICATE" ] || exec kubelogin "$@" --login spn
  folder=$(mktemp -d) || exit
  trap 'rm -r "$folder"' EXIT
  ln -s /dev/stdin "$folder/stdin.pfx"
  AZURE_CLIENT_CERTIFICATE_PATH=$folder/stdin.pfx
  printf %s "$ARM_CLIENT_CERTIFICATE" | base64 -d | kubelogin "$@" --login spn
elif on "$ARM_USE_OIDC" && [ -n "$ARM_OIDC_TOKEN$file" ]; then
  unset ACTIONS_ID_TOKEN_REQUEST_TOKEN
  token=$(first "$ARM_OIDC_TOKEN" "$(from "$file")")
  printf %s "$token" | cmp -s - "$file" || file=/dev/stdin
  export AZURE_CLIENT_ID="$client" AZURE_FEDERATED_TOKEN_FILE="$file"
  printf %s "$token" | kubelogin "$@" --login workloadidentity
elif on "$ARM_USE_OIDC" && [ -n "$token" ] && [ -n "$connection" ]; then
  export AZURE_CLIENT_ID="$client" SYSTEM_ACCESSTOKEN="$token" SYSTEM_OIDCREQUESTURI="$url"
  exec kubelogin "$@" --login azurepipelines --azure-pipelines-service-connection-id "$connection"
elif on "$ARM_USE_OIDC" && [ -n "$token" ]; then
  export AZURE_CLIENT_ID="$client" ACTIONS_ID_TOKEN_REQUEST_TOKEN="$token" ACTIONS_ID_TOKEN_REQUEST_URL="$url"
  exec kubelogin "$@" --login workloadidentity
elif on "$ARM_USE_MSI"; then
  export AZURE_CLIENT_ID="$client"
  exec kubelogin "$@" --login msi
else
  exec kubelogin "$@" --login azurecli
fi
"""


def script(cluster: Cluster, cloud: Cloud) -> str:
    """The shell script that prints a token for the cluster."""
    tenant = cluster.entra_tenant or '"$ARM_TENANT_ID"'
    # The variable would override the flag.
    lines = [f"set -- get-token --server-id {AKS_SERVER_ID} --tenant-id {tenant}", "unset AZURE_TENANT_ID"]
    if cloud is not PUBLIC:
        # One of kubelogin's ways to sign in reads the flag, and another the variable.
        lines += [
            f'set -- "$@" --environment {cloud.go_name}',
            f"export AZURE_AUTHORITY_HOST=https://{cloud.login_host}/",
        ]
    return "\n".join([*lines, _CHOOSE_LOGIN])


def exec_block(cluster: Cluster, cloud: Cloud) -> Block:
    runner, name = _WITHOUT_CARRIAGE_RETURNS
    why = "Runs the script below without the carriage returns that a checkout with CRLF line endings adds."
    plugin = [
        Attribute("api_version", "client.authentication.k8s.io/v1beta1"),
        Attribute("command", "sh"),
        Attribute("args", ["-c", Commented(runner, why), name, Heredoc("SCRIPT", script(cluster, cloud))]),
    ]
    comment = (
        "Signs in as azurerm does: with a secret, a certificate, OIDC or a managed identity, or else with the CLI."
    )
    return Block("exec", body=plugin, comment=comment)


def crlf_scripts(root: RootModule) -> Iterator[Problem]:
    """The provider blocks that hand sh a kubelogin script with CRLF line endings, which fails every plan."""
    for plugin in (plugin for provider in root.of_type("provider", "kubernetes") for plugin in provider.blocks("exec")):
        match plugin.get("command"), plugin.get("args"):
            case "sh", ["-c", Expression(text)] if text.startswith("<<") and "kubelogin" in text and "\r\n" in text:
                cause = (
                    "This file has CRLF line endings, on which sh fails to run the kubelogin script. "
                    "Terraform cannot sign in to the cluster."
                )
                next_step = 'Add these two lines to `args`, right after "-c". The script then runs with either ending:'
                lines = tuple(f"{render_inline(argument)}," for argument in _WITHOUT_CARRIAGE_RETURNS)
                yield Problem("crlf-script", f"{plugin.file}:{plugin.attributes['args'].line}", cause, next_step, lines)
