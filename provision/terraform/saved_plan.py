"""Reads a plan that somebody else made."""

import json
from collections.abc import Callable
from pathlib import Path

from provision.model.problems import BadInput, Problem
from provision.terraform.engine import Engine, PlanRun

_ZIP = b"PK\x03\x04"
_HOW = "Make it with `terraform plan -out=tfplan`, or as JSON with `terraform show -json tfplan`."


def read_saved_plan(path: Path, engine: Callable[[], Engine]) -> PlanRun:
    """The engine is needed only for a plan in its own binary form."""

    def refuse(cause: str) -> BadInput:
        return BadInput(Problem("invalid-plan", f"plan {path}", cause, _HOW))

    try:
        content = path.read_bytes()
    except OSError as error:
        raise refuse(f"It cannot be read: {error.strerror}.") from error
    if content.startswith(_ZIP):
        return engine().show(path)
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        raise refuse(f"It is not one JSON document: {error.msg}, at line {error.lineno}.") from error
    except (UnicodeDecodeError, RecursionError) as error:
        raise refuse("It is neither a saved plan nor JSON in UTF-8 or UTF-16.") from error
    if not isinstance(document, dict) or not {"format_version", "planned_values"} <= document.keys():
        raise refuse("It is JSON, but not a plan; `show -json` without a plan file prints the state.")
    if not str(document["format_version"]).startswith("1."):
        raise refuse(f"Its format is {document['format_version']}, and only 1.x is known.")
    changes = document.get("resource_changes") or []
    if not isinstance(changes, list) or not all(map(_is_change, changes)):
        raise refuse("Its resource_changes are incomplete.")
    return PlanRun(document, not document.get("errored"))


def _is_change(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("change"), dict):
        return False
    named = isinstance(entry.get("address"), str) and entry.get("mode") in ("managed", "data")
    return named and isinstance(entry["change"].get("actions"), list)
