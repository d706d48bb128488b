# Written by provision. The file is yours now: later runs only add new ones.

resource "azurerm_user_assigned_identity" "flux" {
  name                = "flux"
  resource_group_name = "civic"
  location            = "westus2"
}

resource "azurerm_federated_identity_credential" "kustomize_controller___flux_system_digest__" {
  name                      = "kustomize-controller-__flux_system_digest__"
  user_assigned_identity_id = azurerm_user_assigned_identity.flux.id
  issuer                    = local.civic_aks_issuer
  subject                   = "system:serviceaccount:flux-system:kustomize-controller"
  audience                  = ["api://AzureADTokenExchange"]
}

resource "azurerm_role_assignment" "flux_key_vault_crypto_user_on_sops_key" {
  scope                = azurerm_key_vault_key.civic_flux_sops_key.resource_versionless_id
  role_definition_name = "Key Vault Crypto User"
  principal_id         = azurerm_user_assigned_identity.flux.principal_id
  principal_type       = "ServicePrincipal"
}
