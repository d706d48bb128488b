"""Finds the Kubernetes Secrets in a file that sops never encrypted."""

import re
from pathlib import Path
from typing import Any

from provision.gitops.sops.encrypted import text_holding
from provision.gitops.sops.formats import BadLine, parse
from provision.model.yaml_nodes import BadYaml

_MANIFESTS = (".yaml", ".yml", ".json")
_KIND = re.compile(r"""\bkind["']?[ \t]*:[ \t]*["']?Secret\b""")
_DATA = re.compile(r"""\b(data|stringData)["']?[ \t]*:""")
_TOP_LEVEL = re.compile(r"""^(kind:[ \t]*["']?Secret\b|(?:data|stringData):)""", re.MULTILINE)
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
# What Helm, Flux, envsubst or Argo CD's vault plugin fills in later.
_PLACEHOLDER = re.compile(r"\{\{.*\}\}|\$\{\w[^}]*\}|^<[^<>]+>$")


def plain_secrets(path: Path) -> list[int]:
    """The first line of each document with a Secret that holds a value."""
    try:
        text = text_holding(path, "Secret") if path.suffix.lower() in _MANIFESTS else ""
    except OSError:
        return []  # `read_encrypted` reports it
    found, line = [], 1
    # One by one, so that a template does not hide its neighbour, and an installer's thousands of lines are not parsed.
    for document in _DOCUMENT_START.split(re.sub("\r\n?", "\n", text)):
        if _KIND.search(document) and _DATA.search(document) and _is_plain_secret(document):
            found.append(line + document.startswith("---"))
        line += document.count("\n")
    return found


def _is_plain_secret(text: str) -> bool:
    try:
        return any(_holds_value(document.fields) for document in parse(text))
    except (BadYaml, BadLine, ValueError, RecursionError):
        # A Secret with a typing error is no less readable.
        return len(_TOP_LEVEL.findall(text)) > 1 and "{{" not in text


def _holds_value(manifest: Any) -> bool:
    if not isinstance(manifest, dict):
        return False
    if isinstance(items := manifest.get("items"), list):
        return any(map(_holds_value, items))
    if manifest.get("kind") != "Secret" or manifest.get("apiVersion", "v1") != "v1":
        return False
    sections = (manifest[name] for name in ("data", "stringData") if isinstance(manifest.get(name), dict))
    values = (value for section in sections for value in section.values())
    return any(value and not isinstance(value, dict) and not _PLACEHOLDER.search(str(value)) for value in values)
