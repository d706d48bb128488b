"""From a path to the one YAML document that it holds."""

import json
import re
from pathlib import Path

from ruamel.yaml.nodes import Node

from provision.model.problems import BadInput, Problem
from provision.model.yaml_nodes import BadYaml, compose, line_of

MAX_BYTES = 1024 * 1024


def load(path: Path) -> Node:
    """Raises BadInput with a single problem: nothing can be read past one of these."""
    try:
        return _only_document(_decode(_content(path)))
    except BadYaml as bad:
        subject = f"{path}:{bad.line}" if bad.line else str(path)
        raise BadInput(Problem("invalid-input", subject, bad.cause, bad.next_step)) from bad


def folder_of(path: Path) -> Path:
    """What the file's paths are relative to. A pipe or a redirection is in no folder, so that is the current one."""
    is_stream = not path.is_file() or str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")
    return Path() if is_stream else path.parent


def _content(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise BadYaml("This is a folder.", f"Name the file, such as {path / 'provision.yaml'}.")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadYaml(f"It cannot be read: {error.strerror}.", "Check the path and its permissions.") from error
    if len(content) > MAX_BYTES:
        raise BadYaml(f"It is larger than {MAX_BYTES:,} bytes.", "Split it, or use anchors for what repeats.")
    return content


def _decode(content: bytes) -> str:
    encoding = json.detect_encoding(content)  # YAML tells UTF-8, -16 and -32 apart by the same rules
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BadYaml("It is neither UTF-8 nor UTF-16.", "Save it as UTF-8.", line) from error


def _only_document(text: str) -> Node:
    # Pasted from a web page. It looks like a space, and YAML takes it for a part of the key.
    if pasted := re.search(r"^[ -]*(\w+:)?\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise BadYaml("The line is laid out with no-break spaces (U+00A0).", "Replace them with plain spaces.", line)
    documents = compose(text)
    if not documents:
        raise BadYaml("It is empty.", "Add `cluster` and `workloads`.", 1)
    if len(documents) > 1:
        step = "Remove the `---` above it, or give each cluster a file of its own."
        raise BadYaml("A second YAML document starts here.", step, line_of(documents[1]))
    return documents[0]
