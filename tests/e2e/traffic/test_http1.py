"""HTTP/1 as it is written on the wire: framing, keep-alive, and what is malformed."""

import pytest

from harness import Aborted, payload, wait_for
from harness.http1 import read_request, read_response

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

POST = "POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\n"

MALFORMED_REQUESTS = {
    "two framings": POST + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "two lengths": POST + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "a list of lengths": POST + "Content-Length: 1, 2\r\n\r\nab",
    "a signed length": POST + "Content-Length: +1\r\n\r\na",
    "a length that overflows": POST + "Content-Length: 18446744073709551617\r\n\r\na",
    "chunked, but not last": POST + "Transfer-Encoding: chunked, gzip\r\n\r\n",
    "chunked in HTTP/1.0": POST.replace("1.1", "1.0") + "Transfer-Encoding: chunked\r\n\r\n",
    "a space before the colon": POST + "Content-Length : 0\r\n\r\n",
    "a folded line": POST + "X-A: 1\r\n 2\r\n\r\n",
    "a bare LF": POST + "X-A: 1\nX-B: 2\r\n\r\n",
    "a bare CR": POST + "X-A: 1\rX-B: 2\r\n\r\n",
    "a NUL in a value": POST + "X-A: 1\x002\r\n\r\n",
    "no name": POST + ": 1\r\n\r\n",
    "no colon": POST + "X-A\r\n\r\n",
    "two hosts": POST + "Host: a.test\r\n\r\n",
    "a space in the target": "GET http://a.test/a b HTTP/1.1\r\nHost: a.test\r\n\r\n",
    "a control byte in the target": "GET http://a.test/\x01 HTTP/1.1\r\nHost: a.test\r\n\r\n",
    "no version": "GET http://a.test/\r\n\r\n",
    "a NUL in the name": "CONNECT a.test\x00.evil.test:443 HTTP/1.1\r\n\r\n",
    "a control byte in the name": "CONNECT a\x07.test:443 HTTP/1.1\r\n\r\n",
    "no port": "CONNECT a.test HTTP/1.1\r\nHost: a.test\r\n\r\n",
    "a port that overflows": "CONNECT a.test:65979 HTTP/1.1\r\nHost: a.test\r\n\r\n",
}

MALFORMED_RESPONSES = {
    "not HTTP": "SSH-2.0-OpenSSH\r\n\r\n",
    "a short status": "HTTP/1.1 20 OK\r\n\r\n",
    "two lengths": "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "a negative length": "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
    "a head of 70 KB": f"HTTP/1.1 200 OK\r\nX-A: {'a' * 70_000}\r\n\r\n",
    "an upgrade unasked for": "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n",
}


def get(path, version="1.1"):
    return f"GET http://a.test{path} HTTP/{version}\r\nHost: a.test\r\n\r\n"


def answer_with(origin, text, then=lambda wire: None):
    def handler(request, reply):
        reply.wire.send(text)
        then(reply.wire)

    origin.protocols = ["http/1.1"]
    origin.routes["/raw"] = handler


def test_a_malformed_request_gets_400_and_goes_nowhere(proxy, origin, resolver):
    for fault, text in MALFORMED_REQUESTS.items():
        wire = proxy.raw().send(text + get("/smuggled"))
        response = read_response(wire)
        assert (response.status, response.reason) == (400, "bad_request"), fault
        assert wire.drain() == b"", fault
    assert proxy.get("ftp://a.test/", via="http").reason == "protocol_not_allowed"
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert read_response(proxy.raw().send(POST + "Content-Length: 0\r\n\r\n")).status == 200


def test_a_malformed_chunk_ends_the_request(proxy, origin):
    for chunks in ("x\r\n", "-1\r\n", "0x1\r\na\r\n", "1\nab\r\n", "1\r\nab\r\n", "1;\n\r\na\r\n",
                   "10000000000000001\r\na\r\n"):
        wire = proxy.raw().send(f"{POST}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n")
        assert read_response(wire).status == 400, chunks
    wait_for(lambda: all(connection.closed for connection in origin.connections))
    assert not any(request.complete for request in origin.requests)


def test_a_request_without_a_host_gets_400(proxy, origin):
    for wire in (proxy.raw(), proxy.tunnel("a.test", 80)):
        assert read_response(wire.send("GET / HTTP/1.1\r\n\r\n")).status == 400
    assert not origin.requests


def test_a_malformed_response_gives_502(proxy, origin):
    for fault, text in MALFORMED_RESPONSES.items():
        answer_with(origin, text)
        response = proxy.get("http://a.test/raw")
        assert (response.status, response.reason) == (502, "bad_response"), fault


def test_bytes_after_a_response_reach_no_later_request(proxy, origin):
    answer_with(origin, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
                        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray")
    client = proxy.open("http://a.test")
    assert client.get("/raw").text == "ok"
    assert client.get("/").text == "hello from a.test\n"


def test_pipelined_requests_are_answered_in_order(proxy):
    sizes = [300_000, 1, 70_000, 0, 2] * 4
    wire = proxy.raw().send("".join(get(f"/chunks/{size}") for size in sizes))
    for size in sizes:
        assert read_response(wire).body == payload(size)


def test_each_pipelined_request_is_judged(proxy, origin):
    proxy.ctl("allow-host", "b.test", "--method", "GET")
    wire = proxy.secure(proxy.tunnel("b.test"), "b.test")
    wire.send("GET /read HTTP/1.1\r\nHost: b.test\r\n\r\n"
              "POST /write HTTP/1.1\r\nHost: b.test\r\nContent-Length: 4\r\n\r\ndata")
    assert [read_response(wire).reason for _ in range(2)] == [None, "not_allowed"]
    assert [request.path for request in origin.requests] == ["/read"]


def test_one_connection_may_name_several_hosts(proxy, origin):
    proxy.ctl("allow-host", "b.test")
    wire = proxy.raw()
    for host, status in (("a.test", 200), ("b.test", 200), ("a.test", 200), ("evil.test", 403)):
        assert read_response(wire.send(get("/").replace("a.test", host))).status == status
    assert [request.host for request in origin.requests] == ["a.test", "b.test", "a.test"]
    assert origin.requests[0].connection is not origin.requests[1].connection


def test_a_request_may_come_a_byte_at_a_time(proxy, origin):
    wire = proxy.raw()
    for byte in f"\r\n{POST}Transfer-Encoding: chunked\r\n\r\n4;x=y\r\ndata\r\n0\r\nA: b\r\n\r\n":
        wire.send(byte)
    assert read_response(wire).status == 200
    assert (origin.requests[0].body, origin.requests[0].trailers) == (b"data", [("A", "b")])


def test_a_client_that_half_closes_gets_its_answer(proxy):
    wire = proxy.raw().send(get("/bytes/1048576"))
    wire.finish()
    assert read_response(wire).body == payload(1 << 20)
    assert wire.read_all() == b""


def test_a_half_close_reaches_the_origin_after_a_held_body(proxy, serve):
    server = serve(lambda wire: wire.read_all() and wire.send("HTTP/1.1 204 Done\r\n\r\n"))
    proxy.ctl("allow-host", f"model.test:{server.port}", "--api", "anthropic")
    body = '{"model": "a", "max_tokens": 1}'.ljust(4 << 20)
    wire = proxy.raw().send(f"POST http://model.test:{server.port}/v1/messages HTTP/1.1\r\n"
                            f"Host: model.test\r\nContent-Length: {len(body)}\r\n\r\n{body}")
    wire.finish()
    assert read_response(wire).status == 204


def test_an_http_1_0_client_gets_no_chunks(proxy):
    wire = proxy.raw().send(get("/chunks/100000", "1.0"))
    response = read_response(wire)
    assert "transfer-encoding" not in response.headers
    assert response.body == payload(100_000)
    assert wire.read_all() == b""


def test_an_http_1_0_client_can_tell_a_truncated_body(proxy, origin):
    answer_with(origin, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n",
                lambda wire: wire.close())
    try:
        assert read_response(proxy.raw().send(get("/raw", "1.0"))).status == 502
    except Aborted:
        pass  # the other way to tell
    assert proxy.record("request", path="/raw")["reason"] == "origin_closed"


def test_connection_close_is_honoured(proxy):
    client = proxy.open("https://a.test")
    assert client.get("/", headers={"Connection": "close"}).status == 200
    assert client.wire.read_all() == b""


@pytest.mark.parametrize("front", ["h1", "h2"])
@pytest.mark.parametrize("clean", [True, False], ids=["close_notify", "cut"])
def test_a_body_ended_by_closing_looks_clean_only_if_it_was(proxy, origin, front, clean):
    answer_with(origin, b"HTTP/1.0 200 OK\r\n\r\n" + payload(300_000),
                lambda wire: wire.finish() if clean else wire.close())
    response = proxy.stream("https://a.test/raw", front=front)
    assert response.was_aborted() != clean
    assert response.received == payload(300_000)


def test_a_cleartext_body_ended_by_closing_is_complete(proxy, origin):
    answer_with(origin, b"HTTP/1.1 200\r\n\r\n" + payload(300_000), lambda wire: wire.close())
    assert proxy.get("http://a.test/raw").body == payload(300_000)


def test_names_and_phrases_keep_their_spelling(proxy, origin):
    answer_with(origin, "HTTP/1.1 200 Fine Thanks\r\nx-oTHer-NAME: 2\r\nContent-Length: 0\r\n\r\n")
    response = proxy.get("https://a.test/raw", headers={"x-MiXed-Name": "1"})
    assert ("x-MiXed-Name", "1") in origin.requests[0].headers
    assert ("x-oTHer-NAME", "2") in response.headers
    assert response.phrase == "Fine Thanks"


@pytest.mark.parametrize("url", ["http://a.test/", "https://a.test/"])
def test_fields_for_this_hop_stay_here(proxy, origin, url):
    proxy.get(url, headers={"Connection": "keep-alive, X-Hop", "X-Hop": "1", "Keep-Alive": "300",
                            "Proxy-Connection": "keep-alive", "Proxy-Authorization": "Basic YTpi",
                            "X-End": "2"})
    received = {(name.lower(), value) for name, value in origin.requests[0].headers}
    assert received - {("host", "a.test"), ("connection", "keep-alive")} == {("x-end", "2")}
    assert origin.requests[0].target == "/"


def test_connection_cannot_strip_the_framing(proxy, origin):
    hidden = "GET /smuggled HTTP/1.1\r\nHost: evil.test\r\n\r\n"
    response = proxy.post("http://a.test/", hidden, headers={"Connection": "Content-Length, Host"})
    assert [(request.host, request.text) for request in origin.requests] == (
        [] if response.status == 400 else [("a.test", hidden)])


def test_there_is_no_upgrade_to_h2c(proxy, origin):
    response = proxy.get("http://a.test/", headers={
        "Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"})
    assert response.status == 200
    assert {name.lower() for name, _ in origin.requests[0].headers} == {"host"}


def test_an_origin_without_alpn_is_spoken_to_in_http_1_1(proxy, serve):
    def script(wire):
        request = read_request(wire)
        request.stream.respond(request.version)

    port = serve(script, tls=True).port
    proxy.ctl("allow-host", f"a.test:{port}")
    assert proxy.get(f"https://a.test:{port}/", front="h2").text == "HTTP/1.1"
