"""What someone who typed an unknown key may have meant."""

import re
from functools import lru_cache

from provision.model.problems import near_names
from provision.model.spec_file.fields import CLUSTER, EXTENSION, TOP, WORKLOAD, Field

_SECTIONS = (TOP, WORKLOAD, CLUSTER)
# Meant as one of our keys, but too far from it in spelling to be found.
_SYNONYMS = {
    "account": "service_account",
    "sa": "service_account",
    "keyvault": "vault",
    "region": "location",
    "group": "resource_group",
    "rg": "resource_group",
    "clustername": "name",
    "keyname": "key",
    "labels": "tags",
}
_FLAGS_ONLY = (
    *("auth", "azurerm-version", "check", "code-only", "defer-grants", "dry-run", "engine", "json"),
    *("kube-context", "no-cluster", "plan", "rebind", "recover", "timeout", "yes"),
)


@lru_cache(maxsize=1024)  # a key in an anchor is met at every alias
def hint(key: str, section: Field) -> tuple[str | None, str]:
    """The key of `section` that was probably meant, if any, and the next step."""
    typed = _fold(key)
    if key.startswith(EXTENSION):
        return None, f"Move it: {EXTENSION} keys belong {TOP.where}."
    if re.search(r":\S|=", key):
        return re.split("[:=]", key)[0], "Write a colon and a space between a key and its value."
    if typed == "purgeprotection":
        return None, f"Purge protection is on unless `no_purge_protection: true` stands {WORKLOAD.where}."
    if section is WORKLOAD and typed in ("name", "namespace"):
        return "service_account", "Write the account as `service_account: NAMESPACE/NAME`."
    if flag := next((flag for flag in _FLAGS_ONLY if _fold(flag) == typed), None):
        return None, f"Pass it as the flag --{flag}: it is about one run."
    homes = {_fold(name): (name, home) for home in _SECTIONS for name in home.keys}
    typed = _fold(_SYNONYMS.get(typed, typed))
    # A key of another section, spelt right, beats one of this section that is only near.
    found = [typed] if typed in homes else near_names(typed, map(_fold, section.keys)) or near_names(typed, homes)
    if not found:
        return None, f"Use one of {', '.join(section.keys)}."
    name, home = homes[found[0]]
    if home is section:
        return name, f"Did you mean `{name}`?"
    return None, f"Move it: `{name}` belongs {home.where}."


def _fold(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()
