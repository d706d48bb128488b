"""Tags, which identities, vaults and keys share."""

import unicodedata
from collections.abc import Mapping

from provision.terraform.resource import Body


def add_tags(body: Body, tags: Mapping[str, str]) -> None:
    # The provider counts bytes where Azure counts characters.
    writable = {name: value for name, value in tags.items() if len(name.encode()) <= 512 and len(value.encode()) <= 256}
    distinct = {unicodedata.normalize("NFC", name): (name, value) for name, value in sorted(writable.items())}
    body.optional("tags", dict(sorted(distinct.values())))
    if len(writable) < len(tags):
        body.ignored["tags"] = "A tag has more bytes than the provider accepts."
    elif len(distinct) < len(writable):
        body.ignored["tags"] = "Two tag names differ only in their Unicode form, which Terraform cannot tell apart."
