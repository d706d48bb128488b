"""How the kubernetes provider signs in to an Entra-enabled cluster."""

from provision.model.clouds import PUBLIC, Cloud
from provision.model.objects import AKS_SERVER_ID, Cluster
from provision.terraform.hcl import Attribute, Block, Heredoc

# No one `--login` serves both a pipeline and a laptop, and kubelogin ignores ARM_OIDC_*. `printf` is built into the
# shell, so the token never becomes an argument of a process.
_KUBELOGIN = f"""\
set -- get-token --server-id {AKS_SERVER_ID}
if [ -n "$ARM_CLIENT_SECRET$ARM_CLIENT_CERTIFICATE_PATH" ]; then
  exec kubelogin "$@" --login spn --use-azurerm-env-vars
fi
case "$ARM_USE_OIDC" in
  [Tt]* | 1) set -- "$@" --login workloadidentity ;;
  *) exec kubelogin "$@" --login azurecli ;;
esac
export AZURE_CLIENT_ID="$ARM_CLIENT_ID" AZURE_TENANT_ID="$ARM_TENANT_ID"
if [ -n "$ARM_OIDC_TOKEN$ARM_OIDC_TOKEN_FILE_PATH" ]; then
  unset ACTIONS_ID_TOKEN_REQUEST_TOKEN
  export AZURE_FEDERATED_TOKEN_FILE="$ARM_OIDC_TOKEN_FILE_PATH"
  [ -z "$ARM_OIDC_TOKEN" ] || AZURE_FEDERATED_TOKEN_FILE=/dev/stdin
elif [ -n "$ARM_OIDC_REQUEST_TOKEN" ]; then
  export ACTIONS_ID_TOKEN_REQUEST_TOKEN="$ARM_OIDC_REQUEST_TOKEN"
  export ACTIONS_ID_TOKEN_REQUEST_URL="$ARM_OIDC_REQUEST_URL"
fi
printf %s "$ARM_OIDC_TOKEN" | kubelogin "$@"
"""


def _kubelogin(cloud: Cloud) -> str:
    if cloud is PUBLIC:
        return _KUBELOGIN
    # One of its ways to sign in reads the flag, and another the variable.
    script = _KUBELOGIN.replace(AKS_SERVER_ID, f"{AKS_SERVER_ID} --environment {cloud.go_name}")
    return f"export AZURE_AUTHORITY_HOST=https://{cloud.login_host}/\n{script}"


def exec_block(cluster: Cluster, cloud: Cloud) -> Block:
    plugin = [
        Attribute("api_version", "client.authentication.k8s.io/v1beta1"),
        Attribute("command", "sh"),
        Attribute("args", ["-c", Heredoc("SCRIPT", _kubelogin(cloud))]),
    ]
    comment = "Signs in as azurerm does: with an ARM_* secret or certificate, with OIDC, or else through the Azure CLI."
    return Block("exec", body=plugin, comment=comment)
