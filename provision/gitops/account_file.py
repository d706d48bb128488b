"""The manifest or Helm values that keep an account's annotations in git."""

import io
import re
from pathlib import PurePath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from provision.model.ids import AccountName
from provision.model.objects import USE_LABEL, Account, Identity, account_annotations, account_manifest

# Kubernetes and Helm read YAML 1.1, where these words are not text.
_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][a-z0-9./-]*", re.IGNORECASE)


def account_path(name: AccountName, account: Account | None) -> PurePath:
    helm = account is not None and account.manager == "Helm"
    return PurePath(name.namespace, f"{name.name}.values.yaml" if helm else f"{name.name}.yaml")


def account_file(name: AccountName, account: Account | None, identity: Identity, *, new: bool = False) -> str:
    """`account` is None where the cluster was not read. Then only one that is meant to be `new` is written whole."""
    if account is None and new:
        return _yaml("Commit this, or apply it with `kubectl apply -f`.", account_manifest(name, identity))
    annotations = account_annotations(identity)
    if account and account.manager == "Helm":
        values = {"serviceAccount": {"annotations": annotations}, "podLabels": {USE_LABEL: "true"}}
        return _yaml("Merge this into the release's values. A chart may keep these keys under a component.", values)

    metadata: dict[str, Any] = {"name": name.name, "namespace": name.namespace, "annotations": annotations}
    document: dict[str, Any] = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    if account is None or account.manager:
        return _yaml("A patch: merge it into the manifest that this account comes from.", document)
    own = {key: value for key, value in account.annotations.items() if not key.startswith("kubectl.kubernetes.io/")}
    metadata["annotations"] = dict(sorted((own | annotations).items()))
    if account.labels:
        metadata["labels"] = dict(sorted(account.labels.items()))
    if account.automount is not None:
        document["automountServiceAccountToken"] = account.automount
    if account.pull_secrets:
        document["imagePullSecrets"] = [{"name": secret} for secret in account.pull_secrets]
    return _yaml("Commit this, so that the account comes back with a rebuilt cluster.", document)


def _yaml(advice: str, document: Any) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 4096
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump(_quoted(document), text)
    return f"# Written by provision. {advice}\n{text.getvalue()}"


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_quoted(key): _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not _PLAIN.fullmatch(value) else value
