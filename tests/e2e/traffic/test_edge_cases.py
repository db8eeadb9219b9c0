"""Where two sides, two protocols or two endings meet, and one could be mistaken for the other."""

import contextlib
import shlex
import ssl
import threading

import pytest

from harness import BRIEF, PATIENCE, PUBLIC_V4, Aborted, client_hello, payload, wait_for
from harness.server import echo

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

CANCEL = 8


def test_a_request_that_its_client_gave_up_is_not_sent_again(proxy, origin):
    client = proxy.open("http://a.test")
    assert client.get("/").status == 200
    client.start("GET", "/hang", more=False)
    wait_for(lambda: len(origin.requests) == 2)
    client.close()
    assert proxy.record("request", path="/hang")["reason"] == "client_closed"
    assert [request.path for request in origin.requests] == ["/", "/hang"]


@pytest.mark.egressd(settings={"timeouts": {"head": BRIEF}})
def test_an_h2_origin_learns_that_an_http_1_client_has_left(proxy, origin):
    client = proxy.open("https://a.test")
    client.start("GET", "/hang", more=False)
    wait_for(lambda: origin.requests)
    client.wire.finish()
    assert wait_for(lambda: origin.requests[0].stream.reset_code) == CANCEL


def test_trailers_follow_an_empty_h2_body_of_declared_length(proxy, origin):
    @origin.route("/empty")
    def empty(request, reply):
        reply.send_response(200, {"Content-Length": 0})
        reply.end({"grpc-status": "5"})

    assert proxy.get("https://a.test/empty", front="h2").trailers == [("grpc-status", "5")]
    assert proxy.get("https://a.test/empty").headers["content-length"] == "0"


def test_a_length_where_h2_forbids_one_does_not_fail_the_request(proxy, origin):
    origin.protocols = ["http/1.1"]

    @origin.route("/sloppy")
    def sloppy(request, reply):
        reply.send_response(103, {"Content-Length": 0})
        reply.send_response(204, {"Content-Length": 2})

    curl = proxy.run("curl", "-sS", "-w", "%{http_version} %{http_code}", "https://a.test/sloppy")
    assert curl.stdout == "2 204"


@pytest.mark.parametrize("missing", [0, 1])
def test_a_client_that_leaves_with_the_whole_body_is_no_failure(proxy, origin, missing):
    @origin.route("/open")
    def never_ends(request, reply):
        reply.send_response(200, {"Content-Length": 4 + missing})
        reply.send("done")

    response = proxy.stream("https://a.test/open", front="h2")
    assert response.read_some() == b"done"
    response.connection.close()
    assert proxy.record("request").get("reason") == ("client_closed" if missing else None)


@pytest.mark.egressd(settings={"limits": {"buffered_bytes": "256KiB"}})
@pytest.mark.parametrize("heap", ["unread answers", "bodies that wait"])
def test_many_small_heaps_count_towards_the_bound_on_memory(proxy, origin, resolver, heap):
    client = proxy.open("https://a.test", "h2", h2_settings={"INITIAL_WINDOW_SIZE": 1})
    resolver.silent = heap == "bodies that wait"
    for _ in range(20):
        if resolver.silent:
            with contextlib.suppress(Aborted):  # this may be the one that is shed
                client.start("POST", "/").send(bytes(50_000))
        else:
            client.start("GET", "/bytes/50000", more=False)
    proxy.record("request", reason="overloaded")
    client.close()
    proxy.record("close")
    proxy.ctl("allow-host", PUBLIC_V4)
    assert proxy.post(f"http://{PUBLIC_V4}/", bytes(50_000)).status == 200


@pytest.mark.egressd(settings={"timeouts": {"pool_idle": "100ms"}})
def test_an_upload_that_the_origin_never_takes_does_not_pin_its_connection(proxy, origin):
    client = proxy.open("https://a.test", "h2")
    assert client.post("/status/413", payload(100_000)).status == 413
    wait_for(lambda: origin.connections[0].closed)


def test_an_h2_connection_that_has_gone_silent_gets_no_more_requests(proxy, origin):
    frozen, over = threading.Event(), threading.Event()

    @origin.route("/freezes")
    def freezes(request, reply):
        with reply.session.changed:
            frozen.set()
            over.wait(2 * PATIENCE)

    client = proxy.open("https://a.test", "h2")
    assert client.get("/").status == 200
    given_up = client.start("GET", "/freezes", more=False)
    assert frozen.wait(PATIENCE)
    given_up.abort(CANCEL)
    proxy.record("request", path="/freezes")
    try:
        assert client.get("/").status == 200
    finally:
        over.set()


def test_an_h2_connection_that_can_only_be_refused_is_sent_away(proxy, origin, authority):
    proxy.ctl("bypass-host", "pinned.test")
    proxy.ctl("limit", "--bytes", "0")
    client = proxy.open("https://pinned.test", "h2")
    assert client.get("/").reason == "budget_exhausted"
    wait_for(lambda: client.goaway_code == 0)
    proxy.ctl("limit", "--bytes", "none")
    assert proxy.get("https://pinned.test/", trusted=[authority.path]).status == 200


@pytest.mark.parametrize("limit", ["--requests", "--connections"])
def test_a_name_given_late_in_a_tunnel_brings_its_limits(proxy, serve, limit):
    server = serve(echo, 5432)
    proxy.ctl("allow-tcp", f"{PUBLIC_V4}:5432")
    proxy.ctl("limit", "--host", "db.test:5432", limit, "1")
    first, second = (proxy.socks(PUBLIC_V4, 5432) for _ in range(2))
    assert first.send(client_hello("db.test")).read_some()
    assert second.send(client_hello("db.test")).drain() == b""
    proxy.record("close", reason="budget_exhausted")
    assert sum(bool(connection.wire.bytes_received) for connection in server.connections) == 1
    assert proxy.ctl_json("usage")["requests"] == 1


def fix_for(proxy, host, trouble):
    with proxy.tunnel(host) as wire:
        if trouble == "protocol_not_allowed":
            wire.send("SSH-2.0-test\r\n").drain()
        else:
            with pytest.raises(ssl.SSLError):
                proxy.secure(wire, host, trusted=[proxy.authority.path])
        return proxy.record("close", host=host, reason=trouble).get("fix")


@pytest.mark.parametrize("trouble", ["protocol_not_allowed", "client_rejected_ca"])
def test_a_tunnel_is_suggested_only_in_a_form_that_works(proxy, resolver, authority, trouble):
    resolver.set("a.inside.test", "127.0.0.1")
    proxy.ctl("allow-host", "*.inside.test", "--private")
    proxy.ctl(*shlex.split(fix_for(proxy, "a.inside.test", trouble))[1:])
    assert proxy.get("https://a.inside.test/", trusted=[authority.path]).status == 200

    proxy.ctl("block-host", "a.test", "--path", "/admin")
    proxy.ctl("ask-host", "*.asked.test")
    proxy.ctl("allow-host", "api.test")
    proxy.ctl("secret", "set", "KEY", "--host", "api.test", input="a-long-enough-value")
    for host in ("a.test", "a.asked.test", "api.test"):
        assert fix_for(proxy, host, trouble) is None


@pytest.mark.egressd(settings={"timeouts": {"client_idle": BRIEF}})
def test_an_h2_client_that_has_yet_to_read_its_answer_is_not_idle(proxy):
    slow = proxy.open("https://a.test", "h2", h2_settings={"INITIAL_WINDOW_SIZE": 5000})
    response = slow.stream("/bytes/20000")
    proxy.record("request")
    idle = proxy.open("https://a.test", "h2")
    wait_for(lambda: idle.closed)
    assert response.body == payload(20_000)


def test_a_websocket_ends_when_its_origin_has_gone_behind_unread_bytes(proxy, origin):
    leave = threading.Event()

    @origin.route("/leaves")
    def leaves(request, reply):
        reply.send_response(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
        leave.wait(PATIENCE)
        reply.wire.send(bytes(15_000))
        wait_for(lambda: proxy.ctl_json("usage")["download"] > 1000)
        reply.wire.finish()
        reply.wire.reset()

    proxy.ctl("limit", "--rate", "10kB/s")
    wire = proxy.stream("https://a.test/leaves", headers={
        "Connection": "Upgrade", "Upgrade": "websocket"}).connection.wire
    leave.set()
    wait_for(lambda: origin.connections[0].closed)
    with contextlib.suppress(OSError):
        while wire.send(bytes(100)).read_some():
            pass
    wire.close()
    proxy.record("request", path="/leaves")


@pytest.mark.egressd(settings={"limits": {"buffered_bytes": "256KiB"}})
def test_the_heads_of_open_h2_requests_are_bounded_for_each_sandbox(proxy, origin):
    other = proxy.sandbox("other", "--extends", "default")
    large = {"x-large": "x" * 4000}
    client = proxy.open("https://a.test", "h2")
    for _ in range(70):
        client.start("GET", "/hang", large, more=False)
    assert proxy.record("request")["reason"] == "overloaded"
    assert other.get("https://a.test/", front="h2", headers=large).status == 200
    client.close()
    proxy.record("close", sandbox="default")
    assert proxy.get("https://a.test/", front="h2", headers=large).status == 200


def test_space_around_a_value_from_an_h2_client_is_trimmed(proxy, origin):
    origin.protocols = ["http/1.1"]
    proxy.run("curl", "-sSf", "--http2", "-H", "X-Padded: a  ", "https://a.test/")
    assert origin.requests[0].headers["x-padded"] == "a"


def test_an_h2_upload_that_is_broken_off_after_its_answer_is_no_failure(proxy, origin):
    origin.protocols = ["http/1.1"]
    upload = proxy.open("https://a.test", "h2").start("PUT", "/status/401", {"Content-Length": 9})
    assert upload.response().body == b""
    upload.end()
    assert "reason" not in proxy.record("request", status=401)


def test_an_origin_that_wants_a_client_certificate_is_quoted(proxy, serve, authority):
    def script(wire):
        context = authority.server_context("mutual.test", ())
        context.verify_mode = ssl.CERT_REQUIRED
        with contextlib.suppress(ssl.SSLError):
            wire.start_tls(context)
        wire.drain()

    port = serve(script).port
    proxy.ctl("allow-host", f"mutual.test:{port}")
    assert "certificate required" in proxy.get(f"https://mutual.test:{port}/").json()["error"]
