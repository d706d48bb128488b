# Written by provision. Delete this file once it has been applied.

import {
  to = azurerm_user_assigned_identity.argocd
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ManagedIdentity/userAssignedIdentities/argocd"
}

import {
  to = azurerm_federated_identity_credential.aks_argocd___argocd_digest__
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ManagedIdentity/userAssignedIdentities/argocd/federatedIdentityCredentials/aks-argocd-__argocd_digest__"
}

import {
  to = azurerm_key_vault_access_policy.argocd_on_civic_argocd
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.KeyVault/vaults/civic-argocd/objectId/__argocd_principal_id__"
}

import {
  to = azurerm_user_assigned_identity.flux
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ManagedIdentity/userAssignedIdentities/flux"
}

import {
  to = azurerm_federated_identity_credential.kustomize_controller___flux_system_digest__
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ManagedIdentity/userAssignedIdentities/flux/federatedIdentityCredentials/kustomize-controller-__flux_system_digest__"
}

import {
  to = azurerm_role_assignment.flux_key_vault_crypto_user_on_sops_key
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.KeyVault/vaults/civic-flux/keys/sops-key/providers/Microsoft.Authorization/roleAssignments/__flux_as_key_vault_crypto_user__"
}

import {
  to = azurerm_user_assigned_identity.monitoring_exporter
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ManagedIdentity/userAssignedIdentities/monitoring-exporter"
}

import {
  to = azurerm_federated_identity_credential.exporter___monitoring_digest__
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.ManagedIdentity/userAssignedIdentities/monitoring-exporter/federatedIdentityCredentials/exporter-__monitoring_digest__"
}

import {
  to = azurerm_role_assignment.monitoring_exporter_reader_on_civic
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.Authorization/roleAssignments/__monitoring_exporter_as_reader__"
}

import {
  to = kubernetes_service_account_v1.monitoring_exporter
  id = "monitoring/exporter"
}

import {
  to = azurerm_key_vault.civic_argocd
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.KeyVault/vaults/civic-argocd"
}

import {
  to = azurerm_key_vault_key.civic_argocd_sops_key
  id = "https://civic-argocd.vault.azure.net/keys/sops-key/__civic_argocd_sops_key_version_1__"
}

import {
  to = azurerm_key_vault.civic_flux
  id = "/subscriptions/__subscription__/resourceGroups/civic/providers/Microsoft.KeyVault/vaults/civic-flux"
}

import {
  to = azurerm_key_vault_key.civic_flux_sops_key
  id = "https://civic-flux.vault.azure.net/keys/sops-key/__civic_flux_sops_key_version_1__"
}
