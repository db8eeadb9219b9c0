"""Corners of TCP, of the RFCs and of the libraries that ordinary traffic does not reach."""

import hmac
import re
import socket
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness import BRIEF, Aborted, wait_for
from harness.client import tls_context
from harness.http1 import read_request
from harness.server import echo

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

MIB = 1 << 20
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADERS, SETTINGS = 1, 4
END_STREAM, END_HEADERS = 1, 4
GET_ROOT = b"\x82\x87\x84\x01\x06a.test"


def frame(kind, flags=0, stream=0, content=b""):
    head = len(content).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
    return head + content


def queued(proxy):
    return proxy.ctl_json("status")["census"]["buffered_bytes"]


@pytest.mark.parametrize("ends", [False, True], ids=["open", "ended"])
def test_a_tunnel_carries_what_follows_urgent_data(proxy, serve, ends):
    proxy.ctl("allow-tcp", "a.test:23")
    serve(echo, 23)
    wire = proxy.tunnel("a.test", 23)
    assert wire.send("before").read(6) == b"before"
    process = proxy.child("proxy")
    process.suspend()  # so that it finds all of this at once
    wire.socket.send(b"!", socket.MSG_OOB)
    wire.send("after")
    if ends:
        wire.finish()
    process.resume()
    assert wire.read(5) == b"after"


@pytest.mark.egressd("--upstream-proxy", "http://127.0.0.1:3129")
def test_framing_fields_in_a_parents_consent_are_ignored(proxy, serve):
    """RFC 9110, section 9.3.6."""
    def parent(wire):
        read_request(wire)
        wire.send("HTTP/1.0 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n")
        echo(wire)

    serve(parent, 3129)
    proxy.ctl("allow-tcp", "a.test:23")
    assert proxy.tunnel("a.test", 23).send("ping").read(4) == b"ping"


def test_an_unknown_issuer_comes_with_the_flag_that_trusts_it(proxy):
    proxy.ctl("allow-host", "*.a.test")
    assert "--upstream-ca" in proxy.get("https://self-signed.a.test/").json()["error"]
    for fault in ("expired", "misnamed"):
        response = proxy.get(f"https://{fault}.a.test/")
        assert response.reason == "origin_certificate" and "--upstream-ca" not in response.text


def test_a_lookup_that_finds_no_descriptor_is_an_overload(proxy, resolver):
    early = proxy.open("http://a.test")
    process = proxy.child("proxy")
    wait_for(lambda: any(link.status == "ESTABLISHED" for link in process.connections()),
             "the connection to be accepted")
    with proxy.without_descriptors():
        response = early.get("/")
    assert (response.status, response.reason) == (503, "overloaded") and resolver.saw_nothing()
    wait_for(lambda: proxy.get("http://a.test/").status == 200, "the proxy to recover")


@pytest.mark.egressd(settings={"timeouts": {"head": BRIEF}})
def test_an_unfinished_h2_head_gets_the_head_timeout_and_an_idle_client_does_not(proxy):
    idle, trusted = proxy.open("https://a.test", "h2"), proxy.trusted()
    assert idle.get("/").status == 200
    for start in (PREFACE, PREFACE + frame(SETTINGS) + frame(HEADERS, END_STREAM, 1, GET_ROOT)):
        proxy.secure(proxy.tunnel("a.test"), "a.test", ["h2"], trusted).send(start)
    assert all(cut["ms"] > 2500 for cut in proxy.wait_for_records(2, "close", reason="timeout"))
    assert idle.get("/").status == 200


@pytest.mark.egressd("--workers", 1, settings={"limits": {"buffered_bytes": "1MiB"}})
def test_heads_that_an_h2_client_does_not_read_are_counted_and_shed(proxy, origin):
    origin.protocols = ["http/1.1"]
    origin.route("/")(lambda request, reply: reply.respond("", 204, {"X-Large": "~" * 60_000}))
    wire = proxy.secure(proxy.tunnel("a.test"), "a.test", ["h2"]).send(PREFACE + frame(SETTINGS))
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    for count in range(1, 250):
        wire.send(frame(HEADERS, END_STREAM | END_HEADERS, 2 * count - 1, GET_ROOT))
        if count % 10 == 0 and proxy.wait_for_records(count, "request")[-1]["status"] == 503:
            break
    assert "slow peers" in proxy.record("request", reason="overloaded")["detail"]
    assert queued(proxy) < 4 * MIB
    wire.reset()
    wait_for(lambda: queued(proxy) == 0, "the heads to be forgotten")


def test_trailers_that_wait_for_a_window_are_counted(proxy, origin):
    @origin.route("/trailers")
    def trailers(request, reply):
        reply.send_response()
        reply.send("ab")
        reply.end({"X-Large": "a" * 10_000})

    client = proxy.open("https://a.test", "h2", h2_settings={"INITIAL_WINDOW_SIZE": 1})
    response = client.stream("/trailers")
    wait_for(lambda: queued(proxy) > 10_000, "the trailers to be counted")
    assert response.body == b"ab" and len(response.trailers["x-large"]) == 10_000
    wait_for(lambda: queued(proxy) == 0, "the trailers to be forgotten")


def first_record(secret, inner):
    """Under TLS_AES_128_GCM_SHA256. `inner` is the content, its type, and any padding."""
    key, nonce = (
        hmac.digest(secret, bytes([0, size, len(label)]) + label + b"\0\1", "sha256")[:size]
        for label, size in ((b"tls13 key", 16), (b"tls13 iv", 12)))
    header = b"\x17\3\3" + (len(inner) + 16).to_bytes(2, "big")
    return header + AESGCM(key).encrypt(nonce, inner, header)


def test_a_faulty_tls_1_3_record_gets_the_alert_that_rfc_8446_names(proxy):
    context = tls_context(proxy.trusted())
    context.keylog_filename = "keys"
    for inner, alert in (("15", "unexpected message"), ("16", "unexpected message"),
                         ("0000", "unexpected message"), ("01 15", "decode error"),
                         ("18000001 02 16", "illegal parameter"),
                         ("61" * 16385 + "17", "record overflow")):
        wire = proxy.tunnel("a.test").start_tls(context, "a.test")
        secret = re.findall(r"CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)", Path("keys").read_text())[-1]
        wire.socket.sendall(first_record(bytes.fromhex(secret), bytes.fromhex(inner)))
        with pytest.raises(Aborted, match=alert):
            wire.read_some()
