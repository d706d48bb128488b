"""A module for each link. Every check is a pure function of a chain and its estate."""

from collections.abc import Callable, Iterable, Mapping

from provision.doctor.chain import Chain
from provision.doctor.checks.account import check_account
from provision.doctor.checks.credential import check_credential
from provision.doctor.checks.flux import check_flux
from provision.doctor.checks.grant import check_grants
from provision.doctor.checks.identity import check_identity
from provision.doctor.checks.pod import check_pods
from provision.doctor.checks.vault import check_keys, check_vaults
from provision.doctor.findings import Finding, Link

CHECKS: Mapping[Link, Callable[[Chain], Iterable[Finding]]] = {
    Link.POD: check_pods,
    Link.ACCOUNT: check_account,
    Link.CREDENTIAL: check_credential,
    Link.IDENTITY: check_identity,
    Link.GRANT: check_grants,
    Link.VAULT: check_vaults,
    Link.KEY: check_keys,
    Link.FLUX: check_flux,
}
