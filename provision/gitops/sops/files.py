"""The files of a repository, and the configuration that governs each."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from provision.gitops.sops.encrypted import EncryptedFile, read_encrypted
from provision.gitops.sops.source import CONFIG_NAME

_SKIPPED = {".git", ".terraform", ".terragrunt-cache", "node_modules"}


@dataclass(frozen=True)
class FoundFile:
    path: Path
    # The nearest `.sops.yaml` beside or above it, which may be above the folder that was searched.
    config: Path | None

    @property
    def link(self) -> bool:
        # Unlike Path's, this does not raise in a folder that may be listed but not entered.
        return os.path.islink(self.path)  # noqa: PTH114

    @property
    def relative_path(self) -> str:
        """What `rule_for` takes."""
        return os.path.relpath(self.path, self.config.parent) if self.config else str(self.path)


def find_files(folder: Path, on_unreadable: Callable[[OSError], None] | None = None) -> list[FoundFile]:
    """Every file, configurations included, in a fixed order. Links to folders are not followed.

    `on_unreadable` is told of each folder that cannot be listed.
    """
    above = (parent / CONFIG_NAME for parent in Path(os.path.normpath(folder.absolute())).parents)
    outer = next(filter(os.path.isfile, above), None)
    configs: dict[Path, Path | None] = {}
    found = []
    for name, folders, files in os.walk(folder, onerror=on_unreadable):
        here = Path(name)
        folders[:] = sorted(set(folders) - _SKIPPED)
        configs[here] = here / CONFIG_NAME if CONFIG_NAME in files else configs.get(here.parent, outer)
        found += [FoundFile(here / file, configs[here]) for file in sorted(files)]
    return found


def governed_files(config: Path, on_unreadable: Callable[[OSError], None]) -> dict[str, EncryptedFile]:
    """The encrypted files by relative path, whether or not `config` exists yet."""
    folder = config.parent
    found = find_files(folder, on_unreadable) if os.path.isdir(folder) else []  # noqa: PTH112
    nested = {file.path for file in found if file.path.name == CONFIG_NAME and file.path.parent != folder}
    # A link is left out: `sops updatekeys` would give its target the keys of the wrong rule.
    own = (file.path for file in found if file.config not in nested and not file.link)
    return {str(file.path.relative_to(folder)): file for file in map(read_encrypted, own) if file}
