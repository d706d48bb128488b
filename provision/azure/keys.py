"""Keys, on both planes: ARM shows them to whoever may read the vault, and only the vault shows them in full."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from azure.core.credentials import TokenCredential
from azure.core.exceptions import HttpResponseError
from azure.keyvault.keys import KeyClient, KeyRotationPolicy, KeyVaultKey
from azure.mgmt.keyvault import KeyVaultManagementClient

from provision.azure import vaults
from provision.azure.connection import SEND_ONCE, Connection, read, refusals
from provision.model.estate import SeenKey
from provision.model.ids import ResourceId
from provision.model.objects import Absent, Key, ReleasePolicy, RotationPolicy, SoftDeleted, Unreadable, Vault
from provision.model.refusal import Refusal

T = TypeVar("T")

DATA_PLANE_API_VERSION = "7.6"
NEW_KEY = {"kty": "RSA", "keySize": 2048, "keyOps": ["encrypt", "decrypt"]}


class Keys:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, vault: Vault, name: str) -> SeenKey:
        summary = self.summary(vault, name)
        if isinstance(summary, Absent):
            deleted = self._ask_vault(vault, lambda client: client.get_deleted_key(name))
            if isinstance(deleted, Absent | Unreadable):
                return summary
            return SoftDeleted(vault.id.child("keys", name), purge_date=deleted.scheduled_purge_date)
        full = self.in_full(vault, name)
        return full if isinstance(full, Key) else _sealed(summary, full)

    def get_listed(self, vault: Vault, name: str) -> SeenKey:
        """For a key that is known to exist, where asking the vault first usually saves a request."""
        full = self.in_full(vault, name)
        return full if isinstance(full, Key) else _sealed(self.summary(vault, name), full)

    def summary(self, vault: Vault, name: str) -> Key | Absent | Unreadable:
        return read(lambda: _from_arm(vault, self._arm(vault.id).get(vault.id.group, vault.id.name, name)))

    def version(self, vault: Vault, name: str, version: str) -> Key | Absent | Unreadable:
        arm = self._arm(vault.id)
        return read(lambda: _from_arm(vault, arm.get_version(vault.id.group, vault.id.name, name, version)))

    def in_full(self, vault: Vault, name: str) -> Key | Absent | Unreadable:
        """Makes the two reads that Terraform makes, so a key that is not sealed is one the caller can plan."""
        bundle = self._ask_vault(vault, lambda client: client.get_key(name))
        if isinstance(bundle, Absent | Unreadable):
            return bundle
        key = _from_vault(vault, bundle)
        policy = self._ask_vault(vault, lambda client: client.get_key_rotation_policy(name))
        if isinstance(policy, Unreadable):
            return replace(key, sealed=policy)
        return key if isinstance(policy, Absent) else replace(key, rotation=_rotation(policy))

    def names(self, vault: ResourceId) -> tuple[str, ...] | Absent | Unreadable:
        return read(lambda: tuple(sorted(key.name for key in self._arm(vault).list(vault.group, vault.name))))

    def create(self, key: ResourceId, tags: Mapping[str, str]) -> None:
        """ARM creates a key only if it is absent; the vault's own call would add a version."""
        vault = key.parent
        body = {"properties": NEW_KEY, "tags": dict(tags)}
        with refusals():
            self._arm(vault).create_if_not_exist(vault.group, vault.name, key.name, body, **SEND_ONCE)

    def recover(self, vault: Vault, name: str) -> None:
        with refusals("Key Vault"):
            with_renewal(self._connection, lambda: self._client(vault).begin_recover_deleted_key(name, **SEND_ONCE))

    def _ask_vault(self, vault: Vault, request: Callable[[KeyClient], T]) -> T | Absent | Unreadable:
        try:
            return read(lambda: with_renewal(self._connection, lambda: request(self._client(vault))), "Key Vault")
        except Refusal as refusal:
            # A private or brand-new vault does not resolve, and one in another tenant refuses the token.
            if refusal.status in (None, 401):
                return Unreadable(refusal.message, "permission" if refusal.status else "unreachable")
            raise

    def _client(self, vault: Vault) -> KeyClient:
        return key_client(self._connection, vault.url)

    def _arm(self, vault: ResourceId) -> Any:
        return self._connection.arm_client(KeyVaultManagementClient, vault.subscription, vaults.API_VERSION).keys


def with_renewal(connection: Connection, request: Callable[[], T]) -> T:
    """A token can expire early, and the vault's client would only send it again."""
    started = time.monotonic()
    try:
        return request()
    except HttpResponseError as error:
        if error.status_code != 401:
            raise
    connection.sign_in.drop_tokens_from_before(started)
    return request()


def key_client(connection: Connection, vault_url: str, who: TokenCredential | None = None) -> KeyClient:
    """Acts as the caller unless `who` is given."""
    credential = who or connection.sign_in
    return KeyClient(
        vault_url,
        credential,
        api_version=DATA_PLANE_API_VERSION,
        transport=connection.transport,
        retry_connect=1,
        retry_backoff_factor=0.4,
        permit_redirects=False,
    )


def _sealed(summary: Key | Absent | Unreadable, refused: Absent | Unreadable) -> SeenKey:
    if not isinstance(summary, Key):
        return summary if isinstance(summary, Absent) else refused
    lagging = Unreadable("The vault does not show the key yet.", "unreachable")
    return replace(summary, sealed=refused if isinstance(refused, Unreadable) else lagging)


def _from_arm(vault: Vault, model: Any) -> Key:
    body = model.as_dict()
    properties = body["properties"]
    attributes = properties.get("attributes") or {}
    # ARM's own URL may carry a port.
    name, version = properties["keyUriWithVersion"].split("/")[-2:]
    return Key(
        id=vault.id.child("keys", name),
        url=f"{vault.url}/keys/{name}/{version}",
        type=properties["kty"],
        operations=tuple(properties.get("keyOps") or ()),
        size=properties.get("keySize"),
        curve=properties.get("curveName"),
        enabled=attributes.get("enabled", True),
        not_before=_from_epoch(attributes.get("nbf")),
        expires=_from_epoch(attributes.get("exp")),
    )


def _from_vault(vault: Vault, bundle: KeyVaultKey) -> Key:
    material: Any = bundle.key
    properties = bundle.properties
    release = properties.release_policy
    return Key(
        id=vault.id.child("keys", bundle.name),
        url=f"{vault.url}/keys/{bundle.name}/{properties.version}",
        type=_plain(bundle.key_type),
        operations=tuple(map(_plain, bundle.key_operations or ())),
        size=len(material.n) * 8 if material.n else None,
        curve=_plain(material.crv) if material.crv else None,
        enabled=properties.enabled is not False,
        not_before=properties.not_before,
        expires=properties.expires_on,
        tags=properties.tags or {},
        release_policy=ReleasePolicy(release.encoded_policy.decode(), bool(release.immutable)) if release else None,
        backs_certificate=bool(properties.managed),
    )


def _rotation(policy: KeyRotationPolicy) -> RotationPolicy:
    actions = {_plain(action.action).lower(): action for action in policy.lifetime_actions}
    notify, rotate = actions.get("notify"), actions.get("rotate")
    return RotationPolicy(
        expire_after=policy.expires_in or None,
        # Every key reports a default notification, which means nothing without an expiry.
        notify_before_expiry=notify.time_before_expiry if notify and policy.expires_in else None,
        rotate_after_creation=rotate.time_after_create if rotate else None,
        rotate_before_expiry=rotate.time_before_expiry if rotate else None,
    )


def _plain(member: object) -> str:
    return str(getattr(member, "value", member))


def _from_epoch(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
