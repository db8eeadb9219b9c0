"""`limit` and `usage`: every kind of cap, on every transport, and across restarts."""

import contextlib
import json
import shlex
import struct
import threading
import time

import pytest

from harness import PATIENCE, Refused, in_parallel, keep_clear_of_midnight, payload, wait_for
from harness.server import echo
from harness.waiting import in_background
from harness.websocket import acceptance

CAP = 1_000_000
STARTED_OFFSET, WINDOW_OFFSET = 40, 32  # in a tally; see common/store/usage_file.h


def usage_file(proxy):
    return proxy.state / "sandboxes/default/usage"


def wind_back(proxy, tally, offset, amount):
    """Stands in for waiting: the proxy maps this file."""
    with open(usage_file(proxy), "r+b", buffering=0) as file:
        file.seek(64 + 64 * tally + offset)
        value, = struct.unpack("q", file.read(8))
        file.seek(-8, 1)
        file.write(struct.pack("q", value - amount))


def apply_fix(proxy, response):
    assert (response.status, response.reason) == (403, "budget_exhausted")
    proxy.ctl(*shlex.split(response.json()["fix"])[1:])


@pytest.mark.concurrency
@pytest.mark.egressd("--workers", "4")
@pytest.mark.parametrize("transport", ["h1", "h2", "websocket", "tunnel"])
def test_fifty_uploads_share_one_cap(proxy, origin, serve, transport):
    delivered, piece, spent = [], payload(50_000), threading.Event()

    def swallow(source):
        with contextlib.suppress(OSError):
            while data := source.read_some():
                delivered.append(len(data))

    @origin.route("/sink")
    def sink(request, reply):
        if transport == "websocket":
            reply.send_response(101, acceptance(request))
        swallow(reply.wire if transport == "websocket" else request)

    def begin(_):
        if transport == "tunnel":
            wire = proxy.tunnel("a.test", 9000)
            return wire, wire.read_all
        if transport == "websocket":
            socket = proxy.websocket("wss://a.test/sink")
            return socket, socket.wire.read_all
        stream = proxy.open("https://a.test", transport).start("POST", "/sink")
        return stream, lambda: stream.response().body

    def upload(flow):
        sender, await_end = flow
        with contextlib.suppress(OSError):
            sender.send(piece)
            spent.wait(PATIENCE)
            sender.send(piece)  # a flow whose first piece fitted ends only now
            await_end()

    def note_exhaustion():
        proxy.record(reason="budget_exhausted")
        spent.set()

    tcp = serve(swallow, port=9000)
    proxy.ctl("proxy", "--allow-host", "a.test", "--allow-tcp", "a.test:9000")
    proxy.ctl("limit", "--upload", "1MB")
    proxy.ca_path()
    flows = in_parallel(begin, range(50))
    wait_for(lambda: len(tcp.connections) + len(origin.requests) == 50, "all flows to be open")
    in_background(note_exhaustion)
    in_parallel(upload, flows)
    proxy.stop()
    wait_for(lambda: all(c.closed for c in tcp.connections + origin.connections), "the origin")
    assert CAP // 10 < sum(delivered) <= CAP
    assert proxy.ctl_json("usage")["upload"] == CAP
    assert len(proxy.records(reason="budget_exhausted")) >= 50


def test_a_tunnel_delivers_exactly_the_cap(proxy, serve):
    received = []
    serve(lambda wire: received.append(wire.drain()), port=9000)
    proxy.ctl("allow-tcp", "a.test:9000")
    proxy.ctl("limit", "--upload", "12345")
    with contextlib.suppress(OSError):
        proxy.tunnel("a.test", 9000).send(payload(20_000)).read_all()
    assert wait_for(lambda: received) == [payload(12345)]
    with pytest.raises(Refused):
        proxy.tunnel("a.test", 9000)


@pytest.mark.usefixtures("a_test_is_allowed")
def test_a_download_is_refused_if_known_to_be_too_large_and_else_aborted(proxy, front):
    proxy.ctl("limit", "--download", "200kB")
    assert proxy.get("https://a.test/bytes/300000", front=front).reason == "budget_exhausted"
    assert proxy.get("https://a.test/bytes/1000", front=front).body == payload(1000)
    response = proxy.stream("https://a.test/chunks/300000", front=front)
    assert response.was_aborted() and len(response.received) < 199_000
    assert proxy.ctl_json("usage")["download"] == 200_000


@pytest.mark.usefixtures("a_test_is_allowed")
def test_a_refused_upload_costs_nothing_and_its_fix_works(proxy, origin, resolver):
    proxy.ctl("limit", "--bytes", "10kB")
    assert proxy.get("https://evil.test/").reason == "not_allowed"
    refusal = proxy.post("https://a.test/", payload(20_000))
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert proxy.ctl_json("usage") == {
        "upload": 0, "download": 0, "requests": 0, "tokens": 0, "cost": 0, "models": [],
        "limits": {"bytes": 10_000},
        "budgets": [{"sandbox": "default", "kind": "bytes", "limit": 10_000, "used": 0}]}
    apply_fix(proxy, refusal)
    assert proxy.post("https://a.test/", payload(20_000)).status == 200


def test_a_host_limit_binds_that_host_alone_and_starts_afresh_in_each_window(proxy, origin):
    proxy.ctl("allow-host", "*.a.test", "b.test")
    proxy.ctl("limit", "--host", "*.a.test", "--requests", "2", "--per", "day")
    keep_clear_of_midnight()
    hosts = ["x.a.test", "y.a.test", "x.a.test", "b.test"]
    assert [proxy.get(f"https://{host}/").status for host in hosts] == [200, 200, 403, 200]
    assert "100%  for *.a.test per day, resets in" in proxy.ctl("usage").stdout
    wind_back(proxy, 1, WINDOW_OFFSET, 1)
    assert proxy.ctl_json("usage")["budgets"][0]["used"] == 0
    assert [proxy.get("https://x.a.test/").status for _ in range(2)] == [200, 200]
    apply_fix(proxy, proxy.get("https://x.a.test/"))
    assert proxy.get("https://x.a.test/").status == 200


@pytest.mark.usefixtures("a_test_is_allowed")
def test_connections_are_counted_while_they_last(proxy):
    stream = proxy.stream("https://a.test/events")
    proxy.ctl("limit", "--connections", "1")
    assert proxy.get("https://a.test/").reason == "budget_exhausted"
    assert stream.next_event() == "tick"
    stream.connection.close()
    proxy.record("request", path="/events")
    assert proxy.get("https://a.test/").status == 200


@pytest.mark.usefixtures("a_test_is_allowed")
def test_a_duration_runs_from_the_first_traffic_under_it_and_cuts_idle_flows(proxy, serve):
    serve(echo, port=9000)
    proxy.ctl("allow-tcp", "a.test:9000")
    proxy.ctl("limit", "--duration", "1h")
    assert proxy.ctl_json("usage")["budgets"][0]["used"] == 0
    wire = proxy.tunnel("a.test", 9000)
    assert wire.send(b"x").read(1) == b"x"
    wind_back(proxy, 0, STARTED_OFFSET, 3_600_000 - 300)
    proxy.ctl("allow-host", "b.test")  # so that the flow looks at its clock
    assert wire.drain() == b""
    assert "duration limit of 1h" in proxy.get("https://a.test/").json()["error"]
    proxy.ctl("limit", "--duration", "none")
    proxy.ctl("limit", "--duration", "10m")
    assert proxy.get("https://a.test/").status == 200


@pytest.mark.usefixtures("a_test_is_allowed")
def test_a_rate_is_shared_and_loses_nothing(proxy):
    proxy.ctl("limit", "--rate", "1MB/s")
    proxy.ca_path()
    start = time.monotonic()
    bodies = in_parallel(lambda front: proxy.get("https://a.test/bytes/300000", front=front).body,
                         ["h1", "h2"])
    assert time.monotonic() - start > 0.35  # a slow machine can only add to it
    assert bodies == [payload(300_000)] * 2


@pytest.mark.usefixtures("a_test_is_allowed")
def test_lifting_a_rate_frees_an_open_flow(proxy):
    proxy.ctl("limit", "--rate", "2kB/s")
    response = proxy.stream("https://a.test/bytes/1000000")
    proxy.ctl("limit", "--rate", "none")
    assert response.body == payload(1_000_000)


@pytest.mark.usefixtures("a_test_is_allowed")
def test_usage_survives_everything_but_a_reset(proxy):
    proxy.ctl("limit", "--requests", "4", "--host", "a.test")
    for upset in (lambda: proxy.ctl("reload"), proxy.restart,
                  lambda: (proxy.kill(), proxy.start())):
        assert proxy.get("https://a.test/bytes/5000").status == 200
        before = proxy.ctl_json("usage")
        upset()
        assert proxy.ctl_json("usage") == before
    assert before["requests"] == 3 and 15_000 < before["download"] < 16_000
    assert [proxy.get("https://a.test/").status for _ in range(2)] == [200, 403]
    assert proxy.ctl_json("usage", "--reset")["download"] == 0
    assert proxy.record("change", detail="usage --reset")["user"]
    assert proxy.get("https://a.test/").status == 200


@pytest.mark.usefixtures("a_test_is_allowed")
def test_a_parents_limit_binds_its_children_and_no_stranger(proxy):
    child, stranger = proxy.sandbox("child", "--extends", "default"), proxy.sandbox("stranger")
    proxy.ctl("-s", "stranger", "allow-host", "a.test")
    proxy.ctl("limit", "--requests", "2")
    clients = [child, proxy, child, stranger]
    assert [client.get("https://a.test/").status for client in clients] == [200, 200, 403, 200]
    assert proxy.ctl_json("-s", "child", "usage")["requests"] == 1
    assert "100%  shared with default" in proxy.ctl("-s", "child", "usage").stdout
    apply_fix(proxy, child.get("https://a.test/"))
    assert child.get("https://a.test/").status == 200
    assert "usage --reset" in proxy.ctl("limit", "--requests", "1").stderr


def test_limits_add_up_and_are_lifted_one_by_one(egress):
    def stored():
        return json.loads(egress.ctl("export").stdout).get("limits")

    egress.ctl("limit", "--upload=10m", "--download", "1.5 GiB")
    shown = egress.ctl("limit", "--host", "A.test", "--per", "HOUR", "--requests", "5",
                       "--rate", "1MB/s").stdout
    assert "10 MB  [....................]   0%" in shown
    assert stored() == {"upload": "10MB", "download": "1536MiB", "scoped": [
        {"host": "a.test", "per": "hour", "requests": 5}, {"host": "a.test", "rate": "1MB/s"}]}
    egress.ctl("limit", "--host", "a.test", "--per", "hour", "--requests", "none", "--rate", "none")
    egress.ctl("limit", "--download", "NONE")
    assert stored() == {"upload": "10MB"}
    egress.ctl("limit", "--upload", "none")
    assert not stored()


@pytest.mark.parametrize("words, cause", [
    ("--upload 1MB --download lots", "--download: "), ("--duration 10", "--duration: "),
    ("--requests 1.5", "whole number"), ("--per week --bytes 1", "`hour` or `day`"),
    ("--host a.test", "say what to limit"), ("--rate 1k --per day", "--per goes with"),
    ("--host a..test --bytes 1", "--host: "),
])
def test_a_bad_limit_changes_nothing(egress, words, cause):
    assert cause in egress.ctl("limit", *words.split(), status=2).stderr
    assert egress.ctl_json("usage")["limits"] == {}


def test_a_damaged_usage_file_is_mended_only_on_request_and_a_newer_one_never(egress):
    egress.ctl("usage")
    whole = usage_file(egress).read_bytes()
    usage_file(egress).write_bytes(whole[:100])
    assert "usage --reset" in egress.ctl("usage", status=1).stderr
    egress.ctl("usage", "--reset")
    assert usage_file(egress).read_bytes()[64:] == whole[64:]
    usage_file(egress).write_bytes(whole[:8] + struct.pack("I", 99) + whole[12:])
    assert "has version 99" in egress.ctl("usage", "--reset", status=1).stderr
