# yaml-language-server: $schema=../provision.schema.json
# Argo CD decrypts with SOPS. The preset finds the repo-server's account.
cluster: {name: civic-aks, resource_group: civic}
operators: [me]
out: terraform
sops_config: .sops.yaml
workloads:
  - preset: argocd
    identity: argocd
    vault: civic-argocd
