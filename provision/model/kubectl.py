"""kubectl commands that are printed for a person to run."""

import json
from typing import Any

from provision.model.commands import command
from provision.model.estate import Estate
from provision.model.objects import USE_LABEL
from provision.model.pods import ROLLING_KINDS, Runner


def kubectl(estate: Estate, namespace: str, *words: object) -> str:
    context = ("--context", estate.kube_context) if estate.kube_context else ()
    return command("kubectl", *context, "-n", namespace, *words)


def patch_template(estate: Estate, runner: Runner, template: dict[str, Any]) -> tuple[str, ...]:
    """Empty for a pod that has no controller, or one of another kind."""
    patch: dict[str, Any] = {"spec": {"template": template}}
    if runner.kind == "cronjob":
        patch = {"spec": {"jobTemplate": patch}}
    elif runner.kind not in ROLLING_KINDS:
        return ()
    text = json.dumps(patch, separators=(",", ":"))
    return (kubectl(estate, runner.account.namespace, "patch", runner.kind, runner.name, "-p", text),)


def label_pods(estate: Estate, runner: Runner) -> tuple[str, ...]:
    return patch_template(estate, runner, {"metadata": {"labels": {USE_LABEL: "true"}}})


def set_variables(estate: Estate, runner: Runner, container: str, *changes: str) -> tuple[str, ...]:
    """Each change is NAME=VALUE, or NAME- to remove it."""
    return (
        kubectl(estate, runner.account.namespace, "set", "env", runner.kind, runner.name, "-c", container, *changes),
    )


def restart(estate: Estate, runner: Runner) -> tuple[str, ...]:
    """Empty for any other owner: deleting an operator's pods could take a database down."""
    words = ("rollout", "restart", runner.kind, runner.name)
    return (kubectl(estate, runner.account.namespace, *words),) if runner.kind in ROLLING_KINDS else ()
