"""What there is to prove, for `doctor` and at the end of a bootstrap."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from provision.doctor.chain import Chain
from provision.doctor.findings import error
from provision.doctor.proof import Claim, Proof, Reached, not_possible, prove
from provision.doctor.translate import PROPAGATION
from provision.model import access
from provision.model.access import Answer, may
from provision.model.estate import Estate
from provision.model.objects import TENANT_ID_ANNOTATION, TOKEN_EXCHANGE_AUDIENCE, Absent
from provision.model.parallel import each
from provision.model.problems import Failure
from provision.model.spec import Target
from provision.reconcile.site import Site
from provision.reconcile.waiting import NotYet, Waiter

# Entra's replicas learn of a credential one by one, so a success can be followed by a failure.
_SUCCESSES_IN_A_ROW = 3


def prove_chains(site: Site, chains: Sequence[Chain]) -> list[Proof]:
    """Waits for nothing: a refusal that comes twice is the result."""
    claims = (claim for chain in chains for claim in _claims(chain))
    return each(lambda claim: claim if isinstance(claim, Proof) else _prove_twice(site, claim), claims)


def prove_targets(site: Site, estate: Estate, targets: Sequence[Target], waiter: Waiter) -> list[Proof]:
    """For chains that are known to be complete, so that a refusal may only be Azure's delay."""
    return each(partial(_prove_target, site, estate, waiter), targets)


def _prove_twice(site: Site, claim: Claim) -> Proof:
    """Entra refuses about one exchange in fifty on a credential that is old and correct."""
    proof = prove(site, claim)
    return prove(site, claim) if _may_pass(proof) else proof


def _may_pass(proof: Proof) -> bool:
    """Whether the refusal is one that a replica gives before it has heard of an identity, credential, grant or key."""
    refusal = proof.refusal
    return refusal is not None and (
        refusal.code in PROPAGATION or (refusal.service, refusal.status) == ("Key Vault", 404)
    )


def _claims(chain: Chain) -> Iterator[Claim | Proof]:
    estate, identity, name = chain.estate, chain.identity, chain.name
    if isinstance(estate.accounts.get(name), Absent):
        yield not_possible(name, "The account does not exist.", "Prove it once it does.")
        return
    # An application that sets its own client ID is taken to set that of the identity which trusts it.
    own = identity.client_id if identity and not chain.needs_annotation else None
    client_id = chain.client_id or own
    if client_id is None:
        subject, next_step = f"service account {name}", "Annotate the account."
        failed = error(
            "proof-sign-in", subject, "A pod has no client ID to sign in with.", "none", "a token", next_step
        )
        yield (
            Proof(name, None, Reached.NOTHING, failed)
            if chain.needs_annotation
            else not_possible(name, "Its client ID is not known.", next_step)
        )
        return
    tenant = (chain.account and chain.account.annotations.get(TENANT_ID_ANNOTATION)) or estate.caller.tenant_id
    claim = Claim(
        name,
        client_id,
        tenant,
        identity.principal_id if identity else None,
        None,
        chain.token_audience or TOKEN_EXCHANGE_AUDIENCE,
    )
    firm = [aim.key for aim in chain.aims if aim.key and aim.firm]
    for key_id in firm:
        why = f"There is no readable key {key_id.name} to decrypt with."
        yield (
            replace(claim, key=key)
            if (key := estate.key(key_id))
            else not_possible(name, why, "Prove it once there is.")
        )
    if not firm:
        reached = filter(None, (estate.key(aim.key) for aim in chain.aims if aim.key))
        yield replace(claim, key=next((key for key in reached if key.enabled and key.is_rsa), None))


def _prove_target(site: Site, estate: Estate, waiter: Waiter, target: Target) -> Proof:
    name, identity = target.workload.account, estate.identity(target.identity)
    key = estate.key(target.key) if target.key else None
    later = f"Run `provision doctor {name} --prove` then."
    assert identity, "a finished workload has one"
    if isinstance(estate.accounts.get(name), Absent):
        return not_possible(name, "The account is still to be made by its installer.", later, key)
    granted = key is None or may(estate, identity.principal_id, access.DECRYPT, key.id) is Answer.YES
    if not granted:
        return not_possible(name, "Its grant is left to an administrator, or has a condition.", later, key)
    credential = estate.credential_for(identity.id, name)
    audience = credential.audiences[0] if credential else TOKEN_EXCHANGE_AUDIENCE
    claim = Claim(name, identity.client_id, identity.tenant_id, identity.principal_id, key, audience)
    history: list[Proof] = []

    def attempt() -> Proof | NotYet:
        history.append(proof := prove(site, claim))
        if proof.refusal and _may_pass(proof):
            what = "credential" if proof.refusal.service == "Entra" else "grant"
            return NotYet(f"the {what} of {name} to take effect", str(proof.refusal))
        settled = not any(earlier.refusal for earlier in history[-_SUCCESSES_IN_A_ROW:])
        return proof if settled or proof.finding else NotYet(f"the credential of {name} to take effect")

    try:
        return waiter.until(f"service account {name}", attempt)
    except Failure:
        # The time is up, perhaps since before the first try, and one stray refusal must not decide.
        return prove(site, claim) if _may_pass(history[-1]) else history[-1]
