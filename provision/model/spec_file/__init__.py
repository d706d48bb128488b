"""provision.yaml: what `bootstrap` takes as flags, for any number of workloads."""
