"""Key Vault, on the control plane and on the data plane."""
