"""--sops-config: the diff in the plan, the edit once the keys exist, and the files that are still on an old key."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from provision.azure.clouds import Cloud
from provision.cli.next_steps import NextStep
from provision.cli.report import Report
from provision.cli.terminal import Styled, count
from provision.gitops.sops import ConfigEdit, KeyUrl, Wanted, plan_edit, write_edit
from provision.handover.files import check_writable
from provision.model.commands import command
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.problems import BadInput
from provision.model.spec import Target
from provision.reconcile.bootstrap import Outcome

# Stands in the diff for the version of a key that is yet to be made.
_NEW_VERSION = "NEW-VERSION"


def plan_sops_edit(
    path: Path, estate: Estate, targets: Sequence[Target], cloud: Cloud, unfinished: Collection[AccountName] = ()
) -> ConfigEdit:
    """Raises BadInput for a file that cannot be read, edited or written."""
    with_regex = {target.key for target in targets if target.workload.sops_path_regex}
    wanted = []
    for target in targets:
        regex = target.workload.sops_path_regex
        if target.key and (regex or target.key not in with_regex) and target.workload.account not in unfinished:
            key = estate.key(target.key)
            planned = KeyUrl(cloud.vault_url(target.key.parent.name), target.key.name, _NEW_VERSION)
            wanted.append(Wanted((key and KeyUrl.parse(key.url)) or planned, regex))
    edit = plan_edit(path, list(dict.fromkeys(wanted)))
    if edit.changed and (unwritable := check_writable(path.resolve().parent, "--sops-config")):
        raise BadInput(unwritable)
    return edit


def show_sops_edit(report: Report, edit: ConfigEdit) -> None:
    _record(report, edit, written=False)
    action = "unchanged" if not edit.changed else "to create" if edit.before is None else "to edit"
    report.screen.heading(f"{edit.path}: {action}")
    for line in edit.diff:
        report.screen.line("  ", Styled(line.expandtabs(), {"+": "good", "-": "notice"}.get(line[:1], "faint")))
    if edit.stale_files:
        report.screen.line(f"  `sops updatekeys` is needed for {count(len(edit.stale_files), 'file')}:")
        for path in edit.stale_files:
            report.screen.line(f"    {path}")
    report.warn(edit.warnings)


def edit_sops_config(report: Report, path: Path, outcome: Outcome, cloud: Cloud) -> ConfigEdit:
    """Planned anew, since only now is the version of a new key known."""
    edit = plan_sops_edit(path, outcome.estate, outcome.targets, cloud, outcome.unfinished)
    if edit.changed:
        write_edit(edit)
        report.screen.heading(f"{'Wrote' if edit.before is None else 'Edited'} {path}")
    _record(report, edit, written=edit.changed)
    return edit


def _record(report: Report, edit: ConfigEdit, *, written: bool) -> None:
    report.document["sops_config"] = {
        "path": edit.path,
        "diff": edit.diff,
        "written": written,
        "needs_updatekeys": edit.stale_files,
    }


def sops_steps(estate: Estate, targets: Sequence[Target], edit: ConfigEdit | None) -> Iterator[NextStep]:
    if edit is None:
        text = "Encrypt with the key, or have it put into .sops.yaml with --sops-config."
        for key in filter(None, (estate.key(target.key) for target in targets if target.key)):
            only_data = ("--encrypted-regex", "^(data|stringData)$")
            yield NextStep(
                "sops", text, (command("sops", "encrypt", "--azure-kv", key.url, *only_data, "secret.yaml"),)
            )
        return
    config = () if edit.path == Path(".sops.yaml") else ("--config", edit.path)
    for path in edit.stale_files:
        text = "Move the files that lack the key, or name an old version of it. Keep old versions enabled until then."
        yield NextStep("updatekeys", text, (command("sops", *config, "updatekeys", "--yes", _not_a_flag(path)),))
    if edit.changed:
        encrypt = command("sops", *config, "encrypt", "--in-place", edit.path.parent / "secret.yaml")
        yield NextStep(
            "sops", f"Commit {edit.path}. A Secret that its rule matches is encrypted like this:", (encrypt,)
        )


def _not_a_flag(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
