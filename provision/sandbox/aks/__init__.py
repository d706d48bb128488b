"""AKS clusters as ARM shows them."""
