"""The hosts of an Azure cloud."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cloud:
    arm_host: str
    login_host: str
    vault_suffix: str

    @property
    def arm_scope(self) -> str:
        return f"https://{self.arm_host}/.default"

    def vault_url(self, name: str) -> str:
        return f"https://{name.lower()}.{self.vault_suffix}"


PUBLIC = Cloud("management.azure.com", "login.microsoftonline.com", "vault.azure.net")
