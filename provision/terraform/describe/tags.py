"""Tags, which identities, vaults and keys share."""

import unicodedata
from collections.abc import Mapping

from provision.terraform.resource import Body


def add_tags(body: Body, tags: Mapping[str, str]) -> None:
    writable = {name: value for name, value in tags.items() if _is_writable(name, value)}
    distinct = {unicodedata.normalize("NFC", name): (name, value) for name, value in sorted(writable.items())}
    body.optional("tags", dict(sorted(distinct.values())))
    if len(writable) < len(tags):
        body.ignored["tags"] = "A live tag has a name or a length that the provider cannot handle."
    elif len(distinct) < len(writable):
        body.ignored["tags"] = "Two tag names differ only in their Unicode form, which Terraform cannot tell apart."


def _is_writable(name: str, value: str) -> bool:
    # The provider counts bytes where Azure counts characters, and takes these endings for its own bookkeeping.
    return len(name.encode()) <= 512 and len(value.encode()) <= 256 and not f".{name}".endswith((".#", ".%"))
