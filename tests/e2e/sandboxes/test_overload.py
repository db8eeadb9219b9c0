"""Too much at once: a storm of changes, and limits passed with few descriptors or little memory."""

import contextlib
import gzip
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PUBLIC_V4, in_parallel, payload, run, wait_for
from harness.http1 import read_response
from harness.namespace import is_sanitized

MIB = 1 << 20

# A sanitizer reserves terabytes, so with one only the refusals are checked.
MEMORY_CAP = () if is_sanitized() else ("prlimit", f"--data={64 * MIB}")


@pytest.mark.concurrency
def test_a_storm_of_changes_is_enforced_step_by_step_and_spares_the_rest(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    child = proxy.sandbox("child", "--extends", "default")
    streams = [client.stream("https://a.test/events", front=front)
               for client in (proxy, child) for front in ("h1", "h2")]
    calm = threading.Event()

    def keep_asking():
        connection, count = child.open("https://a.test", "h2"), 0
        while not calm.is_set():
            assert streams[0].next_event() == "tick"
            assert connection.get("/bytes/20000").body == payload(20_000)
            count += 1
        return count

    def flip(host):
        for turn in range(8):
            proxy.ctl("allow-host", host)
            stream = child.stream(f"http://{host}/events")
            assert stream.next_event() == "tick"
            proxy.ctl("block-host" if turn % 2 else "remove", host)
            assert child.get(f"http://{host}/forbidden").status == 403
            assert stream.was_aborted()

    def meddle(_):
        for turn in range(4):
            proxy.ctl("limit", "--upload", f"{turn + 1}GB")
            proxy.ctl("sandbox", "create", "brief", "--extends", "child")
            proxy.ctl("reload")
            proxy.ctl("sandbox", "rm", "brief")

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            in_parallel(lambda host: (flip if host else meddle)(host),
                        ["b.test", "c.test", "d.test", None])
        finally:
            calm.set()
    assert proxy.ctl_json("usage")["requests"] == len(streams) + 3 * 8 + asking.result()
    assert not [request for request in origin.requests if request.path == "/forbidden"]
    assert {record["host"] for record in proxy.wait_for_records(3 * 8, "request", reason="revoked")
            } == {"b.test", "c.test", "d.test"}
    proxy.ctl("log", "verify")


def test_a_request_that_finds_no_descriptor_is_told_so(egress, origin):
    egress.ctl("allow-host", PUBLIC_V4)
    egress.start(wrapper=("prlimit", "--nofile=64"))
    early = egress.open(f"http://{PUBLIC_V4}")
    wait_for(lambda: egress.ctl_json("status")["census"]["clients"], "the first to be accepted")
    crowd = [egress.raw() for _ in range(64)]
    egress.record("close", reason="overloaded")
    response = early.get("/")
    assert (response.status, response.reason) == (503, "overloaded")
    assert "ulimit -Hn" in egress.record("request")["detail"] and origin.saw_nothing()
    for wire in crowd:
        wire.close()
    wait_for(lambda: egress.get(f"http://{PUBLIC_V4}/").status == 200, "the proxy to recover")


@pytest.mark.egressd(settings={"limits": {"connections": 40, "sandbox_connections": 4}})
def test_a_sandbox_at_its_connection_limit_starves_no_other(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    greedy = proxy.sandbox("greedy")
    proxy.ctl("-s", "greedy", "allow-host", "a.test")
    held = [greedy.stream("http://a.test/events") for _ in range(4)]
    assert [greedy.get("http://a.test/").reason for _ in range(50)] == ["overloaded"] * 50
    assert proxy.get("http://a.test/").status == 200
    assert [stream.next_event() for stream in held] == ["tick"] * 4


@pytest.mark.egressd(settings={"limits": {"sandbox_connections": 4}})
def test_streams_count_against_a_sandboxs_share_too(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    origin.protocols = ["http/1.1"]
    connection = proxy.open("https://a.test/", "h2")
    held = [connection.start("GET", "/events") for _ in range(4)]
    for call in held:
        call.end()
        assert call.response().next_event() == "tick"
    assert connection.get("/").reason == "overloaded"
    assert len(origin.connections) == 4
    connection.close()
    wait_for(lambda: proxy.get("https://a.test/").status == 200, "the places to be given back")


@pytest.fixture
def capped(egress, origin):
    """A daemon whose processes die, and so fail the test, if one takes more than the cap."""
    egress.ctl("allow-host", "a.test")
    egress.start("--workers", 1, settings={"limits": {"buffered_bytes": "4MiB"}},
                 wrapper=MEMORY_CAP)
    yield egress
    wait_for(lambda: egress.get("https://a.test/").status == 200, "the proxy to recover")


def pour(send, piece):
    """Sends twice the cap, unless the peer leaves first."""
    with contextlib.suppress(ConnectionError):
        for _ in range(128):
            send(piece * (MIB // len(piece)))


POST = "POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\n"
CHUNKED = POST + "Transfer-Encoding: chunked\r\n\r\n"


def test_nothing_that_a_client_leaves_unfinished_is_kept(capped):
    for start, piece, status in (("GET http://a.test/", b"a", 431), (POST + "X: ", b"a", 431),
                                 (POST, b"X: a\r\n", 431), (CHUNKED + "1;", b"a", 400),
                                 (CHUNKED + "0\r\n", b"X: a\r\n", 400)):
        with capped.raw().send(start) as wire, ThreadPoolExecutor() as pool:
            pool.submit(pour, wire.send, piece)
            assert read_response(wire).status == status, start


def test_nothing_that_an_origin_leaves_unfinished_is_kept(capped, serve):
    capped.ctl("allow-host", "a.test:*")
    for start, piece in (("HTTP/1.1 200 OK\r\nX: ", b"a"), ("", b"HTTP/1.1 103 Soon\r\n\r\n")):
        server = serve(lambda wire: wire.read_some() and pour(wire.send(start).send, piece))
        wire = capped.raw().send(f"GET http://a.test:{server.port}/ HTTP/1.0\r\n\r\n")
        assert read_response(wire).reason == "bad_response", start


def test_a_slow_reader_who_leaves_midway_cancels_the_origin(capped, origin):
    sent, cancelled = [], threading.Event()

    @origin.route("/large")
    def large(request, reply):
        reply.send_response()
        try:
            for _ in range(200):
                sent.append(reply.send(bytes(MIB)))
        except OSError:
            cancelled.set()

    response = capped.stream("http://a.test/large")
    for _ in range(20):
        assert response.read_some() and capped.get("http://a.test/").status == 200
    response.connection.close()
    wait_for(cancelled.is_set, "the origin to be cancelled")
    assert len(sent) < 50


def test_streams_that_nobody_reads_are_shed(capped, origin):
    origin.serve("/large", bytes(4 * MIB))
    origin.protocols = ["h2"]
    connection = capped.open("https://a.test", "h2")
    for _ in range(100):
        connection.start("GET", "/large", more=False)
    assert "slow peers" in capped.record("request", reason="overloaded")["detail"]
    connection.close()
    capped.wait_for_records(100, "request")


def test_held_uploads_are_bounded_in_number_and_in_bytes(capped, origin):
    capped.ctl("ask-host", "b.test")
    head = f"POST http://b.test/ HTTP/1.1\r\nHost: b.test\r\nContent-Length: {1 << 40}\r\n\r\n"
    wires = [capped.raw().send(head) for _ in range(64)]
    wait_for(lambda: len(capped.ctl_json("pending")) == len(wires), "the queue to fill")
    assert "too many" in capped.post("http://b.test/").json()["error"]
    for wire in wires:
        wire.socket.setblocking(False)
    for _, wire in itertools.product(range(4), wires):
        with contextlib.suppress(BlockingIOError, ConnectionError):
            wire.socket.send(bytes(MIB))
    assert "slow peers" in capped.record("request", reason="overloaded")["detail"]
    assert origin.saw_nothing()
    for wire in wires:
        wire.reset()


def test_a_compressed_body_is_inflated_only_so_far(capped):
    capped.ctl("scan", "block")
    member, headers = gzip.compress(bytes(MIB)), {"Content-Encoding": "gzip"}
    assert capped.post("http://a.test/", member, headers=headers).status == 200
    assert capped.post("http://a.test/", member * 200,
                       headers=headers).reason == "unreadable_request"


@pytest.mark.parametrize("command", [
    "egressctl import", "egressctl allow-host --from", "egressctl log replay",
    "egressctl secret set KEY --host a.test --from-file", "egressctl ca import --key huge --cert",
    "egressd --config", "egressd --policy-file"])
def test_a_huge_file_is_refused_unread(command):
    with open("huge", "wb") as file:
        file.truncate(4 << 30)
    result = run(*MEMORY_CAP, *command.split(), "huge", status=None)
    assert result.returncode in (1, 2), result.stderr
    assert re.search("huge.* (larger|longer|more) than", result.stderr)
