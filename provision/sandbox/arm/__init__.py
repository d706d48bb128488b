"""Azure Resource Manager: the checks in front of every provider, and its own subscriptions and groups."""
