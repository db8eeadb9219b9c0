"""Peers that drip, hang or reset late: inside TLS, in HTTP/2, and in the midst of an upload."""

import contextlib

import pytest

from harness import BRIEF, Wire, client_hello, wait_for

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
NO_SETTINGS = bytes.fromhex("000000 04 00 00000000")
LONG_SETTINGS = bytes.fromhex("0000c0 04 00 00000000")
LONG_HEADERS = bytes.fromhex("003000 01 04 00000001 82 87 84 01 7f815f")
LONG_RECORD = bytes.fromhex("17 0303 3000")


@pytest.mark.egressd(settings={"timeouts": {"head": "4s", "client_idle": "4s"}})
def test_dripping_buys_a_client_no_time_at_any_stage(proxy, origin):
    hello, trusted = client_hello("a.test"), proxy.trusted()

    def secured(alpn):
        return proxy.secure(proxy.tunnel("a.test"), "a.test", [alpn], trusted)

    def after_a_request(url):
        connection = proxy.open(url, trusted=trusted)
        assert connection.get("/").status == 200
        return connection.wire

    dripping = [
        (proxy.tunnel("a.test").send(bytes.fromhex("16 0301 3000 01 002ffc 0303")), b"\0"),
        (proxy.tunnel("a.test").send(hello + LONG_RECORD), b"a"),
        (secured("http/1.1").send("GET / HTTP/1.1\r\nX: "), b"a"),
        (secured("h2").send(PREFACE + LONG_SETTINGS), b"\0"),
        (secured("h2").send(PREFACE + NO_SETTINGS + LONG_HEADERS), b"a"),
        (after_a_request("http://a.test"), b"\r\n"),
        (Wire(after_a_request("https://a.test").socket).send(LONG_RECORD), b"a"),
    ]

    def all_are_cut():
        for wire, drop in dripping:
            with contextlib.suppress(ConnectionError):
                wire.send(drop)
        return len(proxy.records("close")) == len(dripping)

    wait_for(all_are_cut, "every client to be cut off")
    assert {record.get("reason") for record in proxy.records("close")} == {"timeout", None}
    assert min(record["ms"] for record in proxy.records("close")) > 3500
    assert len(origin.requests) == 2


@pytest.mark.egressd(settings={"timeouts": {"stall": BRIEF}})
def test_an_origin_that_stops_in_mid_exchange_times_out_in_either_version(proxy, origin, front):
    origin.routes["/begins"] = lambda request, reply: reply.send_response()
    unanswered = proxy.open("https://a.test", front).start("POST", "/")
    unanswered.send("the first part")
    begun = proxy.stream("https://a.test/begins", front=front)
    assert (unanswered.response().reason, begun.was_aborted()) == ("timeout", True)
    assert "(the timeout stall)" in proxy.record("request", status=504)["detail"]
    proxy.wait_for_records(2, "request", reason="timeout")


def test_an_origin_that_resets_in_mid_upload_is_reported(proxy, origin, front):
    upload = proxy.open("https://a.test", front).start("POST", "/")
    upload.send("the first part")
    wait_for(lambda: origin.requests, "the upload to begin")[0].connection.wire.reset()
    assert (upload.response().status, proxy.record("request")["reason"]) == (502, "origin_closed")
    assert proxy.get("https://a.test/", front=front).status == 200
