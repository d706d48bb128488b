"""Which rule takes a key, or where a new one goes. The first matching rule wins."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from provision.gitops.sops.config import AZURE, RECIPIENT_FIELDS, RULE_FIELDS, Rule, SopsConfig
from provision.gitops.sops.examples import SECRET_PATHS, folder_of, shared, typical, within
from provision.gitops.sops.keys import Wanted
from provision.gitops.sops.patterns import matches
from provision.gitops.sops.source import comma_list, invalid, plain

DEFAULT_PATH_REGEX = r"\.ya?ml$"
SECRET_FIELDS = "^(data|stringData)$"


@dataclass(frozen=True)
class NewRule:
    index: int
    path_regex: str
    # The rule that had these files until now.
    donor: Rule | None = None

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"path_regex": self.path_regex}
        for name, value in plain(self.donor.node).items() if self.donor else ():
            ignored = name == AZURE and self.donor and self.donor.has_key_groups
            if name in RULE_FIELDS and name != "path_regex" and value and not ignored:
                folded = name in RECIPIENT_FIELDS and isinstance(value, str) and "\n" in value
                fields[name] = ",".join(comma_list(value)) if folded else value
        return fields


def in_order(wanted: Sequence[Wanted]) -> list[Wanted]:
    """Narrow patterns first, so that their rules do not inherit the keys that are wanted for wider ones."""
    patterns = {item.path_regex for item in wanted if item.path_regex}

    def rank(item: Wanted) -> tuple[int, str, str]:
        wider = sum(within(item.path_regex, other) for other in patterns) if item.path_regex else -1
        return -wider, item.path_regex or "", str(item.key).lower()

    return sorted(set(wanted), key=rank)


def place_for_secrets(config: SopsConfig) -> list[Rule] | NewRule:
    rule = next(filter(None, map(config.rule_for, SECRET_PATHS)), None)
    return [rule] if rule else NewRule(len(config.rules), DEFAULT_PATH_REGEX)


def place_for_regex(
    config: SopsConfig, regex: str, existing: Collection[str], named: Collection[str]
) -> list[Rule] | NewRule:
    """`existing` holds the paths of encrypted files, and `named` every pattern that is wanted in this run."""
    present = [path for path in existing if matches(regex, path)]
    paths = list(typical(regex)) or present
    if not paths:
        cause = f"No path was found that {regex} matches. sops tries it on paths such as apps/secret.yaml."
        raise invalid(config.path, None, cause, "Make --sops-path-regex relative to this file's folder, without ./")
    narrower = [rule for rule in config.rules if rule.path_regex and within(rule.path_regex, regex)]
    paths += [path for rule in narrower for path in typical(rule.path_regex)]
    reached = {config.rule_for(path) for path in paths}
    takers = [rule for rule in config.rules if rule in reached]
    if same := [rule for rule in takers if rule.path_regex == regex]:
        return same

    # A rule that takes files in all these folders, such as `\.enc\.yaml$`, is where their Secrets go today.
    folders = set(map(folder_of, paths))
    choices = [
        NewRule(rule.index, regex, rule)
        for at, rule in enumerate(takers)
        if folders == {folder_of(path) for path in paths if matches(rule.path_regex, path)}
        and not any(later in narrower or later.path_regex in named for later in takers[at:])
    ]
    if choices:
        return next((new for new in choices if not robbed(config, new, present)), choices[0])
    # Otherwise only the last taker gives up files, so that no rule's recipients gain or lose those of another.
    if None in reached:
        return NewRule(len(config.rules), regex)
    if takers[-1] in narrower:
        # Between them these have all the files, and a new rule would be dead.
        return [rule for rule in takers if rule in narrower]
    return NewRule(takers[-1].index, regex, takers[-1])


def robbed(config: SopsConfig, new: NewRule, paths: Collection[str]) -> dict[Rule, str]:
    """The rules with other recipients than the donor's that would lose one of `paths`, each with such a path."""
    carried = _recipients(new.donor) if new.donor else {}
    losers = {config.rule_for(path): path for path in paths if matches(new.path_regex, path)}
    return {
        rule: path for rule, path in losers.items() if rule and rule.index >= new.index and _recipients(rule) != carried
    }


def overlapped(config: SopsConfig, new: NewRule) -> list[Rule]:
    """Those that would lose files that do not exist yet."""
    paths = [path for rule in config.rules[new.index :] for path in shared(new.path_regex, rule.path_regex)]
    return list(robbed(config, new, paths))


def _recipients(rule: Rule) -> dict[str, Any]:
    return {name: value for name, value in plain(rule.node).items() if name in RECIPIENT_FIELDS and value}
