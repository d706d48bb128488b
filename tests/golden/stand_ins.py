"""Swaps the values that differ from one sandbox to the next for stable names such as `__tenant__`, and back."""

import base64
import hashlib
import re


def credential_digest(issuer, subject):
    """The end of a new credential's name. Spelled out here, because released files hold it."""
    return hashlib.sha256(f"{issuer}|{subject}".encode()).hexdigest()[:8]


def with_stand_ins(text, azure):
    # The longest first, since the issuer holds the tenant.
    for name, value in sorted(_live_values(azure).items(), key=lambda entry: -len(entry[1])):
        text = text.replace(value, name)
    return re.sub(r"(-id: )(__\w+__)$", r'\1"\2"', text, flags=re.MULTILINE)


def with_live_values(text, azure):
    """The release quotes a GUID in YAML only if it starts with a digit. Stand-ins are always quoted."""
    for name, value in _live_values(azure).items():
        text = text.replace(name, value)
    return re.sub(r'(-id: )"([a-f][\w-]+)"', r"\1\2", text)


def _live_values(azure):
    cluster = azure.cluster("civic-aks")
    values = {
        "tenant": azure.tenant_id,
        "subscription": azure.subscription_id,
        "caller object id": azure.owner.object_id,
        "caller client id": azure.owner.client_id,
        "issuer": cluster.issuer,
        "host": cluster.server,
        "ca certificate": base64.b64encode(cluster.plane.authority.cert_pem.bytes()).decode(),
    }
    for identity in azure.tenant.identities.values():
        values[f"{identity.name} client id"] = identity.client_id
        values[f"{identity.name} principal id"] = identity.principal_id
        for assignment in azure.role_assignments:
            if assignment.principal_id == identity.principal_id:
                values[f"{identity.name} as {assignment.role_name}"] = assignment.name
    for account in ("argocd:aks-argocd", "flux-system:kustomize-controller", "monitoring:exporter", "apps:web"):
        values[f"{account.split(':')[0]} digest"] = credential_digest(
            cluster.issuer, f"system:serviceaccount:{account}"
        )
    for vault in azure.tenant.vaults.values():
        for key in vault.keys.values():
            for number, version in enumerate(key.versions, 1):
                values[f"{vault.name} {key.name} version {number}"] = version.version
    return {"__" + re.sub(r"\W", "_", name.lower()) + "__": value for name, value in values.items()}
