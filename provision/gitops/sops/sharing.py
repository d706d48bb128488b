"""Keeps a key away from the files of a Key Vault key that the run does not name, which may be another cluster's."""

from collections.abc import Iterable, Mapping, Sequence

from provision.gitops.sops.config import Rule
from provision.gitops.sops.encrypted import EncryptedFile
from provision.gitops.sops.examples import is_catch_all
from provision.gitops.sops.keys import KeyGroup, KeyUrl, Wanted
from provision.gitops.sops.placement import NewRule
from provision.model.commands import command
from provision.model.problems import Problem, some_of


class Sharing:
    """Each `why_not_*` gives a sentence, or None if the key may go there."""

    def __init__(self, wanted: Sequence[Wanted]) -> None:
        self._wanted = KeyGroup(tuple(item.key for item in wanted))

    def foreign(self, keys: Iterable[KeyUrl]) -> list[str]:
        return list(dict.fromkeys(key.recipient for key in keys if not self._wanted.holds(key)))

    def why_not_join(self, rule: Rule) -> str | None:
        if foreign := self.foreign(rule.keys):
            return f"This rule encrypts {rule.path_regex or 'all remaining files'} for {some_of(foreign)}."
        return None

    def why_not_insert(self, new: NewRule, key: KeyUrl) -> str | None:
        donor = new.donor
        if donor and not donor.holds(key) and is_catch_all(new.path_regex) and (foreign := self.foreign(donor.keys)):
            return f"{new.path_regex} matches Secrets in any folder, which this rule encrypts for {some_of(foreign)}."
        return None

    def why_not_cover(self, files: Mapping[str, EncryptedFile], key: KeyUrl) -> str | None:
        theirs = {
            path: foreign
            for path, file in files.items()
            for document in file.documents
            if not document.holds(key) and (foreign := self.foreign(document.keys))
        }
        if not theirs:
            return None
        keys = dict.fromkeys(name for names in theirs.values() for name in names)
        return f"The key's rule would cover files that are encrypted for {some_of(keys)}: {some_of(theirs)}."


def refusal(subject: str, why: str, key: KeyUrl, folder: str) -> Problem:
    flag = command("--sops-path-regex", rf"^{folder}/.*\.ya?ml$")
    cause = f"{why} Adding {key.recipient} would open those files to this workload."
    next_step = (
        f"Give this workload's files a folder of their own, and name it: {flag}, or sops_path_regex in provision.yaml. "
        "If the two keys are meant to share files, or this key replaces the other, run this without --sops-config "
        "and put the key's URL into the rule by hand."
    )
    return Problem("sops-files-of-another-key", subject, cause, next_step)
