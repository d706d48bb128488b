"""Decides which of Azure's clouds to talk to."""

import configparser
from collections.abc import Mapping
from pathlib import Path

from provision.model.clouds import CLOUDS, PUBLIC, Cloud
from provision.model.problems import BadInput, Problem


def choose_cloud(flag: str | None, environment: Mapping[str, str], *, uses_cli: bool) -> Cloud:
    named = {"--cloud": flag, "ARM_ENVIRONMENT": environment.get("ARM_ENVIRONMENT")}
    if uses_cli:
        named["the Azure CLI's cloud"] = environment.get("AZURE_CLOUD_NAME") or _configured(environment)
    for source, name in named.items():
        if name and name.strip():
            return _cloud_named(name.strip(), source)
    return PUBLIC


def _cloud_named(name: str, source: str) -> Cloud:
    for cloud in CLOUDS.values():
        if name.lower() in (cloud.name, cloud.cli_name.lower(), cloud.go_name.lower()):
            return cloud
    cause = f"{name!r} is not a cloud that is supported."
    raise BadInput(Problem("invalid-input", source, cause, f"Pass --cloud with one of {', '.join(CLOUDS)}."))


def _configured(environment: Mapping[str, str]) -> str | None:
    """What `az cloud set` stored. Asking `az` itself would take a second."""
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read(Path(environment.get("AZURE_CONFIG_DIR") or "~/.azure", "config").expanduser(), "utf-8")
    except (configparser.Error, ValueError, RuntimeError):
        return None
    return config.get("cloud", "name", fallback=None)
