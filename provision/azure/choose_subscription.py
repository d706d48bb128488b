"""Decides on the subscription, where none was given on the command line."""

import shutil
import subprocess
from collections.abc import Mapping

from provision.azure.sign_in_settings import HOW_TO_SIGN_IN, SignInSettings
from provision.model.ids import is_guid
from provision.model.problems import BadInput, Failure, Problem


def choose_subscription(environment: Mapping[str, str], settings: SignInSettings) -> str:
    for variable in ("AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID"):
        if value := environment.get(variable, "").strip():
            if not is_guid(value):
                cause = f"{value!r} is not a subscription ID."
                raise BadInput(Problem("invalid-input", variable, cause, "`az account list` shows the IDs."))
            return value.lower()
    az = shutil.which("az")
    if az:
        query = [az, "account", "show", "--query", "id", "--output", "tsv"]
        current = subprocess.run(query, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.strip()
        if is_guid(current):
            return current.lower()
    state = "is not signed in" if az else "is not installed"
    if settings.method == "cli":
        cause = f"No AZURE_* or ARM_* credentials are set, and the Azure CLI {state}."
        raise Failure(Problem("sign-in", "sign-in", cause, HOW_TO_SIGN_IN))
    cause = f"None is named, and the Azure CLI {state}."
    raise BadInput(Problem("invalid-input", "subscription", cause, "Pass --subscription or set AZURE_SUBSCRIPTION_ID."))
