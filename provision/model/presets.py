"""The GitOps tools that decrypt with SOPS, and how to know their Deployments."""

from dataclasses import dataclass

from provision.model.ids import AccountName


@dataclass(frozen=True)
class Preset:
    name: str
    title: str
    usual_account: AccountName
    usual_deployment: str
    # A query for the Deployment that decrypts, in whatever namespace and under whatever release name.
    selector: tuple[str, str]


ARGOCD = Preset(
    "argocd",
    "Argo CD's repo-server",
    AccountName("argocd", "argocd-repo-server"),
    "argocd-repo-server",
    ("labelSelector", "app.kubernetes.io/component=repo-server,app.kubernetes.io/part-of=argocd"),
)
FLUX = Preset(
    "flux",
    "Flux's kustomize-controller",
    AccountName("flux-system", "kustomize-controller"),
    "kustomize-controller",
    ("fieldSelector", "metadata.name=kustomize-controller"),
)
PRESETS = {preset.name: preset for preset in (ARGOCD, FLUX)}
