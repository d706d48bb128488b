"""Encrypting and decrypting with a key, as sops does."""

import base64
from typing import Any

from azure.core.credentials import TokenCredential
from azure.core.rest import HttpRequest
from azure.keyvault.keys import KeyClient
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from provision.azure.connection import Connection, refusals
from provision.azure.keys import DATA_PLANE_API_VERSION, key_client
from provision.model.objects import Key

_ALGORITHM = "RSA-OAEP-256"


class Cryptography:
    """Each call acts as `who`, or else as the caller, and raises Refusal."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def encrypt_locally(self, key: Key, value: bytes, who: TokenCredential | None = None) -> bytes:
        """With the public half, which also works for a key that has expired or only decrypts."""
        with refusals("Key Vault"):
            material: Any = self._client(key, who).get_key(key.id.name, key.version).key
        public = rsa.RSAPublicNumbers(int.from_bytes(material.e), int.from_bytes(material.n)).public_key()
        return public.encrypt(value, padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None))

    def encrypt(self, key: Key, value: bytes, who: TokenCredential | None = None) -> bytes:
        return self._use(key, "encrypt", value, who)

    def decrypt(self, key: Key, value: bytes, who: TokenCredential) -> bytes:
        return self._use(key, "decrypt", value, who)

    def _use(self, key: Key, operation: str, value: bytes, who: TokenCredential | None) -> bytes:
        # CryptographyClient would first try to read the key, which sops does not, and which a workload may not.
        body = {"alg": _ALGORITHM, "value": base64.urlsafe_b64encode(value).rstrip(b"=").decode()}
        request = HttpRequest("POST", f"{key.url}/{operation}?api-version={DATA_PLANE_API_VERSION}", json=body)
        with refusals("Key Vault"):
            reply = self._client(key, who).send_request(request)
            reply.raise_for_status()
        return base64.urlsafe_b64decode(reply.json()["value"] + "==")

    def _client(self, key: Key, who: TokenCredential | None) -> KeyClient:
        return key_client(self._connection, key.url.partition("/keys/")[0], who)
