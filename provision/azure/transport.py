"""The one connection pool, for Entra, ARM and the vaults."""

from typing import Any

import requests
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter

from provision.model.request_log import logged_request

_POOL_SIZE = 64


def new_transport(answer_timeout: float) -> RequestsTransport:
    session = _Session()
    session.mount("https://", HTTPAdapter(pool_connections=_POOL_SIZE, pool_maxsize=_POOL_SIZE))
    return RequestsTransport(
        session=session, session_owner=False, connection_timeout=min(15, answer_timeout), read_timeout=answer_timeout
    )


class _Session(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        with logged_request(request.method or "", request.url or "") as answered:
            response = super().send(request, **options)
            answered(response.status_code)
            return response
