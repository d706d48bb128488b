"""Writes a planned edit, whole or not at all."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

from provision.gitops.sops.edit import ConfigEdit
from provision.model.problems import Failure, Problem


def write_edit(edit: ConfigEdit) -> None:
    if not edit.changed:
        return
    target = Path(os.path.realpath(edit.path))
    temporary = target.with_name(f".provision-{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            file.write(edit.after)
            file.flush()
            os.fsync(file.fileno())
        if (target.read_bytes() if target.exists() else None) != edit.before:
            cause = "It changed after it was read, and was left as it is."
            raise Failure(Problem("sops-config-changed", str(edit.path), cause, "Run this again."))
        temporary.replace(target)
    except OSError as error:
        cause, next_step = f"It cannot be written: {error.strerror}.", "Check its folder's rights, and run this again."
        raise Failure(Problem("unwritable", str(edit.path), cause, next_step)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
