locals {
  # Field by field: try() on the whole object would make all of it unknown while a rebuilt cluster's issuer is.
  cluster = {
    name           = tostring(try(var.cluster.name, jsondecode(var.cluster).name))
    resource_group = tostring(try(var.cluster.resource_group, jsondecode(var.cluster).resource_group))
    location       = tostring(try(var.cluster.location, jsondecode(var.cluster).location))
    issuer         = tostring(try(var.cluster.issuer, jsondecode(var.cluster).issuer))
    tenant_id      = tostring(try(var.cluster.tenant_id, jsondecode(var.cluster).tenant_id))
  }
}

# Which objects exist. Only labels and switches lose their sensitivity here, and every for_each is built from them.
locals {
  # jsonencode() gathers nested marks into one, and sensitive() keeps nonsensitive() from failing where there is none.
  layout = jsondecode(nonsensitive(sensitive(jsonencode({
    for label, w in var.workloads : label => {
      identity = coalesce(w.identity_of, label)
      vault    = w.vault != null ? label : w.vault_of
      key      = w.vault != null || w.key != null ? label : w.vault_of
      rbac     = var.workloads[coalesce(w.vault_of, label)].rbac
      account  = w.account_owner == "terraform"
      roles    = keys(w.roles)
    }
  }))))

  with_vault = { for label, uses in local.layout : label => uses if uses.vault != null }
  vaults     = { for label, uses in local.with_vault : label => uses if uses.vault == label }

  # Grouped, because workloads that share both ends of a grant need it once.
  policies  = { for uses in local.with_vault : "${uses.identity}/${uses.vault}" => uses... if !uses.rbac }
  key_roles = { for uses in local.with_vault : "${uses.identity}/${uses.key}" => uses... if uses.rbac }

  roles = merge([
    for label, uses in local.layout : {
      for role in uses.roles : "${label}/${role}" => { workload = label, role = role, identity = uses.identity }
    }
  ]...)

  operators = merge([
    for vault, uses in local.vaults : {
      for operator in nonsensitive(sensitive(keys(var.operators))) :
      "${operator}/${vault}" => { operator = operator, vault = vault, rbac = uses.rbac }
    }
  ]...)
}

# What they are called. These values keep their sensitivity.
locals {
  accounts = {
    for label in keys(local.layout) : label => {
      namespace = split("/", var.workloads[label].service_account)[0]
      name      = split("/", var.workloads[label].service_account)[1]
      subject   = "system:serviceaccount:${replace(var.workloads[label].service_account, "/", ":")}"
      slug      = replace(var.workloads[label].service_account, "/[./]/", "-")
    }
  }

  default_names = {
    for label, account in local.accounts : label => {
      identity = (
        length(account.slug) <= 128
        ? account.slug
        : "${substr(account.slug, 0, 119)}-${substr(sha256(account.subject), 0, 8)}"
      )
      # The digest keeps a rebuilt cluster, which has a new issuer, from colliding with the old one.
      credential = join("-", [
        substr(replace(account.name, ".", "-"), 0, 111),
        substr(sha256("${local.cluster.issuer}|${account.subject}"), 0, 8),
      ])
    }
  }

  role_requests = { for address, grant in local.roles : address => var.workloads[grant.workload].roles[grant.role] }
  role_is_guid = {
    for address, request in local.role_requests :
    address => length(regexall("^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", request.role)) > 0
  }
}
