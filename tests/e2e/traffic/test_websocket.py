"""WebSocket: the handshake is a request, and what follows is a tunnel."""

import pytest

from harness import Aborted, payload, websocket
from harness.http1 import format_fields, read_response

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")


def test_messages_pass_on_every_way_in(proxy, origin):
    for url, via in (("wss://a.test/ws", "connect"), ("wss://a.test/ws", "socks5"),
                     ("ws://a.test/ws", "connect"), ("http://a.test/ws", "http")):
        socket = proxy.websocket(url, via=via)
        assert socket.response.status == 101, (url, via)
        assert socket.response.headers["upgrade"] == "websocket"
        for message in (b"hello", payload(300_000)):
            socket.send(message)
            assert socket.receive() == message
        socket.wire.send(websocket.frame(b"", websocket.CLOSE, websocket.MASK))
        assert socket.wire.read_all() == websocket.frame(b"", websocket.CLOSE)
        socket.wire.close()
    for record in proxy.wait_for_records(4, "request", status=101):
        assert min(record["bytes_up"], record["bytes_down"]) > 300_000


@pytest.mark.egressd("--workers", "1")
def test_it_works_beside_a_pooled_h2_connection(proxy, origin):
    assert proxy.get("https://a.test/", front="h2").status == 200
    socket = proxy.websocket("wss://a.test/ws")
    socket.send("hello")
    assert socket.receive() == b"hello"
    assert [request.version for request in origin.requests] == ["HTTP/2", "HTTP/1.1"]


def test_a_frame_in_the_same_write_as_the_101_arrives(proxy, origin):
    @origin.route("/eager")
    def eager(request, reply):
        head = f"HTTP/1.1 101 Switching\r\n{format_fields(websocket.acceptance(request).items())}"
        reply.wire.send(head.encode() + websocket.frame(b"welcome")).drain()

    for url in ("ws://a.test/eager", "wss://a.test/eager"):
        assert proxy.websocket(url).receive() == b"welcome"


def test_the_handshake_is_judged(proxy, origin):
    proxy.ctl("proxy", "--allow-host", "read.test", "--method", "GET",
              "--block-host", "a.test", "--path", "/ws/admin")
    for url in ("wss://evil.test/ws", "wss://read.test/ws", "wss://a.test/ws/admin"):
        assert proxy.websocket(url).response.status == 403, url
    assert not origin.requests
    assert proxy.websocket("wss://a.test/ws").response.status == 101


def test_a_declined_upgrade_opens_no_tunnel(proxy, origin):
    proxy.ctl("block-host", "a.test", "--method", "DELETE")
    wire = proxy.tunnel("a.test", 80)
    wire.send(f"GET / HTTP/1.1\r\nHost: a.test\r\n{format_fields(websocket.HANDSHAKE.items())}"
              "DELETE / HTTP/1.1\r\nHost: a.test\r\n\r\n")
    assert [read_response(wire).status for _ in range(2)] == [200, 403]
    assert [request.method for request in origin.requests] == ["GET"]


def test_removing_the_rule_cuts_it(proxy):
    socket = proxy.websocket("wss://a.test/ws")
    proxy.ctl("remove", "a.test")
    with pytest.raises(Aborted):
        socket.wire.read_all()
    proxy.record(reason="revoked")
