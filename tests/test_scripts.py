"""The scripts: the README's test command without a conda installer, and the live check in the sandbox."""

import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent


def test_the_tests_fail_and_say_what_to_install(shell):
    shutil.copytree(PROJECT / "scripts", shell.folder / "scripts")
    programs = shell.folder / "bin"
    programs.mkdir()
    for name in ("bash", "dirname", "mkdir"):
        (programs / name).symlink_to(shutil.which(name))

    result = shell.using(PATH=programs).run("bash", "scripts/test", status=3)

    assert "micromamba, mamba and conda are all missing" in result.stderr


def live_check(azure, shell, *flags, status=0):
    script = Path(__file__).parent.parent / "scripts/live-check"
    named = ("--subscription", azure.subscription_id, "--cluster", "civic-aks", "-g", "civic")
    return shell.using(TMPDIR=shell.folder).run("bash", script, *named, *flags, status=status)


@pytest.mark.full
def test_the_live_check_holds_in_the_sandbox_and_touches_only_its_own(founding, shell):
    result = live_check(founding, shell, "--yes")

    assert result.stdout.count("  ok  ") == 22
    assert result.stdout.count("az keyvault delete") == 2
    assert all(
        request.method != "DELETE" and "provcheck-" in f"{request.path}{request.body}" for request in founding.writes
    )


@pytest.mark.full
def test_the_live_check_makes_nothing_where_terraform_cannot_reach_the_cluster(azure, shell):
    azure.add_cluster("civic-aks", "civic", entra=False)

    result = live_check(azure, shell.using(without=("KUBE",), HOME=shell.folder), "--yes", status=1)

    assert ("FAILED  Terraform can sign in" in result.stdout, azure.writes) == (True, [])


def test_the_live_check_asks_first_and_stops_at_a_failure(empty, shell):
    assert "Pass --yes" in live_check(empty, shell, status=2).stderr
    assert empty.requests == []
    empty.deny_by_policy("Microsoft.KeyVault/vaults")

    result = live_check(empty, shell, "--yes", "--model", "rbac", status=1)

    assert "FAILED  bootstrap from nothing" in result.stdout
    assert result.stdout.count("az identity delete") == 1
