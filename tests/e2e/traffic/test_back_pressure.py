"""A reader that pauses holds back the writer, and loses nothing when it goes on."""

import queue
from pathlib import Path

import pytest

from harness import PATIENCE, payload
from harness.waiting import in_background

BODY = payload(6 << 20)
PIECE = 1 << 16

pytestmark = pytest.mark.usefixtures("small_socket_buffers", "a_test_is_allowed")


@pytest.fixture
def small_socket_buffers():
    """Else the kernel would hold the whole body, and the proxy would never have to wait."""
    before = {path: path.read_text() for path in Path("/proc/sys/net/ipv4").glob("tcp_[rw]mem")}
    for path in before:
        path.write_text("4096 262144 262144")
    yield
    for path, text in before.items():
        path.write_text(text)


def send_until_held_back(send, end):
    """Returns once the sending has stopped short. It goes on in the background."""
    progress = queue.Queue()

    def send_all():
        for start in range(0, len(BODY), PIECE):
            send(BODY[start:start + PIECE])
            progress.put(start + PIECE)
        end()

    in_background(send_all)
    with pytest.raises(queue.Empty):
        while progress.get(timeout=0.1) < len(BODY):
            pass


@pytest.fixture
def held(origin):
    """held() is the next request, which the origin has neither read nor answered."""
    requests, released = queue.Queue(), queue.Queue()
    origin.routes["/held"] = lambda request, reply: (requests.put(request), released.get())
    yield lambda: requests.get(timeout=PATIENCE)
    released.put(True)


def test_a_download(proxy, front, held):
    stream = proxy.open("https://a.test", front).start("GET", "/held", more=False)
    reply = held().stream
    reply.send_response()
    send_until_held_back(reply.send, reply.end)
    assert stream.response().body == BODY


def test_an_upload(proxy, front, held):
    stream = proxy.open("https://a.test", front).start("PUT", "/held")
    request = held()
    send_until_held_back(stream.send, stream.end)
    assert request.body == BODY


def test_a_cleartext_download_of_known_length(proxy, held):
    stream = proxy.open("http://a.test").start("GET", "/held", more=False)
    reply = held().stream
    reply.send_response(200, {"Content-Length": len(BODY)})
    send_until_held_back(reply.send, reply.end)
    assert stream.response().body == BODY


def test_a_tunnel(proxy, held):
    proxy.ctl("allow-tcp", "db.test:80")
    near = proxy.tunnel("db.test", 80).send("GET /held HTTP/1.1\r\n\r\n")
    far = held().connection.wire
    for writer, reader in ((near, far), (far, near)):
        send_until_held_back(writer.send, writer.finish)
        assert reader.read_all() == BODY
