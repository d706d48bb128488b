"""Reads provision.yaml with the reader that the flags use, and tells all its mistakes at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.model import names
from provision.model.place import FLAGS
from provision.model.spec import Workload
from provision.model.spec_checks import check_operators, check_sops
from provision.model.spec_file.document import folder_of, load
from provision.model.spec_file.shape import Shape, Value
from provision.model.spec_file.sharing import share
from provision.model.spec_reader import SpecReader


@dataclass(frozen=True)
class SpecFile:
    cluster: str
    resource_group: str
    subscription: str | None
    operators: tuple[str, ...]
    exclude: tuple[str, ...]
    reference: tuple[str, ...]
    account_owner: str | None
    # Already joined to the file's folder.
    out: Path | None
    gitops_out: Path | None
    sops_config: Path | None
    workloads: tuple[Workload, ...]


def read_spec_file(
    path: Path, *, flags: Mapping[str, Any] = {}, why_bad_regex: Callable[[str], str | None]
) -> SpecFile:
    """Raises BadInput with every problem, in the order of their lines.

    `flags` are those that override it. `why_bad_regex` returns a sentence, or None for a good expression.
    """
    read = SpecReader()
    top = Shape(read, str(path)).document(load(path))
    cluster = _cluster_part(read, top, "name", names.CLUSTER)
    group = _cluster_part(read, top, "resource_group", names.GROUP)
    with read.at(top.place["subscription"]):
        subscription = read.subscription(top.data["subscription"]) if "subscription" in top.data else None
    with read.at(top.place["operators"]):
        operators = read.operators(top.data.get("operators", ()))

    places = list(top.place["workloads"].parts.values())
    workloads = []
    for settings, place in zip(top.data.get("workloads", ()), places, strict=True):
        with read.at(place):
            workloads.append(read.workload(**settings))
        if (regex := settings.get("sops_path_regex")) and (why := why_bad_regex(regex)):
            step = "Write it in Go's syntax, in single quotes."
            read.reject(f"sops_path_regex {regex!r}", why, step, place["sops_path_regex"])
    if workloads and operators and not any("vault" in place.unread for place in places):
        check_operators(read, workloads, top.place["operators"])
    if workloads and "sops_config" not in top.place.unread:
        config = top.place.parts.get("sops_config", FLAGS if flags.get("sops_config") else None)
        check_sops(read, workloads, config=config, places=places)

    spec_file = SpecFile(
        cluster=cluster,
        resource_group=group,
        subscription=subscription,
        operators=operators,
        exclude=tuple(top.data.get("exclude", ())),
        reference=tuple(top.data.get("reference", ())),
        account_owner=top.data.get("account_owner"),
        out=_path(read, top, "out", path),
        gitops_out=_path(read, top, "gitops_out", path),
        sops_config=_path(read, top, "sops_config", path),
        workloads=share(
            read, workloads, places, flags.get("subscription") or subscription, flags.get("resource_group") or group
        ),
    )
    read.finish()
    return spec_file


def _cluster_part(read: SpecReader, top: Value, key: str, rule: names.NameRule) -> str:
    text = top.data.get("cluster", {}).get(key)
    with read.at(top.place["cluster"][key]):
        return "" if text is None else read.name(rule, text)


def _path(read: SpecReader, top: Value, key: str, file: Path) -> Path | None:
    if key not in top.data:
        return None
    try:
        return folder_of(file) / Path(top.data[key]).expanduser()
    except RuntimeError:
        read.reject(key, "The home folder that it starts with is unknown.", "Write the path out.", top.place[key])
        return None
