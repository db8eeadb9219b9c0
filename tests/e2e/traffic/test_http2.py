"""What is particular to HTTP/2: streams, flow control, GOAWAY, limits and malformed frames."""

import contextlib
import ctypes
import itertools
import queue
import threading
from pathlib import Path
from unittest import mock

import hpack
import pytest
from hyperframe.frame import DataFrame

from harness import PATIENCE, Aborted, in_parallel, payload, run, wait_for
from harness.http2 import Http2Stream
from harness.tools import library

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

DATA, HEADERS, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    0, 1, 3, 4, 5, 6, 7, 8, 9)
END_STREAM, END_HEADERS = 1, 4
STREAM_CLOSED, REFUSED_STREAM, CANCEL, HTTP_1_1_REQUIRED = 5, 7, 8, 13
GET = [(":method", "GET"), (":scheme", "https"), (":authority", "a.test"), (":path", "/")]
MIB = 1 << 20


def frame(kind, flags, stream, data=b""):
    return len(data).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + data


def word(number):
    return number.to_bytes(4, "big")


class RawClient:
    """Sends frames that no library would."""

    def __init__(self, proxy):
        self.wire = proxy.secure(proxy.tunnel("a.test"), "a.test", ["h2"])
        self.wire.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()

    def head(self, stream, fields, flags=END_STREAM | END_HEADERS):
        return frame(HEADERS, flags, stream, self.encoder.encode(fields))

    def outcome(self, stream):
        """The status of the stream's response, "reset", or "closed" for the whole connection."""
        with contextlib.suppress(Aborted):
            while (head := self.wire.read(9))[3] != GOAWAY:
                data = self.wire.read(int.from_bytes(head[:3], "big"))
                fields = dict(self.decoder.decode(data)) if head[3] == HEADERS else None
                if head[5:] == word(stream) and head[3] in (HEADERS, RST_STREAM):
                    return int(fields[":status"]) if fields else "reset"
        return "closed"


@pytest.fixture
def client(proxy):
    return proxy.open("https://a.test", "h2")


@pytest.fixture(params=["http/1.1", "h2"])
def either_origin(request, origin):
    origin.protocols = [request.param]


def test_each_stream_is_judged_by_itself(proxy, origin, client):
    proxy.ctl("block-host", "a.test", "--path", "/admin")
    events = client.stream("/events")
    assert client.get("/admin").reason == "blocked"
    assert client.get("/", authority="evil.test").reason == "host_mismatch"
    assert client.get("/").status == 200
    assert events.next_event() == "tick"
    assert [request.path for request in origin.requests] == ["/events", "/"]


def test_streams_run_side_by_side(origin, client, either_origin):
    everyone = threading.Barrier(20, timeout=PATIENCE)
    origin.routes["/meet"] = lambda request, reply: (everyone.wait(), reply.respond(request.path))
    streams = [client.start("GET", f"/meet/{number}", more=False) for number in range(20)]
    assert [stream.response().text for stream in streams] == [f"/meet/{n}" for n in range(20)]


def test_a_stalled_download_holds_back_its_origin_and_no_neighbour(origin, client, either_origin):
    sent = []

    @origin.route("/large")
    def large(request, reply):
        reply.send_response()
        for _ in range(200):
            reply.send(bytes(MIB))
            sent.append(MIB)

    stalled = client.stream("/large")
    for _ in range(5):
        assert client.get("/bytes/1000000").body == payload(1_000_000)
    assert sum(sent) < 20 * MIB
    assert stalled.read_some() and stalled.read_some()


def test_a_stalled_upload_blocks_no_neighbour(origin, client):
    release = threading.Event()

    @origin.route("/later")
    def later(request, reply):
        release.wait(PATIENCE)
        reply.respond(str(len(request.body)))

    def neighbours():
        wait_for(lambda: origin.requests)
        for _ in range(5):
            assert client.post("/", payload(500_000)).status == 200
        release.set()

    stalled, _ = in_parallel(lambda job: job(), [lambda: client.post("/later", bytes(3 * MIB)),
                                                 neighbours])
    assert stalled.text == str(3 * MIB)


def test_tiny_windows_on_both_sides(proxy, origin):
    origin.h2_settings = {"INITIAL_WINDOW_SIZE": 1000}
    client = proxy.open("https://a.test", "h2", h2_settings={"INITIAL_WINDOW_SIZE": 1000})
    assert client.get("/bytes/50000").body == payload(50_000)
    assert client.post("/", payload(50_000)).status == 200
    assert origin.requests[1].body == payload(50_000)


def test_cancelled_uploads_give_their_credit_back(origin, client):
    for _ in range(40):
        upload = client.start("POST", "/hang")
        upload.send(bytes(60_000))
        upload.abort(CANCEL)
    assert client.post("/", payload(MIB)).status == 200


def test_20_requests_pass_an_origin_that_allows_2_streams(origin, client):
    origin.h2_settings = {"MAX_CONCURRENT_STREAMS": 2}
    assert client.get("/").status == 200
    streams = [client.start("GET", f"/chunks/{70_000 + n}", more=False) for n in range(20)]
    assert in_parallel(lambda stream: stream.response().body, streams) == [
        payload(70_000 + n) for n in range(20)]


def test_a_reset_ends_one_stream_in_either_direction(origin, client):
    origin.routes["/dies"] = lambda request, reply: reply.abort()
    kept, cancelled = client.stream("/events"), client.stream("/events")
    cancelled.stream.abort(CANCEL)
    assert wait_for(lambda: origin.requests[1].stream.reset_code) == CANCEL
    assert client.post("/dies").status == 502
    kept.read_some()
    assert kept.read_some()


def test_after_goaway_open_streams_finish_and_new_ones_dial_again(origin, client):
    finish = queue.Queue()

    @origin.route("/last")
    def last(request, reply):
        request.connection.wire.send(frame(GOAWAY, 0, 0, word(reply.number) + word(0)))
        reply.send_response()
        reply.send(finish.get(timeout=PATIENCE))
        reply.end()

    response = client.stream("/last")
    assert client.post("/", "new").status == 200
    finish.put("finished")
    assert response.text == "finished"
    assert origin.requests[0].connection is not origin.requests[1].connection


@pytest.mark.parametrize("refusal", ["goaway", "refused stream"])
def test_a_request_that_the_origin_never_took_up_is_sent_again(origin, client, refusal):
    @origin.route("/busy")
    def busy(request, reply):
        if len(origin.requests) > 2:
            reply.respond("served")
        elif refusal == "goaway":
            request.connection.wire.send(frame(GOAWAY, 0, 0, word(reply.number - 2) + word(0)))
        else:
            reply.abort(REFUSED_STREAM)

    assert client.get("/").status == 200
    assert client.get("/busy").text == "served"


def test_cookies_are_joined_for_http_1_1(origin, client):
    origin.protocols = ["http/1.1"]
    client.get("/", headers=[("cookie", "a=1"), ("x-between", "-"), ("cookie", "b=2")])
    assert origin.requests[0].headers.all("cookie") == ["a=1; b=2"]


def test_fields_of_http_1_1_connections_do_not_reach_an_h2_client(origin, client):
    origin.protocols = ["http/1.1"]
    origin.serve("/", "", headers={"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=5",
                                   "Upgrade": "h2", "X-End": "2"})
    assert {name for name, _ in client.get("/").headers} == {"x-end", "content-length"}


@pytest.mark.egressd(settings={"limits": {"h2_streams": 4}})
def test_streams_beyond_the_limit_are_refused(proxy, origin):
    client = RawClient(proxy)
    hang = GET[:3] + [(":path", "/hang")]
    client.wire.send(b"".join(client.head(stream, hang) for stream in range(1, 10, 2)))
    assert client.outcome(9) == "reset"
    wait_for(lambda: len(origin.requests) == 4, "the first four")


def has_nghttp2(major, minor):
    """Whether egressd runs with that release or a later one."""
    at_least = library("libnghttp2").nghttp2_version
    at_least.restype = ctypes.c_void_p
    return at_least(major << 16 | minor << 8) is not None


def test_a_malformed_request_ends_only_its_stream(proxy, origin):
    origin.protocols = ["http/1.1"]
    faults = [
        GET[:3], GET[1:], GET + [(":path", "/again")], [("x-early", "1")] + GET,
        GET[:3] + [(":path", "/ HTTP/1.1\r\nHost: evil.test\r\n\r\nGET /")],
        GET[:3] + [(":path", "/a b")], GET[:3] + [(":path", "http://evil.test/")],
        [(":method", "GET /x")] + GET[1:], GET + [("X-Upper", "1")], GET + [("x a", "1")],
        GET + [("x-a", "1\r\nx-b: 2")], GET + [("x-a", "1\0")], GET + [("host", "evil.test")],
        GET + [("transfer-encoding", "chunked")], GET + [("connection", "close")],
        GET + [("content-length", "5")], [(":method", "CONNECT"), (":authority", "evil.test:22")],
    ]
    client, may_close = RawClient(proxy), has_nghttp2(1, 67)  # from which it ends the connection
    for number, fields in enumerate(faults):
        client.wire.send(client.head(2 * number + 1, fields))
        outcome = client.outcome(2 * number + 1)
        if outcome == "closed" and may_close:
            client.wire.close()
            client = RawClient(proxy)
        else:
            assert outcome in ("reset", 400, 403), fields
    assert not origin.requests
    client.wire.send(client.head(101, GET))
    assert client.outcome(101) == 200
    proxy.record(reason="bad_request")


def test_a_body_longer_than_declared_smuggles_nothing(proxy, origin):
    origin.protocols = ["http/1.1"]
    client = RawClient(proxy)
    post = [(":method", "POST"), *GET[1:], ("content-length", "2")]
    client.wire.send(client.head(1, post, END_HEADERS) + frame(
        DATA, END_STREAM, 1, b"okGET /smuggled HTTP/1.1\r\nHost: a.test\r\n\r\n"))
    assert client.outcome(1) in ("reset", 400, "closed")
    wait_for(lambda: all(connection.closed for connection in origin.connections))
    assert not any(request.complete for request in origin.requests)


def test_a_malformed_frame_ends_only_its_connection(proxy, client):
    faults = [
        frame(DATA, 0, 0, b"x"), frame(SETTINGS, 0, 0, b"odd"), frame(PING, 0, 0, b"short"),
        frame(WINDOW_UPDATE, 0, 0, word(2**31 - 1)), frame(CONTINUATION, END_HEADERS, 1),
        frame(HEADERS, END_HEADERS, 1, b"\xff\xff\xff\xff\xff\xff\xff"),
        frame(PUSH_PROMISE, END_HEADERS, 1, word(2)), frame(HEADERS, 0, 1, bytes(20_000)),
    ]
    for fault in faults:
        raw = RawClient(proxy)
        with raw.wire:
            raw.wire.send(fault)
            assert raw.outcome(99) == "closed", fault[:20]
            raw.wire.drain()
    proxy.wait_for_records(len(faults), "close", reason="bad_request")
    assert client.get("/").status == 200


@pytest.mark.parametrize("flood", ["resets", "continuations"])
def test_a_flood_ends_only_its_connection(proxy, client, flood):
    raw = RawClient(proxy)
    if flood == "resets":
        frames = [raw.head(stream, GET) + frame(RST_STREAM, 0, stream, word(CANCEL))
                  for stream in range(1, 6000, 2)]
    else:
        frames = [raw.head(1, GET, 0)] + [frame(CONTINUATION, 0, 1)] * 3000
    with raw.wire, contextlib.suppress(BrokenPipeError, ConnectionResetError):
        raw.wire.send(b"".join(frames))
        assert raw.outcome(7001) == "closed"
        raw.wire.drain()
    assert proxy.record("close").get("reason")
    assert client.get("/").status == 200


def test_a_malformed_frame_from_the_origin_gives_502(origin, client):
    origin.routes["/bad"] = lambda request, reply: request.connection.wire.send(
        frame(HEADERS, END_HEADERS, reply.number, b"\xff" * 8))
    assert client.post("/bad").status == 502
    assert client.get("/").status == 200


def test_a_response_shorter_than_declared_is_aborted(proxy, origin):
    seen = threading.Event()

    @origin.route("/short")
    def short(request, reply):
        reply.send_response(200, {"Content-Length": 100})
        reply.send("part")
        seen.wait(PATIENCE)
        reply.end()

    response = proxy.stream("https://a.test/short", front="h2")
    seen.set()
    assert response.was_aborted()


def test_an_oversized_head_from_the_origin_gives_502(origin, client):
    origin.serve("/big", "", headers=[(f"x-{number}", "a" * 10_000) for number in range(7)])
    assert client.get("/big").reason == "bad_response"
    assert client.get("/").status == 200


@pytest.mark.egressd("--workers", 1)
@pytest.mark.parametrize("how", ["reset", "goaway"])
def test_a_demand_for_http_1_1_is_met_and_remembered(proxy, origin, how):
    @origin.route("/")
    def old_site(request, reply):
        if request.version != "HTTP/2":
            reply.respond(str(len(request.body)))
        elif request.body and how == "reset":
            reply.abort(HTTP_1_1_REQUIRED)
        else:
            request.connection.wire.send(frame(GOAWAY, 0, 0, word(0) + word(HTTP_1_1_REQUIRED)))

    for front in ("h1", "h2", "h1"):
        assert proxy.post("https://a.test/", bytes(MIB), front=front).text == str(MIB)
    assert [request.version for request in origin.requests] == ["HTTP/2"] + 3 * ["HTTP/1.1"]


@pytest.mark.parametrize("front", ["h1", "h2"])
def test_a_client_may_retry_a_large_upload_that_met_goaway(proxy, origin, front):
    @origin.route("/late")
    def late(request, reply):
        request.body
        request.connection.wire.send(frame(GOAWAY, 0, 0, word(reply.number - 2) + word(0)))

    client = proxy.open("https://a.test", front)
    assert client.get("/").status == 200
    upload = client.start("POST", "/late", {"Content-Length": 200_000})
    upload.send(bytes(200_000))
    upload.end()
    if front == "h1":
        assert client.wire.drain() == b""
    else:
        assert wait_for(lambda: upload.reset_code or upload.heads) == REFUSED_STREAM
    assert "may send it again" in proxy.record("request", path="/late")["detail"]


def test_frames_in_flight_for_a_cancelled_download_harm_no_neighbour(origin, client):
    """nghttp2 1.67 counts each against the connection."""
    kept, cancelled = client.stream("/events"), client.stream("/events")
    cancelled.stream.abort(CANCEL)
    request = origin.requests[1]
    wait_for(lambda: request.stream.reset_code)
    with request.stream.session.changed:
        request.connection.wire.send(frame(DATA, 0, request.stream.number, b"late") * 3000)
    assert client.get("/").status == 200 and len(origin.connections) == 1
    assert kept.next_event() == "tick"


def test_a_never_indexed_field_and_an_injected_key_are_not_indexed(proxy, origin):
    def note_head(stream, event):
        if hasattr(event, "headers"):
            heads.append({field[0] for field in event.headers if not field.indexable})
        return note(stream, event)

    heads, note = [], Http2Stream.note
    proxy.ctl("secret", "set", "KEY", "--host", "a.test", input="a-long-enough-value")
    placeholder = proxy.env()["KEY"]

    @origin.route("/")
    def answer(request, reply):
        with reply.session.sending() as state:
            state.send_headers(reply.number, [(":status", "200"), ("x-plain", "1"),
                                              hpack.NeverIndexedHeaderTuple("x-code", "1")], True)

    client = proxy.open("https://a.test", "h2")
    with mock.patch.object(Http2Stream, "note", note_head):
        client.streams[1] = stream = Http2Stream(client, 1)
        with client.sending() as state:
            state.send_headers(1, [*GET, ("x-plain", "1"), ("x-api-key", placeholder),
                                   hpack.NeverIndexedHeaderTuple("x-pin", "1234")], True)
        assert stream.response().status == 200
    assert origin.requests[0].headers["x-api-key"] == "a-long-enough-value"
    assert heads == [{"x-api-key", "x-pin"}, {"x-code"}]


def test_a_frame_on_a_stream_that_the_client_has_closed_gets_stream_closed(proxy):
    for kind, ending in itertools.product((DATA, HEADERS), ("end", "reset")):
        raw = RawClient(proxy)
        if ending == "end":
            raw.wire.send(raw.head(1, GET[:3] + [(":path", "/status/204")]))
            assert raw.outcome(1) == 204
        else:
            raw.wire.send(raw.head(1, GET, END_HEADERS) + frame(RST_STREAM, 0, 1, word(CANCEL)))
        raw.wire.send(frame(WINDOW_UPDATE, 0, 1, word(1)) + raw.head(3, GET))
        assert raw.outcome(3) == 200
        late = frame(DATA, END_STREAM, 1, b"x") if kind == DATA else raw.head(1, GET)
        raw.wire.send(late[:4]).send(late[4:] + raw.head(5, GET))
        assert raw.outcome(5) == "closed"
        assert raw.wire.read(8)[4:] == word(STREAM_CLOSED)


def test_a_refused_upload_that_is_broken_off_is_no_bad_request(proxy, origin):
    proxy.ctl("allow-host", "get.test", "--method", "GET")
    with proxy.open("https://get.test", "h2") as client:
        upload = client.start("POST", "/", {"Content-Length": 10})
        assert upload.response().reason == "not_allowed"
        proxy.record("request", host="get.test")
        client.wire.send(DataFrame(1, flags=["END_STREAM"]).serialize())
        with contextlib.suppress(Aborted, EOFError, OSError):  # from 1.67, nghttp2 has left
            client.get("/")
    assert proxy.record("close", host="get.test").get("reason") != "bad_request"


@pytest.mark.parametrize("status, headers, body", [
    (200, {"Content-Length": 2}, "ok"), (200, {}, "ok"), (204, {}, ""),
    (413, {"Content-Length": 2}, "no")])
def test_curl_gets_an_answer_that_comes_before_its_upload_ends(proxy, origin, status, headers,
                                                               body):
    origin.protocols = ["http/1.1"]

    @origin.route("/early")
    def early(request, reply):
        reply.send_response(status, headers)
        request.stream.read_some()
        if body:
            reply.send(body)
        reply.end()

    Path("large").write_bytes(payload(8 * MIB))
    done = run("curl", "-sS", "--http2", "--data-binary", "@large", "-w", " %{http_code}",
               "https://a.test/early", env=proxy.env())
    assert done.stdout == f"{body} {status}"


@pytest.mark.parametrize("status", [200, 413])
def test_an_early_answer_reaches_a_client_that_waits_for_it(proxy, origin, status):
    heard = threading.Event()

    @origin.route("/early")
    def early(request, reply):
        reply.send_response(status)
        heard.wait(2 * PATIENCE)
        reply.send("all")
        reply.end()

    with proxy.open("https://a.test", "h2") as client:
        response = client.start("POST", "/early", {"content-length": 10}).response()
        heard.set()
        assert (response.status, response.text) == (status, "all")
