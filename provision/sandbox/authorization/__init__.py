"""Role definitions, role assignments and the decision that they lead to."""
