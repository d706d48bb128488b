"""Whether each file is as sops wrote it, and whether a Secret was left out. No value of a file is ever shown."""

from collections.abc import Iterator
from dataclasses import replace
from typing import assert_never

from provision.doctor.findings import Finding, error, unknown
from provision.doctor.repo import Repo
from provision.gitops.sops import Fault, FaultKind

_SUBJECT = "encrypted files"
_RESTORE = "Restore the file from git's history, or encrypt the secret anew from its source."
_EXPOSED = "If it was ever committed, change the secret too."


def check_contents(repo: Repo) -> Iterator[Finding]:
    """One finding for all the files that have the same fault."""
    places: dict[Finding, dict[str, None]] = {}
    for finding, place in _each_fault(repo):
        places.setdefault(finding, {})[place] = None
    return (replace(finding, files=tuple(files)) for finding, files in places.items())


def _each_fault(repo: Repo) -> Iterator[tuple[Finding, str]]:
    for folder, reason in repo.closed_folders.items():
        message = f"A folder cannot be read, so the files in it were not checked: {reason}."
        next_step = "Run this as someone who may read the folder, or give --repo a folder without it."
        yield error("folder-unreadable", "folders", message, "no access", "access", next_step), folder
    for file, encrypted in repo.files.items():
        for fault in encrypted.faults:
            yield _finding(fault), f"{file.path}:{fault.line}" if fault.line else str(file.path)
    message = "A rule in .sops.yaml is for this file, and its Secret was never encrypted."
    next_step = f"Check that the rule names those who need it, and run `sops encrypt --in-place` on it. {_EXPOSED}"
    plain = error("file-not-encrypted", "Secrets", message, "plain text", "an encrypted file", next_step)
    for file, lines in repo.plain_secrets.items():
        yield from ((plain, f"{file.path}:{line}") for line in lines)


def _finding(fault: Fault) -> Finding:
    cause = fault.cause
    match fault.kind:
        case FaultKind.CLOSED:
            next_step = "Run this as someone who may read the file."
            return error("file-unreadable", _SUBJECT, cause, "no access", "access", next_step)
        case FaultKind.UNCHECKED:
            next_step = "Try `sops decrypt` on it."
            return unknown("file-unreadable", _SUBJECT, cause, "no metadata", "sops' metadata", next_step)
        case FaultKind.CONFLICT:
            next_step = (
                "Take one side of the whole file, and make the other side's change again with `sops edit`. "
                "Lines of the two sides do not decrypt together."
            )
            return error("file-conflict", _SUBJECT, cause, "conflict markers", "a merged file", next_step)
        case FaultKind.DAMAGED:
            return error("file-damaged", _SUBJECT, cause, "a damaged file", "the file as sops wrote it", _RESTORE)
        case FaultKind.LINE_ENDS:
            next_step = "Save it with LF line ends, and give such files `eol=lf` in .gitattributes."
            return error("file-damaged", _SUBJECT, cause, "CRLF", "LF", next_step)
        case FaultKind.METADATA_LOST:
            return error("file-metadata-lost", _SUBJECT, cause, "no metadata", "sops' metadata", _RESTORE)
        case FaultKind.PLAIN_VALUE:
            next_step = f"Undo the edit, and make it again with `sops edit`. {_EXPOSED}"
            return error("file-plain-value", _SUBJECT, cause, "plain text", "an encrypted value", next_step)
        case _:
            assert_never(fault.kind)
