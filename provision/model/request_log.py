"""What --verbose shows. It is given no header, body or query, so it cannot show a token."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

LOG = logging.getLogger("provision")


@contextlib.contextmanager
def logged_request(method: str, url: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the status."""
    started, statuses = time.monotonic(), list[object](["no answer"])
    try:
        yield statuses.append
    finally:
        place = urlsplit(url)
        LOG.debug("%s %s%s: %s in %.2f s", method, place.hostname, place.path, statuses[-1], time.monotonic() - started)
