"""Decides from the environment how to sign in. Nothing is tried in turn: one way is chosen, or the run stops."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from provision.model.problems import BadInput, Problem

# Per family of variables and way of signing in, the variables that can hold the proof. The first one set is used.
_PROOFS: dict[str, dict[str, tuple[str, ...]]] = {
    "AZURE": {
        "secret": ("AZURE_CLIENT_SECRET",),
        "certificate": ("AZURE_CLIENT_CERTIFICATE_PATH",),
        "oidc": ("AZURE_FEDERATED_TOKEN_FILE",),
    },
    "ARM": {
        "secret": ("ARM_CLIENT_SECRET",),
        "certificate": ("ARM_CLIENT_CERTIFICATE_PATH", "ARM_CLIENT_CERTIFICATE"),
        "oidc": ("ARM_OIDC_TOKEN", "ARM_OIDC_TOKEN_FILE_PATH", "ARM_OIDC_REQUEST_TOKEN"),
    },
}
GITHUB_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
TOKEN_REQUEST_URLS = {"ARM_OIDC_REQUEST_TOKEN": "ARM_OIDC_REQUEST_URL", GITHUB_TOKEN: "ACTIONS_ID_TOKEN_REQUEST_URL"}
HOW_TO_SIGN_IN = (
    "Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET (or Terraform's ARM_* variables)."
)
_USE_CLI = "or pass --auth cli to use the Azure CLI's sign-in."


@dataclass(frozen=True)
class SignInSettings:
    method: str
    family: str = ""
    proof: str = ""  # the name of a variable, never its value
    warnings: tuple[Problem, ...] = field(default=(), compare=False)

    def describe(self) -> str:
        if self.method in ("cli", "managed-identity"):
            return "Azure CLI" if self.method == "cli" else "managed identity"
        return f"{'OIDC token' if self.method == 'oidc' else f'client {self.method}'} from {self.proof}"


def choose_sign_in(environment: Mapping[str, str], method: str = "auto") -> SignInSettings:
    if method in ("cli", "managed-identity"):
        return SignInSettings(method)
    half_set: list[Problem] = []
    for family in _PROOFS:
        outcome = _read_family(environment, family, method)
        if isinstance(outcome, SignInSettings):
            return SignInSettings(outcome.method, family, outcome.proof, tuple(half_set))
        if outcome:
            half_set.append(outcome)
    # Falling back to the CLI here would act on production as someone the user did not mean.
    if half_set:
        raise BadInput(*half_set)
    if method != "auto":
        choices = " or ".join(proofs[method][0] for proofs in _PROOFS.values())
        next_step = f"Set {choices}, with the CLIENT_ID and TENANT_ID of the same prefix."
        raise BadInput(Problem("sign-in", "sign-in", f"--auth {method} finds none of its variables set.", next_step))
    return SignInSettings("cli")


def _read_family(environment: Mapping[str, str], family: str, method: str) -> SignInSettings | Problem | None:
    client, tenant = f"{family}_CLIENT_ID", f"{family}_TENANT_ID"
    proofs = [(way, name) for way, names in _PROOFS[family].items() for name in names if method in ("auto", way)]
    # GitHub sets its variables in every job that may request a token, so alone they mean nothing.
    from_github = [("oidc", GITHUB_TOKEN)] if method in ("auto", "oidc") and environment.get(client) else []
    way, proof = next(((way, name) for way, name in proofs + from_github if environment.get(name)), ("", ""))
    if not proof:
        if not environment.get(client):
            return None
        cause = f"{client} is set, but nothing to sign in with: {', '.join(name for _, name in proofs)}."
        return Problem("sign-in-half-set", "sign-in", cause, f"Set one of those, unset {client}, {_USE_CLI}")
    needed = (client, tenant, *([TOKEN_REQUEST_URLS[proof]] if proof in TOKEN_REQUEST_URLS else []))
    if missing := " and ".join(name for name in needed if not environment.get(name)):
        cause = f"{proof} is set, but not {missing}."
        return Problem("sign-in-half-set", "sign-in", cause, f"Set {missing}, unset {proof}, {_USE_CLI}")
    return SignInSettings(way, family, proof)
