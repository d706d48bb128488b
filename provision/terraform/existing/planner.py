"""Gets plans of a root, with some imports tried out or as they were handed in."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from provision.model.problems import Failure, Problem
from provision.model.progress import Progress
from provision.terraform.engine import find_engine, plan_with_init, sign_in_advice
from provision.terraform.existing.view import PlanView
from provision.terraform.hcl import import_block, render_file
from provision.terraform.root import TRIAL_FILE, read_root
from provision.terraform.saved_plan import read_saved_plan

# Removes the file when its input ends, which happens however this process ends.
_JANITOR = "import pathlib, sys; sys.stdin.read(); pathlib.Path(sys.argv[1]).unlink(missing_ok=True)"


class Planner:
    def __init__(
        self, folder: Path, engine: str | None, arguments: Sequence[str], saved: Path | None, progress: Progress
    ) -> None:
        self._folder = folder
        self._engine = engine
        self._arguments = arguments
        self._saved = saved
        self._progress = progress
        self._views: dict[frozenset[tuple[str, str]], PlanView] = {}

    @property
    def is_saved(self) -> bool:
        """Then there is one plan only, and no import can be tried."""
        return self._saved is not None

    def plan(self, imports: Mapping[str, str]) -> PlanView:
        """`imports` maps addresses to IDs. The same question is asked only once."""
        key = frozenset(imports.items())
        if key not in self._views:
            self._views[key] = self._make(imports)
        return self._views[key]

    def forget_failures(self) -> None:
        """For when the objects that a plan failed to look up have since been made."""
        self._views = {key: view for key, view in self._views.items() if view.succeeded or self.is_saved}

    def _make(self, imports: Mapping[str, str]) -> PlanView:
        folder, root = self._folder, read_root(self._folder)
        if self._saved:
            return PlanView(read_saved_plan(self._saved, lambda: find_engine(folder, root, self._engine)), root)
        engine = find_engine(folder, root, self._engine)
        with _trying(folder / TRIAL_FILE, imports):
            run = plan_with_init(engine, self._arguments, self._progress)
        view = PlanView(run, root)
        if run.document is None:
            cause = f"What it declares can be learnt only from a plan, and {view.error_about('')}."
            next_step = (
                f"`provision verify {folder}` shows the error. Pass what the plan needs after `--`, "
                f"or a plan made elsewhere with --plan. {sign_in_advice()}"
            )
            raise Failure(Problem("plan-failed", f"folder {folder}", cause, next_step.strip()))
        return view


@contextlib.contextmanager
def _trying(path: Path, imports: Mapping[str, str]) -> Iterator[None]:
    """Terraform takes imports from the root's own folder only, so the file needs a keeper that outlives a kill."""
    path.unlink(missing_ok=True)
    if not imports:
        yield
        return
    janitor = [sys.executable, "-I", "-S", "-c", _JANITOR, str(path.absolute())]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(janitor, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        blocks = (import_block(address, import_id) for address, import_id in imports.items())
        path.write_text(render_file("provision is trying these out, and removes this file.", blocks), encoding="utf-8")
        yield
