"""Where the program starts. It imports nothing until it has to."""

import gc
import sys

from provision.cli.overview import OVERVIEW


def main() -> None:
    # Loading click takes longer than everything else that this help needs.
    if sys.argv[1:] in (["--help"], ["-h"]):
        print(OVERVIEW)
        return
    # Loading the SDKs makes many objects and no garbage, so the default threshold only costs time.
    gc.set_threshold(100_000)

    from provision.cli.program import run

    run()
