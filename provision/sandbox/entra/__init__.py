"""Entra ID: principals, groups and tokens."""
