"""Requests that wait for a person."""

import json

import pytest

from harness import PATIENCE, payload, wait_for


@pytest.fixture(autouse=True)
def posts_are_held(proxy, origin):
    proxy.ctl("proxy", "--allow-host", "a.test", "--ask-host", "a.test", "--method", "POST,DELETE")


def hold(client, target="/deploy", body="to=production", front="h1", host="a.test"):
    """Sends a POST, and returns its stream without waiting for the answer."""
    stream = client.open(f"https://{host}", front).start(
        "POST", target, {"Content-Length": len(body)})
    stream.send(body)
    stream.end()
    return stream


def waiting(proxy, count=1):
    """The queue, once it has this many requests and their bodies."""
    def queue():
        entries = proxy.ctl_json("pending")
        return len(entries) == count and all(entry["preview"] for entry in entries) and [entries]
    return wait_for(queue, f"{count} pending requests")[0]


@pytest.mark.concurrency
def test_nothing_leaves_until_a_person_approves_that_one_request(proxy, origin, resolver, front):
    stream = hold(proxy, "/deploy?now=1", front=front)
    entry, = waiting(proxy)
    assert [entry[key] for key in ("sandbox", "method", "url", "preview")] == [
        "default", "POST", "https://a.test/deploy?now=1", "to=production"]
    assert entry["id"] in proxy.record("approval", kind="pending")["fix"]
    assert origin.saw_nothing() and resolver.saw_nothing()
    proxy.ctl("approve", entry["id"])
    assert stream.response().status == 200 and origin.requests[0].text == "to=production"
    assert proxy.record("approval", kind="approve", path="/deploy")["user"]
    assert "pending" in proxy.ctl("approve", entry["id"], status=1).stderr

    stream = hold(proxy, front=front)
    proxy.ctl("deny", waiting(proxy)[0]["id"])
    assert stream.response().reason == "approval_denied"
    assert proxy.record("approval", kind="deny", verdict="block")["user"]
    assert len(origin.requests) == 1 and proxy.ctl_json("usage")["requests"] == 1


def test_a_large_body_waits_and_then_arrives_whole(proxy, origin, scratch):
    (scratch / "body").write_bytes(payload(2_000_000))
    curl = proxy.spawn("curl", "-fsS", "--data-binary", "@body", "https://a.test/", env=proxy.env())
    entry, = waiting(proxy)
    assert entry["length"] == 2_000_000 and len(entry["preview"]) <= 2048
    assert "(the start of 2 MB)" in proxy.ctl("pending").stdout
    proxy.ctl("approve", entry["id"])
    assert curl.wait(PATIENCE) == 0 and origin.requests[0].body == payload(2_000_000)


@pytest.mark.parametrize("flags", [["--always"], ["--for", "1h"]])
def test_a_grant_admits_the_same_request_and_no_other(proxy, flags):
    first, twin = hold(proxy, "/a*"), hold(proxy, "/a*")
    proxy.ctl("approve", waiting(proxy, 2)[0]["id"], *flags)
    assert first.response().status == twin.response().status == 200
    assert proxy.post("https://a.test/a*?again").status == 200
    grant, = (rule for rule in json.loads(proxy.ctl("export").stdout)["rules"]
              if rule["action"] == "grant")
    assert ("expires" in grant) == ("--for" in flags) and "grant" in proxy.ctl("rules").stdout
    other = hold(proxy, "/ab")
    waiting(proxy)
    proxy.ctl("block-host", "a.test")
    assert other.response().status == 403
    assert proxy.post("https://a.test/a*").reason == "blocked"
    assert proxy.ctl_json("pending") == []


@pytest.mark.egressd(settings={"timeouts": {"approval": "100ms"}})
def test_no_answer_is_a_denial(proxy, origin):
    assert proxy.post("https://a.test/").reason == "approval_timeout"
    assert origin.saw_nothing() and proxy.ctl_json("pending") == []
    proxy.record("approval", kind="timeout")


@pytest.mark.parametrize("near", ["h1", "h2"])
def test_a_client_that_leaves_withdraws_its_request(proxy, origin, near):
    connection = proxy.open("https://a.test", near)
    connection.start("POST", "/", {"Content-Length": 1}).send("x")
    entry, = waiting(proxy)
    connection.close()
    proxy.record("approval", kind="withdrawn")
    proxy.ctl("approve", entry["id"], "--always", status=1)
    assert origin.saw_nothing() and "grant" not in proxy.ctl("export").stdout


def test_one_sandbox_cannot_fill_the_queue(proxy):
    other = proxy.sandbox("other")
    proxy.ctl("-s", "other", "policy", "ask")
    connection = proxy.open("https://a.test", "h2")
    for _ in range(64):
        connection.start("POST", "/").send("x")
    assert "too many" in connection.post("/").json()["error"]
    stream = hold(other, host="b.test")
    waiting(proxy, 65)
    entry, = proxy.ctl_json("-s", "other", "pending")
    proxy.ctl("approve", entry["id"])
    assert stream.response().text == "hello from b.test\n"
    connection.close()


def test_a_preview_is_harmless_text_without_secrets(proxy):
    proxy.ctl("secret", "set", "KEY", "--host", "b.test", input="a-stored-value")
    stream = hold(proxy, "/a-stored-value", b"\x1b[2J\x00\xff\nApprove? a-stored-value")
    entry, = waiting(proxy)
    shown = proxy.ctl("pending").stdout
    proxy.ctl("deny", entry["id"])
    assert "    | \\x1b[2J" in shown and "    | Approve? ****" in shown
    assert "stored" not in shown + json.dumps(proxy.record("approval"))
    assert stream.response().status == 403


def test_a_held_request_leaves_with_the_secrets_of_the_moment(proxy, origin):
    key = proxy.ctl_json("secret", "set", "K", "--host", "a.test", input="old-value")["placeholder"]
    connection = proxy.open("https://a.test", "h2")
    streams = [connection.start("POST", "/", {"X-Key": key}) for _ in range(2)]
    for stream in streams:
        stream.send("x")
        stream.end()
    for stream, entry, change in zip(streams, waiting(proxy, 2), ("set", "rm")):
        proxy.ctl("secret", change, "K", input="new-value")
        proxy.ctl("approve", entry["id"])
        assert stream.response().status == 200
    assert [request.headers["x-key"] for request in origin.requests] == ["new-value", key]


def test_watch_prompts_for_each_request(proxy):
    watch = proxy.spawn("egressctl", "pending", "--watch")

    def answer(target, *lines):
        stream = hold(proxy, target)
        while target not in (line := watch.stdout.readline()):
            assert line
        print(*lines, sep="\n", file=watch.stdin, flush=True)
        return stream

    assert answer("/one", "", "what?", "y").response().status == 200
    assert answer("/two", "No").response().reason == "approval_denied"
    skipped = answer("/three", "s")
    assert answer("/four", "10m").response().status == 200
    assert proxy.post("https://a.test/four").status == 200
    entry, = waiting(proxy)
    proxy.ctl("deny", entry["id"])
    assert skipped.response().status == 403


def test_a_jailed_command_cannot_approve_itself(proxy, origin):
    jailed = proxy.spawn("egressctl", "run", "--", "sh", "-c", """
        curl -sS -d x https://a.test/ & read -r id
        egressctl --state "$0" approve "$id"; echo "status $?"; wait""", proxy.state)
    entry, = waiting(proxy)
    print(entry["id"], file=jailed.stdin, flush=True)
    assert jailed.stdout.readline() == "status 1\n"
    assert origin.saw_nothing()
    proxy.ctl("approve", entry["id"], "--for", "1m")
    assert jailed.communicate(timeout=PATIENCE)[0] == "hello from a.test\n"


def test_whoever_decides_is_shown_the_rule_that_always_would_store(proxy):
    stream = hold(proxy, "/deploy?to=staging")
    entry, = waiting(proxy)
    rule = "`grant a.test:443 --method POST --path /deploy`, which admits any query"
    assert rule in proxy.ctl("pending").stdout
    assert rule in proxy.ctl("approve", entry["id"], "--always").stdout
    assert stream.response().status == 200
    assert entry["grant"] in proxy.ctl("export").json()["rules"]
