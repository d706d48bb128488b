"""The Kubernetes API behind a cluster: the real server or a built-in one."""
