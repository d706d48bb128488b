"""The encrypted files that are behind their rule, and whether `sops updatekeys` is safe for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from provision.gitops.sops.config import SopsConfig
from provision.gitops.sops.encrypted import EncryptedFile
from provision.gitops.sops.keys import KeyUrl, Wanted
from provision.gitops.sops.rekey import Rekeying, rekeying
from provision.model.problems import Problem, some_of


def stale_files(
    config: SopsConfig, wanted: Sequence[Wanted], files: Mapping[str, EncryptedFile]
) -> dict[str, Rekeying]:
    """Those that lack a wanted key of their rule, each with what `updatekeys` would change that was not asked for."""
    stale = {}
    for path, file in files.items():
        rule = config.rule_for(path)
        lacking = [item for item in wanted if rule and rule.holds(item.key) and _lacks(file, item.key)]
        if rule and lacking:
            asked = {item.key.recipient for item in lacking if _is_asked_for(config, item, path, file)}
            change = rekeying(file, rule)
            stale[path] = replace(change, gained=tuple(name for name in change.gained if name not in asked))
    return stale


def about_withheld(config: SopsConfig, stale: Mapping[str, Rekeying]) -> Iterator[Problem]:
    paths: dict[Rekeying, list[str]] = {}
    for path, change in stale.items():
        if change.harm:
            paths.setdefault(change, []).append(path)
    for change, some in paths.items():
        cause = f"No command is given for {some_of(some, 10)}: `sops updatekeys` would {change.harm}."
        code = "sops-drops-recipients" if change.takes_access else "sops-adds-recipients"
        yield Problem(code, str(config.path), cause, change.way_out)


def about_files(
    config: SopsConfig, wanted: Sequence[Wanted], files: Mapping[str, EncryptedFile], closed: Sequence[OSError]
) -> Iterator[Problem]:
    """`closed` holds the error of each folder that could not be listed."""
    for error in closed:
        cause = f"The folder cannot be read, so the files in it were not looked at: {error.strerror}."
        yield Problem("sops-file-unreadable", str(error.filename), cause, "Check its rights, and run this again.")
    for path, file in files.items():
        rule = config.rule_for(path)
        if rule and file.faults and any(rule.holds(item.key) for item in wanted):
            fault = file.faults[0]
            subject = f"{file.path}:{fault.line}" if fault.line else str(file.path)
            next_step = "If sops encrypted it, repair it and run this again. `provision doctor --repo` says how."
            yield Problem("sops-file-unreadable", subject, fault.cause, next_step)


def _lacks(file: EncryptedFile, key: KeyUrl) -> bool:
    same = key.same_version if key.version else key.same_key
    return any(document.groups and not any(map(same, document.keys)) for document in file.documents)


def _is_asked_for(config: SopsConfig, item: Wanted, path: str, file: EncryptedFile) -> bool:
    """Only a pattern asks for a file that has another Key Vault key."""
    if item.path_regex:
        return item.path_regex in config.patterns.matching(path)
    return not any(document.keys for document in file.documents)
