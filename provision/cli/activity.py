"""Shows what slow work is doing."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from provision.cli.terminal import Screen, Styled, printable

_SECONDS_BETWEEN_LINES = 5
_BAR_WIDTH = 24


def _bar(done: int, total: int, has_unicode: bool) -> str:
    full, empty = "█░" if has_unicode else "#."
    return f"{(full * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, empty)} {done}/{total}"


class Activity:
    """Progress on stderr: a spinner on a terminal, and elsewhere one line for each wait."""

    def __init__(self) -> None:
        self._screen = Screen(sys.stderr)
        self._lock = threading.Lock()
        self._shown: list[str] = []
        self._announced: set[str] = set()
        self._spinner: Any = None
        self._bar: str | None = None
        self._stopped = False

    @contextlib.contextmanager
    def working(self, what: str) -> Iterator[None]:
        """Shown on a terminal only."""
        with self._lock:
            self._shown.append(what)
            self._refresh()
        try:
            yield
        finally:
            with self._lock:
                self._shown = [shown for shown in self._shown if shown is not what]
                self._refresh()

    def waiting(self, what: str) -> contextlib.AbstractContextManager[None]:
        with self._lock:
            if not self._screen.is_terminal and what not in self._announced:
                self._announced.add(what)
                self._screen.line(f"  waiting for {what}")
        return self.working(f"Waiting for {what}")

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Takes the spinner out of the way of other output."""
        with self._lock:
            self._hide()
            yield
            self._refresh()

    def done(self, what: str) -> None:
        with self.paused():
            self._screen.line("  ", Styled(what, "good"))

    def note(self, what: str) -> None:
        with self._lock:
            if self._spinner is None:
                self._screen.line("  ", Styled(what, "faint"))
            else:
                self._spinner.console.out(f"  {printable(what)}", style="dim", highlight=False)

    @contextlib.contextmanager
    def counting(self, what: str, total: int) -> Iterator[Callable[[], None]]:
        """Yields a function to call after each item. Away from a terminal, a slow count gets a line now and then."""
        counted, last_line = itertools.count(1), time.monotonic()

        def advance() -> None:
            nonlocal last_line
            with self._lock:
                self._bar = f"{what} {_bar(next(counted), total, self._screen.has_unicode)}"
                self._refresh()
                if not self._screen.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                    last_line = time.monotonic()
                    self._screen.line(f"  {self._bar}")

        try:
            yield advance
        finally:
            with self._lock:
                self._bar = None
                self._refresh()

    def stop(self) -> None:
        """For good: a worker that restarted the spinner now would leave the cursor hidden."""
        with self._lock:
            self._stopped = True
            self._hide()

    def _refresh(self) -> None:
        if self._stopped or not self._shown or not self._screen.is_terminal:
            self._hide()
            return
        from rich.console import Console
        from rich.text import Text

        text = Text(printable(self._bar or self._shown[-1]))
        if self._spinner is None:
            self._spinner = Console(stderr=True, no_color=not self._screen.has_colour).status(text)
            self._spinner.start()
        else:
            self._spinner.update(text)

    def _hide(self) -> None:
        if self._spinner is not None:
            self._spinner.stop()
            self._spinner = None
