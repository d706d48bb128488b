"""Where the files go, and whether they can."""

from dataclasses import dataclass
from pathlib import Path

from provision.handover.files import check_writable
from provision.model.problems import BadInput, Problem
from provision.terraform.dialects import OLDEST, Dialect, choose_dialect
from provision.terraform.root import RootModule, read_root

# A file of the user's may hold anything but these: they could declare an object in a way that only a plan reveals.
_DECLARING = ("resource", "module", "import", "moved", "removed")


@dataclass(frozen=True)
class Destination:
    terraform: Path
    gitops: Path
    account_owner: str | None = None
    exclude: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    kube_context: str | None = None
    azurerm_version: str | None = None

    def problems(self) -> list[Problem]:
        """Everything about the folders that can be known before the first write."""
        unwritable = check_writable(self.terraform, "--out") or check_writable(self.gitops, "--gitops-out")
        try:
            self.read()
        except BadInput as refusal:
            return [unwritable] if unwritable else list(refusal.problems)
        return [unwritable] if unwritable else []

    def read(self) -> tuple[RootModule, Dialect]:
        subject = f"folder {self.terraform}"
        root = read_root(self.terraform)
        if foreign := _foreign_files(root):
            cause = (
                f"It holds Terraform that provision did not write ({', '.join(foreign)}), "
                "which may declare the same objects."
            )
            raise BadInput(Problem("foreign-terraform", subject, cause, "Choose a new or empty folder with --out."))
        if root.syntax_errors:
            cause = f"The HCL at {', '.join(root.syntax_errors)} cannot be parsed, so what it declares is unknown."
            raise BadInput(
                Problem("invalid-hcl", subject, cause, "Correct it; `terraform validate` says what is wrong.")
            )
        try:
            return root, choose_dialect(root, self.azurerm_version)
        except ValueError as error:
            next_step = f"Use azurerm {OLDEST} to 5.x; --azurerm-version names the one to write for."
            raise BadInput(Problem("provider-version", subject, f"Cannot write for it: {error}.", next_step)) from error


def _foreign_files(root: RootModule) -> list[str]:
    if not root.own_files:
        return list(root.source_files)
    return sorted({block.file for block in root.blocks if block.type in _DECLARING} - root.own_files)
