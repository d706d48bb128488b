"""What a check reports."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from provision.model.ids import ResourceId


class Severity(StrEnum):
    ERROR = "error"
    UNKNOWN = "unknown"
    WARNING = "warning"


class Link(StrEnum):
    """From the pod to the key, then what stands around the chain."""

    CLUSTER = "cluster"
    POD = "pod"
    ACCOUNT = "account"
    CREDENTIAL = "credential"
    IDENTITY = "identity"
    GRANT = "grant"
    VAULT = "vault"
    KEY = "key"
    FLUX = "flux"
    REPO = "repo"
    PROOF = "proof"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    subject: str
    message: str
    found: str
    expected: str
    next_step: str
    commands: tuple[str, ...] = ()
    # An error on strong evidence, which something unseen could still make good. A proof that succeeds overrules it.
    presumed: bool = False
    files: tuple[str, ...] = ()
    # Of a finding about a grant: the key whose proof can settle it.
    key: ResourceId | None = None
    # Commands that would break what may be working. They are printed once a proof has shown that it does not work.
    once_refused: tuple[str, ...] = ()

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    @property
    def fix(self) -> str:
        """Always safe to paste into a shell."""
        return " && ".join(self.commands) or f"# {' '.join(self.next_step.split())}"


def provided(condition: str, next_step: str) -> str:
    return f"{condition}, {next_step[0].lower()}{next_step[1:]}"


def unless_in_terraform(next_step: str, what: str) -> str:
    """The lead-in to a command that changes an object of which Terraform may be the owner."""
    return f"{next_step}. If Terraform has {what}, make the change there, or its next apply undoes it. If not:"


error = partial(Finding, Severity.ERROR)
unknown = partial(Finding, Severity.UNKNOWN)
advice = partial(Finding, Severity.WARNING)
