"""Does what a pod would: gets the account's token, exchanges it at Entra, and decrypts a random value."""

import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from provision.azure.cryptography import Cryptography
from provision.azure.workload import WorkloadToken
from provision.doctor.findings import Finding, unknown
from provision.doctor.translate import translate
from provision.model.ids import AccountName
from provision.model.objects import IDENTITY_BINDING_AUDIENCE, TOKEN_EXCHANGE_AUDIENCE, Key
from provision.model.problems import Failure
from provision.model.refusal import Refusal
from provision.model.token_refusal import TokenRefusal
from provision.reconcile.site import Site


class Reached(StrEnum):
    """How far a proof came."""

    NOTHING = "nothing"
    TOKEN = "token"
    SIGN_IN = "sign-in"
    DECRYPTION = "decryption"


@dataclass(frozen=True)
class Claim:
    """That an account, with these IDs, can sign in and decrypt with the key, if there is one."""

    account: AccountName
    client_id: str
    tenant_id: str
    principal_id: str | None
    key: Key | None
    audience: str = TOKEN_EXCHANGE_AUDIENCE


@dataclass(frozen=True)
class Proof:
    account: AccountName
    key: Key | None
    reached: Reached
    # An error if the chain failed, an unknown if the proof was not open to the caller, and None if it held.
    finding: Finding | None = None
    refusal: Refusal | None = None

    @property
    def outcome(self) -> str:
        return "proved" if self.finding is None else "failed" if self.finding.is_error else "not-possible"


def by_account(proofs: Iterable[Proof]) -> defaultdict[AccountName, list[Proof]]:
    grouped = defaultdict(list)
    for proof in proofs:
        grouped[proof.account].append(proof)
    return grouped


def not_possible(
    account: AccountName, why: str, next_step: str, key: Key | None = None, commands: tuple[str, ...] = ()
) -> Proof:
    finding = unknown(
        "proof-not-possible", f"service account {account}", why, "no proof", "a proof", next_step, commands
    )
    return Proof(account, key, Reached.NOTHING, finding)


def prove(site: Site, claim: Claim) -> Proof:
    """No token leaves this function but to Entra and the vault."""
    if site.kube is None:
        return not_possible(
            claim.account, "The cluster was not read.", "Run `provision doctor --prove` with access to it.", claim.key
        )
    if claim.audience.lower() == IDENTITY_BINDING_AUDIENCE.lower():
        why = "The account uses an AKS identity binding, whose token goes to a proxy in the cluster and never to Entra."
        return not_possible(claim.account, why, "Test the sign-in from inside one of its pods.", claim.key)
    cloud, reached = site.azure.sign_in.cloud, Reached.NOTHING
    try:
        account_token = site.kube.token(claim.account, claim.audience)
        reached = Reached.TOKEN
        scope = cloud.vault_scope if claim.key else cloud.arm_scope
        workload = site.azure.workloads.exchange(claim.tenant_id, claim.client_id, account_token, scope)
        reached = Reached.SIGN_IN
        if claim.key is None:
            return Proof(claim.account, None, reached)
        if _decrypts(site.azure.cryptography, claim.key, workload):
            return Proof(claim.account, claim.key, Reached.DECRYPTION)
    except (Failure, TokenRefusal) as error:
        # About the caller's own sign-in, which says nothing about the workload's chain.
        problem = error.problem if isinstance(error, TokenRefusal) else error.problems[0]
        return not_possible(claim.account, problem.cause, problem.next_step, claim.key, problem.commands)
    except Refusal as refusal:
        return Proof(
            claim.account, claim.key, reached, translate(refusal, claim.account, claim.principal_id, site), refusal
        )
    message = (
        "It signed in, and the vault lets it call decrypt. No value was decrypted, "
        "since neither you nor it may read the key or encrypt with it."
    )
    next_step = "For the whole proof, run bootstrap with --operator me first."
    partial = unknown(
        "proof-partial", f"service account {claim.account}", message, "no ciphertext", "a decrypted value", next_step
    )
    return Proof(claim.account, claim.key, reached, partial)


def _decrypts(cryptography: Cryptography, key: Key, workload: WorkloadToken) -> bool:
    """False where there is no way to encrypt a value. Raises Refusal if the workload is refused."""
    value = secrets.token_bytes(32)
    if ciphertext := _encrypted(cryptography, key, value, workload):
        if cryptography.decrypt(key, ciphertext, workload) != value:
            raise Refusal("Key Vault", 200, "WrongValue", "It returned another value than was encrypted.")
        return True
    try:
        # The vault checks the right before it looks at the value.
        cryptography.decrypt(key, b"\1" + secrets.token_bytes((key.size or 2048) // 8 - 1), workload)
    except Refusal as refusal:
        if refusal.status != 400 or not key.is_rsa:
            raise
    return False


def _encrypted(cryptography: Cryptography, key: Key, value: bytes, workload: WorkloadToken) -> bytes | None:
    for who in (None, workload) if key.is_rsa else ():
        for encrypt in (cryptography.encrypt_locally, cryptography.encrypt):
            try:
                return encrypt(key, value, who)
            except Refusal as refusal:
                if refusal.status is None:
                    raise
            except Failure:
                break  # the caller cannot sign in to the vault, but the workload has
    return None
