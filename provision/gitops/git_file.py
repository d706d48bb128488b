"""A YAML file for the user's repository."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

# Kubernetes and Helm read YAML 1.1, where these words are not text.
_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][a-z0-9./-]*", re.IGNORECASE)


class Purpose(Enum):
    MANIFEST = auto()
    ACCOUNT_PATCH = auto()
    POD_PATCH = auto()
    DECRYPTION_PATCH = auto()
    VALUES = auto()


@dataclass(frozen=True)
class GitFile:
    purpose: Purpose
    path: Path
    advice: str
    document: Mapping[str, Any]

    @property
    def text(self) -> str:
        return f"# Written by provision. {self.advice}\n{to_yaml(self.document)}"


def to_yaml(document: Mapping[str, Any]) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 4096
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(_quoted(document), text)
    return text.getvalue()


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_quoted(key): _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not _PLAIN.fullmatch(value) else value
