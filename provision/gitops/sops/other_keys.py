"""Recipients that are not Key Vault keys, named alike whether they stand in a rule or in an encrypted file."""

from typing import Any

# The fields of a key group for them.
OTHER_KINDS = ("age", "pgp", "kms", "gcp_kms", "hckms", "hc_vault")
_NAMING_FIELDS = {"age": "recipient", "pgp": "fp", "kms": "arn", "gcp_kms": "resource_id", "hckms": "key_id"}


def other_key(kind: str, entry: Any) -> str:
    """A name such as `age age1...`, for an entry that is text or a mapping."""
    name = _name_in(kind, entry) if isinstance(entry, dict) else str(entry).strip()
    if kind == "pgp":
        name = name.replace(" ", "").upper()
    # These names are printed, and a private key can be pasted in place of its recipient.
    return f"{kind} {'(a private key)' if name.upper().startswith('AGE-') else name}"


def _name_in(kind: str, entry: dict[str, Any]) -> str:
    if kind == "hc_vault":
        return f"{entry.get('vault_address')}/v1/{entry.get('engine_path')}/keys/{entry.get('key_name')}"
    name = str(entry.get(_NAMING_FIELDS[kind])).strip()
    return f"{name}+{entry['role']}" if entry.get("role") else name
