"""Lists in pages, as ARM and Key Vault return them."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import quote, urlencode

from provision.sandbox.conditions import Conditions
from provision.sandbox.formats import Json
from provision.sandbox.transport.messages import HttpRequest, Refusal, Response

Item = TypeVar("Item")


def page_of(
    request: HttpRequest,
    conditions: Conditions,
    items: Sequence[Item],
    render: Callable[[Item], Json],
    size: int,
    *,
    padded: bool = False,
    last_link: Json | None = None,
) -> Response:
    """The page that `$skiptoken` asks for. With `empty_pages`, an empty page precedes each real one.

    `padded` puts an empty page before the first and after the last. `last_link` is added to a page that has no next.
    """
    token = re.fullmatch(r"(\d+)(-due)?", request.query.get("$skiptoken", "0"))
    asked = request.query.get("$top") or request.query.get("maxresults") or str(size)
    if not token or not asked.isdecimal() or int(asked) < 1:
        raise Refusal(400, "BadRequest", "The paging parameters are not valid.")
    start = int(token[1])
    if (conditions.empty_pages or (padded and start == 0)) and not token[2]:
        return Response.json({"value": [], "nextLink": _link(request, conditions, f"{start}-due")})
    end = start + min(int(asked), conditions.page_size or size)
    page: Json = {"value": [render(item) for item in items[start:end]], **(last_link or {})}
    if end < len(items) or (padded and page["value"]):
        page["nextLink"] = _link(request, conditions, str(end))
    return Response.json(page)


def _link(request: HttpRequest, conditions: Conditions, token: str) -> str:
    query = urlencode({**request.query, "$skiptoken": token}, safe="$", quote_via=quote)
    origin = conditions.next_link_origin or f"https://{request.host}"
    return f"{origin}{quote(request.path)}?{query}"
