"""Describing live objects as Terraform, fitting them into a root module, and running the real engine."""
