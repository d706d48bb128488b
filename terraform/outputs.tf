# An ID spells out names but is never sensitive itself. Appending none of a name's characters gives it the name's mark.
locals {
  identity_ids = {
    for label, identity in azurerm_user_assigned_identity.this :
    label => "${identity.id}${substr("${identity.resource_group_name}${identity.name}", 0, 0)}"
  }

  key_urls = {
    for label, key in azurerm_key_vault_key.this :
    label => "${key.id}${substr("${azurerm_key_vault.this[local.layout[label].vault].name}${key.name}", 0, 0)}"
  }

  identities = {
    for label, uses in local.layout : label => {
      id           = local.identity_ids[uses.identity]
      client_id    = azurerm_user_assigned_identity.this[uses.identity].client_id
      principal_id = azurerm_user_assigned_identity.this[uses.identity].principal_id
      tenant_id    = azurerm_user_assigned_identity.this[uses.identity].tenant_id
    }
  }
}

output "cluster" {
  description = "The cluster as an object of five strings, in whichever form it was given."
  value       = local.cluster
}

output "identities" {
  description = "Each workload's identity, by label: id, client_id, principal_id and tenant_id."
  value       = local.identities
}

output "identities_json" {
  description = "The identities as a JSON string, for consumers that carry only strings."
  value       = jsonencode(local.identities)
}

output "key_urls" {
  description = "The versioned URL of each workload's key, by label, as SOPS takes it."
  value       = { for label, uses in local.with_vault : label => local.key_urls[uses.key] }
}
