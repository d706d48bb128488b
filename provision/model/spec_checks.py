"""Settings of a whole run that depend on its workloads, whether those came as flags or from a file."""

from collections.abc import Sequence

from provision.model.ids import ResourceId
from provision.model.place import FLAGS, Place
from provision.model.spec import Workload
from provision.model.spec_reader import SpecReader


def check_operators(read: SpecReader, workloads: Sequence[Workload], place: Place = FLAGS) -> None:
    """For a run that has operators, named at `place`."""
    if all(workload.vault is None for workload in workloads):
        read.reject_without_vault("operators" if place.file else "operator", place)


def check_sops(
    read: SpecReader, workloads: Sequence[Workload], *, config: Place | None, places: Sequence[Place] = ()
) -> None:
    """`config` is where sops_config was given (FLAGS for the flag), if it was; `places` are the workloads'."""
    keys: dict[tuple[str, str], list[tuple[Workload, Place]]] = {}
    for workload, place in zip(workloads, places or [FLAGS] * len(workloads), strict=True):
        if workload.vault is None:
            continue
        keys.setdefault((vault_name(workload.vault), workload.key_name.lower()), []).append((workload, place))
        if config is None and workload.sops_path_regex is not None:
            cause = "It is for a rule in .sops.yaml, and no such file is named."
            step = f"Add {place.spell('sops_config', '.sops.yaml')}{' at the top level' if place.file else ''}."
            read.reject(place.spell("sops_path_regex"), cause, step, place["sops_path_regex"])
    if config is None:
        return
    if not keys and not any("vault" in place.unread for place in places):
        read.reject_without_vault("sops_config", config)
    for (vault, key), users in keys.items():
        if len(keys) > 1 and not any(w.sops_path_regex or "sops_path_regex" in at.unread for w, at in users):
            read.reject(
                f"key {vault}/{key}",
                "There are several keys, and nothing says which files are for this one: it would decrypt them all.",
                "Add `sops_path_regex` to one of the workloads that use it.",
                users[0][1],
            )


def vault_name(vault: str | ResourceId) -> str:
    """What tells vaults apart: their names are unique in all of Azure, whatever the letter case."""
    return (vault if isinstance(vault, str) else vault.name).lower()
