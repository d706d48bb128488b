"""Where the files go, and whether they can."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from provision.handover.files import check_writable
from provision.model.ids import AccountName
from provision.model.presets import Consumer
from provision.model.problems import BadInput, Problem
from provision.terraform.dialects import OLDEST, Dialect, choose_dialect
from provision.terraform.existing.planner import Planner
from provision.terraform.root import RootModule, read_root


@dataclass(frozen=True)
class Destination:
    terraform: Path
    gitops: Path
    planner: Planner
    account_owner: str | None = None
    exclude: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    kube_context: str | None = None
    azurerm_version: str | None = None
    consumers: Mapping[AccountName, Consumer] = field(default_factory=dict)

    def problems(self) -> list[Problem]:
        """Everything about the folders that can be known before the first write."""
        unwritable = check_writable(self.terraform, "--out") or check_writable(self.gitops, "--gitops-out")
        try:
            self.dialect(self.read())
        except BadInput as refusal:
            return [unwritable] if unwritable else list(refusal.problems)
        return [unwritable] if unwritable else []

    def read(self) -> RootModule:
        root = read_root(self.terraform)
        # The parser trips over a few valid things, such as 1e3. Where there will be a plan, that is the judge.
        if root.syntax_errors and not root.is_foreign:
            subject = f"folder {self.terraform}"
            cause = f"The HCL at {', '.join(root.syntax_errors)} cannot be parsed, so what it declares is unknown."
            raise BadInput(
                Problem("invalid-hcl", subject, cause, "Correct it; `terraform validate` says what is wrong.")
            )
        return root

    def dialect(self, root: RootModule) -> Dialect:
        subject = f"folder {self.terraform}"
        try:
            return choose_dialect(root, self.azurerm_version)
        except ValueError as error:
            next_step = f"Use azurerm {OLDEST} to 5.x; --azurerm-version names the one to write for."
            raise BadInput(Problem("provider-version", subject, f"Cannot write for it: {error}.", next_step)) from error
