"""What `sops updatekeys` would do to a file: it replaces the file's recipients with those of the file's rule."""

from dataclasses import dataclass

from provision.gitops.sops.config import Rule
from provision.gitops.sops.encrypted import EncryptedDocument, EncryptedFile
from provision.model.problems import some_of


@dataclass(frozen=True)
class Rekeying:
    """Recipients are given by name. Another version of a Key Vault key is the same recipient."""

    lost: tuple[str, ...] = ()
    gained: tuple[str, ...] = ()
    # The key groups change, and with them who has to work together to decrypt.
    regrouped: bool = False
    # The file is damaged, or its documents were encrypted separately: sops gives all of them the first one's data key.
    unsound: bool = False

    @property
    def takes_access(self) -> bool:
        return bool(self.lost) or self.regrouped or self.unsound

    @property
    def harm(self) -> str:
        """What it would change, to follow "would". Empty if it only moves keys to another version."""
        if self.unsound:
            return "rewrite files that are damaged or were joined from several, whose later documents can be lost"
        parts = [f"remove {some_of(self.lost)}"] if self.lost else []
        parts += [f"add {some_of(self.gained)}"] if self.gained else []
        parts += ["change the key groups that are needed to decrypt"] if self.regrouped else []
        return ", and ".join(parts)

    @property
    def way_out(self) -> str:
        if self.unsound:
            return "Repair each file, or split it into the files that it was made from, and run this again."
        return (
            "Give these files a rule with exactly the recipients and key groups that they have, and run this again. "
            "If the change is meant, run `sops updatekeys` on each yourself: it shows the change and asks."
        )


def rekeying(file: EncryptedFile, rule: Rule) -> Rekeying:
    macs = {document.mac for document in file.documents}
    if file.faults or len(macs) != 1 or not all(document.names for document in file.documents):
        return Rekeying(unsound=True)
    lost = {name for document in file.documents for name in document.names - rule.names}
    gained = {name for document in file.documents for name in rule.names - document.names}
    regrouped = not all(_keeps_groups(document, rule) for document in file.documents)
    return Rekeying(tuple(sorted(lost)), tuple(sorted(gained)), regrouped)


def _keeps_groups(document: EncryptedDocument, rule: Rule) -> bool:
    """The threshold needs no check: sops keeps the file's own while the number of groups stays."""
    both = document.names & rule.names
    before, after = (sorted(sorted(group.names & both) for group in side.groups) for side in (document, rule))
    return before == after
