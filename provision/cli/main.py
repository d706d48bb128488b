"""Where the program starts. It imports nothing until it has to."""

import contextlib
import gc
import sys

from provision.cli.overview import OVERVIEW
from provision.cli.streams import OutputError, guard_streams


def main() -> None:
    try:
        guard_streams()
        _run()
    except OutputError as error:
        if not error.reader_left:
            with contextlib.suppress(OutputError):
                print(f"error: {error.stream}\n  {error}", file=sys.stderr)
        sys.exit(1)


def _run() -> None:
    # Loading click takes longer than everything else that this help needs.
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(OVERVIEW)
        return
    # Loading the SDKs makes many objects and no garbage, so the default threshold only costs time.
    gc.set_threshold(100_000)

    from provision.cli.program import run

    run()
