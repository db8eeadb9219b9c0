"""Every change that tightens, against every kind of open flow: nothing outlives its permission."""

import json
import sys

import pytest

from harness import PATIENCE, Aborted, wait_for

VALUE = "the-value-of-the-secret"
MARK = b"too late"
TCP_PORT = 7000
HTTP = {"HTTP/1.1", "HTTP/2", "WebSocket", "SOCKS5", "captured"}
ALL = HTTP | {"tunnel"}

# It ignores the proxy's variables, so the jail's redirect takes its connection.
CAPTURED = """if True:
    import os, socket, ssl, sys
    wire = ssl.create_default_context().wrap_socket(
        socket.create_connection(("a.test", 443)), server_hostname="a.test")
    wire.sendall(f"POST /mirror HTTP/1.1\\r\\nHost: a.test\\r\\nTransfer-Encoding: chunked\\r\\n"
                 f"X-Api-Key: {os.environ['KEY']}\\r\\n\\r\\n".encode())
    for line in sys.stdin.buffer:
        seen, text = b"", line.strip()
        try:
            wire.sendall(b"%x\\r\\n%s\\r\\n" % (len(text), text))
            while text not in seen and (more := wire.recv(999)):
                seen += more
        except OSError:
            pass
        print(text in seen, flush=True)
"""


def echoes(send, receive):
    """Makes a function that tells whether a text still gets to the origin and back."""
    def probe(text):
        try:
            send(text)
            return receive(text)
        except (Aborted, ConnectionError):
            return False
    return probe


def open_upload(client, headers, **options):
    stream = client.open("https://a.test", **options).start("POST", "/mirror", headers)
    stream.send("|")
    return echoes(stream.send, stream.response().read_until)


def open_flows(proxy, client, key):
    headers = {"X-Api-Key": key}
    socket = client.websocket("wss://a.test/ws", headers=headers)
    tunnel = client.tunnel("t.test", TCP_PORT)
    jailed = proxy.spawn("egressctl", "-s", "box", "run", "--secret", "KEY", "--",
                         sys.executable, "-c", CAPTURED)
    return {
        "HTTP/1.1": open_upload(client, headers),
        "HTTP/2": open_upload(client, headers, front="h2"),
        "SOCKS5": open_upload(client, headers, via="socks5"),
        "WebSocket": echoes(socket.send, lambda text: socket.receive() == text),
        "tunnel": echoes(tunnel.send, lambda text: tunnel.read_some() == text),
        "captured": echoes(lambda text: print(text.decode(), file=jailed.stdin, flush=True),
                           lambda _: jailed.stdout.readline() == "True\n"),
    }, jailed


def pending(proxy):
    return {entry["host"]: entry["id"] for entry in proxy.ctl_json("pending")}


HOSTS = f"a.test t.test:{TCP_PORT}"
RULES = f"--allow-host a.test --allow-tcp t.test:{TCP_PORT} --ask-host held.test"

# The commands, the flows that must end, and what becomes of the request that waits for approval.
CHANGES = {
    "remove": ([f"-s box remove {HOSTS} held.test"], ALL, "refused"),
    "remove, so that the default asks": (["-s box policy ask", f"-s box remove {HOSTS}"],
                                         ALL, "held"),
    "block": ([f"-s box block-host {HOSTS} held.test"], ALL, "refused"),
    "ask": ([f"-s box ask-host {HOSTS}"], ALL, "held"),
    "ask about a method": (["-s box ask-host a.test --method GET,POST"], HTTP, "held"),
    "expiry": ([], ALL, "refused"),
    "pause": (["sandbox pause box"], ALL, "refused"),
    "limit": (["-s box limit --upload 1"], ALL, "refused"),
    "a parent's block": ([f"-s base block-host {HOSTS} held.test"], ALL, "refused"),
    "a parent's ask": ([f"-s base ask-host {HOSTS}"], ALL, "held"),
    "a parent's pause": (["sandbox pause base"], ALL, "refused"),
    "a parent's limit": (["-s base limit --upload 1"], ALL, "refused"),
    "import": (["-s box import nothing.json"], ALL, "refused"),
    "secret removal": (["-s box secret rm KEY"], HTTP, "without the secret"),
    "a secret's hosts": (["-s box secret set KEY --host b.test --from-file key"],
                         HTTP, "without the secret"),
    "a new secret": ([f"-s base secret set NEW --host t.test:{TCP_PORT} --from-file key"],
                     {"tunnel"}, "held"),
    "scan": (["-s box scan block"], HTTP, "held"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_nothing_outlives_its_permission(proxy, origin, serve, scratch, name):
    commands, ended, held_becomes = CHANGES[name]
    tunnelled = bytearray()

    def echo(wire):
        while data := wire.read_some():
            tunnelled.extend(data)
            wire.send(data)

    serve(echo, TCP_PORT)
    (scratch / "nothing.json").write_text(json.dumps({"rules": []}))
    (scratch / "key").write_text(VALUE)
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("sandbox", "create", "base")
    client = proxy.sandbox("box", "--extends", "base")
    proxy.ctl("proxy", "box", *RULES.split())
    key = proxy.ctl_json("-s", "box", "secret", "set", "KEY", "--host", "a.test", "held.test",
                         input=VALUE)["placeholder"]
    flows, jailed = open_flows(proxy, client, key)
    neighbour = open_upload(proxy, {})
    held = client.open("https://held.test").start("GET", "/", {"X-Api-Key": key}, more=False)
    wait_for(lambda: pending(proxy), "the request to be held")
    assert {kind for kind, probe in flows.items() if probe(b"in time")} == ALL

    if name == "expiry":
        expire_rules(proxy)
    for command in commands:
        proxy.ctl(*command.split())

    cut = {kind for kind, probe in flows.items() if not probe(MARK + kind.encode() + b"|")}
    assert cut == ended
    arrived = bytes(tunnelled) + b"".join(request.received for request in origin.requests)
    assert not [kind for kind in ended if MARK + kind.encode() in arrived]
    assert neighbour(b"still here")

    assert "held.test" not in [request.host for request in origin.requests]
    if waiting := pending(proxy).get("held.test"):
        proxy.ctl("approve", waiting)
    try:
        status = held.response().status
    except Aborted:
        status = None
    sent = [request.headers["x-api-key"] for request in origin.requests
            if request.host == "held.test"]
    assert (status == 200, sent) == {
        "refused": (False, []), "held": (True, [VALUE]), "without the secret": (True, [key]),
    }[held_becomes]
    jailed.communicate(timeout=PATIENCE)


def expire_rules(proxy):
    policy = proxy.ctl_json("-s", "box", "export")
    [timer] = proxy.ctl_json("-s", "box", "block-host", "timer.test", "--for", "1s")["added"]
    policy["rules"] = [{**rule, "expires": timer["expires"]} for rule in policy["rules"]]
    proxy.ctl("-s", "box", "import", "-", input=json.dumps(policy))
    proxy.wait_for_records(5, "request", reason="revoked")


@pytest.mark.parametrize("approved", [True, False])
def test_a_request_that_has_not_left_is_held_when_its_allow_becomes_an_ask(
        proxy, origin, resolver, front, approved):
    proxy.ctl("proxy", "--policy", "ask", "--allow-host", "a.test")
    key = proxy.ctl_json("secret", "set", "KEY", "--host", "a.test", input=VALUE)["placeholder"]
    resolver.silent = True
    stream = proxy.open("https://a.test", front).start("POST", "/", {"X-Api-Key": key})
    stream.send("begun, ")
    wait_for(lambda: resolver.queries, "the request to be on its way")
    proxy.ctl("remove", "a.test")
    resolver.silent = False
    stream.send("and ended")
    stream.end()
    wait_for(lambda: [entry["preview"] for entry in proxy.ctl_json("pending")] == [
        "begun, and ended"], "the request to be held")
    assert origin.saw_nothing()

    proxy.ctl("approve" if approved else "deny", pending(proxy)["a.test"])
    assert stream.response().status == (200 if approved else 403)
    assert [(request.headers["x-api-key"], request.text) for request in origin.requests] == [
        (VALUE, "begun, and ended")] * approved
    assert proxy.ctl_json("usage")["requests"] == approved


def test_a_flow_that_a_person_approved_outlasts_other_changes(proxy, origin):
    proxy.ctl("policy", "ask")
    stream = proxy.open("https://a.test").start("GET", "/events", more=False)
    proxy.ctl("approve", wait_for(lambda: pending(proxy).get("a.test"), "the request to be held"))
    response = stream.response()
    proxy.ctl("block-host", "b.test")
    for _ in range(5):
        assert response.next_event() == "tick"
    assert not proxy.records("request")


def test_a_strangers_session_ends_when_a_secret_is_set_for_its_host(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    theirs = open_upload(proxy, {"Authorization": "Bearer theirs"})
    anonymous = open_upload(proxy, {})
    proxy.ctl("secret", "set", "KEY", "--host", "a.test", input=VALUE)
    assert not theirs(MARK) and anonymous(b"still here")
    assert MARK not in origin.requests[0].received
