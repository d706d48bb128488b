"""Looks for signs that a key which Azure does not show has existed. A new key of its name would decrypt nothing."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from provision.gitops.sops import CONFIG_NAME, KeyUrl, find_files, read_config, read_encrypted
from provision.handover.destination import Destination
from provision.model.clouds import Cloud
from provision.model.ids import ResourceId
from provision.model.problems import BadInput
from provision.terraform.addresses import type_of
from provision.terraform.resource import KEY
from provision.terraform.root import RootModule
from provision.terraform.state import State

# Anything else is a placeholder, in a rule that was written before its key.
_VERSION = re.compile(r"[0-9a-f]{32}", re.IGNORECASE)


def find_key_uses(
    keys: Collection[ResourceId], cloud: Cloud, root: RootModule, state: State | None, folders: Collection[Path]
) -> dict[ResourceId, str]:
    """For each key that anything names with a version, the first such place."""
    wanted = {(key.parent.name.lower(), key.name.lower()): key for key in keys}
    uses: dict[ResourceId, str] = {}
    for url, place in (*_in_files(folders), *_in_terraform(root, state)):
        key = wanted.get((cloud.vault_at(url.host) or "", url.name.lower()))
        if key and _VERSION.fullmatch(url.version):
            uses.setdefault(key, place)
    return uses


def folders_to_search(destination: Destination, sops_config: Path | None) -> list[Path]:
    """The repositories that the run is in or writes to; outside one, the folder itself."""
    starts = (Path(), destination.terraform, *([sops_config.parent] if sops_config else []))
    folders = {_repository_of(start.resolve()) for start in starts}
    # Reading all of a home folder would take minutes.
    folders -= {Path.home().resolve(), *Path.home().resolve().parents}
    return sorted(folder for folder in folders if not folders.intersection(folder.parents))


def _repository_of(folder: Path) -> Path:
    above = (folder, *folder.parents)
    return next((top for mark in (".git", CONFIG_NAME) for top in above if (top / mark).exists()), folder)


def _in_files(folders: Collection[Path]) -> Iterator[tuple[KeyUrl, str]]:
    found = [file for folder in folders for file in find_files(folder) if not file.link]
    for file in found:
        encrypted = read_encrypted(file.path)
        for document in encrypted.documents if encrypted else ():
            yield from ((url, f"The encrypted file {_shown(file.path)}") for url in document.keys)
    for path in dict.fromkeys(file.config for file in found if file.config):
        try:
            rules = read_config(path).rules
        except BadInput:
            continue  # doctor and --sops-config report that
        yield from ((url, f"The rule at {_shown(path)}:{rule.line}") for rule in rules for url in rule.keys)


def _in_terraform(root: RootModule, state: State | None) -> Iterator[tuple[KeyUrl, str]]:
    held = [(s.id, f"The state, as {s.address},") for s in (state or State()).instances.values() if s.type == KEY]
    held += [(str(b.get("id")), f"The import at {b.place}") for to, b in root.imports.items() if type_of(to) == KEY]
    return ((url, place) for text, place in held if (url := KeyUrl.parse(text)))


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
