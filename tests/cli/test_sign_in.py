"""Signing in through the program. Terraform's own ways are in convergence/test_provider_sign_in.py."""

import base64
import sys
from pathlib import Path

import pytest

from tests.shell import SOPS

CREDENTIALS = ("AZURE_CLIENT", "AZURE_TENANT", "ARM_CLIENT", "ARM_TENANT")


@pytest.fixture
def bare(shell):
    """No credentials, and neither `az` nor `kubelogin`."""
    return shell.using(without=CREDENTIALS, PATH=Path(sys.executable).parent)


@pytest.mark.parametrize(
    "proof",
    [
        "AZURE_CLIENT_SECRET",
        "AZURE_CLIENT_CERTIFICATE_PATH",
        "AZURE_FEDERATED_TOKEN_FILE",
        "ARM_CLIENT_SECRET",
        "ARM_CLIENT_CERTIFICATE",
    ],
)
def test_one_credential_reaches_azure_and_an_entra_cluster(empty, bare, proof):
    owner, family = empty.owner, proof.partition("_")[0]
    (bare.folder / "token").write_text(empty.oidc_token_for(owner) + "\n")
    value = {
        "AZURE_CLIENT_CERTIFICATE_PATH": lambda: empty.certificate_for(owner),
        "ARM_CLIENT_CERTIFICATE": lambda: base64.b64encode(empty.certificate_for(owner).read_bytes()).decode(),
        "AZURE_FEDERATED_TOKEN_FILE": lambda: "token",
    }.get(proof, lambda: owner.secret)()
    variables = {proof: value, f"{family}_CLIENT_ID": owner.client_id, f"{family}_TENANT_ID": empty.tenant_id}

    result = bare.using(**variables).bootstrap(*SOPS, "--dry-run")

    assert f"from {proof})" in result.stderr.splitlines()[0]
    assert {request.principal for request in empty.requests if request.service == "cluster"} == {owner.object_id}


@pytest.mark.parametrize("without", [(), ("AZURE_SUBSCRIPTION", "ARM_SUBSCRIPTION")])
def test_no_sign_in_at_all(empty, bare, without):
    result = bare.using(without=without).bootstrap(*SOPS, status=1)

    assert result.codes == ["sign-in"]
    assert "az login" in result.stderr
    assert (empty.requests, empty.refused_hosts) == ([], [])


def test_half_set_variables_are_named(empty, bare):
    result = bare.using(AZURE_CLIENT_SECRET="canary-secret").bootstrap(*SOPS, status=2)

    assert "AZURE_CLIENT_SECRET is set, but not AZURE_CLIENT_ID and AZURE_TENANT_ID." in result.stderr
    assert "canary" not in result.output


def test_a_wrong_secret_gets_entras_reason_and_is_not_shown(empty, shell):
    result = shell.using(AZURE_CLIENT_SECRET="canary-secret").bootstrap(*SOPS, status=1)

    assert "AADSTS7000215" in result.stderr
    assert "Check AZURE_CLIENT_SECRET" in result.stderr
    assert "canary" not in result.output


@pytest.mark.parametrize(
    ("variable", "status"), [("AZURE_CLIENT_CERTIFICATE_PATH", 2), ("AZURE_FEDERATED_TOKEN_FILE", 1)]
)
def test_a_missing_file_is_named(empty, shell, variable, status):
    result = shell.using(without=("AZURE_CLIENT_SECRET",), **{variable: "nowhere.pem"}).bootstrap(*SOPS, status=status)

    assert "nowhere.pem" in result.stderr
    assert variable in result.stderr


def test_the_subscription_flag_comes_before_the_variables(empty, shell):
    other = empty.add_subscription()

    assert shell.using(AZURE_SUBSCRIPTION_ID=other).bootstrap(*SOPS, status=1).json["subscription"] == other
    shell.using(AZURE_SUBSCRIPTION_ID=other).bootstrap(*SOPS, "--subscription", empty.subscription_id, "--dry-run")
