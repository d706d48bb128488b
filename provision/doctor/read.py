"""Reads all that the checks look at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from provision.azure.connection import listed
from provision.doctor.aims import Aim
from provision.doctor.chain import Chain, Tracer
from provision.doctor.checks.pod import is_plain_mistake, strays
from provision.doctor.repo import Repo
from provision.model import names
from provision.model.estate import Estate
from provision.model.ids import AccountName, ResourceId
from provision.model.objects import Account, Identity, Unreadable, Vault
from provision.model.parallel import each, together
from provision.model.problems import Failure, Problem, near_names
from provision.model.refusal import Refusal
from provision.reconcile.discovery.links import Search, trusted_account
from provision.reconcile.discovery.read import read_credentials, read_grants, read_lists
from provision.reconcile.explain import explain
from provision.reconcile.resolve import vault_named
from provision.reconcile.site import Site
from provision.reconcile.survey import Survey


@dataclass(frozen=True)
class Question:
    """Without a name it is about the whole cluster. With a `kind`, the name is that of a pod or a controller."""

    name: AccountName | None = None
    kind: str | None = None
    vault: str | ResourceId | None = None
    key: str | None = None


def without_a_silent_cluster(site: Site) -> Site:
    """Azure's half of each chain can be checked all the same."""
    try:
        if site.kube:
            site.kube.issuer()
    except Refusal as refusal:
        return replace(site, kube=None, problems=(explain(f"cluster {site.cluster.id.name}", refusal),))
    return site


def read_chains(
    survey: Survey, question: Question, subscriptions: Sequence[ResourceId], repo: Repo | None
) -> tuple[Estate, list[Chain]]:
    namespace = question.name.namespace if question.name else None
    # With an operator, the roles of groups are read too.
    search = Search(
        tuple(subscriptions), (namespace,) if namespace else (), operators=(survey.site.caller.principal.object_id,)
    )
    together(
        partial(read_lists, survey, search),
        partial(survey.pods_in, namespace),
        survey.kustomizations,
        survey.token_issuer,
    )
    name = _account_asked_about(survey.estate(), question)
    if not (name and _is_trusted_as_annotated(survey, name)):
        read_credentials(survey, search)
        # An import leaves these out, but an account can be federated to one of them.
        each(survey.credentials, filter(survey.site.cluster.role_of, survey.estate().identities))
    accounts = [name] if name else Tracer(survey.estate()).accounts_in_use()
    each(survey.account, accounts)
    accounts = [_meant_account(survey.estate(), name)] if name else accounts

    key = None
    if question.vault:
        vault = vault_named(survey, question.vault) if isinstance(question.vault, str) else question.vault
        key = vault.child("keys", question.key or names.DEFAULT_KEY)
    # Before the grants are known, any identity that may be meant.
    tracer = Tracer(survey.estate())
    involved = {i.id: i for account in accounts for i in tracer.involved(account)}
    identities = [*involved.values(), *map(_under_its_client_id, involved.values())]
    read_grants(survey, search, identities)
    each(partial(_read_key, survey, identities), {*filter(None, [key]), *_keys_in_repo(survey, repo)})
    estate = survey.estate()
    credentials = (
        c for identity in (involved if name else estate.credentials) for c in estate.credentials_of(identity)
    )
    each(survey.account, set(filter(None, (trusted_account(estate, credential) for credential in credentials))))

    tracer = Tracer(survey.estate())
    each(partial(_read_aim, survey), {aim for account in accounts for aim in tracer.trace(account, key).aims})
    estate = survey.estate()
    tracer = Tracer(estate)
    focus = (question.kind, question.name.name) if question.kind and question.name else None
    return estate, [replace(tracer.trace(account, key), focus=focus) for account in accounts]


def _meant_account(estate: Estate, name: AccountName) -> AccountName:
    """The one beside it that has the identity, where its pods run as this one by mistake."""
    tracer = Tracer(estate)
    neighbours = (tracer.trace(other) for other in tracer.accounts_in_use() if other.namespace == name.namespace)
    mistakes = ((chain, runner) for chain in neighbours for runner in strays(chain) if runner.account == name)
    return next((chain.name for chain, runner in mistakes if is_plain_mistake(chain, runner)), name)


def _account_asked_about(estate: Estate, question: Question) -> AccountName | None:
    if question.name is None or question.kind is None:
        return question.name
    namespace, name = question.name.namespace, question.name.name
    subject, seen = f"{question.kind} {namespace}/{name}", estate.pods.get((question.kind, namespace))
    if seen is None or isinstance(seen, Unreadable):
        raise Failure(Problem("unreadable", subject, "It cannot be read.", "Name its account instead, as NS/NAME."))
    accounts = {pod.name: pod.account for pod in seen}
    if name not in accounts:
        near = near_names(name, accounts)
        next_step = f"Did you mean {' or '.join(near)}?" if near else "Check the namespace and the name."
        raise Failure(Problem("unknown-workload", subject, "There is none, or it has ended.", next_step))
    return accounts[name]


def _is_trusted_as_annotated(survey: Survey, name: AccountName) -> bool:
    """Then no other identity's credentials matter, which in a large subscription take minutes to list."""
    account = survey.account(name)
    identity = survey.estate().identity_with_client_id(account.client_id) if isinstance(account, Account) else None
    if identity:
        survey.credentials(identity.id)
    estate = survey.estate()
    pods = (runner.template for runner in estate.runners_of(name) if runner.template)
    overridden = any(container.may_set_client_id for pod in pods for container in pod.containers)
    # Where nothing runs as the account, a neighbour may have been meant to.
    may_have_strays = not estate.runners_of(name) and any(r.labelled for r in estate.runners_in(name.namespace))
    return bool(identity and estate.credential_for(identity.id, name)) and not (overridden or may_have_strays)


def _under_its_client_id(identity: Identity) -> Identity:
    """So that a grant which names the wrong one of its GUIDs is found too."""
    return replace(identity, id=identity.id.child("clients", identity.client_id), principal_id=identity.client_id)


def _keys_in_repo(survey: Survey, repo: Repo | None) -> list[ResourceId]:
    """A vault is looked up by its name and read through ARM: a URL from a file is never called."""

    def read(vault_name: str, key_name: str, version: str) -> ResourceId:
        vault_id = vault_named(survey, vault_name)
        if isinstance(vault := survey.vault(vault_id), Vault) and version:
            survey.key_version(vault, key_name, version)
        return vault_id.child("keys", key_name)

    cloud = survey.site.azure.sign_in.cloud
    named = {(cloud.vault_at(url.host), url.name, url.version) for url in (repo.key_urls() if repo else ())}
    valid = [
        (vault, key, version)
        for vault, key, version in named
        if vault and names.KEY.accepts(key) and names.KEY.accepts(version or "0")
    ]
    return each(lambda parts: read(*parts), valid)


def _read_aim(survey: Survey, aim: Aim) -> None:
    """A grant that does not work has led `read_grants` to no key."""
    if isinstance(vault := survey.vault(aim.vault), Vault):
        wanted = [aim.key.name] if aim.key else listed(survey.key_names(vault.id))
        each(partial(survey.key, vault), wanted)


def _read_key(survey: Survey, identities: Sequence[Identity], key: ResourceId) -> None:
    vault = survey.vault(key.parent)
    if not isinstance(vault, Vault):
        return
    together(partial(survey.key, vault, key.name), partial(survey.key_names, vault.id))
    if vault.rbac and identities:
        principals = {identity.principal_id.lower() for identity in identities}
        seen = survey.assignments(key if survey.estate().key(key) else vault.id)
        relevant = [a for a in listed(seen) if a.principal_id.lower() in principals or a.may_be_groups]
        each(partial(survey.role, vault.id), {assignment.role_guid for assignment in relevant})
