# Written by provision. The file is yours now: later runs only add new ones.

resource "azurerm_user_assigned_identity" "monitoring_exporter" {
  name                = "monitoring-exporter"
  resource_group_name = "civic"
  location            = "westus2"

  tags = {
    team = "platform"
  }
}

resource "azurerm_federated_identity_credential" "exporter___monitoring_digest__" {
  name                      = "exporter-__monitoring_digest__"
  user_assigned_identity_id = azurerm_user_assigned_identity.monitoring_exporter.id
  issuer                    = local.civic_aks_issuer
  subject                   = "system:serviceaccount:monitoring:exporter"
  audience                  = ["api://AzureADTokenExchange"]
}

resource "azurerm_role_assignment" "monitoring_exporter_reader_on_civic" {
  scope                = "/subscriptions/__subscription__/resourceGroups/civic"
  role_definition_name = "Reader"
  principal_id         = azurerm_user_assigned_identity.monitoring_exporter.principal_id
  principal_type       = "ServicePrincipal"
}

resource "kubernetes_service_account_v1" "monitoring_exporter" {
  metadata {
    name      = "exporter"
    namespace = "monitoring"

    annotations = {
      "azure.workload.identity/client-id" = azurerm_user_assigned_identity.monitoring_exporter.client_id
      "azure.workload.identity/tenant-id" = azurerm_user_assigned_identity.monitoring_exporter.tenant_id
    }

    labels = {
      "azure.workload.identity/use" = "true"
    }
  }
}
