"""Each reason of common/reason.h occurs. Its fix, applied as printed, lets the request pass and no
neighbouring one; where there can be no fix, none is offered."""

import contextlib
import json
import re
import shlex
import ssl
from pathlib import Path

import pytest

from harness import ROOT, run, wait_for
from harness.client import client_hello
from harness.http1 import read_request, read_response
from harness.registries import Npm

REASONS = re.findall(r'X\(\w+, "(\w+)"', (ROOT / "common/reason.h").read_text())
A, B = "https://a.test/", "https://b.test/"
MODEL = "https://api.anthropic.com/v1/messages"
TOKEN = "ghp_" + "a" * 36
CASES, NO_FIX = {}, {}


class Scene:
    def __init__(self, reason, egress, fixture):
        self.reason, self.proxy, self.fixture = reason, egress, fixture

    def start(self, flags="", **settings):
        if flags:
            self.proxy.ctl("proxy", *flags.split())
        return self.proxy.start(settings=settings)

    def logged_fix(self):
        return self.proxy.record(reason=self.reason)["fix"]

    def cure(self, request, neighbour):
        """Both are functions that give a response."""
        refusal = request()
        assert refusal.reason == self.reason, refusal.text
        fix = refusal.json()["fix"]
        assert self.logged_fix() == fix
        run("sh", "-c", fix)
        assert request().status == 200, fix
        assert neighbour().reason, fix


def case(make):
    CASES[make.__name__] = make


def no_fix(why):
    def register(make):
        CASES[make.__name__], NO_FIX[make.__name__] = make, why
    return register


def ask(proxy, model="claude-sonnet-4-5", **more):
    return proxy.post(MODEL, json.dumps({"model": model, "max_tokens": 10, **more}))


@case
def not_allowed(scene):
    proxy = scene.start()
    scene.cure(lambda: proxy.get(A), lambda: proxy.get("https://x.a.test/"))


@case
def blocked(scene):
    proxy = scene.start("--policy allow --block-host *.test")
    scene.cure(lambda: proxy.get(A), lambda: proxy.get(B))


@case
def private_address(scene):
    for name in "a.test", "b.test":
        scene.fixture("resolver").set(name, "127.0.0.1")
    proxy = scene.start("--allow-host *.test")
    scene.cure(lambda: proxy.get(A), lambda: proxy.get(B))


@case
def protocol_not_allowed(scene):
    def greet(host):
        with contextlib.suppress(OSError):
            return proxy.tunnel(host, port).send("SSH-2.0-x\r\n").read_some() == b"welcome"

    port = scene.fixture("serve")(lambda wire: wire.send("welcome").drain()).port
    proxy = scene.start(f"--allow-host *.test:{port}")
    assert not greet("a.test")
    run("sh", "-c", scene.logged_fix())
    assert greet("a.test") and not greet("b.test")


@case
def budget_exhausted(scene):
    proxy = scene.start("--allow-host *.test")
    for host in "a.test", "b.test":
        proxy.ctl("limit", "--requests", 1, "--host", host)
        assert proxy.get(f"https://{host}/").status == 200
    scene.cure(lambda: proxy.get(A), lambda: proxy.get(B))


@case
def revoked(scene):
    proxy = scene.start("--allow-host *.test")
    stream = proxy.stream(A + "events")
    proxy.ctl("remove", "*.test")
    assert stream.was_aborted()
    run("sh", "-c", scene.logged_fix())
    assert proxy.stream(A + "events").next_event() == "tick" and proxy.get(B).reason


@case
def paused(scene):
    proxy = scene.start("--allow-host a.test")
    one, other = (proxy.sandbox(name, "--extends", "default") for name in ("one", "other"))
    for name in "one", "other":
        proxy.ctl("sandbox", "pause", name)
    scene.cure(lambda: one.get(A), lambda: other.get(A))


@case
def approval_timeout(scene):
    proxy = scene.start("--policy ask", timeouts={"approval": "50ms"})
    fix = proxy.get(A).json()["fix"]
    proxy.restart(settings={})
    prompt = proxy.spawn("sh", "-c", f"exec {fix}")
    for path, answer, status in ("one", "y", 200), ("other", "n", 403):
        stream = proxy.open(A).start("GET", f"/{path}", more=False)
        while path not in (line := prompt.stdout.readline()):
            assert line
        print(answer, file=prompt.stdin, flush=True)
        assert stream.response().status == status


@case
def secret_required(scene):
    proxy, foreign = scene.start("--allow-host *.test"), {"Authorization": "Bearer foreign"}
    for name in "a", "b":
        proxy.ctl("secret", "set", name.upper(), "--host", f"{name}.test", input=name * 20)
    scene.cure(lambda: proxy.get(A, headers=foreign), lambda: proxy.get(B, headers=foreign))


@case
def leak_detected(scene):
    proxy = scene.start("--allow-host *.test")
    proxy.ctl("scan", "block")
    scene.cure(lambda: proxy.post(A, TOKEN), lambda: proxy.post(B, TOKEN))
    assert proxy.post(A, "npm_" + "a" * 36).reason == scene.reason


@case
def package_too_new(scene):
    npm = Npm(scene.fixture("origin"))
    one, other = (npm.publish(name, "1.0.0", 1) for name in ("one", "other"))
    proxy = scene.start("--allow-host npm.test --api npm --min-age 7d")
    scene.cure(lambda: proxy.get(one), lambda: proxy.get(other))


@case
def provider_tool(scene):
    scene.fixture("providers")
    proxy = scene.start("--allow-host api.anthropic.com --api anthropic --for 1h")
    scene.cure(lambda: ask(proxy, tools=[{"type": "web_search_20250305"}]),
               lambda: ask(proxy, tools=[{"type": "web_fetch_20250910"}]))
    assert all("expires" in rule for rule in proxy.ctl_json("rules")["rules"])


@case
def cannot_meter(scene):
    scene.fixture("providers")
    proxy = scene.start("--allow-host api.anthropic.com")
    proxy.ctl("limit", "--cost", 5)
    scene.cure(lambda: ask(proxy, "one"), lambda: ask(proxy, "other"))


@case
def client_rejected_ca(scene):
    proxy, pinned = scene.start("--allow-host *.test"), [scene.proxy.authority.path]
    with pytest.raises(ssl.SSLCertVerificationError):
        proxy.get(A, trusted=pinned)
    run("sh", "-c", scene.logged_fix())
    assert proxy.get(A, trusted=pinned).status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        proxy.get(B, trusted=pinned)


@case
def connect_failed(scene):
    """Of its causes, only an origin that wants the client's own certificate has a fix."""
    def script(wire):
        try:
            read_request(wire.start_tls(server)).stream.respond("welcome")
        except ssl.SSLError:
            wire.drain()

    authority = scene.proxy.authority
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(authority.issue("a.test"))
    server.load_verify_locations(authority.path)
    server.verify_mode, server.maximum_version = ssl.CERT_REQUIRED, ssl.TLSVersion.TLSv1_2
    one, other = (f"https://a.test:{scene.fixture('serve')(script).port}/" for _ in range(2))
    proxy = scene.start("--allow-host a.test:*")
    assert proxy.get(one).reason == scene.reason
    run("sh", "-c", scene.logged_fix())
    assert proxy.run("curl", "-sS", "--cacert", authority.path, "--cert",
                     authority.issue("me.test"), one).stdout == "welcome"
    assert proxy.get(other).reason == scene.reason


@case
def bad_response(scene):
    def script(wire):
        read_request(wire)
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\nok").finish()

    one, other = (f"https://a.test:{scene.fixture('serve')(script, tls=True).port}/"
                  for _ in range(2))
    proxy = scene.start("--allow-host a.test:*")
    run("sh", "-c", proxy.get(one).json()["fix"])
    assert proxy.run("curl", "-sS", "--cacert", proxy.authority.path, one).stdout == "ok"
    assert proxy.get(other).reason == scene.reason


@no_fix("no rule admits a request that names two hosts")
def host_mismatch(scene):
    scene.start("--allow-host *.test").get(A, authority="b.test")


@no_fix("which sandbox a stranger should join cannot be known")
def unknown_client(scene):
    scene.start().sandbox("box", "--source", "127.0.0.2").get(A)


@no_fix("the client must send its token, which no refusal may give away")
def token_required(scene):
    proxy = scene.start()
    proxy.client(proxy.sandbox("box", "--token").port).get(A)


@no_fix("a person has said no")
def approval_denied(scene):
    proxy = scene.start("--policy ask")
    stream = proxy.open(A).start("GET", "/", more=False)
    proxy.ctl("deny", wait_for(lambda: proxy.ctl_json("pending"))[0]["id"])
    stream.response()


@no_fix("only a rule that judges nothing would admit what cannot be read")
def unreadable_request(scene):
    scene.start("--allow-host a.test --api graphql").post(A, "{")


@no_fix("the lock file must change, and a person must read it, as the sandbox can write it")
def package_not_locked(scene):
    Path("requirements.txt").write_text("one==1.0\n")
    scene.start("--preset pypi --lockfile requirements.txt").get("https://pypi.org/simple/other/")


@no_fix("the client is at fault")
def bad_request(scene):
    read_response(scene.start().raw().send("GET http://a.test/ HTTP/1.1\r\nHost : x\r\n\r\n"))


@no_fix("the bound is a setting of the daemon, which the message names")
def head_too_large(scene):
    assert "head_bytes" in scene.start().get("http://a.test/", headers={"X": "x" * 70_000}).text


@no_fix("the name does not resolve")
def dns_failed(scene):
    scene.fixture("resolver").set("a.test")
    scene.start("--allow-host a.test").get(A)


@no_fix("only a person knows the issuer's file; the message names the flag that takes it")
def origin_certificate(scene):
    assert "--upstream-ca" in scene.start("--allow-host *.test").get(
        "https://self-signed.test/").text


@no_fix("the origin is at fault; one that wants a client certificate is as under connect_failed")
def origin_closed(scene):
    port = scene.fixture("serve")(lambda wire: (read_request(wire), wire.send("H").finish())).port
    scene.start(f"--allow-host a.test:{port}").get(f"http://a.test:{port}/")


@no_fix("the client has left")
def client_closed(scene):
    client = scene.start("--allow-host a.test").open("http://a.test")
    client.start("GET", "/hang", more=False)
    wait_for(lambda: scene.fixture("origin").requests)
    client.close()


@no_fix("the times are settings of the daemon, for all sandboxes")
def timeout(scene):
    scene.start("--allow-host a.test", timeouts={"stall": "100ms"}).get("http://a.test/hang")


@no_fix("the disk needs room")
def log_unavailable(scene):
    Path("disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", "disk")
    try:
        Path("disk/ballast").write_bytes(bytes(248 * 1024))
        proxy = scene.start("--allow-host a.test", log={"file": str(Path("disk/log").resolve())})
        for _ in range(1000):
            if (response := proxy.get("http://a.test/" + "x" * 2000)).reason:
                break
        Path("disk/ballast").unlink()
        proxy.stop()
        return response
    finally:
        run("umount", "--lazy", "disk")


@no_fix("the daemon starts another signer itself, and `status` says why it cannot")
def signer_unavailable(scene):
    proxy = scene.start("--allow-host a.test")
    proxy.children_may_die = True
    for key in proxy.state.glob("ca/key-*"):
        key.unlink()
    proxy.child("signer").kill()
    proxy.tunnel("a.test").send(client_hello("a.test"))


@no_fix("the secret's own command has failed, and the message quotes it")
def secret_unavailable(scene):
    proxy = scene.start("--allow-host a.test")
    source = Path("value").resolve()
    source.write_text("the-value\n")
    key = proxy.ctl_json("secret", "set", "KEY", "--host", "a.test", "--ttl", "1s",
                         "--from-command", f"cat {source}")["placeholder"]
    source.unlink()
    wait_for(lambda: proxy.get(A, headers={"X-Key": key}).reason)


@no_fix("the bounds are settings of the daemon, which the message names")
def overloaded(scene):
    proxy = scene.start("--allow-host a.test", limits={"connections": 1})
    assert proxy.open("http://a.test").get("/").status == 200
    read_response(proxy.raw().send("GET http://a.test/ HTTP/1.0\r\n\r\n"))


@no_fix("somebody stopped the daemon")
def shutting_down(scene):
    proxy = scene.start("--allow-host a.test", timeouts={"shutdown": "10ms"})
    proxy.stream(A + "events")
    proxy.stop()


@pytest.mark.parametrize("reason", sorted({*REASONS, *CASES}))
def test_the_fix_of_a_reason(reason, egress, origin, request):
    assert reason in REASONS and reason in CASES
    response = CASES[reason](Scene(reason, egress, request.getfixturevalue))
    if reason in NO_FIX:
        told = response.json() if response else egress.record(reason=reason)
        assert told["reason"] == reason and "fix" not in told, NO_FIX[reason]


def test_a_fix_names_the_path_and_takes_nothing_away(proxy, origin):
    def passing(host):
        return {(method, path) for method in ("GET", "POST") for path in ("/old", "/new", "/other")
                if proxy.request(method, f"https://{host}{path}").status == 200}

    both = ["--method POST --path /old", "--method GET"]
    for pattern in "a.test", "*.test":
        for rules in both, both[::-1], ["--method GET --path /old"]:
            proxy.ctl("import", "-", input="{}")
            for options in rules:
                proxy.ctl("allow-host", pattern, *options.split())
            before = passing("a.test"), passing("b.test")
            run("sh", "-c", proxy.post(A + "new").json()["fix"])
            assert (passing("a.test"), passing("b.test")) == (
                before[0] | {("POST", "/new")}, before[1]), (pattern, rules)


def test_the_fixes_of_a_push_open_just_its_branch(proxy, origin):
    def push(branch, status):
        done = proxy.run("git", "-C", "app", "push", "origin", f"HEAD:{branch}", status=status)
        return done.stderr

    origin.git("/acme/app.git")
    proxy.ctl("allow-repo", "a.test/acme/app")
    proxy.run("git", "clone", A + "acme/app.git")
    run("sh", "-c", json.loads(re.search(r"remote: (\{.*\})", push("one", 128))[1])["fix"])
    run("sh", "-c", re.search("to allow it: (.*)", push("one", 1))[1])
    push("one", 0)
    assert "[remote rejected]" in push("other", 1)


def test_a_run_is_told_what_was_found_and_whose_the_fix_is(jail, origin):
    script, flags = f"curl -s -d {TOKEN} {A}", ["--allow-host", "a.test", "--scan", "block"]
    done = jail.sh(script, flags=flags)
    assert json.loads(done.stdout)["error"].endswith(
        "github-token in the body (the fix is for the operator, outside the sandbox)")
    advice = re.search("github-token in the body; to allow it: (.*)", done.stderr)[1]
    assert advice == "--scan-except 'github-token=a.test'" and not origin.requests
    assert "hello" in jail.sh(script, flags=flags + shlex.split(advice)).stdout
    for files in [], ["--host-files"]:
        inside = jail.run("egressctl", "allow-host", "b.test", flags=files, status=1)
        assert "ask the operator" in inside.stderr
