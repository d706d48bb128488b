# yaml-language-server: $schema=../provision.schema.json
# Flux decrypts with SOPS, from a vault that uses roles.
cluster: {name: civic-aks, resource_group: civic}
gitops_out: clusters/civic-aks
sops_config: .sops.yaml
workloads:
  - preset: flux
    identity: flux
    vault: civic-flux
    rbac: true
    sops_path_regex: '\.enc\.yaml$'
