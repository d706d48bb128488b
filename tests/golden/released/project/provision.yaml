cluster: {name: civic-aks, resource_group: civic}
operators: [me]
out: terraform
gitops_out: gitops
sops_config: .sops.yaml
workloads:
  - preset: argocd
    service_account: argocd/aks-argocd
    identity: argocd
    vault: civic-argocd
    sops_path_regex: '^argocd/.*\.enc\.yaml$'
  - preset: flux
    identity: flux
    vault: civic-flux
    rbac: true
    sops_path_regex: '^flux/.*\.enc\.yaml$'
  - service_account: monitoring/exporter
    roles:
      - Reader@/subscriptions/__subscription__/resourceGroups/civic
    tags: {team: platform}
