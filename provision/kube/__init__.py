"""The cluster adapter. The Kubernetes client is slow to load, so import this package late."""
