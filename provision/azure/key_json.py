"""A key, from the JSON of ARM or of its vault."""

import base64
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from provision.model.objects import Key, ReleasePolicy, RotationPolicy, Vault


def from_arm(vault: Vault, body: Mapping[str, Any]) -> Key:
    properties = body["properties"]
    return Key(
        **_common(vault, properties["keyUriWithVersion"], properties.get("attributes") or {}),
        type=properties["kty"],
        operations=tuple(properties.get("keyOps") or ()),
        size=properties.get("keySize"),
        curve=properties.get("curveName"),
    )


def from_vault(vault: Vault, bundle: Mapping[str, Any]) -> Key:
    material, release = bundle["key"], bundle.get("release_policy") or {}
    rules = from_base64url(release["data"]).decode() if release.get("data") else None
    return Key(
        **_common(vault, material["kid"], bundle.get("attributes") or {}),
        type=material["kty"],
        operations=tuple(material.get("key_ops") or ()),
        size=len(from_base64url(material["n"])) * 8 if material.get("n") else None,
        curve=material.get("crv"),
        tags=bundle.get("tags") or {},
        release_policy=ReleasePolicy(rules, bool(release.get("immutable"))) if rules else None,
        backs_certificate=bool(bundle.get("managed")),
    )


def rotation(policy: Mapping[str, Any]) -> RotationPolicy:
    triggers = {
        entry["action"]["type"].lower(): entry.get("trigger") or {} for entry in policy.get("lifetimeActions") or ()
    }
    notify, rotate = triggers.get("notify", {}), triggers.get("rotate", {})
    expiry = (policy.get("attributes") or {}).get("expiryTime") or None
    return RotationPolicy(
        expire_after=expiry,
        # Every key reports a default notification, which means nothing without an expiry.
        notify_before_expiry=notify.get("timeBeforeExpiry") if expiry else None,
        rotate_after_creation=rotate.get("timeAfterCreate"),
        rotate_before_expiry=rotate.get("timeBeforeExpiry"),
    )


def from_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(f"{text}==")


def from_epoch(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _common(vault: Vault, url: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    # The URL is built anew, since ARM's may carry a port.
    name, version = url.split("/")[-2:]
    return {
        "id": vault.id.child("keys", name),
        "url": f"{vault.url}/keys/{name}/{version}",
        "enabled": attributes.get("enabled") is not False,
        "not_before": from_epoch(attributes.get("nbf")),
        "expires": from_epoch(attributes.get("exp")),
    }
