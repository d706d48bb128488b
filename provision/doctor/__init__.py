"""Says which link between a pod and its key is broken, and proves a chain by using it. It changes nothing."""
