"""Who can decrypt a file, by the metadata that sops left in it."""

import codecs
import json
import mmap
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provision.gitops.sops.keys import OTHER_KINDS, KeyGroup, KeyUrl, Recipients
from provision.gitops.sops.source import plain
from provision.model.yaml_nodes import BadYaml, compose, line_of

_MARKER = "ENC[AES256_GCM,"
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_METADATA = re.compile(r"""^[ \t]*(sops[ \t]*:|sops_mac=|\[sops\])|["']sops["']\s*:""", re.MULTILINE)
# These quote encrypted files without being one.
_PROSE = (".md", ".mdx", ".rst", ".adoc", ".html", ".go", ".py", ".rs", ".js", ".ts", ".sh", ".diff", ".patch")


@dataclass(frozen=True)
class EncryptedDocument(Recipients):
    """Without sops' metadata it has no groups. Metadata that names nobody gives one empty group."""

    line: int
    # Whether it is a Kubernetes Secret, going by field names, which sops never encrypts.
    is_secret: bool


@dataclass(frozen=True)
class EncryptedFile:
    path: Path
    documents: tuple[EncryptedDocument, ...] = ()
    # Why there are no documents, as one sentence.
    unreadable: str | None = None


def read_encrypted(path: Path) -> EncryptedFile | None:
    """None for a file that sops did not encrypt. One that cannot be opened is `unreadable`, since it might be."""
    try:
        text = _text_if_marked(path)
    except OSError as error:
        return EncryptedFile(path, unreadable=f"It cannot be read: {error.strerror}.")
    if not _METADATA.search(text):
        return None
    try:
        documents = tuple(_document(line, data) for line, data in _parse(text))
    except (BadYaml, ValueError, RecursionError) as error:
        # Not the parser's words, which may quote the file.
        line = getattr(error, "line", None)
        cause = f"It looks encrypted, but cannot be parsed{f' at line {line}' if line else ''}."
        return None if path.suffix in _PROSE else EncryptedFile(path, unreadable=cause)
    return EncryptedFile(path, documents) if any(document.groups for document in documents) else None


def _text_if_marked(path: Path) -> str:
    if not path.is_file() or not path.stat().st_size:
        return ""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        encoding = _WIDE.get(content[:2], "utf-8")
        if b"\0\0" in content[:4096] or content.find(_MARKER.encode(encoding)) < 0:
            return ""
        return re.sub("\r\n?", "\n", content[:].decode(encoding, errors="replace").removeprefix("\ufeff"))


def _parse(text: str) -> list[tuple[int, Any]]:
    """By content, since `--input-type` lets a file have any name."""
    if re.search(r"^sops_mac=", text, re.MULTILINE):
        return [(1, {"sops": _unflatten(re.findall(r"^sops_(\w+)=(.*)", text, re.MULTILINE))})]
    if section := re.search(r"^\[sops\]\s*$(.*?)(?=^\[|\Z)", text, re.MULTILINE | re.DOTALL):
        return [(1, {"sops": _unflatten(re.findall(r"^(\w+)[ \t]*=(.*)", section[1], re.MULTILINE))})]
    try:
        return [(1, json.loads(text, parse_int=str))]
    except ValueError:
        return [(line_of(node), plain(node)) for node in compose(text, max_depth=100)]


def _unflatten(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """`azure_kv__list_0__map_name` is a path. Lists come out as dictionaries by position."""
    tree: dict[str, Any] = {}
    for name, value in pairs:
        *parents, last = re.split("__(?:list|map)_", name)
        branch = tree
        for parent in parents:
            branch = _mapping(branch.setdefault(parent, {}))
        branch[last] = value.strip()
    return tree


def _document(line: int, data: Any) -> EncryptedDocument:
    fields = data if isinstance(data, dict) else {}
    kind = str(fields.get("kind"))
    secret = (kind == "Secret" or kind.startswith(_MARKER)) and bool({"data", "stringData"} & fields.keys())
    metadata = fields.get("sops")
    # Helm values have a `sops` of their own.
    if not isinstance(metadata, dict) or not {"mac", "lastmodified"} & metadata.keys():
        return EncryptedDocument((), 0, line, secret)
    # As in sops, recipients at the top override `key_groups`.
    own = _group(metadata)
    groups = tuple(map(_group, _items(metadata.get("key_groups")))) if own.empty else ()
    return EncryptedDocument(groups or (own,), int(str(metadata.get("shamir_threshold") or 0)), line, secret)


def _group(fields: dict[str, Any]) -> KeyGroup:
    keys = []
    for entry in _items(fields.get("azure_kv")):
        key = KeyUrl.from_parts(entry.get("vault_url"), entry.get("name"), entry.get("version"))
        if key is None:
            raise ValueError("not a key")
        keys.append(key)
    return KeyGroup(tuple(keys), sum(len(_items(fields.get(name))) for name in OTHER_KINDS))


def _items(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else _mapping(value or {}).values()
    return [_mapping(item) for item in items]


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("not a mapping")
    return value
