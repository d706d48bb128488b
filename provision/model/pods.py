"""Pods, and the Deployments and the like that make them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from provision.model.ids import AccountName
from provision.model.objects import USE_LABEL

ROLLING_KINDS = ("deployment", "statefulset", "daemonset")
POD_KINDS = ("pod", *ROLLING_KINDS, "cronjob")
CLIENT_ID_VARIABLE = "AZURE_CLIENT_ID"
TENANT_ID_VARIABLE = "AZURE_TENANT_ID"
TOKEN_FILE_VARIABLE = "AZURE_FEDERATED_TOKEN_FILE"


@dataclass(frozen=True)
class Container:
    name: str
    # The AZURE_* variables. Only the two IDs have their value here, and only where the manifest spells it out.
    variables: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def is_injected(self) -> bool:
        return TOKEN_FILE_VARIABLE in self.variables


@dataclass(frozen=True)
class Pod:
    """A running pod, or under the name of its controller the template for one."""

    kind: str  # as kubectl spells it: "pod", "deployment", ...
    name: str
    account: AccountName
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    containers: tuple[Container, ...] = ()
    # The controller's own, which its pods do not get.
    outer_labels: Mapping[str, str] = field(default_factory=dict)
    # Kind and name of what made a running pod.
    owner: tuple[str, str] | None = None

    @property
    def labelled(self) -> bool:
        return self.labels.get(USE_LABEL) == "true"


@dataclass(frozen=True)
class Runner:
    """A controller with its running pods, or a pod that has none. `template` is None where it was not read."""

    kind: str
    name: str
    account: AccountName
    template: Pod | None
    pods: tuple[Pod, ...]

    @property
    def labelled(self) -> bool:
        return self.template.labelled if self.template else all(pod.labelled for pod in self.pods)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def runners(pods_and_templates: Iterable[Pod]) -> list[Runner]:
    """In the middle of a change of account, one controller is a runner of both."""
    groups: dict[tuple[AccountName, str, str], list[Pod]] = {}
    for pod in pods_and_templates:
        groups.setdefault((pod.account, *(pod.owner or (pod.kind, pod.name))), []).append(pod)
    return [
        Runner(
            kind,
            name,
            account,
            next((pod for pod in group if pod.kind != "pod"), None),
            tuple(pod for pod in group if pod.kind == "pod"),
        )
        for (account, kind, name), group in sorted(groups.items())
    ]
