# Written by provision. The file is yours now: later runs only add new ones.

provider "azurerm" {
  subscription_id = "__subscription__"

  # Registering them takes a right on the whole subscription, which a plan should not need.
  resource_provider_registrations = "none"

  features {
    # Once a key is purged, nothing that was encrypted with it can be read again.
    key_vault {
      purge_soft_delete_on_destroy       = false
      purge_soft_deleted_keys_on_destroy = false
    }
  }
}
