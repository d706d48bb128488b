"""One kubernetes provider block serves every way in which azurerm signs in, and no secret is kept anywhere."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.shell import ACCOUNT, CLUSTER


@pytest.fixture
def root(empty, shell):
    shell.bootstrap(*CLUSTER, *ACCOUNT)
    shell.terraform("init")
    return shell.using(without=("AZURE_CLIENT", "AZURE_TENANT", "AZURE_SUBSCRIPTION", "KUBECONFIG"))


def watching_kubelogin(shell):
    """Puts a script that notes its arguments in front of the real kubelogin."""
    spy = shell.folder / "bin/kubelogin"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >>"{spy}.log"\nexec "{shutil.which("kubelogin")}" "$@"\n')
    spy.chmod(0o755)
    return shell.using(PATH=f"{spy.parent}:{shell.environment['PATH']}"), Path(f"{spy}.log")


def test_a_secret_is_in_no_file_argument_plan_or_state(empty, root):
    shell, arguments = watching_kubelogin(root)

    shell.terraform("plan", "-out=saved")
    shell.run("terraform", "-chdir=terraform", "apply", "saved")

    assert "--login spn" in arguments.read_text()
    with zipfile.ZipFile(shell.folder / "terraform/saved") as plan:
        kept = [plan.read(name) for name in plan.namelist()]
    kept += [path.read_bytes() for path in shell.folder.rglob("*") if path.is_file() and ".terraform" not in path.parts]
    assert not any(empty.owner.secret.encode() in content or re.search(rb"eyJ[\w-]+\.eyJ", content) for content in kept)


@pytest.mark.parametrize(
    "way",
    [
        "token",
        "github",
        *(pytest.param(way, marks=pytest.mark.full) for way in ("certificate", "token file", "request variables")),
    ],
)
def test_a_pipeline_without_a_secret(empty, root, way):
    token = empty.oidc_token_for(empty.owner)
    (root.folder / "token").write_text(token)
    github = empty.oidc_request_environment(empty.owner)
    variables = {
        "certificate": {
            "ARM_CLIENT_CERTIFICATE_PATH": empty.certificate_for(empty.owner, "pass phrase"),
            "ARM_CLIENT_CERTIFICATE_PASSWORD": "pass phrase",
        },
        "token": {"ARM_USE_OIDC": "true", "ARM_OIDC_TOKEN": token},
        "token file": {"ARM_USE_OIDC": "true", "ARM_OIDC_TOKEN_FILE_PATH": root.folder / "token"},
        "github": {"ARM_USE_OIDC": "true", **github},
        "request variables": {
            "ARM_USE_OIDC": "true",
            **{name.replace("ACTIONS_ID_TOKEN", "ARM_OIDC"): value for name, value in github.items()},
        },
    }[way]
    shell, arguments = watching_kubelogin(root.using(without=("ARM_CLIENT_SECRET",), **variables))

    shell.assert_imports_only(3)
    assert token not in arguments.read_text()
    assert shell.bootstrap(*CLUSTER, *ACCOUNT).json["caller"]["sign_in"] == (
        "certificate" if way == "certificate" else "oidc"
    )


@pytest.mark.full
def test_a_laptop_with_only_the_azure_cli(empty, shell):
    laptop = shell.az_login()

    result = laptop.bootstrap(*CLUSTER, *ACCOUNT)

    assert (result.json["caller"]["sign_in"], result.json["subscription"]) == ("cli", empty.subscription_id)
    laptop.assert_imports_only(3)


@pytest.mark.full
def test_a_cluster_with_local_accounts_goes_through_the_kubeconfig(azure, shell):
    azure.add_cluster("civic-aks", "civic")
    azure.add_cluster("current-context", "civic")
    shell.bootstrap(*CLUSTER, *ACCOUNT)
    home = shell.folder / "home"
    (home / ".kube").mkdir(parents=True)

    shell.using(HOME=home).assert_imports_only(3)
    shutil.copy(azure.kubeconfig, home / ".kube/config")
    shell.using(without=("KUBE",), HOME=home).assert_imports_only(3)
