"""Observe, plan, apply, read again. Planning is pure; only `apply` changes anything."""
