"""--sops-config as part of a bootstrap. The shapes of the file are in tests/gitops."""

import pytest

from tests.convergence.test_fleet import FILE, fleet, write_spec
from tests.shell import SOPS

CONFIG = ("--sops-config", ".sops.yaml")


def test_the_plan_shows_the_diff_and_the_file_gets_the_version_that_was_made(empty, shell):
    planned = shell.bootstrap(*SOPS, *CONFIG, "--dry-run")
    assert "+    azure_keyvault: https://civic-argocd.vault.azure.net/keys/sops-key/NEW-VERSION" in planned.stderr
    assert list(shell.folder.iterdir()) == []

    result = shell.bootstrap(*SOPS, *CONFIG)

    url = result.json["workloads"][0]["key_url"]
    assert f"azure_keyvault: {url}\n" in (shell.folder / ".sops.yaml").read_text()
    assert (result.json["sops_config"]["written"], shell.bootstrap(*SOPS, *CONFIG).json["sops_config"]["diff"]) == (
        True,
        [],
    )


def test_the_printed_commands_work_for_a_config_in_a_subfolder(founding, shell):
    flags = (*SOPS, "--sops-config", "my apps/.sops.yaml", "--sops-path-regex", r"^secret\.yaml$")
    (encrypt,) = shell.bootstrap(*flags).steps["sops"]
    secret = shell.folder / "my apps/secret.yaml"
    secret.write_text("kind: Secret\nstringData: {a: b}\n")
    shell.paste(encrypt)
    new = founding.add_key(founding.vault("civic-argocd"), "sops-key", ops=["encrypt", "decrypt"]).latest

    result = shell.bootstrap(*flags)

    assert result.json["sops_config"]["needs_updatekeys"] == ["my apps/secret.yaml"]
    shell.paste(*result.steps["updatekeys"])
    assert new.version in secret.read_text()
    assert shell.bootstrap(*flags).json["sops_config"]["needs_updatekeys"] == []


def test_an_edit_alone_needs_approval(founding, shell):
    shell.bootstrap(*SOPS)

    shell.run("provision", "bootstrap", *SOPS, *CONFIG, status=2)

    assert not (shell.folder / ".sops.yaml").exists()


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (CONFIG, "invalid-sops-config"),
        (("--sops-config", ".sops.yaml/below/.sops.yaml"), None),
        (("--sops-config", "new/.sops.yaml", "--sops-path-regex", "(?!x)"), "invalid-input"),
        (("--sops-path-regex", "x"), "invalid-input"),
        ((*CONFIG, "--code-only"), "invalid-input"),
    ],
)
def test_what_is_wrong_is_told_before_the_first_write(empty, shell, flags, code):
    (shell.folder / ".sops.yaml").write_text("creation_rules: [\n")

    result = shell.bootstrap(*SOPS, *flags, status=2)

    assert (len(result.codes), empty.writes, shell.files(".")) == (1, [], {".sops.yaml": "creation_rules: [\n"})
    assert code in (None, *result.codes)


def test_a_key_never_goes_beyond_its_files_because_the_workload_that_names_them_failed(empty, shell):
    first, second = fleet(2, 0)
    write_spec(shell, [first | {"sops_path_regex": "^apps/"}, second], sops_config=".sops.yaml")
    empty.fail("PUT", "/team-0-app-0$", 403, "RequestDisallowedByPolicy")

    shell.bootstrap(*FILE, status=1)

    assert not (shell.folder / ".sops.yaml").exists()
