"""The sandbox holds a placeholder; only a secret's own hosts get the value, and cannot show it."""

import base64
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import PATIENCE, Refused, run
from harness.websocket import acceptance, frame, read_frame

VALUE = "sk-ant-" + "api03-" + "Real/Value+0123456789" * 3
MASKED = "*" * len(VALUE)


def set_secret(proxy, *flags, value=VALUE, name="API_KEY"):
    return proxy.ctl_json("secret", "set", name, *flags, input=value + "\n")["placeholder"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


@pytest.fixture
def key(proxy, origin):
    """The placeholder of a secret for a.test."""
    proxy.ctl("allow-host", "a.test:*", "b.test")
    return set_secret(proxy, "--host", "a.test", "a.test:50051")


def test_the_origin_gets_the_value_and_cannot_echo_it(proxy, origin, key, front):
    @origin.route("/reflect")
    def reflect(request, reply):
        seen = request.headers["x-api-key"]
        reply.send_response(200, {"X-Seen": seen})
        reply.send(request.body + seen.encode())
        reply.end({"X-Seen-Later": seen})

    assert key.startswith("sk-ant-api03-") and len(key) == len(VALUE) and key != VALUE
    response = proxy.post("https://a.test/reflect", [f"history: {key} "], front=front, headers={
        "X-Api-Key": key, "Accept-Encoding": "gzip", "TE": "trailers"})
    request, = origin.requests
    assert request.headers["x-api-key"] == VALUE
    assert request.headers.all("accept-encoding") == ["identity"]
    assert request.text == f"history: {key} "
    assert response.text == f"history: {key} {MASKED}"
    assert response.headers["x-seen"] == response.trailers["x-seen-later"] == MASKED


def test_basic_credentials_are_swapped_and_masked(proxy, origin, key):
    echo = proxy.run("curl", "-sSu", f"user:{key}", "https://a.test/echo").stdout
    sent = origin.requests[0].headers["authorization"]
    assert sent == basic(f"user:{VALUE}")
    assert MASKED in echo and sent[20:40] not in echo


def test_nothing_else_is_swapped(proxy, origin, key):
    set_secret(proxy, "--other-credentials")
    proxy.run("curl", "-sSL", "-H", f"X-Api-Key: {key}",
              "https://a.test/redirect?to=https://b.test/")
    for url in ("http://a.test/", "https://a.test:8443/", f"https://a.test/?k={key}"):
        proxy.get(url, headers={"X-Api-Key": "own" if "?" in url else key})
    proxy.get("https://a.test/")
    assert [request.headers.get("x-api-key") for request in origin.requests] == [
        VALUE, key, key, key, "own", None]
    assert origin.requests[4].query == {"k": key}


def test_an_origin_that_fails_verification_gets_nothing(proxy, origin):
    proxy.ctl("allow-host", "misnamed.a.test")
    key = set_secret(proxy, "--host", "*.a.test")
    assert proxy.get("https://misnamed.a.test/", headers=bearer(key)).reason == "origin_certificate"
    assert origin.requests == []


def test_a_value_is_masked_across_chunks_and_after_its_removal(proxy, origin, key, front):
    seen = threading.Event()

    @origin.route("/slow")
    def slow(request, reply):
        reply.send_response()
        reply.send("so far|" + VALUE[:20])
        seen.wait(PATIENCE)
        reply.send(VALUE[20:] + " " + VALUE[:9])
        reply.end()

    response = proxy.stream("https://a.test/slow", front=front)
    assert response.read_until(b"|") == b"so far|"
    proxy.ctl("secret", "rm", "API_KEY")
    seen.set()
    assert response.text == f"so far|{MASKED} {VALUE[:9]}"


def test_a_new_value_applies_at_once_on_an_open_connection(proxy, origin, key):
    connection = proxy.open("https://a.test", via="socks5")
    connection.get("/", headers=bearer(key))
    assert set_secret(proxy, value="the-second-value") == key == proxy.env()["API_KEY"]
    connection.get("/", headers=bearer(key))
    proxy.wait_for_records(2, "request")  # the removal would cut one that is still open
    proxy.ctl("secret", "rm", "API_KEY")
    connection.get("/", headers=bearer(key))
    assert [request.headers["authorization"] for request in origin.requests] == [
        f"Bearer {token}" for token in (VALUE, "the-second-value", key)]


def test_websocket(proxy, origin, key):
    @origin.route("/talk")
    def talk(request, reply):
        reply.send_response(101, acceptance(request))
        reply.wire.send(frame(request.headers["authorization"].encode()))
        reply.wire.send(frame(read_frame(reply.wire)[1]))
        reply.wire.drain()

    socket = proxy.websocket("wss://a.test/talk", headers={
        **bearer(key), "Sec-WebSocket-Extensions": "permessage-deflate"})
    assert socket.receive().decode() == f"Bearer {MASKED}"
    socket.send("ends like sk-ant")
    assert socket.receive() == b"ends like sk-ant"
    assert origin.requests[0].headers["authorization"] == f"Bearer {VALUE}"
    assert "sec-websocket-extensions" not in origin.requests[0].headers


def test_grpc(proxy, authority, key):
    seen = []

    def whoami(request, context):
        seen.append(dict(context.invocation_metadata())["authorization"])
        context.set_trailing_metadata([("seen", seen[0])])
        return seen[0].encode()

    pem = authority.issue("a.test").read_bytes()
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(
        "Test", {"Who": grpc.unary_unary_rpc_method_handler(whoami)})])
    server.add_secure_port("[::]:50051", grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    try:
        shown = proxy.run(sys.executable, "-c", """if True:
            import grpc, os
            channel = grpc.secure_channel("a.test:50051", grpc.ssl_channel_credentials())
            reply, call = channel.unary_unary("/Test/Who").with_call(
                b"", metadata=[("authorization", os.environ["API_KEY"])])
            print(reply.decode(), dict(call.trailing_metadata())["seen"])
        """).stdout
    finally:
        server.stop(0).wait()
    assert seen == [VALUE] and shown.split() == [MASKED, MASKED]


def test_git_pushes_with_a_placeholder(proxy, origin, key):
    bare = origin.git()
    backend = origin.routes["/repo.git"]

    @origin.route("/repo.git")
    def guarded(request, reply):
        if request.headers.get("authorization") == basic(f"me:{VALUE}"):
            backend(request, reply)
        else:
            reply.respond(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})

    proxy.run("git", "clone", "https://me:wrong@a.test/repo.git", status=128)
    proxy.run("git", "clone", f"https://me:{key}@a.test/repo.git")
    run("git", "-C", "repo", "-c", "user.name=Test", "-c", "user.email=test@a.test",
        "commit", "--allow-empty", "-m", "Pushed")
    proxy.run("git", "-C", "repo", "push")
    assert run("git", "-C", bare, "log", "-1", "--format=%s").stdout == "Pushed\n"
    theirs = proxy.run("git", "-C", "repo", "push", "https://me:theirs@a.test/repo.git", status=128)
    assert "--other-credentials" in theirs.stderr
    assert {request.headers.get("authorization") for request in origin.requests} == {
        None, basic(f"me:{VALUE}")}
    set_secret(proxy, "--require")
    proxy.run("git", "-c", f"http.extraHeader=Authorization: {basic(f'me:{key}')}",
              "ls-remote", "https://a.test/repo.git")


def test_a_model_client_streams_with_a_placeholder(proxy, origin, key):
    @origin.route("/v1/messages")
    def messages(request, reply):
        assert request.headers["x-api-key"] == VALUE and request.json()["stream"]
        reply.send_response(200, {"Content-Type": "text/event-stream"})
        for word in ("one", "two"):
            reply.send(f"data: {word}\n\n")
            assert acknowledged.acquire(timeout=PATIENCE)
        reply.end()

    acknowledged = threading.Semaphore(0)
    client = proxy.spawn(sys.executable, "-uc", """if True:
        import os, requests
        key = os.environ["API_KEY"]
        assert key.startswith("sk-ant-")
        response = requests.post("https://a.test/v1/messages", headers={"x-api-key": key},
                                 json={"stream": True}, stream=True)
        for line in filter(None, response.iter_lines(None)):
            print(line.decode())
    """, env=proxy.env())
    for word in ("one", "two"):
        assert client.stdout.readline() == f"data: {word}\n"
        acknowledged.release()
    assert client.wait(PATIENCE) == 0


def test_require_admits_only_the_placeholder(proxy, origin, resolver, key):
    set_secret(proxy, "--require")
    origin.serve("/", "welcome", headers={"Set-Cookie": "balancer=1"})
    for url, headers in [
        ("https://a.test/", {}), ("https://a.test/", bearer("theirs")),
        ("https://a.test/", {**bearer(key), "X-Api-Key": "theirs"}),
        ("https://a.test/", {**bearer("theirs"), "X-Note": key}),
        ("https://a.test/", {**bearer(key), "Cookie": "session=theirs"}),
        ("https://a.test/?key=theirs", bearer(key)), ("http://a.test/", bearer(key)),
    ]:
        assert proxy.get(url, headers=headers).reason == "secret_required"
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert proxy.ctl_json("usage")["requests"] == 0
    response = proxy.get("https://a.test/", headers=bearer(key))
    assert response.text == "welcome" and "set-cookie" not in response.headers
    assert proxy.get("https://b.test/").status == 200


def test_the_value_is_shown_nowhere(proxy, key):
    proxy.get("https://a.test/echo", headers=bearer(key))
    proxy.get(f"https://b.test/{VALUE}")
    proxy.wait_for_records(2, "request")
    commands = ["secret ls", "secret ls --json", "env", "export", "status --json", "log --json"]
    shown = [proxy.ctl(*command.split()).stdout for command in commands]
    assert key in shown[0] and "secret set API_KEY" in shown[-1]
    assert "Real" not in "".join(shown) + proxy.stderr
    holders = [path for path in proxy.state.rglob("*")
               if path.is_file() and b"Real/Value" in path.read_bytes()]
    assert holders == [proxy.state / "secrets/default.json"]
    assert holders[0].stat().st_mode & 0o077 == 0


def test_secrets_are_not_inherited(proxy, origin, key):
    proxy.sandbox("child", "--extends", "default").get("https://a.test/", headers=bearer(key))
    assert origin.requests[0].headers["authorization"] == f"Bearer {key}"
    assert "API_KEY" not in proxy.env("child")


def test_a_secret_and_a_tunnel_exclude_each_other(proxy, origin):
    proxy.ctl("bypass-host", "pinned.test")
    refusal = proxy.ctl("secret", "set", "K", "--host", "pinned.test", input=VALUE, status=1)
    assert "pinned.test" in refusal.stderr and proxy.ctl_json("secret", "ls") == []
    set_secret(proxy, "--host", "a.test:8443")
    assert "API_KEY" in proxy.ctl("bypass-host", "a.test:8443", status=1).stderr
    (proxy.state / "sandboxes/default/policy.json").write_text(json.dumps(
        {"version": 1, "rules": [{"action": "bypass", "host": "a.test:*"}]}))
    proxy.ctl("reload")
    with pytest.raises(Refused, match="API_KEY"):
        proxy.tunnel("a.test", 8443)
    assert "a secret" in proxy.ctl("check", "a.test:8443", status=1).stdout
    assert origin.saw_nothing()
    assert proxy.get("https://a.test/").status == 200


def test_a_run_gets_only_the_secrets_that_it_names(proxy, origin, key):
    set_secret(proxy, "--host", "a.test", name="UNNAMED")
    script = """
        curl -sS --noproxy '*' -H "X-Api-Key: $API_KEY" -H "X-Own: $OWN_TOKEN" https://a.test/
        curl -sS -H "X-Api-Key: $API_KEY" -H "X-Own: $OWN_TOKEN" https://b.test/
        env; cat /proc/*/environ /proc/*/cmdline "$0"/secrets/*; true"""
    done = proxy.ctl("run", "--secret", "API_KEY", "--secret", "OWN_TOKEN=b.test", "--",
                     "sh", "-c", script, proxy.state,
                     env={"OWN_TOKEN": "Real-own-value", "API_KEY": VALUE, "LOST_TOKEN": "Real"})
    first, second = (request.headers for request in origin.requests)
    assert (first["x-api-key"], second["x-own"]) == (VALUE, "Real-own-value")
    assert "EGRESS" in first["x-own"] and "EGRESS" in second["x-api-key"]
    assert "Real" not in done.stdout + done.stderr and "UNNAMED=" not in done.stdout
    assert "--secret LOST_TOKEN" in done.stderr
    assert [secret["name"] for secret in proxy.ctl_json("secret", "ls")] == ["API_KEY", "UNNAMED"]


def test_a_run_follows_changes_to_a_stored_secret(proxy, origin, key):
    jailed = proxy.spawn("egressctl", "run", "--secret", "API_KEY", "--", "sh", "-c", """
        while read -r _; do curl -sS -H "X-Api-Key: $API_KEY" https://a.test/; done""")
    for change in (lambda: None, lambda: set_secret(proxy, value="the-second-value"),
                   lambda: proxy.ctl("secret", "rm", "API_KEY")):
        change()
        print(file=jailed.stdin, flush=True)
        assert jailed.stdout.readline() == "hello from a.test\n"
    jailed.communicate(timeout=PATIENCE)
    assert [request.headers["x-api-key"] for request in origin.requests] == [
        VALUE, "the-second-value", key]


@pytest.mark.parametrize("flag, cause", [
    ("MISSING=a.test", "neither a stored secret"), ("OWN_TOKEN", "OWN_TOKEN=HOST"),
    ("OWN_TOKEN=*", "any host"), ("API_KEY=b.test", "stored for other hosts"),
])
def test_a_run_with_a_bad_secret_does_not_start(egress, flag, cause):
    set_secret(egress, "--host", "a.test")
    done = egress.ctl("run", "--secret", flag, "touch", "ran", env={"OWN_TOKEN": VALUE}, status=2)
    assert cause in done.stderr and not os.path.exists("ran")


@pytest.mark.parametrize("saved", [
    VALUE.encode(), f"\ufeff{VALUE}\r\n".encode(), f" {VALUE} \n\n".encode("utf-16")],
    ids=["bare", "bom", "utf-16"])
def test_a_value_is_read_however_it_was_saved(egress, scratch, saved):
    (scratch / "key").write_bytes(saved)
    egress.ctl("secret", "set", "A", "--host", "a.test", "--from-file", "key")
    egress.ctl("secret", "set", "B", "--host", "a.test", "--from-env", "B", env={"B": VALUE})
    stored = json.loads((egress.state / "secrets/default.json").read_text())["secrets"]
    assert stored["A"]["value"] == stored["B"]["value"] == VALUE


@pytest.mark.parametrize("words, value, cause", [
    ("K --host a.test", "Real\nvalue", "line break"), ("K --host a.test", "\n", "empty"),
    ("K --host a.test", "K=Real-value", "starts with K="), ("K --host a.test", "'Real'", "quotes"),
    ("K --host *", "Real-value", "any host"), ("K --host *.co.uk", "Real-value", "anyone can"),
    ("K", "Real-value", "--host"), ("K Real-value --host a.test", "", "cannot be an argument"),
    ("K=Real-value --host a.test", "", "named like"),
])
def test_a_bad_secret_is_refused_and_not_repeated(egress, words, value, cause):
    message = egress.ctl("secret", "set", *words.split(), input=value, status=2).stderr
    assert cause in message and "Real" not in message
    assert "no secret K" in egress.ctl("secret", "rm", "K", status=1).stderr
