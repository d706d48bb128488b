"""What a repository says about sops: its configurations and its encrypted files."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from provision.gitops.sops import (
    EncryptedFile,
    FoundFile,
    KeyUrl,
    Rule,
    SopsConfig,
    find_files,
    plain_secrets,
    read_config,
    read_encrypted,
)
from provision.model.problems import BadInput, Problem


@dataclass(frozen=True)
class Repo:
    folder: Path
    configs: dict[Path, SopsConfig | Problem]
    files: dict[FoundFile, EncryptedFile]
    # Of the sops on the PATH.
    sops_version: tuple[int, ...] | None
    # The folders that could not be listed, each with the reason.
    closed_folders: dict[str, str] = field(default_factory=dict)
    # Of each file that a rule is for and that sops never encrypted: the lines at which its Secrets start.
    plain_secrets: dict[FoundFile, list[int]] = field(default_factory=dict)

    def key_urls(self) -> Iterator[KeyUrl]:
        for config in self.configs.values():
            yield from (key for rule in (config.rules if isinstance(config, SopsConfig) else ()) for key in rule.keys)
        yield from (key for file in self.files.values() for document in file.documents for key in document.keys)

    def rule_for(self, file: FoundFile) -> Rule | None:
        config = self.configs.get(file.config) if file.config else None
        return config.rule_for(file.relative_path) if isinstance(config, SopsConfig) else None


def read_repo(folder: Path) -> Repo:
    """Raises BadInput."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises where a parent is closed)
        raise BadInput(
            Problem("invalid-input", f"--repo {folder}", "This is not a folder.", "Name the repository's folder.")
        )
    closed: list[OSError] = []
    found = find_files(folder, closed.append)
    paths = dict.fromkeys(file.config for file in found if file.config)
    files = {file: encrypted for file in found if not file.link and (encrypted := read_encrypted(file.path))}
    closed_folders = {str(error.filename): str(error.strerror) for error in closed}
    repo = Repo(folder, {path: _config(path) for path in paths}, files, _sops_version(), closed_folders)
    # A rule without a recipient says that nothing there is to be encrypted.
    meant = (
        file for file in found if not file.link and file not in files and (rule := repo.rule_for(file)) and rule.names
    )
    return replace(repo, plain_secrets={file: lines for file in meant if (lines := plain_secrets(file.path))})


def _config(path: Path) -> SopsConfig | Problem:
    try:
        return read_config(path)
    except BadInput as bad:
        return bad.problems[0]


def _sops_version() -> tuple[int, ...] | None:
    sops = shutil.which("sops")
    if sops is None:
        return None
    # Without the flag sops asks GitHub for its newest version. One that is too old for the flag fails instead.
    query = [sops, "--version", "--disable-version-check"]
    try:
        printed = subprocess.run(query, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"sops (\d+)\.(\d+)\.(\d+)", printed)
    return tuple(map(int, found.groups())) if found else None
