# yaml-language-server: $schema=../provision.schema.json
cluster: {name: civic-aks, resource_group: civic}
workloads:
  - service_account: argocd/aks-argocd
    identity: argocd
    vault: civic-argocd
    tags: {team: platform}
