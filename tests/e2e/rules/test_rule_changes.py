"""Rules at work in a running daemon: changes, expiry, `check` and the fixes of denials."""

import json
import random
import shlex

import pytest

from harness import PUBLIC_V4, in_parallel, run, wait_for


def hosts(proxy):
    return {rule["host"] for rule in proxy.ctl_json("rules")["rules"]}


@pytest.mark.concurrency
def test_concurrent_commands_lose_no_rule(proxy, origin):
    names = [f"h{number}.test" for number in range(20)]
    in_parallel(lambda name: proxy.ctl("allow-host", name), names)
    assert hosts(proxy) == set(names)
    assert {proxy.get(f"http://{name}/").status for name in names} == {200}


@pytest.mark.parametrize("call, nth, saved", [
    ("write", 1, set()), ("fsync", 1, set()), ("/^rename", 1, set()),
    ("fsync", 2, {"a.test", "b.test"}),
])
def test_a_kill_during_a_change_leaves_the_old_policy_or_the_new(proxy, origin, call, nth, saved):
    proxy.ctl("allow-host", "old.test")
    run("strace", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL:when={nth}",
        "egressctl", "allow-host", "a.test", "b.test", status=-9)
    assert hosts(proxy) == {"old.test"} | saved

    proxy.ctl("allow-host", "a.test", "b.test")
    assert proxy.get("http://b.test/").status == 200


def test_a_change_that_cannot_be_published_is_undone(egress):
    egress.ctl("allow-host", "a.test")
    egress.log_path.unlink()
    egress.log_path.mkdir()
    assert "put back" in egress.ctl("allow-host", "b.test", status=1).stderr
    assert hosts(egress) == {"a.test"}


def test_expiry_cuts_only_its_own_flows(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    a, b = proxy.stream("https://a.test/events"), proxy.stream("https://b.test/events")
    assert a.next_event() == "tick"
    proxy.ctl("allow-host", "a.test", "--for", "500ms")
    assert a.was_aborted()
    assert b.next_event() == "tick"
    assert proxy.get("https://a.test/").reason == "not_allowed"


def test_expiry_holds_across_a_restart(proxy, origin):
    proxy.ctl("proxy", "--allow-host", "long.test", "--for", "1h",
              "--allow-host", "short.test", "--for", "300ms")
    before = proxy.ctl_json("rules")["rules"][0]
    proxy.stop()
    wait_for(lambda: hosts(proxy) == {"long.test"}, "the rule to expire")
    proxy.start()
    assert proxy.get("https://short.test/").reason == "not_allowed"
    assert origin.saw_nothing()
    assert proxy.get("https://long.test/").status == 200
    assert proxy.ctl_json("rules")["rules"] == [before]


def random_policy(dice):
    patterns = ["*", "*.test", "*.a.test", "a.test", "x.a.test", r"~[ab]\.test", PUBLIC_V4,
                "10.0.0.0/8"]
    rules = []
    for _ in range(6):
        rule = {"action": dice.choice(["allow", "allow", "block"]),
                "host": dice.choice(patterns) + dice.choice(["", "", ":*", ":8000-8999"])}
        if dice.random() < 0.3:
            rule["methods"] = [dice.choice(["GET", "POST"])]
        if dice.random() < 0.3:
            rule["paths"] = [dice.choice(["/a/**", "/*/b"])]
        rules.append(rule)
    return {"default": dice.choice(["deny", "allow", "audit"]), "rules": rules}


def test_check_agrees_with_the_daemon(proxy, origin, resolver):
    dice, seen = random.Random(4), set()
    addresses = {"a.test": PUBLIC_V4, "x.a.test": PUBLIC_V4, "b.test": PUBLIC_V4,
                 PUBLIC_V4: PUBLIC_V4, "inner.test": "127.0.0.1"}
    resolver.set("inner.test", "127.0.0.1")
    for _ in range(10):
        policy = json.dumps(random_policy(dice))
        proxy.ctl("import", "-", input=policy)
        for _ in range(8):
            host, method = dice.choice(list(addresses)), dice.choice(["GET", "POST"])
            url = (dice.choice(["http://%s", "https://%s", "http://%s:8080"]) % host
                   + dice.choice(["/", "/a/b", "/A/c", "/a/../c", "/c%2fb"]))
            said = proxy.ctl_json("check", url, "--method", method, "--address", addresses[host],
                                  status=None)
            arrived = len(origin.requests)
            response = proxy.request(method, url)
            case = f"{method} {url} under {policy}"
            assert (len(origin.requests) > arrived) == said["allowed"], case
            if not said["allowed"]:
                assert response.reason == said["reason"], case
                assert response.json().get("fix") == said.get("fix"), case
            seen.add(said.get("reason") if said["verdict"] == "block" else said["verdict"])
    assert seen == {"allow", "would_block", "not_allowed", "blocked", "private_address"}


DENIALS = [
    ("--policy deny", "GET https://a.test/"),
    ("--allow-host a.test", "GET http://a.test:8080/"),
    ("--policy deny", f"GET https://{PUBLIC_V4}:8443/"),
    ("--allow-host a.test --method GET", "POST https://a.test/"),
    ("--allow-host *.test --method GET --path /v1/**", "PUT https://a.test/it's;a%20$(path)"),
    ("--allow-host a.test --method GET", "GET https://a.test/ X-HTTP-Method-Override"),
    ("--block-host *.test", "GET https://a.test/"),
    ("--block-host a.test:*", "GET https://a.test/"),
    ("--allow-host a.test --block-host * --method DELETE", "DELETE https://a.test/"),
    (f"--allow-host a.test --block-cidr {PUBLIC_V4}", "GET https://a.test/"),
    ("--allow-host *.test --method GET", "GET https://inner.test/"),
    ("--policy allow", "GET http://127.0.0.1:8080/"),
]


def test_every_suggested_fix_lifts_its_denial(proxy, origin, resolver):
    resolver.set("inner.test", "127.0.0.1")
    box = proxy.sandbox("box")
    for flags, request in DENIALS:
        proxy.ctl("-s", "box", "import", "-", input='{"deny_at": "request"}')
        proxy.ctl("proxy", "box", *flags.split())
        method, url, *names = request.split()
        headers = {name: "PUT" for name in names}
        arrived = len(origin.requests)
        fix = shlex.split(box.request(method, url, headers=headers).json()["fix"])
        assert len(origin.requests) == arrived
        run(*fix)
        assert box.request(method, url, headers=headers).status == 200, fix


def test_commands_read_but_never_change_the_daemons_policy_file(egress, scratch):
    fixed = scratch / "fixed.json"
    fixed.write_text('{"rules": [{"action": "allow", "host": "a.test"}]}')
    egress.start("--policy-file", fixed)
    egress.ctl("check", "a.test")
    assert str(fixed) in egress.ctl("allow-host", "b.test", status=1).stderr
    assert hosts(egress) == {"a.test"}
