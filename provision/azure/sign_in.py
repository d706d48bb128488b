"""Signs in, and says who is acting."""

import base64
import shutil
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jwt
import requests
from azure.core.credentials import AccessToken, TokenCredential
from azure.core.exceptions import AzureError
from azure.identity import (
    AzureCliCredential,
    CertificateCredential,
    ClientAssertionCredential,
    ClientSecretCredential,
    ManagedIdentityCredential,
)

from provision.azure.sign_in_settings import TOKEN_REQUEST_URLS, SignInSettings
from provision.azure.transport import new_transport
from provision.model.clouds import Cloud
from provision.model.ids import is_guid
from provision.model.objects import TOKEN_EXCHANGE_AUDIENCE, Caller, Principal
from provision.model.problems import BadInput, Failure, Problem

_RENEW_SECONDS_EARLY = 120
_HOW_TO_SIGN_IN = (
    "Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET (or Terraform's ARM_* variables)."
)


class SignIn:
    """One credential for every client. Tokens are cached here because the CLI's credential starts `az` each time."""

    def __init__(
        self,
        settings: SignInSettings,
        environment: Mapping[str, str],
        cloud: Cloud,
        subscription: str,
        answer_timeout: float,
    ) -> None:
        self.cloud = cloud
        self.answer_timeout = answer_timeout
        self.transport = new_transport(answer_timeout)
        self._settings = settings
        self._new_credential = partial(_make_credential, settings, environment, cloud, subscription, self.transport)
        self._renewal = threading.Lock()
        self._renewed_at = 0.0
        self._tokens: dict[tuple[str, ...], AccessToken] = {}
        self._locks: defaultdict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)
        try:
            self._credential = self._new_credential()
        except (OSError, ValueError, TypeError) as error:
            cause = f"The {settings.describe()} cannot be used: {error}"
            next_step = f"Check {settings.proof} and the other {settings.family}_* variables."
            raise BadInput(Problem("sign-in", "sign-in", cause, next_step)) from error

    def get_token(self, *scopes: str, claims: str | None = None, **_: Any) -> AccessToken:
        with self._locks[scopes]:
            token = self._tokens.get(scopes)
            if claims or token is None or token.expires_on - time.time() < _RENEW_SECONDS_EARLY:
                try:
                    token = self._tokens[scopes] = self._credential.get_token(*scopes, claims=claims)
                except (AzureError, OSError, ValueError) as error:
                    raise Failure(self._explain(error)) from error
            return token

    def drop_tokens_from_before(self, moment: float) -> None:
        """For when one was refused that was sent at that moment, on the monotonic clock."""
        with self._renewal:
            if self._renewed_at < moment:
                # A new credential too, since it has a cache of its own.
                self._credential, self._tokens = self._new_credential(), {}
                self._renewed_at = time.monotonic()

    def caller(self) -> Caller:
        # Read only to name the caller; Azure checks the signature.
        claims = jwt.decode(self.get_token(self.cloud.arm_scope).token, options={"verify_signature": False})
        user = claims.get("upn") or claims.get("unique_name")
        principal = Principal(claims["oid"].lower(), "User" if user or "scp" in claims else "ServicePrincipal")
        name = user or f"application {claims.get('appid') or claims.get('azp') or principal.object_id}"
        return Caller(principal, claims["tid"], name, self._settings.describe())

    def _explain(self, error: Exception) -> Problem:
        settings = self._settings
        next_step = {
            "cli": _HOW_TO_SIGN_IN,
            "managed-identity": "Run this on an Azure host that has one; AZURE_CLIENT_ID picks among several.",
        }.get(settings.method, f"Check {settings.proof}, {settings.family}_CLIENT_ID and {settings.family}_TENANT_ID.")
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        return Problem("sign-in", "sign-in", f"Signing in with the {settings.describe()} failed: {reason}", next_step)


def find_subscription(environment: Mapping[str, str], settings: SignInSettings) -> str:
    """The subscription to use where none was given on the command line."""
    for variable in ("AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID"):
        if value := environment.get(variable, "").strip():
            if not is_guid(value):
                cause = f"{value!r} is not a subscription ID."
                raise BadInput(Problem("invalid-input", variable, cause, "`az account list` shows the IDs."))
            return value.lower()
    az = shutil.which("az")
    if az:
        query = [az, "account", "show", "--query", "id", "--output", "tsv"]
        current = subprocess.run(query, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.strip()
        if is_guid(current):
            return current.lower()
    state = "is not signed in" if az else "is not installed"
    if settings.method == "cli":
        cause = f"No AZURE_* or ARM_* credentials are set, and the Azure CLI {state}."
        raise Failure(Problem("sign-in", "sign-in", cause, _HOW_TO_SIGN_IN))
    cause = f"None is named, and the Azure CLI {state}."
    raise BadInput(Problem("invalid-input", "subscription", cause, "Pass --subscription or set AZURE_SUBSCRIPTION_ID."))


def _make_credential(
    settings: SignInSettings, environment: Mapping[str, str], cloud: Cloud, subscription: str, transport: object
) -> TokenCredential:
    if settings.method == "cli":
        return AzureCliCredential(subscription=subscription, process_timeout=60)
    if settings.method == "managed-identity":
        client_id = environment.get("AZURE_CLIENT_ID") or environment.get("ARM_CLIENT_ID")
        return ManagedIdentityCredential(client_id=client_id)
    tenant, client = (environment[f"{settings.family}_{part}_ID"].strip() for part in ("TENANT", "CLIENT"))
    proof = environment[settings.proof]
    options: dict[str, Any] = {"authority": cloud.login_host, "transport": transport, "retry_total": 3}
    if settings.method == "secret":
        return ClientSecretCredential(tenant, client, proof, **options)
    if settings.method == "certificate":
        data = Path(proof).read_bytes() if settings.proof.endswith("_PATH") else base64.b64decode(proof)
        password = environment.get(f"{settings.family}_CLIENT_CERTIFICATE_PASSWORD") or None
        return CertificateCredential(tenant, client, certificate_data=data, password=password, **options)
    return ClientAssertionCredential(tenant, client, lambda: _oidc_token(settings.proof, environment), **options)


def _oidc_token(variable: str, environment: Mapping[str, str]) -> str:
    value = environment[variable]
    if variable in TOKEN_REQUEST_URLS:
        response = requests.get(
            environment[TOKEN_REQUEST_URLS[variable]],
            params={"audience": TOKEN_EXCHANGE_AUDIENCE},
            headers={"Authorization": f"Bearer {value.strip()}"},
            timeout=30,
        )
        response.raise_for_status()
        return str(response.json()["value"])
    return (Path(value).read_text(encoding="utf-8") if "_FILE" in variable else value).strip()
