# Written by provision. The file is yours now: later runs only add new ones.

resource "azurerm_user_assigned_identity" "argocd" {
  name                = "argocd"
  resource_group_name = "civic"
  location            = "westus2"
}

resource "azurerm_federated_identity_credential" "aks_argocd___argocd_digest__" {
  name                      = "aks-argocd-__argocd_digest__"
  user_assigned_identity_id = azurerm_user_assigned_identity.argocd.id
  issuer                    = local.civic_aks_issuer
  subject                   = "system:serviceaccount:argocd:aks-argocd"
  audience                  = ["api://AzureADTokenExchange"]
}

resource "azurerm_key_vault_access_policy" "argocd_on_civic_argocd" {
  key_vault_id = azurerm_key_vault.civic_argocd.id
  tenant_id    = azurerm_user_assigned_identity.argocd.tenant_id
  object_id    = azurerm_user_assigned_identity.argocd.principal_id

  key_permissions = ["Get", "List", "Decrypt", "Encrypt", "UnwrapKey", "WrapKey", "Verify", "Sign"]
}
