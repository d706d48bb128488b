# yaml-language-server: $schema=../provision.schema.json
cluster:
  name: civic-aks
  resource_group: civic
operators: [me]
sops_config: .sops.yaml

# With roles, each workload can use its own key only.
x-app: &app
  vault: civic-apps
  rbac: true
  location: West US 2
  tags: {team: apps, since: 2024}

workloads:
  # Two accounts share an identity and a key.
  - <<: *app
    service_account: payments/api
    identity: payments
    key: payments
    sops_path_regex: '^apps/payments/.*\.ya?ml$'
  - <<: *app
    service_account: payments/worker
    identity: payments
    key: payments

  - <<: *app
    service_account: permits/api
    key: permits
    sops_path_regex: '^apps/permits/.*\.ya?ml$'

  # No vault: an identity with a role.
  - service_account: monitoring/exporter
    roles:
      - Reader@/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/civic
    tags: {team: platform}
