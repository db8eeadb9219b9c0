"""One sandbox floods what all of them share. Its neighbour gets no error, loses no record, and
keeps its history."""

import contextlib
import re
import resource
import signal
import socket
import urllib.request

import hpack
import pytest
from hyperframe.frame import HeadersFrame, RstStreamFrame, SettingsFrame

from harness import PUBLIC_V4, SILENT_V4, Refused, wait_for
from harness.http1 import read_response
from harness.waiting import in_background

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

MIB = 1 << 20
BULKY = b"\xff" * 3800  # six times as long in the log
CANCEL = 8


@pytest.fixture(autouse=True)
def many_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)


@pytest.fixture
def bad(proxy):
    client = proxy.sandbox("bad")
    proxy.ctl("-s", "bad", "allow-host", "*.bad.test")
    return client


def send_and_cancel(client, host, paths):
    """A GET of each path, on one HTTP/2 connection."""
    encoder, frames = hpack.Encoder(), [SettingsFrame()]
    for number, path in enumerate(paths):
        fields = [(":method", "GET"), (":scheme", "http"), (":authority", host), (":path", path)]
        frames.append(HeadersFrame(2 * number + 1, encoder.encode(fields, huffman=False),
                                   flags=["END_HEADERS", "END_STREAM"]))
        frames.append(RstStreamFrame(2 * number + 1, CANCEL))
    wire = client.tunnel(host, 80).send(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"".join(frame.serialize() for frame in frames))
    wire.finish()
    wire.drain()


def shares(proxy):
    return proxy.ctl_json("status")["shares"]


def logged(proxy, event, sandbox):
    records = proxy.ctl("log", sandbox, "--json", "--event", event).json_lines()
    return [record for record in records if record["event"] == event]


def weight(records):
    return sum(record.get("count", 1) for record in records)


def log_size(proxy):
    return sum(file.stat().st_size for file in proxy.log_path.parent.glob("audit.jsonl*"))


@contextlib.contextmanager
def stalled(proxy):
    """The supervisor falls behind, as it does for moments under any flood."""
    proxy.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        proxy.signal(signal.SIGCONT)


@pytest.mark.egressd("--workers", 1, settings={"log": {"keep_size": "16MiB"}})
@pytest.mark.parametrize("host", ["a.bad.test", "denied.test"])
def test_a_flood_of_cancelled_requests_costs_no_one_an_answer_or_a_record(proxy, bad, origin, host):
    neighbour, own = proxy.open("https://a.test"), bad.open("https://a.bad.test")
    assert neighbour.get("/before").status == own.get("/before").status == 200
    with stalled(proxy):
        for _ in range(2):
            send_and_cancel(bad, host, [b"/" + BULKY] * 900)
        assert [neighbour.get("/during").status for _ in range(5)] == [200] * 5
    assert own.get("/after").status == 200
    proxy.stop()

    assert [r["path"] for r in logged(proxy, "request", "default")] == ["/before"] + ["/during"] * 5
    flood = logged(proxy, "request", "bad")
    assert [r["path"] for r in flood if r.get("status") == 200] == ["/before", "/after"]
    assert weight(flood) == 1802 and log_size(proxy) < 4 * MIB
    assert proxy.ctl("log", "verify").stderr == ""


@pytest.mark.egressd("--workers", 1)
def test_requests_that_leave_wait_for_room_in_the_queue_and_all_have_records(proxy, bad, serve):
    def answer_each(wire):
        while piece := wire.read_some():
            for _ in range(piece.count(b"$")):
                seen.append(wire.send("HTTP/1.1 204 No Content\r\n\r\n"))

    seen, host = [], f"a.bad.test:{serve(answer_each).port}"
    proxy.ctl("-s", "bad", "allow-host", host)
    head = f"GET http://{host}/{'x' * 4000}$ HTTP/1.1\r\nHost: {host}\r\n\r\n"
    neighbour, own = proxy.open("https://a.test"), bad.raw()
    assert (neighbour.get("/").status, read_response(own.send(head)).status) == (200, 204)
    with stalled(proxy):
        in_background(own.send, head * 1300)
        assert {read_response(own).status for _ in range(550)} == {204}
        assert [neighbour.get("/").status for _ in range(100)] == [200] * 100
        assert len(seen) < 900
    assert {read_response(own).status for _ in range(750)} == {204}
    proxy.stop()
    assert len(proxy.records("request", status=204)) == len(seen) == 1301
    assert len(proxy.records("request", sandbox="default")) == 101


@pytest.mark.egressd("--workers", 1, settings={"log": {"keep_size": "2MiB"}})
def test_a_sandbox_past_its_share_of_history_is_merged_and_then_slowed(proxy, bad, origin):
    def send(path):
        return wire.send(b"GET http://a.bad.test" + path + b" HTTP/1.1\r\nHost: a.bad.test\r\n\r\n")

    assert proxy.get("http://a.test/before").status == 200
    wire = bad.raw()
    assert {read_response(send(b"/" + BULKY)).body for _ in range(150)} == {
        b"hello from a.bad.test\n"}
    assert log_size(proxy) < MIB
    in_background(wire.drain)
    has_run_out = False
    for number in range(150):
        send(b"/%d" % number + BULKY)
        # In step with the supervisor: a whole queue of records is more than so small a log holds.
        has_run_out = has_run_out or shares(proxy)["log_history"]["shortages"]
    wait_for(lambda: shares(proxy)["log_history"]["shortages"], "the share to run out")
    waiting = bad.raw().send("CONNECT new.bad.test:443 HTTP/1.1\r\nHost: new.bad.test\r\n\r\n")
    assert [proxy.get("http://a.test/during").status for _ in range(5)] == [200] * 5
    assert "raise log.keep_size" in proxy.ctl("status").stdout
    assert not proxy.records(host="new.bad.test")
    waiting.reset()
    proxy.ctl("sandbox", "pause", "bad")
    proxy.stop()

    assert [r["path"] for r in logged(proxy, "request", "default")] == ["/before"] + ["/during"] * 5
    answered = [r for r in logged(proxy, "request", "bad") if r["bytes_up"]]
    assert weight(answered) == len(origin.requests) - 6 < 300
    assert sum(r["bytes_up"] for r in answered) == proxy.ctl_json("-s", "bad", "usage")["upload"]


def test_a_run_is_charged_to_the_history_of_its_sandbox(proxy, origin):
    # A share drains by about 3 kB a second, and is not listed once it is empty.
    proxy.ctl("run", "--name", "brief", "--", "curl", "-sS", "http://a.test/[1-20]" + "x" * 4000)
    assert list(shares(proxy)["log_history"]["sandboxes"]) == ["default"]


def test_bare_connects_are_merged_and_what_follows_is_still_logged(proxy, bad, origin):
    proxy.ctl("-s", "bad", "limit", "--requests", 10)
    for _ in range(4000):
        with socket.create_connection((bad.host, bad.port)) as connection:
            connection.sendall(b"CONNECT a.bad.test:443 HTTP/1.1\r\nHost: a.bad.test\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
    assert bad.get("https://b.bad.test/last").status == 200
    proxy.stop()
    assert len(proxy.records(sandbox="bad")) < 5200
    assert weight(proxy.records("connect", sandbox="bad")) == 4001
    assert proxy.records("connect", host="b.bad.test") and proxy.records("request", path="/last")


@pytest.mark.egressd("--workers", 1, settings={"timeouts": {"dns": "5m", "shutdown": "10ms"}})
def test_names_that_never_resolve_leave_a_neighbour_its_lookups(proxy, bad, origin, resolver):
    resolver.silent = True
    for number in range(2100):
        bad.raw().send(f"GET http://n{number}.bad.test/ HTTP/1.0\r\n\r\n")
    refused = proxy.wait_for_records(2100 - 2048, "request", sandbox="bad", reason="overloaded")
    wait_for(lambda: proxy.ctl_json("status")["census"]["exchanges"] <= 2048, "all to be asked")
    resolver.catch_up()
    resolver.silent = False
    assert proxy.get("http://a.test/").status == 200
    assert "share of name lookups" in refused[0]["detail"]


def fill_with_tunnels(bad):
    held = []
    with contextlib.suppress(Refused, ConnectionError):
        while len(held) < 300:
            held.append(bad.tunnel(PUBLIC_V4, 80))
    return held


def fill_with_dials(bad):
    return [bad.raw().send(f"GET http://{SILENT_V4}/ HTTP/1.0\r\n\r\n") for _ in range(300)]


def fill_with_connections_that_never_close(bad):
    return [bad.raw() for _ in range(900)]


@pytest.mark.parametrize(
    "fill", [fill_with_tunnels, fill_with_dials, fill_with_connections_that_never_close])
def test_few_descriptors_are_shared_out_and_status_shows_how(proxy, bad, origin, fill):
    proxy.ctl("-s", "bad", "allow-tcp", f"{PUBLIC_V4}:80")
    proxy.ctl("-s", "bad", "allow-host", SILENT_V4)
    proxy.stop()
    proxy.start("--metrics", "127.0.0.1:9100", wrapper=("prlimit", "--nofile=512"))
    held = fill(bad)
    assert "share of file descriptors" in proxy.record(sandbox="bad", reason="overloaded")["detail"]
    assert {proxy.open("https://a.test").get("/").status for _ in range(10)} == {200}

    row = shares(proxy)["descriptors"]
    assert 400 < row["size"] < 512 and row["shortages"] and 100 < row["sandboxes"]["bad"] < 330
    assert re.search(rf"descriptors +\d+ +{row['size']} +\d+  bad: \d+", proxy.ctl("status").stdout)
    with urllib.request.urlopen("http://127.0.0.1:9100/metrics") as page:
        text = page.read().decode()
    assert f'egressd_share_pool_size{{resource="descriptors"}} {row["size"]}\n' in text
    assert 'egressd_share_largest{resource="descriptors",sandbox="bad"}' in text
    for wire in held:
        wire.reset()
    wait_for(lambda: "bad" not in shares(proxy)["connections"]["sandboxes"], "all to be given back")


@pytest.mark.egressd("--workers", 1, settings={"limits": {"connections": 1000}})
def test_silent_connections_give_way_to_a_client_with_a_token(proxy, origin):
    tenants = [proxy.sandbox(name, "--listen", "127.0.0.1:3200", "--token", "--extends", "default")
               for name in ("one", "two")]
    silent = [tenants[0].raw() for _ in range(600)]
    assert [tenant.get("https://a.test/").status for tenant in tenants * 5] == [200] * 10
    assert "have not named a sandbox" in proxy.record("close", reason="overloaded")["detail"]
    with pytest.raises(ConnectionError):
        silent[0].read(1)
    assert read_response(silent[-1].send("GET http://a.test/ HTTP/1.0\r\n\r\n")).status == 407


@pytest.mark.egressd("--workers", 1, settings={"limits": {"buffered_bytes": "1MiB"}})
def test_unfinished_heads_count_against_their_sandboxs_memory(proxy, bad, origin):
    held = [bad.raw().send("GET http://a.bad.test/ HTTP/1.1\r\nX: " + "x" * 60_000)
            for _ in range(60)]
    assert proxy.get("https://a.test/bytes/20000").status == 200
    wait_for(lambda: shares(proxy)["memory"]["shortages"] >= len(held) - 11, "heads to be shed")
    assert shares(proxy)["memory"]["sandboxes"]["bad"] < 0.6 * MIB
