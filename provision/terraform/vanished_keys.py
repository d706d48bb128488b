"""Keys and vaults that once existed and that a plan would make anew. A new key of the old name decrypts nothing."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from provision.terraform.addresses import type_of
from provision.terraform.engine import PlanRun
from provision.terraform.holders import Values
from provision.terraform.resource import KEY, VAULT

STATE = "the state"
IMPORT = "an import block"
_NOT_THERE = re.compile(r'import an existing object to "(.+?)", the provider detected')

# In lower case: a vault's name, and the name of a key in it or "" for the vault itself.
KeyName = tuple[str, str]


def to_create(plan: Mapping[str, Any]) -> Iterator[tuple[str, KeyName]]:
    """The address and name of each new key and vault. What is known only after the apply is empty."""
    for entry in plan.get("resource_changes") or ():
        if type_of(entry["address"]) in (KEY, VAULT) and entry["change"]["actions"] == ["create"]:
            yield entry["address"], _name(entry, "after")


def vanished(run: PlanRun, named_in_files: Mapping[KeyName, str]) -> dict[str, str]:
    """What shows that each existed, by address. `named_in_files` gives a file that names a version of a key."""
    plan = run.document or {}
    deleted = [entry for entry in plan.get("resource_drift") or () if entry["change"]["actions"] == ["delete"]]
    known = {(vault, ""): file for (vault, _), file in named_in_files.items()} | dict(named_in_files)
    # By name, since a block can be renamed, and can be given a key of another name on purpose.
    known |= {_name(entry, "before"): STATE for entry in deleted if type_of(entry["address"]) in (KEY, VAULT)}
    addresses = {entry["address"] for entry in deleted}
    found = {}
    for address, (vault, key) in to_create(plan):
        own_name = key if type_of(address) == KEY else vault
        if not own_name and address in addresses:
            found[address] = STATE
        elif vault and own_name and (vault, key) in known:
            found[address] = known[vault, key]
    for diagnostic in run.diagnostics:
        failed = _NOT_THERE.search(" ".join(diagnostic.detail.split()))
        address = failed[1].replace('\\"', '"') if failed else ""
        if type_of(address) in (KEY, VAULT):
            found[address] = IMPORT
    return found


def _name(entry: Mapping[str, Any], side: str) -> KeyName:
    values = Values(entry["change"].get(side))
    if type_of(entry["address"]) == VAULT:
        return values.id("name"), ""
    return values.id("key_vault_id").rpartition("/")[2], values.id("name")
