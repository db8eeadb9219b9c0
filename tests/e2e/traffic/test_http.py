"""What must hold for every pair of HTTP versions, towards the client and towards the origin."""

import gzip
import queue

import pytest

from harness import PATIENCE, in_parallel, payload

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

MIB = 1 << 20


@pytest.fixture
def client(proxy, front):
    return proxy.open("https://a.test", front)


def test_a_request_is_relayed_and_logged(proxy, origin, client):
    origin.serve("/made", "done", 201, {"X-Answer": "42"})
    response = client.post("/made?secret=1", "data", headers={"X-Question": "6 x 7"})
    assert (response.status, response.headers["x-answer"], response.text) == (201, "42", "done")

    [request] = origin.requests
    assert (request.method, request.authority, request.target, request.body) == (
        "POST", "a.test", "/made?secret=1", b"data")
    assert request.headers["x-question"] == "6 x 7"
    assert request.version == {"h2": "HTTP/2", "http/1.1": "HTTP/1.1"}[origin.protocols[0]]
    assert request.connection.sni == "a.test"

    record = proxy.record("request", host="a.test", port=443, mode="intercept", via="connect")
    assert [record[key] for key in ("verdict", "method", "path", "status")] == [
        "allow", "POST", "/made", 201]


def test_bodies_of_any_size_arrive_whole(origin, client):
    for size in (0, 1, 16383, 16384, 16385, 65535, 65536, 200 * 1024, 2 * MIB):
        body = payload(size)
        assert client.get(f"/bytes/{size}").body == body
        assert client.get(f"/chunks/{size}").body == body
        for framed in (body, [body[:size // 2], body[size // 2:]]):
            assert client.post("/", framed).status == 200
            assert origin.requests[-1].body == body
    assert len(origin.connections) == 1


def test_each_piece_of_a_response_is_passed_on_at_once(origin, client):
    seen = queue.Queue()

    @origin.route("/dialogue")
    def dialogue(request, reply):
        reply.send_response(200, request.query)
        for number in "12":
            seen.get(timeout=PATIENCE)
            reply.send(f"data: {number}\n\n")
        reply.end()

    for fields in ("", "Content-Type=text/event-stream", "Content-Type=application/json",
                   "Content-Length=18"):
        response = client.stream(f"/dialogue?{fields}")
        for number in "12":
            seen.put(True)
            assert response.next_event() == number
        assert not response.was_aborted()


def test_both_directions_stream_at_the_same_time(client):
    upload = client.start("POST", "/mirror")
    response = upload.response()
    for number in "123":
        upload.send(f"data: {number}\n\n")
        assert response.next_event() == number
    upload.end()
    assert not response.was_aborted()


def test_trailers_pass_both_ways(client):
    upload = client.start("POST", "/mirror", {"TE": "trailers", "Trailer": "x-checksum"})
    upload.send("body")
    upload.end({"x-checksum": "abc"})
    response = upload.response()
    assert (response.body, response.trailers) == (b"body", [("x-checksum", "abc")])


def test_a_truncated_response_never_looks_complete(proxy, origin, front):
    seen = queue.Queue()

    @origin.route("/dies")
    def dies(request, reply):
        reply.send_response(200, request.query)
        reply.send("data: first\n\n")
        endings = {"abort": reply.abort, "close": request.connection.wire.close,
                   "reset": request.connection.wire.reset}
        endings[seen.get(timeout=PATIENCE)]()

    for ending in ("abort", "close", "reset"):
        for fields in ("", "Content-Length=100"):
            response = proxy.stream(f"https://a.test/dies?{fields}", front=front)
            assert response.next_event() == "first"
            seen.put(ending)
            assert response.was_aborted(), (ending, fields)
    assert all(record.get("reason") for record in proxy.wait_for_records(6, "request"))


def test_a_truncated_request_never_looks_complete(proxy, origin, front):
    outcomes = queue.Queue()

    @origin.route("/upload")
    def upload(request, reply):
        outcomes.put(request.read_some())
        outcomes.put(request.was_aborted())

    for headers in ({}, {"Content-Length": 100}):
        stream = proxy.open("https://a.test", front).start("PUT", "/upload", headers)
        stream.send("first")
        assert outcomes.get(timeout=PATIENCE) == b"first"
        stream.abort()
        assert outcomes.get(timeout=PATIENCE) is True


def test_an_origin_that_dies_before_it_answers_gives_502(origin, client):
    origin.routes["/dies"] = lambda request, reply: request.connection.wire.close()
    response = client.post("/dies", "once")
    assert (response.status, response.reason) == (502, "origin_closed")
    assert len(origin.requests) == 1


def test_a_client_that_leaves_cancels_the_origin(proxy, origin, client):
    cancelled = queue.Queue()

    @origin.route("/large")
    def large(request, reply):
        block = payload(MIB)
        reply.send_response(200, {"Content-Length": 200 * MIB})
        for sent in range(200):
            try:
                reply.send(block)
            except OSError:
                return cancelled.put(sent)

    response = client.stream("/large")
    assert response.read_some()
    response.stream.abort()
    assert cancelled.get(timeout=PATIENCE) < 50
    assert proxy.record("request", path="/large")["reason"] == "client_closed"


def test_100_continue_is_relayed(origin, client):
    @origin.route("/welcome")
    def welcome(request, reply):
        assert request.headers["expect"] == "100-continue"
        reply.send_response(100)
        reply.respond(request.body)

    upload = client.start("PUT", "/welcome", {"Expect": "100-continue", "Content-Length": 4})
    assert upload.next_response().status == 100
    upload.send("body")
    upload.end()
    assert upload.response().body == b"body"


def test_a_refusal_instead_of_100_continue_is_relayed(origin, client):
    origin.routes["/private"] = lambda request, reply: reply.respond("who?", 401)
    upload = client.start("PUT", "/private", {"Expect": "100-continue", "Content-Length": 4})
    response = upload.next_response()
    assert (response.status, response.text) == (401, "who?")


def test_an_answer_in_mid_upload_reaches_the_client(origin, client):
    origin.routes["/small"] = lambda request, reply: reply.respond("too large", 413)
    upload = client.start("PUT", "/small", {"Content-Length": 10 * MIB})
    upload.send(payload(1000))
    response = upload.response()
    assert (response.status, response.text) == (413, "too large")


def test_early_hints_come_before_the_response(origin, client):
    @origin.route("/page")
    def page(request, reply):
        reply.send_response(103, {"Link": "</style.css>; rel=preload"})
        reply.respond("page")

    response = client.get("/page")
    assert [(hint.status, hint.headers["link"]) for hint in response.interim] == [
        (103, "</style.css>; rel=preload")]
    assert response.text == "page"


def test_responses_without_a_body_leave_no_stray_bytes(origin, client):
    @origin.route("/unchanged")
    def unchanged(request, reply):
        reply.send_response(304, {"ETag": '"1"'})
        reply.end()

    head = client.request("HEAD", "/bytes/1000")
    assert (head.headers["content-length"], head.body) == ("1000", b"")
    assert client.request("HEAD", "/chunks/1000").body == b""
    for target, status in (("/status/204", 204), ("/unchanged", 304)):
        response = client.get(target)
        assert (response.status, response.body) == (status, b"")
        assert "transfer-encoding" not in response.headers
    assert client.get("/bytes/1000").body == payload(1000)
    assert len(origin.connections) == 1


def test_methods_and_targets_are_forwarded_unchanged(origin, client):
    sent = [("GET", "/@scope%2fpkg"), ("GET", "//a/../b/./%7e;c?d=%2F&e=a+b&&"), ("GET", "/?"),
            ("DELETE", "/caf%C3%A9"), ("PROPFIND", "/[x]|{y}"), ("OPTIONS", "*")]
    for method, target in sent:
        assert client.request(method, target).status == 200, target
    assert [(request.method, request.target) for request in origin.requests] == sent
    assert not any("transfer-encoding" in request.headers for request in origin.requests)


def test_fields_keep_their_order_and_values(origin, client):
    fields = [("x-b", "2"), ("x-a", "1"), ("x-b", "3"), ("x-empty", ""), ("x-latin", "caf\xe9"),
              ("cookie", "big=" + "c" * 20 * 1024), ("accept-encoding", "gzip")]
    packed = gzip.compress(b"left as it is")
    answer = [("set-cookie", "a=1"), ("set-cookie", "b=2; Expires=Wed, 21 Oct 2099 07:28:00 GMT"),
              ("x-big", "b" * 20 * 1024), ("content-encoding", "gzip")]
    origin.serve("/fields", packed, headers=answer)

    response = client.get("/fields", headers=fields)
    assert [field for field in origin.requests[0].headers if field[0].lower() != "host"] == fields
    assert [field for field in response.headers if field[0].lower() != "content-length"] == answer
    assert response.body == packed


def test_a_head_over_64_kib_gets_431(origin, client):
    response = client.get("/", headers=[(f"x-{number}", "a" * 10_000) for number in range(7)])
    assert response.status == 431
    assert not origin.requests


def test_redirects_and_errors_are_the_clients_business(origin, client):
    moved = client.get("/redirect?to=https://evil.test/")
    assert (moved.status, moved.headers["location"]) == (302, "https://evil.test/")
    for status in (404, 429, 503):
        response = client.get(f"/status/{status}")
        assert (response.status, response.reason) == (status, None)
    assert len(origin.requests) == 4


@pytest.mark.concurrency
def test_concurrent_clients_get_their_own_answers(proxy, front):
    def converse(number):
        with proxy.open("https://a.test", front) as client:
            for size in range(number * 5000, number * 5000 + 4):
                assert client.get(f"/chunks/{size}").body == payload(size)

    in_parallel(converse, range(8))
    proxy.wait_for_records(32, "request", status=200)


@pytest.mark.concurrency
def test_a_change_of_rules_cuts_only_the_streams_that_it_denies(proxy, origin, front):
    proxy.ctl("allow-host", "b.test", "c.test")
    a, b, c = (proxy.stream(f"https://{name}.test/events", front=front) for name in "abc")

    proxy.ctl("remove", "a.test")
    assert a.was_aborted()
    assert c.next_event() == "tick"
    proxy.ctl("block-host", "c.test", "--path", "/events")
    assert c.was_aborted()

    assert {record["host"] for record in proxy.wait_for_records(2, "request", reason="revoked")} \
        == {"a.test", "c.test"}
    b.read_some()  # what was sent before
    assert b.read_some()
    proxy.ctl("sandbox", "pause", "default")  # so that its one record says what ended it
    assert "paused" in proxy.record("request", host="b.test")["detail"]


def test_an_open_connection_obeys_a_new_rule(proxy, origin, client):
    assert client.get("/first").status == 200
    proxy.ctl("block-host", "a.test")
    try:
        assert client.get("/second").reason == "blocked"
    except ConnectionError:
        pass  # the first exchange was cut, since the origin had yet to end its stream
    assert [request.path for request in origin.requests] == ["/first"]
