"""Throw-away certificate authorities."""

import ssl

import trustme


def new_authority(purpose: str) -> trustme.CA:
    return trustme.CA(organization_name="provision sandbox", organization_unit_name=purpose)


def server_context(authority: trustme.CA, *hosts: str, client_certificates: bool = False) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*hosts).configure_cert(context)
    if client_certificates:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_OPTIONAL
    return context


def client_context(authority: trustme.CA) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return context
