"""Fixtures for testing the sandbox itself, through real SDKs and real tools."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import requests
from azure.identity import ClientSecretCredential
from azure.keyvault.keys import KeyClient
from azure.mgmt.authorization import AuthorizationManagementClient
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.keyvault import KeyVaultManagementClient
from azure.mgmt.msi import ManagedServiceIdentityClient

from provision.sandbox import Principal, Sandbox


class Clients:
    """The Azure SDKs, and plain HTTP for what they hide, signed in as one principal."""

    def __init__(self, sandbox: Sandbox, principal: Principal) -> None:
        self.sandbox = sandbox
        self.principal = principal
        self.credential = ClientSecretCredential(
            sandbox.tenant_id, principal.client_id, principal.secret, authority=sandbox.cloud.login
        )
        arguments = (self.credential, sandbox.subscription_id)
        self.msi = ManagedServiceIdentityClient(*arguments, api_version="2024-11-30")
        self.keyvault = KeyVaultManagementClient(*arguments, api_version="2026-02-01")
        self.authorization = AuthorizationManagementClient(*arguments, api_version="2022-04-01")
        self.aks = ContainerServiceClient(*arguments)

    def keys(self, vault) -> KeyClient:
        return KeyClient(vault.url, self.credential, retry_total=0)

    def bearer(self, resource: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.credential.get_token(f'{resource}/.default').token}"}

    def arm(self, method: str, path: str, body=None, version="2026-02-01", **query: str) -> requests.Response:
        host = f"https://{self.sandbox.cloud.arm}"
        parameters = {"api-version": version, **{f"${name}": value for name, value in query.items()}}
        return requests.request(method, host + path, params=parameters, json=body, headers=self.bearer(host))

    def refusal(self, method: str, path: str, body=None, **options: str) -> tuple[int, str]:
        response = self.arm(method, path, body, **options)
        return response.status_code, response.json()["error"]["code"]


def _fresh(sandbox: Sandbox, monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
    sandbox.reset()
    variables = sandbox.environment()
    for name in os.environ.keys() - variables.keys():
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield sandbox
    assert sandbox.crashes == []
    assert sandbox.unknown_routes == []


@pytest.fixture(scope="package")
def builtin_sandbox() -> Iterator[Sandbox]:
    with Sandbox("builtin") as sandbox:
        yield sandbox


@pytest.fixture(scope="package")
def real_sandbox() -> Iterator[Sandbox]:
    with Sandbox("real") as sandbox:
        yield sandbox


@pytest.fixture
def sb(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
    """A fresh Azure that this process points at. Parametrise it with `real` for the real API server."""
    yield from _fresh(request.getfixturevalue(f"{getattr(request, 'param', 'builtin')}_sandbox"), monkeypatch)


@pytest.fixture
def group(sb: Sandbox):
    return sb.add_group("civic")


@pytest.fixture
def owner(sb: Sandbox) -> Clients:
    return Clients(sb, sb.owner)


@pytest.fixture
def caller(sb: Sandbox):
    """Makes a principal with the given (role, scope) pairs."""
    return lambda *roles, **options: Clients(sb, sb.add_principal("caller", roles, **options))


@pytest.fixture
def tool(tmp_path: Path):
    """Runs a real program in the test's folder and returns its output; a missing one fails the test."""

    def run(*command: str, env: dict[str, str], status: int = 0) -> str:
        program = shutil.which(command[0])
        assert program, f"{command[0]} is not on the PATH; scripts/test installs it"
        done = subprocess.run(
            [program, *command[1:]], env=env, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 else done.stdout + done.stderr

    return run
