"""A state directory that an earlier release wrote opens whole. tests/fixtures/write-state made
those in the repository, and the programs of 0.1.0 write one here, with its CA's key."""

import json
import shutil
import signal

import dnslib
import pytest

from harness import ROOT, run, wait_for
from harness.releases import SETTINGS, fill_state

RELEASES = sorted((ROOT / "tests/fixtures").glob("state-*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def old(request, egress):
    shutil.copytree(request.param, egress.state)
    return egress


def test_no_fixture_holds_a_key():
    files = [path for release in RELEASES for path in release.rglob("*") if path.is_file()]
    assert files and not [path for path in files if b"PRIVATE KEY" in path.read_bytes()]


def check_commands(old, requests=3):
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
    assert usage["requests"] == requests and usage["download"] > 1000
    assert usage["limits"]["upload"] == 10_000_000
    assert usage["limits"]["scoped"] == [{"host": "api.test", "per": "day", "requests": 500}]
    assert old.ctl_json("log", "summary", "--host", "evil.test")["total"]["blocked"] == 1
    alerts = old.ctl("alert", "ls").stdout
    assert "hooks.test" in alerts and "50 MB" in alerts


def check_daemon(old, origin):
    head = old.ctl_json("log", "verify")["head"]
    [git] = old.ctl("log", "--json", "--event", "dns", "--host", "git.test").json_lines()
    earlier = len(origin.requests)
    old.start()
    assert old.ctl_json("status")["faults"] == []

    reply = dnslib.DNSRecord.question("git.test").send("127.0.0.1", 3153, timeout=10)
    assert str(dnslib.DNSRecord.parse(reply).a.rdata) == git["address"]

    assert old.get("https://api.test/", headers={"X-Key": old.env()["API_KEY"]}).status == 200
    assert [request.headers["x-key"] for request in origin.requests[earlier:]
            if request.host == "api.test"] == ["made-up-value-of-a-secret"]

    token = json.loads((old.state / "sandboxes/child/sandbox.json").read_text())["token"]
    child = old.client(3200, credentials=f"child:{token}")
    assert child.get("https://a.test/").status == 200
    assert child.get("https://child.test/").reason == "budget_exhausted"
    assert old.client(3201).get("http://a.test/").status == 403

    old.get("https://new.test/")
    old.record("alert", host="new.test")
    old.ctl("log", "verify", "--head", head)


def test_the_commands_read_it(old):
    check_commands(old)


def test_the_daemon_carries_on_from_it(old, origin):
    old.ctl("ca", "rotate")  # for want of the key
    check_daemon(old, origin)


@pytest.mark.parametrize("old", RELEASES[1:], ids=lambda path: path.name, indirect=True)
def test_what_came_after_the_first_release_opens_too(old, origin):
    usage = old.ctl_json("-s", "agent", "usage")
    assert (usage["tokens"], usage["cost"], usage["limits"]["cost"]) == (300, 0.5, 5)
    assert "wanted" in old.ctl("-s", "agent", "rules", "--history").stdout
    assert "own-model" in old.ctl("price", "ls").stdout
    [turn] = old.ctl("log", "--json", "--label", "team=a", "--event", "request", "--host",
                     "model.test").json_lines()
    assert "output_tokens" in old.ctl("log", "show", str(turn["seq"])).stdout

    old.ctl("ca", "rotate")
    agent, variables = old.start().client(3202), old.env("agent")
    agent.get(f"https://api.test/?key={variables['VAULT']}",
              headers={"Authorization": f"Bearer {variables['LOGIN']}"})
    assert origin.requests[-1].headers["authorization"] == "Bearer made-up-access-token"
    assert origin.requests[-1].target == "/?key=made-up-key-in-a-vault"


def store_what_no_fixture_holds(proxy):
    """A grant, the user's patterns, and a second file of the log."""
    held = proxy.open("https://asked.test").start("GET", "/granted", more=False)
    [entry] = wait_for(lambda: proxy.ctl_json("pending"), "the request to be held")
    proxy.ctl("approve", entry["id"], "--always")
    assert held.response().status == 200
    (proxy.state / "leak-patterns.txt").write_text("# Ours\r\nacme - ACME-[0-9]{4}\r\n", "utf-16")
    proxy.log_path.rename(f"{proxy.log_path}.1")
    proxy.signal(signal.SIGHUP)
    proxy.record("daemon", kind="reopened")


def test_what_the_first_release_writes_opens_whole(egress, origin, first_release):
    with first_release():
        assert egress.ctl("--version").stdout.split()[1] == "0.1.0"
        fill_state(egress.start(settings=SETTINGS))
        store_what_no_fixture_holds(egress)
        variables = egress.env()
        policies = {name: egress.ctl("-s", name, "export").json()
                    for name in ("default", "child", "idle")}
        egress.stop()

    check_commands(egress, requests=4)
    for name, policy in policies.items():
        assert egress.ctl("-s", name, "export").json() == {"limits": {}, "scan": "off", **policy}
    check_daemon(egress, origin)
    assert egress.get("https://asked.test/granted").status == 200
    egress.post("https://a.test/found", "ACME-1234")
    assert "pattern acme" in egress.record("request", path="/found")["detail"]
    # A client that 0.1.0 set up still trusts the CA, and its placeholder is still swapped.
    run("curl", "--fail", "-H", f"X-Key: {variables['API_KEY']}", "https://api.test/",
        env=variables)
    assert origin.requests[-1].headers["x-key"] == "made-up-value-of-a-secret"


def test_the_first_release_refuses_a_rule_that_it_does_not_know(egress, first_release):
    egress.ctl("allow-host", "a.test")
    path = egress.state / "sandboxes/default/policy.json"
    policy = json.loads(path.read_text())
    with first_release():
        assert shutil.which("egressctl").endswith("first-release/egressctl")
        egress.ctl("check", "a.test")
        policy["rules"][0]["only_on"] = "Tuesdays"
        path.write_text(json.dumps(policy))
        refusal = egress.ctl("check", "a.test", status=None)
    assert refusal.returncode != 0 and "only_on" in refusal.stderr
