"""Runs every check on every chain, lets the proofs have the last word, and puts the causes first. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from provision.doctor.chain import Chain
from provision.doctor.checks import CHECKS
from provision.doctor.checks.cluster import check_cluster
from provision.doctor.checks.encrypted_files import check_files
from provision.doctor.checks.identity import check_leftovers
from provision.doctor.checks.pod import strays
from provision.doctor.checks.sops_config import check_configs
from provision.doctor.findings import Finding, Link, Severity
from provision.doctor.proof import Proof, Reached
from provision.doctor.repo import Repo
from provision.model.estate import Estate
from provision.model.ids import AccountName
from provision.model.problems import Problem

# What a proof settles once it has come that far.
_SIGN_IN = {"audience-unseen", "credential-unseen", "credentials-unreadable", "identity-not-found", "identity-isolated"}
_DECRYPTION = {"grant-unseen"}


@dataclass(frozen=True)
class Entry:
    """A finding, and the chains that it is about. Those that share a vault share what is wrong with it."""

    finding: Finding
    link: Link
    accounts: tuple[AccountName, ...]


def without_strays(chains: Sequence[Chain]) -> list[Chain]:
    """An account that a pod runs as by mistake is no workload of its own."""
    mistaken = {runner.account for chain in chains for runner in strays(chain)}
    return [chain for chain in chains if chain.name not in mistaken or chain.client_id]


def examine(
    estate: Estate,
    chains: Sequence[Chain],
    obstacles: Iterable[Problem],
    proofs: Sequence[Proof],
    repo: Repo | None,
    *,
    whole_cluster: bool,
) -> list[Entry]:
    everyone = [chain.name for chain in chains]
    found = {(finding, Link.CLUSTER): everyone for finding in check_cluster(estate, obstacles)}
    for chain in chains:
        for finding, link in _of_chain(chain, [proof for proof in proofs if proof.account == chain.name]):
            accounts = found.setdefault((finding, link), [])
            accounts += [chain.name] * (chain.name not in accounts)
    identities = estate.credentials if whole_cluster else [chain.identity.id for chain in chains if chain.identity]
    for finding in (finding for identity in sorted(identities) for finding in check_leftovers(estate, identity)):
        if finding.expected not in map(str, everyone):
            found[finding, Link.CREDENTIAL] = []
    for finding in (*check_configs(estate, repo), *check_files(estate, chains, repo)) if repo else ():
        found[finding, Link.REPO] = []
    entries = (Entry(finding, link, tuple(accounts)) for (finding, link), accounts in found.items())
    return sorted(entries, key=lambda entry: ([*Severity].index(entry.finding.severity), [*Link].index(entry.link)))


def _of_chain(chain: Chain, proofs: Sequence[Proof]) -> Iterator[tuple[Finding, Link]]:
    signed_in = any(proof.reached in (Reached.SIGN_IN, Reached.DECRYPTION) for proof in proofs)
    decrypted = bool(proofs) and all(proof.reached is Reached.DECRYPTION for proof in proofs)
    for link, check in CHECKS.items():
        settled = decrypted if link is Link.GRANT else signed_in
        for finding in check(chain):
            if settled and finding.presumed:
                message = f"{finding.message} The proof shows that it works all the same."
                yield replace(finding, severity=Severity.WARNING, message=message), link
            elif not (settled and finding.code in _SIGN_IN | _DECRYPTION):
                yield finding, link
    yield from ((proof.finding, Link.PROOF) for proof in proofs if proof.finding)
