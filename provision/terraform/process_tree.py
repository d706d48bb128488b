"""Runs a program so that neither it nor its children outlive the run. A provider keeps running when its engine dies."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# Time for an interrupted engine to cancel a remote run and remove its temporary files.
_GRACE_SECONDS = 2
# poll() takes no longer wait than about 24 days.
_LONGEST_WAIT = 1_000_000
# Kills the group that it is told of when its input ends, which happens however this process ends.
_WATCHDOG = "import os, sys; os.killpg(int(sys.stdin.read()), 9)"


def run_process_tree(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], timeout: float | None
) -> subprocess.CompletedProcess[str]:
    """Like `subprocess.run` with the output captured, and with no input and no terminal to ask on."""
    with (
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
        contextlib.ExitStack() as watchdog,
    ):
        try:
            watchdog.enter_context(_watching(process.pid))
            stdout, stderr = process.communicate(timeout=None if timeout is None else min(timeout, _LONGEST_WAIT))
        except BaseException:
            _stop(process)
            raise
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


@contextlib.contextmanager
def _watching(group: int) -> Iterator[None]:
    """For a SIGKILL, and for an exit while another thread waits for the program."""
    if sys.platform == "win32":
        yield
        return
    command, quiet = [sys.executable, "-I", "-S", "-c", _WATCHDOG], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as dog:
        assert dog.stdin
        os.write(dog.stdin.fileno(), str(group).encode())
        try:
            yield
        finally:
            dog.kill()


def _stop(process: subprocess.Popen[str]) -> None:
    if sys.platform == "win32":
        process.kill()
        return
    try:
        with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.communicate(timeout=_GRACE_SECONDS)
    finally:
        # macOS refuses a signal to a group that holds only finished processes.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
