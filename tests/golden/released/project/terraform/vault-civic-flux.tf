# Written by provision. The file is yours now: later runs only add new ones.

resource "azurerm_key_vault" "civic_flux" {
  name                = "civic-flux"
  resource_group_name = "civic"
  location            = "westus2"
  tenant_id           = "__tenant__"
  sku_name            = "standard"

  rbac_authorization_enabled = true
  purge_protection_enabled   = true

  tags = {
    provision-operator = "__caller_object_id__"
  }

  lifecycle {
    prevent_destroy = true
  }
}

resource "azurerm_key_vault_key" "civic_flux_sops_key" {
  name         = "sops-key"
  key_vault_id = azurerm_key_vault.civic_flux.id
  key_type     = "RSA"
  key_size     = 2048
  key_opts     = ["encrypt", "decrypt"]

  lifecycle {
    prevent_destroy = true
  }
}
