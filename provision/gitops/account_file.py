"""The manifest, patch or Helm values that keep an account's annotations in git."""

from pathlib import Path
from typing import Any

from provision.gitops.git_file import GitFile, Purpose
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import USE_LABEL, Account, Identity, account_annotations, account_manifest


def path_for(folder: Path, name: AccountName, suffix: str = "") -> Path:
    return folder / name.namespace / f"{name.name}{suffix}.yaml"


def folder_of_cluster(folder: Path, cluster: ResourceId) -> Path:
    """For a cluster that cannot share another's files. The underscore is in no namespace's name."""
    return folder / f"{cluster.group}_{cluster.name}".lower()


def account_file(
    folder: Path, name: AccountName, account: Account | None, identity: Identity, *, new: bool = False
) -> GitFile:
    """`account` is None where the cluster was not read. Then only one that is meant to be `new` is written whole."""
    path, annotations = path_for(folder, name), account_annotations(identity)
    if account is None and new:
        advice = "Commit this, or apply it with `kubectl apply -f`."
        return GitFile(Purpose.MANIFEST, path, advice, account_manifest(name, identity))
    if account and account.manager == "Helm":
        values = {"serviceAccount": {"annotations": annotations}, "podLabels": {USE_LABEL: "true"}}
        advice = "Merge this into the release's values. A chart may keep these keys under a component."
        return GitFile(Purpose.VALUES, path_for(folder, name, ".values"), advice, values)
    if account is None or account.manager:
        return account_patch(folder, name, identity)

    own = {key: value for key, value in account.annotations.items() if not key.startswith("kubectl.kubernetes.io/")}
    document = _account(name, dict(sorted((own | annotations).items())))
    if account.labels:
        document["metadata"]["labels"] = dict(sorted(account.labels.items()))
    if account.automount is not None:
        document["automountServiceAccountToken"] = account.automount
    if account.pull_secrets:
        document["imagePullSecrets"] = [{"name": secret} for secret in account.pull_secrets]
    advice = "Commit this, so that the account comes back with a rebuilt cluster."
    return GitFile(Purpose.MANIFEST, path, advice, document)


def account_patch(folder: Path, name: AccountName, identity: Identity) -> GitFile:
    advice = "A patch: merge it into the manifest that this account comes from."
    return GitFile(Purpose.ACCOUNT_PATCH, path_for(folder, name), advice, _account(name, account_annotations(identity)))


def _account(name: AccountName, annotations: dict[str, str]) -> dict[str, Any]:
    metadata = {"name": name.name, "namespace": name.namespace, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
