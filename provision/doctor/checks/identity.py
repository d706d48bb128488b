"""The identity, and advice on its credentials as a whole."""

from collections.abc import Iterator

from provision.doctor.chain import Chain
from provision.doctor.findings import Finding, advice, unknown
from provision.model import commands
from provision.model.estate import Estate
from provision.model.ids import ResourceId, is_guid
from provision.model.objects import MAX_CREDENTIALS, Absent
from provision.reconcile.discovery.links import trusted_account

_MANY_CREDENTIALS = 16


def check_identity(chain: Chain) -> Iterator[Finding]:
    estate, identity, client_id = chain.estate, chain.identity, chain.client_id or ""
    subject = f"service account {chain.name}"
    named = estate.identity_with_client_id(client_id)
    if is_guid(client_id) and named is None and (identity is None or estate.closed_scopes):
        yield unknown(
            "identity-not-found",
            subject,
            "No identity that was found has its client ID. That may be an app registration, "
            "or an identity that is deleted, closed to you or in another subscription.",
            client_id,
            "the client ID of an identity",
            "Add --prove, which asks Entra, or search another --subscription.",
        )
    if identity and identity.isolation_scope == "Regional" and identity.location != estate.cluster.location:
        message = (
            "It is isolated to its region, and the cluster is in another. Whether Azure lets a pod use it is not known."
        )
        yield unknown(
            "identity-isolated",
            f"identity {identity.id.name}",
            message,
            identity.location,
            estate.cluster.location,
            "Add --prove.",
        )
    if identity and (number := len(estate.credentials_of(identity.id))) >= _MANY_CREDENTIALS:
        yield advice(
            "credential-limit-near",
            f"identity {identity.id.name}",
            f"Azure allows it {MAX_CREDENTIALS} credentials, "
            "and a rebuilt cluster needs a second one for each account.",
            f"{number} credentials",
            f"fewer than {_MANY_CREDENTIALS}",
            "Delete those that nothing uses, and give new workloads an identity of their own. This lists them:",
            (commands.list_credentials(identity.id),),
        )


def check_leftovers(estate: Estate, identity: ResourceId) -> Iterator[Finding]:
    if estate.cluster.role_of(identity):
        return  # AKS may keep credentials there for its add-ons
    for credential in estate.credentials_of(identity):
        name = trusted_account(estate, credential)
        if name and isinstance(estate.accounts.get(name), Absent):
            yield advice(
                "credential-without-account",
                f"credential {identity.name}/{credential.id.name}",
                f"Its account is gone. Whoever makes {name} again gets this identity.",
                "no such account",
                str(name),
                "If no chart is about to make it, remove the credential, from Terraform first if it is there:",
                (commands.on_credential("delete", credential.id),),
            )
