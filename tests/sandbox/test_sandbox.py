"""The sandbox as a whole: its boundary, its faults and its lifetime."""

import os
import signal
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest
import requests

from provision.sandbox import ESTATES, KubernetesUnavailable, Quirks, Sandbox

HERE = {"location": "westus2"}


def test_other_hosts_are_refused(sb):
    with pytest.raises(requests.exceptions.ProxyError):
        requests.get("https://elsewhere.test/")
    assert requests.get("http://elsewhere.test/").status_code == 403
    assert sb.refused_hosts == ["elsewhere.test", "elsewhere.test:80"]


def test_an_unknown_route_fails_loudly(sb, group, owner):
    assert owner.refusal("POST", f"{group.id}/exportTemplate") == (501, "SandboxUnknownRoute")
    assert sb.unknown_routes.pop() == f"POST management.azure.com{group.id}/exportTemplate"


def test_the_environment_holds_nothing_of_a_real_account(sb):
    real = dict.fromkeys(("ARM_USE_MSI", "AZURE_CLIENT_ID", "KUBE_HOST", "AAD_LOGIN_METHOD", "https_proxy"), "real")
    variables = sb.environment(base={**real, "EDITOR": "vi"})
    assert "real" not in variables.values()
    assert (variables["EDITOR"], variables["ARM_CLIENT_SECRET"]) == ("vi", sb.owner.secret)


@pytest.mark.parametrize("cloud", ["usgovernment", "china"])
def test_another_cloud_is_not_reached_through_the_public_one(sb, caller, cloud):
    sb.reset(cloud)
    vault = sb.add_vault("civic-kv", "civic", rbac=True)
    sb.add_key(vault, "sops")
    reader = caller(("Key Vault Reader", vault.id))
    assert reader.arm("GET", vault.id).json()["properties"]["vaultUri"] == f"https://civic-kv.{sb.cloud.vault}/"
    assert reader.keys(vault).get_key("sops").name == "sops"
    with pytest.raises(requests.exceptions.ProxyError):
        requests.get("https://management.azure.com/")
    public = requests.get(f"https://login.microsoftonline.com/{sb.tenant_id}/v2.0/.well-known/openid-configuration")
    assert public.json()["error_codes"] == [90002]


def test_a_fault_strikes_as_often_as_asked_and_before_any_effect(sb, group, owner):
    sb.fail("PUT", "/userAssignedIdentities/", 429, headers={"Retry-After": "0.01"}, times=2)
    owner.msi.user_assigned_identities.create_or_update("civic", "web", HERE)
    assert [write.status for write in sb.writes] == [429, 429, 201]


@pytest.mark.parametrize("fault", [{"drop": True}, {"stall": 0.05}])
def test_a_dropped_request_has_no_effect(sb, group, owner, fault):
    sb.fail("PUT", "/resourcegroups/", **fault)
    with pytest.raises(requests.ConnectionError):
        owner.arm("PUT", group.id, {**HERE, "tags": {"a": "b"}})
    assert (group.tags, sb.writes[0].status) == ({}, 0)


def test_a_lost_reply_follows_a_write_that_took_effect(sb, group, owner):
    sb.after_write = lambda request: True
    with pytest.raises(requests.ConnectionError):
        owner.arm("PUT", group.id, {**HERE, "tags": {"a": "b"}})
    assert group.tags == sb.writes[0].body["tags"] == {"a": "b"}
    assert sb.writes[0].principal == sb.owner.object_id


def test_a_reset_forgets_state_log_and_switches(sb, owner):
    ESTATES["founding"].build(sb)
    assert len(sb.vault("civic-argocd").policies) == 5
    owner.arm("GET", "/subscriptions")
    sb.fail("GET", ".", times=None)
    sb.latency, sb.quirks.capitalised_sku = 9, True
    sb.reset()
    assert (sb.vault("civic-argocd"), sb.requests, sb.latency, sb.quirks) == (None, [], 0, Quirks())
    assert owner.arm("GET", "/subscriptions").ok


def test_a_real_cluster_is_not_faked_when_its_programs_are_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert Sandbox().kubernetes_kind == "builtin"
    with pytest.raises(KubernetesUnavailable, match="etcd and kube-apiserver"):
        Sandbox("real")


def test_closing_leaves_no_port_and_no_file():
    with Sandbox("builtin") as sandbox:
        address = urlsplit(sandbox.add_cluster("aks", "civic").server)
    assert not sandbox.directory.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))


def is_running(pid: str) -> bool:
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


def eventually(condition) -> bool:
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGHUP, marks=pytest.mark.full)])
def test_a_killed_sandbox_leaves_no_folder_and_no_process(tmp_path, number):
    stubborn = 'trap "" HUP TERM; sleep 600 & echo $$ $!; wait'
    command = [sys.executable, "-m", "provision", "sandbox", "--", "sh", "-c", stubborn]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE) as sandbox:
        pids = sandbox.stdout.readline().decode().split()
        listing = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, text=True).stdout
        pids += [pid for pid, parent in map(str.split, listing.splitlines()) if parent == str(sandbox.pid)]
        folders = list(tmp_path.iterdir())
        sandbox.send_signal(number)

    assert (len(folders), len(set(pids))) == (1, 5), "the shell, its sleep, etcd, the API server and the janitor"
    assert eventually(lambda: not any(map(is_running, pids)))
    assert list(tmp_path.iterdir()) == []


def test_a_child_dies_when_its_parent_is_killed(tmp_path):
    child = tmp_path / "child"
    child.write_text("#!/bin/sh\necho $$\nexec /bin/sleep 60\n")
    child.chmod(0o755)
    log = tmp_path / "log"
    script = (
        "import pathlib, sys, time\n"
        "from provision.sandbox.kube.programs import Child\n"
        "child = Child(sys.argv[1], {}, pathlib.Path(sys.argv[2]))\n"
        "time.sleep(60)"
    )

    with subprocess.Popen([sys.executable, "-c", script, child, log]) as parent:
        started = eventually(lambda: log.exists() and log.read_text() and is_running(log.read_text().strip()))
        parent.kill()
    assert started
    assert eventually(lambda: not is_running(log.read_text().strip()))
