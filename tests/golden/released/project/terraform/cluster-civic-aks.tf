# Written by provision. The file is yours now: later runs only add new ones.

# Literals, because the cluster's data source would put its credentials into the state.
locals {
  civic_aks_id             = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ContainerService/managedClusters/civic-aks"
  civic_aks_issuer         = "__issuer__"
  civic_aks_host           = "__host__"
  civic_aks_ca_certificate = "__ca_certificate__"
}

provider "kubernetes" {
  host                   = local.civic_aks_host
  cluster_ca_certificate = base64decode(local.civic_aks_ca_certificate)

  # Signs in as azurerm does: with an ARM_* secret or certificate, with OIDC, or else through the Azure CLI.
  exec {
    api_version = "client.authentication.k8s.io/v1beta1"
    command     = "sh"

    args = [
      "-c",
      <<-SCRIPT
        set -- get-token --server-id 6dae42f8-4368-4678-94ff-3960e28e3630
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
      SCRIPT
    ]
  }
}
