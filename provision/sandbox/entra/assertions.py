"""Client assertions: a JWT signed with the client's certificate, or a token from an issuer that it trusts."""

import time
from collections.abc import Iterable

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from provision.sandbox.entra.ci import CI_ISSUER
from provision.sandbox.entra.state import Principal
from provision.sandbox.entra.wire import aadsts
from provision.sandbox.formats import Json
from provision.sandbox.identity.state import Credential, Identity
from provision.sandbox.tenant import Tenant


def check_assertion(tenant: Tenant, client: Principal | Identity, assertion: str) -> None:
    try:
        claims = jwt.decode(assertion, options={"verify_signature": False})
    except jwt.InvalidTokenError as error:
        raise aadsts(50027, "The client assertion is not a well-formed JWT.") from error
    if isinstance(client, Principal) and claims.get("iss") == client.client_id:
        keys = [certificate.public_key() for certificate in client.certificates]
        _check_signature(assertion, [key for key in keys if isinstance(key, rsa.RSAPublicKey)])
        if not any(aud.startswith(f"https://{tenant.cloud.login}/") for aud in _audiences(claims)):
            raise aadsts(700023, "The client assertion's audience is not this authority.")
        return
    credential = _matching_credential(client.credentials.values(), claims)
    _check_propagated(tenant, credential)
    if isinstance(client, Identity):
        _refuse_now_and_then(tenant, credential)
    _check_signature(assertion, [_issuer_key(tenant, credential.issuer)])


def _audiences(claims: Json) -> list[str]:
    audience = claims.get("aud")
    return [str(item) for item in (audience if isinstance(audience, list) else [audience])]


def _no_match(what: str) -> str:
    return f"No matching federated identity record found for presented assertion{what}."


def _matching_credential(credentials: Iterable[Credential], claims: Json) -> Credential:
    issuer, subject = str(claims.get("iss")), str(claims.get("sub"))
    candidates = list(credentials)
    if not candidates:
        raise aadsts(70025, "The client has no configured federated identity credentials.")
    candidates = [credential for credential in candidates if credential.issuer == issuer]
    if not candidates:
        raise aadsts(700211, _no_match(f" issuer '{issuer}'"))
    match = next((credential for credential in candidates if credential.subject == subject), None)
    if match is None:
        if any((credential.subject or "").lower() == subject.lower() for credential in candidates):
            raise aadsts(7002138, _no_match(f" subject '{subject}'") + " A record matches if case is ignored.")
        raise aadsts(700213, _no_match(f" subject '{subject}'"))
    if not set(match.audiences) & set(_audiences(claims)):
        raise aadsts(700212, _no_match(f" audience '{', '.join(_audiences(claims))}'"))
    return match


def _check_propagated(tenant: Tenant, credential: Credential) -> None:
    if credential.effective_at <= time.time():
        return
    quirks = tenant.conditions.quirks
    first_replica_at = credential.effective_at - tenant.conditions.propagation_delay * (1 - quirks.flaps_start)
    flaps = quirks.propagation_flaps and first_replica_at <= time.time()
    credential.last_replica_had_it = flaps and not credential.last_replica_had_it
    if not credential.last_replica_had_it:
        raise aadsts(quirks.propagating_credential_code, _no_match(""))


def _refuse_now_and_then(tenant: Tenant, credential: Credential) -> None:
    every = tenant.conditions.stray_refusal_every
    if every and credential.effective_at <= time.time():
        credential.exchanges += 1
        if credential.exchanges % every == 0:
            raise aadsts(700213, _no_match(f" subject '{credential.subject}'"))


def _issuer_key(tenant: Tenant, issuer: str) -> rsa.RSAPublicKey:
    if issuer == CI_ISSUER:
        return tenant.tokens.key.public_key()
    for cluster in tenant.clusters.values():
        if cluster.oidc and cluster.plane.issuer == issuer:
            return cluster.plane.signing_key.public_key()
    raise aadsts(90061, f"The request to the external OIDC endpoint '{issuer}' failed.")


def _check_signature(assertion: str, keys: Iterable[rsa.RSAPublicKey]) -> None:
    for key in keys:
        try:
            jwt.decode(assertion, key, ["RS256", "PS256"], leeway=5, options={"verify_aud": False, "require": ["exp"]})
        except (jwt.ExpiredSignatureError, jwt.ImmatureSignatureError) as error:
            raise aadsts(700024, "The client assertion is not within its valid time range.") from error
        except jwt.InvalidTokenError:
            continue
        return
    raise aadsts(700027, "The client assertion failed signature validation.")
