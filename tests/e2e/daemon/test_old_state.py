"""A state directory that an earlier release wrote opens whole. tests/fixtures/write-state made
them."""

import json
import shutil

import dnslib
import pytest

from harness import ROOT

RELEASES = sorted((ROOT / "tests/fixtures").glob("state-*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def old(request, egress):
    shutil.copytree(request.param, egress.state)
    return egress


def test_no_fixture_holds_a_key():
    files = [path for release in RELEASES for path in release.rglob("*") if path.is_file()]
    assert files and not [path for path in files if b"PRIVATE KEY" in path.read_bytes()]


def test_the_commands_read_it(old):
    assert old.ctl("ca", "cert").stdout == json.loads(
        (old.state / "ca/ca.json").read_text())["certificate"]
    for target, verdict, mode in [
        ("x.b.test", "allow", "intercept"), ("https://docs.test/v1/a", "allow", "intercept"),
        ("lasting.test", "allow", "intercept"), ("mirror7.test", "allow", "intercept"),
        ("pypi.org", "allow", "intercept"), ("pinned.test", "allow", "bypass"),
        ("git.test:22", "allow", "tcp"), ("asked.test", "ask", None), ("bad.b.test", "block", None),
        ("https://docs.test/v2", "block", None), ("198.51.100.7", "block", None),
    ]:
        found = old.ctl_json("check", target, status=None)
        assert found["verdict"] == verdict and mode in (None, found.get("mode")), target

    usage = old.ctl_json("usage")
    assert usage["requests"] == 3 and usage["download"] > 1000
    assert usage["limits"]["upload"] == 10_000_000
    assert usage["limits"]["scoped"] == [{"host": "api.test", "per": "day", "requests": 500}]
    assert old.ctl_json("log", "summary", "--host", "evil.test")["total"]["blocked"] == 1
    alerts = old.ctl("alert", "ls").stdout
    assert "hooks.test" in alerts and "50 MB" in alerts


def test_the_daemon_carries_on_from_it(old, origin):
    head = old.ctl_json("log", "verify")["head"]
    [git] = old.records("dns", host="git.test")
    old.ctl("ca", "rotate")  # for want of the key
    old.start()
    assert old.ctl_json("status")["faults"] == []

    reply = dnslib.DNSRecord.question("git.test").send("127.0.0.1", 3153, timeout=10)
    assert str(dnslib.DNSRecord.parse(reply).a.rdata) == git["address"]

    assert old.get("https://api.test/", headers={"X-Key": old.env()["API_KEY"]}).status == 200
    assert [request.headers["x-key"] for request in origin.requests
            if request.host == "api.test"] == ["made-up-value-of-a-secret"]

    token = json.loads((old.state / "sandboxes/child/sandbox.json").read_text())["token"]
    child = old.client(3200, credentials=f"child:{token}")
    assert child.get("https://a.test/").status == 200
    assert child.get("https://child.test/").reason == "budget_exhausted"
    assert old.client(3201).get("http://a.test/").status == 403

    old.get("https://new.test/")
    old.record("alert", host="new.test")
    old.ctl("log", "verify", "--head", head)
