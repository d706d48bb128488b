"""Creates files whole or not at all, and never over an existing one."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from provision.model.problems import Failure, Problem

_PARTIAL = ".provision-partial"


def check_writable(folder: Path, flag: str) -> Problem | None:
    """Tries it, since permission bits do not tell of a read-only mount. Leaves nothing behind."""
    try:
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            return _unwritable(folder, f"{nearest} is not a folder", flag)
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return _unwritable(folder, error.strerror or str(error), flag)
    return None


def create_files(files: Mapping[Path, str], written: list[Path]) -> None:
    """Adds each path to `written` as soon as it exists."""
    for path, text in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _create(path, text)
        except OSError as error:
            next_step = "Put that right and run the same command again: it writes what is missing."
            raise Failure(
                Problem("unwritable", str(path), f"It cannot be written: {error.strerror}.", next_step)
            ) from error
        written.append(path)


def remove_partial_files(folder: Path) -> None:
    """Those of a run that was killed."""
    for path in folder.glob(f".*{_PARTIAL}"):
        path.unlink(missing_ok=True)


def _create(path: Path, text: str) -> None:
    partial = path.with_name(f".{os.getpid()}{_PARTIAL}")
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(partial, path)  # unlike a rename, it fails if the name is taken
        except FileExistsError:
            raise
        except OSError:  # a file system without hard links
            if os.path.lexists(path):
                raise
            partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


def _unwritable(folder: Path, reason: str, flag: str) -> Problem:
    return Problem("unwritable", f"folder {folder}", f"It cannot be written: {reason}.", f"Choose another with {flag}.")
