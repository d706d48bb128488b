creation_rules:
  - path_regex: ^argocd/.*\.enc\.yaml$
    encrypted_regex: ^(data|stringData)$
    azure_keyvault: https://civic-argocd.vault.azure.net/keys/sops-key/__civic_argocd_sops_key_version_1__
  - path_regex: ^flux/.*\.enc\.yaml$
    encrypted_regex: ^(data|stringData)$
    azure_keyvault: https://civic-flux.vault.azure.net/keys/sops-key/__civic_flux_sops_key_version_1__
