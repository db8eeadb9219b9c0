"""No accident to the usage file, or to the machine, gives a sandbox a fresh budget."""

import os
import shlex
import shutil
import struct
from pathlib import Path

import pytest

from harness import payload

URL = "http://a.test/"
BOOT_ID, TALLIES, RESERVATIONS = 24, 64, 8320  # offsets; see common/store/usage_file.h


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGES = {
    "zeroed": lambda path: overwrite(path, 0, bytes(path.stat().st_size)),
    "emptied": lambda path: os.truncate(path, 0),
    "cut-in-a-page": lambda path: os.truncate(path, 20),
    "cut-at-a-page": lambda path: os.truncate(path, 4096),
    "deleted": Path.unlink,
}


def usage_file(proxy, sandbox):
    return proxy.state / "sandboxes" / sandbox / "usage"


def limited_sandbox(proxy, name, *limits):
    client = proxy.sandbox(name)
    proxy.ctl("-s", name, "allow-host", "a.test")
    if limits:
        proxy.ctl("-s", name, "limit", *limits)
    assert client.get(URL).status == 200
    return client


@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_a_lost_count_is_a_spent_limit_until_it_is_reset(proxy, origin, daemon):
    clients = {name: limited_sandbox(proxy, name, "--requests", 5) for name in DAMAGES}
    neighbour = limited_sandbox(proxy, "neighbour", "--requests", 50)
    unlimited = limited_sandbox(proxy, "unlimited")
    if daemon == "stopped":
        proxy.stop()
    for name, damage in {**DAMAGES, "unlimited": DAMAGES["emptied"],
                         "default": DAMAGES["zeroed"]}.items():
        damage(usage_file(proxy, name))
    if daemon == "stopped":
        proxy.start()

    for name, client in clients.items():
        assert "usage --reset" in proxy.ctl("-s", name, "usage", status=1).stderr
        if name == "deleted":  # until then, the daemon goes on counting in the deleted file
            proxy.ctl("reload")
        seen, refusal = len(origin.requests), client.get(URL)
        assert (refusal.reason, len(origin.requests)) == ("budget_exhausted", seen), name
        assert neighbour.get(URL).status == unlimited.get(URL).status == 200
        assert name != "deleted" or "deleted/usage" in str(proxy.ctl_json("status")["faults"])
        proxy.ctl(*shlex.split(refusal.json()["fix"])[1:])
        assert client.get(URL).status == 200, name
        assert proxy.ctl_json("-s", name, "usage")["requests"] == 1


def test_a_file_that_is_put_back_goes_on_counting(proxy, origin):
    client, path = limited_sandbox(proxy, "box", "--requests", 2), usage_file(proxy, "box")
    os.replace(shutil.copy(path, "copy"), path)
    proxy.ctl("reload")
    assert [client.get(URL).status for _ in range(2)] == [200, 403]
    assert proxy.ctl_json("-s", "box", "usage")["requests"] == 2


@pytest.mark.usefixtures("a_test_is_allowed")
def test_a_power_cut_refunds_nothing_and_an_orderly_reboot_costs_nothing(proxy):
    path = usage_file(proxy, "default")
    caps = {"upload": 3_200_000, "download": 6_400_000, "requests": 320}

    def counts():
        return {kind: proxy.ctl_json("usage")[kind] for kind in caps}

    def boot():
        overwrite(path, BOOT_ID, struct.pack("Q", 1))
        proxy.start()

    proxy.ctl("limit", *(f"--{kind}={cap}" for kind, cap in caps.items()))
    assert proxy.post(URL + "mirror", payload(500_000)).body == payload(500_000)
    spent = counts()
    proxy.kill()
    assert proxy.start() and counts() == spent
    proxy.stop()
    boot()
    assert counts() == spent

    assert proxy.post(URL + "mirror", payload(500_000)).body == payload(500_000)
    spent = counts()
    proxy.kill()
    overwrite(path, TALLIES, bytes(64))  # no count had reached the disk
    boot()
    for kind, count in counts().items():
        assert spent[kind] <= count <= spent[kind] + caps[kind] // 32, kind


def test_nothing_leaves_under_a_limit_that_cannot_be_reserved_on_the_disk(egress, origin):
    egress.start(wrapper=("strace", "--follow-forks", "--daemonize", "--output=/dev/null",
                          "--trace=msync", "--inject=msync:error=EIO"),
                 env={"ASAN_OPTIONS": "detect_leaks=0"})
    egress.ctl("allow-host", "a.test")
    assert egress.get(URL).status == 200
    for kind in ("--requests", "--upload"):
        egress.ctl("usage", "--reset")
        egress.ctl("limit", kind, 1000)
        assert egress.get(URL).reason == "budget_exhausted" and len(origin.requests) == 1
        egress.ctl("limit", kind, "none")


def test_a_file_of_the_first_version_keeps_its_counts(egress):
    egress.ctl("sandbox", "create", "old")
    first = b"egrusage" + struct.pack("I", 1).ljust(56, b"\0") + struct.pack("4Q", 0, 7, 8, 9)
    usage_file(egress, "old").write_bytes(first.ljust(RESERVATIONS, b"\0"))
    for _ in range(2):
        usage = egress.ctl_json("-s", "old", "usage")
        assert (usage["upload"], usage["download"], usage["requests"]) == (7, 8, 9)
        egress.restart()


def test_a_name_that_no_rule_spells_out_counts_as_upload(proxy, origin, resolver):
    names = [f"{letter * 50}.w.test" for letter in "abc"]
    for name in (*names, "listed.w.test"):
        resolver.set(name)
    proxy.ctl("allow-tcp", "*.w.test:22", "listed.w.test:22")
    proxy.ctl("limit", "--upload", 2 * len(names[0]) + 10)
    for name in ("listed.w.test", *names):
        proxy.raw().send(f"CONNECT {name}:22 HTTP/1.1\r\nHost: {name}\r\n\r\n").drain()
    assert set(resolver.names) == {"listed.w.test", *names[:2]}
    assert proxy.ctl_json("usage")["upload"] == 2 * len(names[0])
    assert "counts as upload" in proxy.record(host=names[2], reason="budget_exhausted")["detail"]
