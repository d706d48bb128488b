"""Signing and checking access tokens."""

import itertools
import time
from collections.abc import Collection

import jwt

from provision.sandbox.formats import Json
from provision.sandbox.rsa_keys import new_rsa_key


class BadToken(Exception):
    """The token is not one that Entra signed."""


class ExpiredToken(BadToken):
    pass


class WrongAudience(BadToken):
    pass


class TokenService:
    def __init__(self, tenant_id: str) -> None:
        self._tenant_id = tenant_id
        self._serials = itertools.count(1)
        self._expired_through = 0
        self.key = new_rsa_key()

    def issue(self, audience: str, object_id: str, client_id: str, lifetime: int, **claims: str) -> str:
        now = int(time.time())
        payload = {
            "aud": audience,
            "iss": f"https://sts.windows.net/{self._tenant_id}/",
            "iat": now,
            "nbf": now,
            "exp": now + lifetime,
            "appid": client_id,
            "idtyp": "app",
            "oid": object_id,
            "sub": object_id,
            "tid": self._tenant_id,
            "uti": str(next(self._serials)),
            "ver": "1.0",
            **claims,
        }
        return jwt.encode(payload, self.key, "RS256", headers={"kid": "sandbox"})

    def expire_all(self) -> None:
        self._expired_through = next(self._serials)

    def verify(self, token: str, audiences: Collection[str]) -> Json:
        try:
            claims: Json = jwt.decode(
                token, self.key.public_key(), ["RS256"], options={"verify_aud": False, "require": ["oid", "uti"]}
            )
        except jwt.ExpiredSignatureError as error:
            raise ExpiredToken("The access token has expired.") from error
        except jwt.InvalidTokenError as error:
            raise BadToken("The access token is invalid.") from error
        if int(claims["uti"]) <= self._expired_through:
            raise ExpiredToken("The access token has expired.")
        if claims["aud"].rstrip("/") not in audiences:
            raise WrongAudience(f"The access token was issued for the wrong audience '{claims['aud']}'.")
        return claims
