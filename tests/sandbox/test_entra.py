"""Signing in, and exchanging a ServiceAccount's token."""

import os

import jwt
import pytest
import requests
from azure.core.exceptions import ClientAuthenticationError
from azure.identity import CertificateCredential, ClientAssertionCredential, ClientSecretCredential

ARM = "https://management.azure.com/.default"
SUBJECT = "system:serviceaccount:apps:web"
AUDIENCE = "api://AzureADTokenExchange"


def object_id(credential) -> str:
    return jwt.decode(credential.get_token(ARM).token, options={"verify_signature": False})["oid"]


def exchange(sb, client_id: str, assertion: str) -> int:
    """The AADSTS number, or 0 for a token."""
    form = {"grant_type": "client_credentials", "client_id": client_id, "client_assertion": assertion, "scope": ARM}
    answer = requests.post(f"https://login.microsoftonline.com/{sb.tenant_id}/oauth2/v2.0/token", form).json()
    return 0 if "access_token" in answer else answer["error_codes"][0]


@pytest.fixture
def cluster(sb):
    cluster = sb.add_cluster("aks", "civic")
    sb.kube.add_account("apps", "web")
    return cluster


def test_a_secret_signs_in_and_a_wrong_one_does_not(sb, owner):
    assert object_id(owner.credential) == sb.owner.object_id
    with pytest.raises(ClientAuthenticationError, match="AADSTS7000215"):
        ClientSecretCredential(sb.tenant_id, sb.owner.client_id, "wrong").get_token(ARM)


@pytest.mark.parametrize("password", [None, "opens the file"])
def test_a_certificate_signs_in_only_its_own_principal(sb, password):
    path = str(sb.certificate_for(sb.owner, password))
    assert object_id(CertificateCredential(sb.tenant_id, sb.owner.client_id, path, password=password))
    other = sb.add_principal("other")
    with pytest.raises(ClientAuthenticationError, match="AADSTS700027"):
        CertificateCredential(sb.tenant_id, other.client_id, path, password=password).get_token(ARM)


def test_a_ci_token_signs_in(sb):
    token = sb.oidc_token_for(sb.owner)
    assert object_id(ClientAssertionCredential(sb.tenant_id, sb.owner.client_id, lambda: token)) == sb.owner.object_id


def test_a_ci_job_must_ask_for_the_exchange_audience(sb):
    url, secret = sb.oidc_request_environment(sb.owner).values()
    headers = {"Authorization": f"Bearer {secret}"}
    assert exchange(sb, sb.owner.client_id, requests.get(url, headers=headers).json()["value"]) == 700212
    token = requests.get(f"{url}&audience={AUDIENCE}", headers=headers).json()["value"]
    assert exchange(sb, sb.owner.client_id, token) == 0
    assert requests.get(url).status_code == 401


@pytest.mark.parametrize(
    ("slash", "subject", "audience", "number"),
    [
        ("/", SUBJECT, AUDIENCE, 0),
        ("", SUBJECT, AUDIENCE, 700211),
        ("/", SUBJECT, "api://other", 700212),
        ("/", SUBJECT + "-2", AUDIENCE, 700213),
        ("/", SUBJECT.upper(), AUDIENCE, 7002138),
    ],
)
def test_an_exchange_names_what_does_not_match(sb, cluster, slash, subject, audience, number):
    identity = sb.add_identity("web", "civic")
    sb.add_credential(identity, "web", cluster.issuer.rstrip("/") + slash, subject, audience)
    assert exchange(sb, identity.client_id, sb.kube.token("apps", "web")) == number


def test_an_exchange_needs_a_known_client_a_credential_a_signature_and_a_live_issuer(sb, cluster):
    identity = sb.add_identity("web", "civic")
    token = sb.kube.token("apps", "web")
    assert exchange(sb, identity.principal_id, token) == 700016
    assert exchange(sb, identity.client_id, token) == 70025
    sb.add_credential(identity, "web", cluster.issuer, SUBJECT)
    claims = jwt.decode(token, options={"verify_signature": False})
    assert exchange(sb, identity.client_id, jwt.encode(claims, os.urandom(32))) == 700027
    sb.rebuild_cluster(cluster)
    assert exchange(sb, identity.client_id, token) == 90061


def test_a_propagating_credential_can_work_and_then_fail(sb, cluster, owner):
    identity = sb.add_identity("web", "civic")
    sb.propagation_delay = 60
    properties = {"issuer": cluster.issuer, "subject": SUBJECT, "audiences": [AUDIENCE]}
    owner.arm("PUT", f"{identity.id}/federatedIdentityCredentials/web", {"properties": properties})
    token = sb.kube.token("apps", "web")
    assert exchange(sb, identity.client_id, token) == 70021
    sb.quirks.propagation_flaps = True
    assert [exchange(sb, identity.client_id, token) for _ in range(2)] == [0, 70021]
