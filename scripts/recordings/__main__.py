"""Replays each recording against the sandbox, and reports where the sandbox or a parser differs from Azure."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import requests

from provision.sandbox import Principal, Sandbox
from recordings import parsers, shape
from recordings.recording import Recording, error_code
from recordings.state import Scene


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), metavar="DIR")
def main(folder: Path) -> None:
    """Each DIR/*.json holds one exchange with Azure: method, url, request, status and response."""
    recordings = list(_load(folder))
    differing, parsed, not_served = 0, 0, []
    with Sandbox("builtin") as sandbox, requests.Session() as session:
        # A recorded URL names a real host, which must be reached through the sandbox or not at all.
        session.trust_env = False
        session.proxies = dict.fromkeys(("http", "https"), sandbox.proxy_url)
        session.verify = str(sandbox.ca_file)
        for recording in recordings:
            sandbox.reset()
            found = _replay(sandbox, session, recording)
            if found is None:
                not_served.append(f"{recording.method} {recording.host}{recording.path} ({recording.name})")
            faults = found or []
            try:
                parsed += parsers.parse(recording)
            except Exception as error:
                faults.append(f"our parser fails on Azure's reply: {error!r}")
            differing += bool(faults)
            for fault in faults:
                print(f"differs     {recording.name}: {fault}")
    for route in not_served:
        print(f"not served  {route}")
    replayed = len(recordings) - len(not_served)
    print(f"{len(recordings)} recordings: {replayed} replayed, {parsed} parsed, {differing} differ.")
    sys.exit(1 if differing else 0)


def _load(folder: Path) -> Iterator[Recording]:
    files = sorted(folder.glob("*.json"))
    if not files:
        raise click.UsageError(f"{folder} holds no *.json file.")
    for file in files:
        try:
            yield Recording.load(file)
        except (OSError, ValueError) as error:
            raise click.UsageError(f"{file} is not a recording: {error}.") from error


def _replay(sandbox: Sandbox, session: requests.Session, recording: Recording) -> list[str] | None:
    """The differences, or None for a route that the sandbox does not serve."""
    cloud = sandbox.cloud
    audience = cloud.vault if recording.host.endswith(f".{cloud.vault}") else recording.host
    if audience not in (cloud.arm, cloud.vault, cloud.graph):
        return None
    try:
        scene = Scene(sandbox, recording)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        return [f"the state that it was recorded in cannot be set up: {error!r}"]
    headers = {"Authorization": f"Bearer {_token(sandbox, session, scene.caller, audience)}"} if scene.caller else {}
    # Azure's own token for a later page means nothing here, so that page is served as the first.
    url = re.sub(r"&(\$|%24)skiptoken=[^&]*", "", recording.url, flags=re.IGNORECASE)
    reply = session.request(recording.method, url, json=scene.request, headers=headers, allow_redirects=False)
    if sandbox.unknown_routes:
        return None
    served = reply.json() if reply.content else None
    azure, ours = (recording.status, recording.code), (reply.status_code, error_code(reply.status_code, served))
    if azure != ours:
        return [f"Azure answered {_answer(*azure)}, and the sandbox {_answer(*ours)}"]
    return list(shape.differences(recording.response, served))


def _answer(status: int, code: str | None) -> str:
    return f"{status} {code}" if code else str(status)


def _token(sandbox: Sandbox, session: requests.Session, caller: Principal, audience: str) -> str:
    form = {
        "grant_type": "client_credentials",
        "client_id": caller.client_id,
        "client_secret": caller.secret,
        "scope": f"https://{audience}/.default",
    }
    url = f"https://{sandbox.cloud.login}/{sandbox.tenant_id}/oauth2/v2.0/token"
    return session.post(url, form).json()["access_token"]


main(prog_name="scripts/check-recordings")
