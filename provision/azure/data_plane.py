"""Requests to a vault itself. The SDK's client answers its challenge; the replies stay JSON, as for ARM."""

from typing import Any

from azure.core.credentials import TokenCredential
from azure.core.exceptions import ServiceResponseError
from azure.core.rest import HttpRequest
from azure.keyvault.keys import KeyClient

from provision.azure.connection import Connection, Json, json_of

API_VERSION = "7.6"


def call_vault(
    connection: Connection,
    method: str,
    url: str,
    body: Json | None = None,
    who: TokenCredential | None = None,
    **options: Any,
) -> Json:
    """Acts as the caller unless `who` is given. Raises the SDK's exceptions."""

    def send() -> Any:
        client = KeyClient(
            "/".join(url.split("/")[:3]),
            who or connection.sign_in,
            api_version=API_VERSION,
            transport=connection.transport,
            retry_policy=connection.new_retries(retry_connect=1, retry_on_status_codes=[429]),
            permit_redirects=False,
        )
        request = HttpRequest(method, url, params={"api-version": API_VERSION}, json=body)
        try:
            return client.send_request(request, **{"retry_on_methods": [method], **options})
        except ValueError as error:
            raise ServiceResponseError(f"Its challenge is not a vault's: {error}") from error

    reply = send()
    # A token can expire early, and the client would only send it again.
    if reply.status_code == 401 and who is None:
        connection.sign_in.renew(reply.request.headers.get("Authorization", ""))
        reply = send()
    return json_of(reply)
