"""What makes heavy traffic cheap, or bounds it, must not hold up or cut other traffic."""

import contextlib
import threading

import pytest

from harness import PATIENCE, Aborted, payload

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

MIB = 1 << 20
LONG_RUN = 6 * MIB + 5  # past the 4 MiB after which a stream waits for larger parts


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("headers", [{}, {"Content-Length": 2 * LONG_RUN}], ids=["marked", "sized"])
def test_a_long_download_that_pauses_has_all_arrived(proxy, origin, scheme, headers):
    origin.protocols = ["http/1.1"]
    arrived = threading.Event()

    @origin.route("/pauses")
    def pauses(request, reply):
        reply.send_response(200, headers)
        reply.send(payload(LONG_RUN))
        arrived.wait(2 * PATIENCE)

    response, body = proxy.stream(f"{scheme}://a.test/pauses"), bytearray()
    while len(body) < LONG_RUN:
        body += response.read_some()
    arrived.set()
    assert body == payload(LONG_RUN)


@pytest.mark.egressd("--workers", 1, settings={"limits": {"buffered_bytes": "4MiB"},
                                               "timeouts": {"dns": "5m"}})
def test_a_sandbox_that_hoards_memory_does_not_get_a_modest_one_cut(proxy, origin, resolver):
    modest = proxy.sandbox("modest", "--extends", "default")
    assert modest.get("https://a.test/").status == 200
    proxy.ctl("allow-host", "unresolved.test")
    resolver.silent = True
    hoard = proxy.open("https://unresolved.test", "h2")
    for _ in range(100):
        with contextlib.suppress(Aborted):
            hoard.start("POST", "/").send(bytes(50_000))
    assert proxy.record("request", reason="overloaded")["sandbox"] == "default"

    small_window = {"INITIAL_WINDOW_SIZE": 1024}
    slow = modest.open("https://a.test", "h2", h2_settings=small_window)
    assert slow.get("/bytes/20000").body == payload(20000)
