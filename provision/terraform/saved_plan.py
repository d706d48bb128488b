"""Reads a plan that somebody else made."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from provision.model.problems import BadInput, Problem
from provision.terraform.engine import Engine, PlanRun
from provision.terraform.limits import LARGEST_PLAN, MIB, read_at_most
from provision.terraform.plan_shape import ShapeError, check_plan, too_deep

_ZIP = b"PK\x03\x04"
_HOW = "Make it with `terraform plan -out=tfplan`, or as JSON with `terraform show -json tfplan`."


def read_saved_plan(path: Path, engine: Callable[[], Engine]) -> PlanRun:
    """The engine is needed only for a plan in its own binary form."""

    def refuse(cause: str, next_step: str = _HOW) -> BadInput:
        return BadInput(Problem("invalid-plan", f"plan {path}", cause, next_step))

    try:
        content = read_at_most(path, LARGEST_PLAN)
    except OSError as error:
        raise refuse(f"The file cannot be read: {error.strerror}.") from error
    if content is None:
        cause = f"The file is larger than {LARGEST_PLAN // MIB} MiB, which is the most that provision reads."
        raise refuse(cause, "Check that it is a plan. A plan saved with `-out` is much smaller than its JSON.")
    if content.startswith(_ZIP):
        return engine().show(path)
    try:
        document = _parse(content)
    except ShapeError as error:
        raise refuse(str(error)) from error
    return PlanRun(document, not document.get("errored"))


def _parse(content: bytes) -> dict[str, Any]:
    try:
        # `int` refuses NaN and Infinity, which Python would take and JSON does not have.
        document = json.loads(content, parse_constant=int)
    except json.JSONDecodeError as error:
        raise ShapeError(f"The file is not one JSON document: {error.msg}, at line {error.lineno}.") from error
    except UnicodeDecodeError as error:
        raise ShapeError("The file is neither a saved plan nor JSON in UTF-8 or UTF-16.") from error
    except ValueError as error:
        raise ShapeError("The file holds a number that Terraform would not write.") from error
    except RecursionError:
        raise too_deep() from None
    if not isinstance(document, dict) or not isinstance(document.get("planned_values"), dict):
        raise ShapeError("The file is JSON, but not a plan; `show -json` without a plan file prints the state.")
    if not re.fullmatch(r"1\.\d+", str(document.get("format_version"))):
        raise ShapeError("The plan has another format_version, and only 1.x is known.")
    check_plan(document)
    return document
