variable "cluster" {
  description = "An object with name, resource_group, location, issuer and tenant_id, or that object as a JSON string."
  type        = any
}

variable "vault" {
  description = "The vault's name, which must be unique across Azure."
  type        = string
}

provider "azurerm" {
  features {
    # Once a key is purged, nothing that was encrypted with it can be read again.
    key_vault {
      purge_soft_delete_on_destroy       = false
      purge_soft_deleted_keys_on_destroy = false
    }
  }
}

# Takes KUBE_CONFIG_PATH and KUBE_CTX, or the pod's own account when it runs in the cluster.
provider "kubernetes" {}

data "azurerm_client_config" "current" {}

module "workload_identity" {
  source = "../"

  cluster = var.cluster

  # In a team, write the pipeline's object ID here, or the grant moves to whoever applies next.
  operators = { applier = data.azurerm_client_config.current.object_id }

  workloads = {
    argocd = {
      service_account = "argocd/aks-argocd"
      vault           = var.vault
      tags            = { team = "platform" }
    }

    flux = {
      service_account = "flux-system/kustomize-controller"
      account_owner   = "gitops"
      vault_of        = "argocd"
    }

    external-dns = {
      service_account = "external-dns/external-dns"

      roles = {
        zones = {
          role  = "DNS Zone Contributor"
          scope = "/subscriptions/${data.azurerm_client_config.current.subscription_id}/resourceGroups/dns"
        }
      }
    }
  }
}

output "identities" {
  value = module.workload_identity.identities
}

output "identities_json" {
  value = module.workload_identity.identities_json
}

output "key_urls" {
  value = module.workload_identity.key_urls
}
