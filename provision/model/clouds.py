"""Azure's clouds: their hosts, and what other tools call them."""

from dataclasses import dataclass

from provision.model import names
from provision.model.objects import TOKEN_EXCHANGE_AUDIENCE


@dataclass(frozen=True)
class Cloud:
    arm_host: str
    login_host: str
    vault_suffix: str
    # Some clients ask for this one there. Which of the two AKS gives a pod is not documented.
    own_audience: str = TOKEN_EXCHANGE_AUDIENCE

    @property
    def arm_scope(self) -> str:
        return f"https://{self.arm_host}/.default"

    @property
    def vault_scope(self) -> str:
        return f"https://{self.vault_suffix}/.default"

    def vault_url(self, name: str) -> str:
        return f"https://{name.lower()}.{self.vault_suffix}"

    def vault_at(self, host: str) -> str | None:
        """The vault's name, if the host is one of this cloud's vaults."""
        name, _, suffix = host.lower().partition(".")
        return name if suffix == self.vault_suffix and names.VAULT.accepts(name) else None


PUBLIC = Cloud("management.azure.com", "login.microsoftonline.com", "vault.azure.net")
