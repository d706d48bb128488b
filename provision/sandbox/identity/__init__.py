"""Managed identities and their federated credentials."""
