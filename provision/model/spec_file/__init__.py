"""provision.yaml: what `bootstrap` takes as flags, for any number of workloads."""

from provision.model.spec_file.read import SpecFile, read_spec_file

__all__ = ["SpecFile", "read_spec_file"]
