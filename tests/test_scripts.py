"""The two commands of the README, on a machine without a conda installer."""

import shutil
from pathlib import Path

PROJECT = Path(__file__).parent.parent


def test_the_tests_fail_and_say_what_to_install(shell):
    shutil.copytree(PROJECT / "scripts", shell.folder / "scripts")
    programs = shell.folder / "bin"
    programs.mkdir()
    for name in ("bash", "dirname", "mkdir"):
        (programs / name).symlink_to(shutil.which(name))

    result = shell.using(PATH=programs).run("bash", "scripts/test", status=3)

    assert "micromamba, mamba and conda are all missing" in result.stderr
