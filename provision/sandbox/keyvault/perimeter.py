"""A network security perimeter around a vault. Every client of the sandbox stands outside it."""

from provision.sandbox.keyvault.state import Vault
from provision.sandbox.transport.messages import Refusal


def check_perimeter(vault: Vault) -> None:
    if (vault.properties.get("publicNetworkAccess") or "").lower() == "securedbyperimeter":
        message = "The request was forbidden by the vault's network security perimeter."
        raise Refusal(403, "Forbidden", message, inner="ForbiddenByNsp")
