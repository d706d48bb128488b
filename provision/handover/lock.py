"""One run at a time reads a Terraform folder and adds to it, or two would each write the same provider."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from provision.model.problems import Failure, Problem
from provision.model.progress import Progress


@contextlib.contextmanager
def locked(folder: Path, timeout: float, progress: Progress) -> Iterator[None]:
    """The lock's file is not in the folder, which a dry run must leave as it is and which may not exist yet."""
    digest = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]
    lock = FileLock(Path(tempfile.gettempdir(), f"provision-{digest}.lock"), mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        try:
            with progress.waiting(f"another run of provision to finish with {folder}"):
                lock.acquire(timeout=timeout)
        except Timeout:
            cause = f"Another run of provision was still using it when the --timeout of {timeout:g} s ran out."
            raise Failure(Problem("timeout", f"folder {folder}", cause, "Run this again after that one.")) from None
    try:
        yield
    finally:
        lock.release()
