"""Signs in, and says who is acting."""

import base64
import contextlib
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

from provision.azure.sign_in_settings import HOW_TO_SIGN_IN, TOKEN_REQUEST_URLS, SignInSettings
from provision.azure.transport import new_transport
from provision.model.clouds import Cloud
from provision.model.objects import TOKEN_EXCHANGE_AUDIENCE, Caller, Principal
from provision.model.problems import BadInput, Failure, Problem

_RENEW_SECONDS_EARLY = 120
_SIGN_IN_ERRORS = (AzureError, OSError, ValueError)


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
        self._refused: set[str] = set()
        self._failures: dict[tuple[str, ...], tuple[float, Problem | None]] = {}
        self._tokens: dict[tuple[str, ...], AccessToken] = {}
        self._locks: defaultdict[tuple[str, ...], threading.Lock] = defaultdict(threading.Lock)
        try:
            self._credential = self._new_credential()
        except (OSError, ValueError, TypeError) as error:
            cause = f"The {settings.describe()} cannot be used: {error}"
            next_step = f"Check {settings.proof} and the other {settings.family}_* variables."
            raise BadInput(Problem("sign-in", "sign-in", cause, next_step)) from error

    def get_token(self, *scopes: str, claims: str | None = None, **_: Any) -> AccessToken:
        asked_at = time.monotonic()
        with self._locks[scopes]:
            token = self._tokens.get(scopes)
            if not claims and token and token.expires_on - time.time() >= _RENEW_SECONDS_EARLY:
                return token
            # Those who queued behind a failed attempt share its outcome, or each would wait as long again.
            failed_at, problem = self._failures.get(scopes, (0.0, None))
            if problem and failed_at > asked_at:
                raise Failure(problem)
            try:
                token = self._tokens[scopes] = self._credential.get_token(*scopes, claims=claims)
            except _SIGN_IN_ERRORS as error:
                problem = self._explain(error)
                self._failures[scopes] = (time.monotonic(), problem)
                raise Failure(problem) from error
            return token

    def renew(self, authorization: str) -> None:
        """Tries once to replace the token in a header that was refused. It may still be good for somebody else."""
        refused = authorization.removeprefix("Bearer ")
        for scopes in list(self._tokens):
            with self._locks[scopes], contextlib.suppress(*_SIGN_IN_ERRORS):
                if self._tokens[scopes].token == refused and refused not in self._refused:
                    self._refused.add(refused)
                    # A new credential, since the old one has a cache of its own.
                    self._tokens[scopes] = self._new_credential().get_token(*scopes)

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
            "cli": HOW_TO_SIGN_IN,
            "managed-identity": "Run this on an Azure host that has one; AZURE_CLIENT_ID picks among several.",
        }.get(settings.method, f"Check {settings.proof}, {settings.family}_CLIENT_ID and {settings.family}_TENANT_ID.")
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        return Problem("sign-in", "sign-in", f"Signing in with the {settings.describe()} failed: {reason}", next_step)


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
