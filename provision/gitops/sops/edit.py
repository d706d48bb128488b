"""Plans the change that puts keys into a `.sops.yaml`."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from provision.gitops.sops import advice, placement
from provision.gitops.sops.config import Rule
from provision.gitops.sops.draft import Draft
from provision.gitops.sops.examples import is_yaml, other_kinds, typical, why_misses
from provision.gitops.sops.files import governed_files
from provision.gitops.sops.keys import KeyUrl, Wanted
from provision.gitops.sops.patterns import matches, why_bad_regex
from provision.gitops.sops.placement import NewRule
from provision.gitops.sops.source import Source, invalid, read_bytes
from provision.model.problems import Problem


@dataclass(frozen=True)
class ConfigEdit:
    path: Path
    before: bytes | None
    after: bytes
    diff: list[str]
    # Their lines are those of `after`.
    warnings: list[Problem]
    # Those that need `sops updatekeys`, as `path.parent / relative path`.
    stale_files: list[Path]
    # For each key, a path that its rule takes, in the same form.
    example_files: list[Path]

    @property
    def changed(self) -> bool:
        return self.after != (self.before or b"")


def plan_edit(path: Path, wanted: Sequence[Wanted]) -> ConfigEdit:
    """Only reads. Raises BadInput."""
    for item in wanted:
        if item.path_regex is not None and (why := why_bad_regex(item.path_regex) or why_misses(item.path_regex)):
            raise invalid(path, None, why, "Correct --sops-path-regex, which is relative to this file's folder.")
    before = read_bytes(path)
    source = Source.decode(path, before or b"")
    wanted = placement.in_order(wanted)
    editor = _Editor(Draft(source), wanted)
    editor.run()
    config, files, result = editor.draft.config, editor.files, editor.draft.source
    stale = advice.stale_paths(config, wanted, files)
    warnings = [*advice.about_changes(config, editor.done), *advice.about_rules(config, wanted, files)]
    warnings += advice.about_patterns(config, wanted)
    warnings += [*advice.about_strays(config, wanted, files), *advice.about_files(config, wanted, files, stale)]
    old_name = "/dev/null" if before is None else str(path)
    diff = difflib.unified_diff(source.text.splitlines(), result.text.splitlines(), old_name, str(path), lineterm="")
    unique = list(dict.fromkeys(warnings))
    stale_files = [files[name].path for name in stale]
    example_files = [path.parent / name for name in advice.example_paths(config, wanted)]
    return ConfigEdit(path, before, result.encode(), list(diff), unique, stale_files, example_files)


class _Editor:
    def __init__(self, draft: Draft, wanted: Sequence[Wanted]) -> None:
        self.draft, self.wanted = draft, wanted
        self.path = draft.config.path
        self.files = governed_files(self.path)
        self.done = advice.Done()

    def run(self) -> None:
        for key in dict.fromkeys(item.key for item in self.wanted):
            self.draft.move_version(key)
        start = self.draft.config
        named = {item.path_regex for item in self.wanted if item.path_regex}
        for item in self.wanted:
            if item.path_regex:
                place = placement.place_for_regex(self.draft.config, item.path_regex, self.files, named)
            elif any(rule.holds(item.key) and not start.shadowed_by(rule) for rule in start.rules):
                continue
            else:
                place = placement.place_for_secrets(self.draft.config)
            if isinstance(place, NewRule):
                self._insert(place, item.key)
            else:
                for rule in place:
                    self._join(rule, item)

    def _join(self, rule: Rule, item: Wanted) -> None:
        if rule.holds(item.key):
            return
        self._check_usable(rule)
        unused = all(group.empty for group in rule.groups)
        if rule.path_regex == item.path_regex or unused:
            self._limit_to_secrets(rule)
        self.draft.join(self.draft.config.rules[rule.index], item.key)
        self.done.joined.add(rule.path_regex)

    def _insert(self, new: NewRule, key: KeyUrl) -> None:
        config = self.draft.config
        for rule, path in placement.robbed(config, new, self.files).items():
            cause = f"A rule for {new.path_regex} would take {path} from this rule, whose recipients would lose it."
            next_step = "Narrow --sops-path-regex, or move this rule up."
            raise invalid(self.path, self.draft.lines[rule.index], cause, next_step)
        self.done.overlaps += [(new.path_regex, rule.path_regex) for rule in placement.overlapped(config, new)]
        if new.donor:
            self._check_usable(new.donor)
        taken = {
            path: file
            for path, file in self.files.items()
            if matches(new.path_regex, path) and (old := config.rule_for(path)) and old.index >= new.index
        }
        fields = new.fields(without=placement.not_inherited(new, key, self.wanted, list(taken.values())))
        self.draft.insert_rule(new.index, fields)
        if fields.get("encrypted_regex") == placement.SECRET_FIELDS:
            self.done.secrets_only.add(new.path_regex)
        self._limit_to_secrets(self.draft.config.rules[new.index])
        if not self.draft.config.rules[new.index].holds(key):
            self.draft.join(self.draft.config.rules[new.index], key)
        self.done.joined.add(new.path_regex)

    def _limit_to_secrets(self, rule: Rule) -> None:
        """Not where it could leave values in plain text that are encrypted today, or whole files that are not YAML."""
        files = [file for path, file in self.files.items() if self.draft.config.rule_for(path) is rule]
        only_secrets = all(file.documents and all(document.is_secret for document in file.documents) for file in files)
        for_manifests = all(is_yaml(path) and "values" not in path for path in typical(rule.path_regex))
        if not rule.selectors and only_secrets and for_manifests and _only_yaml(rule.path_regex):
            self.draft.set_field(rule, "encrypted_regex", placement.SECRET_FIELDS)
            self.done.secrets_only.add(rule.path_regex)

    def _check_usable(self, rule: Rule) -> None:
        """A key is of no use in a rule that sops refuses."""
        if rule.bad_urls:
            form = "vaultUrl, key and version" if rule.has_key_groups else "https://VAULT/keys/NAME/VERSION"
            cause = f"sops refuses this rule: a Key Vault key in it is not given as {form}."
        elif len(rule.selectors) > 1:
            cause = f"sops refuses this rule: it has {' and '.join(rule.selectors)}, and only one is allowed."
        elif len(rule.groups) > 1 and not 2 <= rule.groups_needed <= len(rule.groups):
            cause = f"sops refuses this rule: shamir_threshold must be from 2 to its {len(rule.groups)} groups."
        else:
            return
        raise invalid(self.path, self.draft.lines[rule.index], cause, "Correct it, and run this again.")


def _only_yaml(regex: str) -> bool:
    return bool(regex) and not other_kinds(regex)
