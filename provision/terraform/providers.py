"""The provider blocks, locals and version constraints that new resources need and a root does not have yet."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from provision.model.objects import AKS_SERVER_ID, ApiServer, Cluster
from provision.model.problems import Problem
from provision.terraform.dialects import KUBERNETES_CONSTRAINT, Dialect
from provision.terraform.hcl import Attribute, Block, Expression, Heredoc, Item, render_inline
from provision.terraform.labels import Names, slug
from provision.terraform.resource import Resource
from provision.terraform.root import RootModule

# No one `--login` serves both a pipeline and a laptop, and kubelogin ignores ARM_OIDC_*. `printf` is built into the
# shell, so the token never becomes an argument of a process.
_KUBELOGIN = f"""\
set -- get-token --server-id {AKS_SERVER_ID}
if [ -n "$ARM_CLIENT_SECRET$ARM_CLIENT_CERTIFICATE_PATH" ]; then
  exec kubelogin "$@" --login spn --use-azurerm-env-vars
fi
case "$ARM_USE_OIDC" in
  [Tt]* | 1) set -- "$@" --login workloadidentity ;;
  *) exec kubelogin "$@" --login azurecli ;;
esac
export AZURE_CLIENT_ID="$ARM_CLIENT_ID" AZURE_TENANT_ID="$ARM_TENANT_ID"
if [ -n "$ARM_OIDC_TOKEN$ARM_OIDC_TOKEN_FILE_PATH" ]; then
  unset ACTIONS_ID_TOKEN_REQUEST_TOKEN
  export AZURE_FEDERATED_TOKEN_FILE="$ARM_OIDC_TOKEN_FILE_PATH"
  [ -z "$ARM_OIDC_TOKEN" ] || AZURE_FEDERATED_TOKEN_FILE=/dev/stdin
elif [ -n "$ARM_OIDC_REQUEST_TOKEN" ]; then
  export ACTIONS_ID_TOKEN_REQUEST_TOKEN="$ARM_OIDC_REQUEST_TOKEN"
  export ACTIONS_ID_TOKEN_REQUEST_URL="$ARM_OIDC_REQUEST_URL"
fi
printf %s "$ARM_OIDC_TOKEN" | kubelogin "$@"
"""


@dataclass(frozen=True)
class ClusterAccess:
    cluster: Cluster
    api_server: ApiServer | None
    kube_context: str | None = None


class Providers:
    """Answers which provider a resource belongs to, and gathers the blocks for those that are missing."""

    def __init__(self, root: RootModule, dialect: Dialect, access: ClusterAccess) -> None:
        self._root = root
        self._dialect = dialect
        self._access = access
        self._name = slug(access.cluster.id.name)
        self._local_names = Names(root.locals)
        self._aliases = Names(str(block.get("alias")) for block in root.of_type("provider"))
        self._subscriptions = {
            address_of(block): self._subscription(block) for block in root.of_type("provider", "azurerm")
        }
        self._issuer: Expression | None = None
        self._new_locals: list[Item] = []
        self._new_azurerm: list[Block] = []
        self._new_kubernetes: list[Block] = []
        self.kubernetes = next(
            map(address_of, filter(self._is_for_cluster, root.of_type("provider", "kubernetes"))), None
        )

    def subscription_of(self, provider: str) -> str | None:
        return self._subscriptions.get(provider)

    def provider_for(self, resource: Resource) -> str:
        return self._azurerm(resource.subscription) if resource.subscription else self._kubernetes()

    def issuer(self, url: str) -> Expression:
        if self._issuer is None:
            # By value: after a rebuild the old local keeps serving the old credential.
            name = next((name for name, (_, local) in self._root.locals.items() if local.value == url), None)
            self._issuer = Expression(f"local.{name}") if name else self._add_local("issuer", url)
        return self._issuer

    def new_files(self, resources: Sequence[Resource], file_names: Names) -> dict[str, list[Block]]:
        files = {}
        required = self._missing_requirements(resources)
        if required and self._root.settings("required_providers"):
            # A module may have one such block, but an override file can add to it.
            name = file_names.file("versions").removesuffix(".tf")
            files[f"{name}_override.tf"] = [Block("terraform", body=[Block("required_providers", body=required)])]
        elif required:
            settings: list[Item] = [Attribute("required_version", ">= 1.5"), Block("required_providers", body=required)]
            comment = (
                ""
                if self._root.has_backend
                else "There is no backend yet: add one before the first apply, or the state stays in this folder."
            )
            files[file_names.file("versions")] = [Block("terraform", body=settings, comment=comment)]
        if self._new_azurerm:
            files[file_names.file("providers")] = self._new_azurerm
        comment = "Literals, because the cluster's data source would put its credentials into the state."
        cluster = [Block("locals", body=self._new_locals, comment=comment)] if self._new_locals else []
        if cluster or self._new_kubernetes:
            files[file_names.file(f"cluster-{self._name}")] = cluster + self._new_kubernetes
        return files

    def stale_locals(self) -> list[Problem]:
        """After a rebuild, the kubernetes provider still points at the old API server."""
        problems = []
        for what, live in self._endpoint().items():
            block, local = self._root.locals.get(f"{self._name}_{what}", (None, None))
            if block and local and isinstance(local.value, str) and local.value != live:
                cause = f"local.{local.name} is not that of cluster {self._access.cluster.id.name} as it is now."
                next_step = (
                    "If the cluster was rebuilt, set it as below. Another cluster of the same name needs its own --out."
                )
                line = f"{local.name} = {render_inline(live)}"
                problems.append(Problem("stale", f"{block.file}:{local.line}", cause, next_step, (line,)))
        return problems

    def _subscription(self, provider: Block) -> str | None:
        value = provider.get("subscription_id")
        if isinstance(value, str):
            return value.lower()
        # A default provider that takes it from elsewhere is run in the subscription that we were given.
        return None if provider.get("alias") else self._access.cluster.id.subscription

    def _is_for_cluster(self, provider: Block) -> bool:
        host, context = provider.get("host"), provider.get("config_context")
        if host == Expression(f"local.{self._name}_host") or context in (self._access.cluster.id.name, self._context):
            return True
        names_a_cluster = context is not None or (isinstance(host, Expression) and host.text.endswith("_host"))
        return not provider.get("alias") and not (names_a_cluster and provider.file in self._root.own_files)

    def _azurerm(self, subscription: str) -> str:
        home = self._access.cluster.id.subscription
        for needed in (*(() if "azurerm" in self._subscriptions else (home,)), subscription):
            if "azurerm" not in self._subscriptions or needed not in self._subscriptions.values():
                alias = self._aliases.label(f"subscription_{needed[:8]}") if "azurerm" in self._subscriptions else None
                self._new_azurerm.append(_azurerm_block(self._dialect, needed, alias))
                self._subscriptions[address_of(self._new_azurerm[-1])] = needed
        return next(address for address, served in self._subscriptions.items() if served == subscription)

    def _kubernetes(self) -> str:
        if self.kubernetes is None:
            taken = self._root.of_type("provider", "kubernetes")
            body: list[Item] = [Attribute("alias", self._aliases.label(self._name)), None] if taken else []
            body += self._entra_sign_in() if self._endpoint() else self._kubeconfig_sign_in()
            self._new_kubernetes.append(Block("provider", ("kubernetes",), body))
            self.kubernetes = address_of(self._new_kubernetes[-1])
        return self.kubernetes

    def _endpoint(self) -> dict[str, str]:
        server = self._access.api_server
        if server is None or not self._access.cluster.entra:
            return {}
        return {"host": server.host, "ca_certificate": base64.b64encode(server.ca_certificate.encode()).decode()}

    def _entra_sign_in(self) -> list[Item]:
        host, certificate = (self._add_local(what, value) for what, value in self._endpoint().items())
        plugin = [
            Attribute("api_version", "client.authentication.k8s.io/v1beta1"),
            Attribute("command", "sh"),
            Attribute("args", ["-c", Heredoc("SCRIPT", _KUBELOGIN)]),
        ]
        comment = (
            "Signs in as azurerm does: with an ARM_* secret or certificate, with OIDC, or else through the Azure CLI."
        )
        return [
            Attribute("host", host),
            Attribute("cluster_ca_certificate", Expression(f"base64decode({certificate.text})")),
            Block("exec", body=plugin, comment=comment),
        ]

    def _kubeconfig_sign_in(self) -> list[Item]:
        comment = "`az aks get-credentials` writes this context. Where the file is missing, KUBE_CONFIG_PATH names one."
        path = Expression('fileexists(pathexpand("~/.kube/config")) ? "~/.kube/config" : null')
        return [Attribute("config_path", path, comment), Attribute("config_context", self._context)]

    @property
    def _context(self) -> str:
        return self._access.kube_context or self._access.cluster.id.name

    def _add_local(self, what: str, value: str) -> Expression:
        name = self._local_names.label(f"{self._name}_{what}")
        self._new_locals.append(Attribute(name, value))
        return Expression(f"local.{name}")

    def _missing_requirements(self, resources: Sequence[Resource]) -> list[Item]:
        constraints = {"azurerm": self._dialect.constraint(resources), "kubernetes": KUBERNETES_CONSTRAINT}
        return [
            Attribute(provider, {"source": f"hashicorp/{provider}", "version": constraint})
            for provider, constraint in constraints.items()
            if any(resource.type.startswith(provider) for resource in resources)
            and not self._root.requirement(provider)
        ]


def address_of(provider: Block) -> str:
    alias = provider.get("alias")
    return f"{provider.labels[0]}.{alias}" if alias else provider.labels[0]


def _azurerm_block(dialect: Dialect, subscription: str, alias: str | None) -> Block:
    keep = Block(
        "key_vault",
        body=[Attribute("purge_soft_delete_on_destroy", False), Attribute("purge_soft_deleted_keys_on_destroy", False)],
        comment="Once a key is purged, nothing that was encrypted with it can be read again.",
    )
    why = "Everything here exists already, so no right to register resource providers is needed."
    body: list[Item] = [
        *([Attribute("alias", alias)] if alias else []),
        Attribute("subscription_id", subscription),
        Attribute("resource_provider_registrations", "none", why),
        Attribute("skip_provider_registration", True, why),
        Block("features", body=[keep]),
    ]
    return Block("provider", ("azurerm",), dialect.spell("provider", body))
