"""Why one object could not be read, where the role Reader is not the cure. Pure."""

from collections.abc import Iterable, Iterator

from provision.model import commands
from provision.model.estate import Estate
from provision.model.ids import ResourceId
from provision.model.objects import Unreadable
from provision.model.problems import Problem
from provision.model.refusal import Faulty
from provision.model.spec import Target
from provision.reconcile.explain import explain

REACH_THE_VAULT = "Run this from a network that the vault admits."


def explain_obstacle(estate: Estate, subject: str, about: ResourceId, seen: Unreadable) -> Problem | None:
    """None where ARM itself refused the caller, which `explain.unreadable` covers."""
    if isinstance(seen, Faulty):
        if seen.refusal.is_region_without_credentials:
            return credentials_unsupported(subject, seen.message)
        return explain(subject, seen.refusal)
    if seen.obstacle == "firewall":
        return Problem("firewall", subject, f"The vault does not admit this network: {seen.message}", REACH_THE_VAULT)
    if seen.obstacle == "vault" and (vault := estate.vault(about.top)):
        cause = f"Vault {vault.id.name} does not let you read its keys, so the key may well exist: {seen.message}"
        next_step = "A new grant can take ten minutes to work. If you have none, ask an administrator to run:"
        grant = commands.let_plan_keys(estate.caller.principal, vault)
        return Problem("unreadable", subject, cause, next_step, (grant,))
    return None


def credentials_unsupported(subject: str, answer: str) -> Problem:
    cause = f"The identity's region does not offer federated credentials. {answer}"
    next_step = "Use an identity in another region: pass --identity with a new name, --location and --rebind."
    return Problem("credentials-unsupported", subject, cause, next_step)


def obstacles_to(estate: Estate, targets: Iterable[Target]) -> Iterator[Problem]:
    """For the objects that the workloads name. Any other object may be as odd as it likes."""
    for target in targets:
        reads: list[tuple[str, ResourceId, object]] = [
            ("identity", target.identity, estate.identities.get(target.identity)),
            ("the credentials of identity", target.identity, estate.credentials.get(target.identity)),
        ]
        if target.vault and target.key:
            reads.append(("vault", target.vault, estate.vaults.get(target.vault)))
            reads.append(("key", target.key, estate.keys.get(target.key)))
        for kind, about, seen in reads:
            if isinstance(seen, Unreadable) and (
                found := explain_obstacle(estate, f"{kind} {about.name}", about, seen)
            ):
                yield found
