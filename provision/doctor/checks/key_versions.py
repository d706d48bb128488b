"""The state of a key that a file or a rule names by its URL."""

from collections.abc import Sequence
from dataclasses import replace

from provision.doctor.chain import Chain
from provision.doctor.checks.vault import cannot_read, why_it_cannot_decrypt
from provision.doctor.findings import Finding, error, unknown
from provision.gitops.sops import KeyUrl
from provision.model import access
from provision.model.access import Answer, may
from provision.model.estate import Estate, NameTaken
from provision.model.ids import ResourceId
from provision.model.objects import Key, SoftDeleted, Unreadable, Vault
from provision.model.problems import some_of

_RESTORE = (
    "Check whether it is soft-deleted, which not everyone may see. If it is gone, restore it from a backup, "
    "or decrypt the files with another of their recipients and encrypt them anew."
)


def key_named(estate: Estate, url: KeyUrl) -> ResourceId | None:
    name = estate.cloud.vault_at(url.host)
    candidates = [vault for vault in estate.vaults if vault.name.lower() == name]
    vault = max(candidates, key=lambda vault: estate.vault(vault) is not None, default=None)
    return vault.child("keys", url.name) if vault else None


def flaw_of_version(estate: Estate, url: KeyUrl) -> Finding | None:
    subject, key_id = f"key {url}", key_named(estate, url)
    if key_id is None:
        message = "This is not the URL of a key in this cloud's Key Vault, so it was not looked up."
        return unknown(
            "file-key-unseen", subject, message, url.host, f"NAME.{estate.cloud.vault_suffix}", "Check the URL."
        )
    vault, key = estate.vaults[key_id.parent], estate.keys.get(key_id)
    version = estate.key_versions.get(key_id.child("versions", url.version)) if url.version else key
    if isinstance(vault, NameTaken):
        message = "Its vault exists, live or soft-deleted, but not in the cluster's subscription as you see it."
        return unknown("file-key-unseen", subject, message, "a name that is taken", "access", "Add its --subscription.")
    if key_id.parent in estate.maybe_deleted_vaults:
        message = "Its vault was not found. It may be soft-deleted, or in a group that you cannot see."
        next_step = "Run this as somebody with Reader on the subscription."
        return unknown("file-key-unseen", subject, message, "no vault that you can see", "access", next_step)
    if unread := next((seen for seen in (vault, version) if isinstance(seen, Unreadable)), None):
        return cannot_read(estate, "file-key-unseen", subject, key_id, unread)
    if isinstance(vault, SoftDeleted) or isinstance(key, SoftDeleted):
        what = "vault" if isinstance(vault, SoftDeleted) else "key"
        next_step = "Recover it: run bootstrap for it with --recover."
        return error("file-key-missing", subject, f"Its {what} is soft-deleted.", "soft-deleted", "live", next_step)
    if not isinstance(version, Key):
        what = "vault" if not isinstance(vault, Vault) else "version" if isinstance(key, Key) else "key"
        return error(
            "file-key-missing", subject, f"There is no such {what}.", f"no such {what}", "the key version", _RESTORE
        )
    flaw = why_it_cannot_decrypt(estate, version, subject)
    return flaw and replace(flaw, code="file-key-unusable")


def flaw_for_workloads(estate: Estate, chains: Sequence[Chain], url: KeyUrl) -> Finding | None:
    """Of a version that is sound. It is enough that one of the workloads may use it."""
    key_id = key_named(estate, url)
    signed_in = {chain.name: chain for chain in chains if chain.identity}
    answers = {
        may(estate, chain.identity.principal_id, access.DECRYPT, key_id)
        for chain in chains
        if chain.identity and key_id
    }
    if Answer.YES in answers or key_id is None:
        return None
    subject, whom = f"key {url}", some_of(signed_in) or "no workload with an identity"
    next_step = (
        "The files may be another cluster's, and a grant would open all of them to this one. If so, give --repo only "
        f"this cluster's folder. If they are this cluster's, run bootstrap with --vault {key_id.parent.name} "
        f"--key {key_id.name}."
    )
    expected = "a grant to decrypt"
    if answers == {Answer.NO} and len(signed_in) == len(chains):
        return error("file-key-not-granted", subject, f"It is not granted to {whom}.", "no grant", expected, next_step)
    message = f"No grant of it was found for {whom}. One through a group cannot be seen."
    return unknown("file-key-unseen", subject, message, "no grant of their own", expected, next_step)
