"""Reads and edits `.sops.yaml`, and reads the metadata of encrypted files."""

from provision.gitops.sops.config import AZURE, Rule, SopsConfig, meant_field, read_config
from provision.gitops.sops.edit import ConfigEdit, plan_edit
from provision.gitops.sops.encrypted import EncryptedDocument, EncryptedFile, Fault, FaultKind, read_encrypted
from provision.gitops.sops.files import FoundFile, find_files
from provision.gitops.sops.keys import KeyGroup, KeyUrl, Wanted
from provision.gitops.sops.patterns import why_bad_regex
from provision.gitops.sops.placement import SECRET_FIELDS
from provision.gitops.sops.plain_secrets import plain_secrets
from provision.gitops.sops.rekey import Rekeying, rekeying
from provision.gitops.sops.source import CONFIG_NAME
from provision.gitops.sops.write import write_edit

__all__ = [
    "AZURE",
    "CONFIG_NAME",
    "SECRET_FIELDS",
    "ConfigEdit",
    "EncryptedDocument",
    "EncryptedFile",
    "Fault",
    "FaultKind",
    "FoundFile",
    "KeyGroup",
    "KeyUrl",
    "Rekeying",
    "Rule",
    "SopsConfig",
    "Wanted",
    "find_files",
    "meant_field",
    "plain_secrets",
    "plan_edit",
    "read_config",
    "read_encrypted",
    "rekeying",
    "why_bad_regex",
    "write_edit",
]
