"""The keys that the repository around a Terraform folder depends on."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from provision.gitops.sops import CONFIG_NAME, KeyUrl, find_files, read_config, read_encrypted
from provision.model.problems import BadInput
from provision.terraform.vanished_keys import KeyName


def keys_in_repo(folder: Path) -> dict[KeyName, str]:
    """A file that names each. Only a version counts, since a key has none before it is made."""
    around = (folder.resolve(), *folder.resolve().parents)
    top = next((directory for directory in around if (directory / ".git").exists()), folder)
    configs = (directory / CONFIG_NAME for directory in around)
    paths = [*(found.path for found in find_files(top)), *filter(os.path.isfile, configs)]
    return {
        (key.host.partition(".")[0], key.name.lower()): os.path.relpath(path)
        for path in paths
        for key in _keys(path)
        if key.version
    }


def _keys(path: Path) -> Iterator[KeyUrl]:
    if path.name == CONFIG_NAME:
        # `doctor --repo` reports a configuration that cannot be read.
        with contextlib.suppress(BadInput):
            yield from (key for rule in read_config(path).rules for key in rule.keys)
    elif file := read_encrypted(path):
        yield from (key for document in file.documents for key in document.keys)
