"""Azure workload identity for AKS, handed to Terraform. The command line is the only public interface."""
