"""Peers that hang, drip or reset, and a proxy that runs short: closed, explained, recovered."""

import contextlib
import select

import pytest

from harness import BRIEF, SILENT_V4, Aborted, wait_for
from harness.http1 import read_request, read_response
from harness.server import echo

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

# What an origin does before it hangs or resets.
STAGES = {
    "before TLS": lambda server, wire: wire.read_some(),
    "before the head": lambda server, wire: read_request(server.start_tls(wire)),
    "in the head": lambda server, wire: read_request(server.start_tls(wire))
    and wire.send("HTTP/1.1 200 OK\r\nContent-"),
    "in the body": lambda server, wire: read_request(server.start_tls(wire))
    and wire.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"),
}


def timeouts(**values):
    return pytest.mark.egressd(settings={"timeouts": values})


def fail_at_each_stage(proxy, serve, ending):
    """The response for each stage. All are under way at once."""
    def start(stage):
        server = serve(lambda wire: (stage(server, wire), ending(wire)))
        return server.port

    proxy.ctl("allow-host", "a.test:*")
    streams = {name: proxy.open(f"https://a.test:{start(stage)}").start("GET", "/", more=False)
               for name, stage in STAGES.items()}
    return {name: stream.response() for name, stream in streams.items()}


@timeouts(connect="1s", stall="1s")
def test_an_origin_that_hangs_at_any_stage_times_out(proxy, serve):
    for stage, response in fail_at_each_stage(proxy, serve, lambda wire: wire.drain()).items():
        assert response.reason == "timeout" or response.was_aborted(), stage
    assert len(proxy.wait_for_records(len(STAGES), "request", reason="timeout")) == len(STAGES)


def test_an_origin_that_resets_at_any_stage_is_reported(proxy, serve):
    for stage, response in fail_at_each_stage(proxy, serve, lambda wire: wire.reset()).items():
        assert response.status == 502 or response.was_aborted(), stage
    assert all(record.get("reason") for record in proxy.wait_for_records(len(STAGES), "request"))
    assert proxy.get("https://a.test/").status == 200


@timeouts(connect="200ms")
def test_an_address_that_never_answers_times_out(proxy, resolver):
    resolver.set("a.test", SILENT_V4)
    response = proxy.get("http://a.test/")
    assert (response.status, response.reason) == (504, "timeout")


@timeouts(dns=BRIEF)
def test_a_dead_resolver_fails_only_what_needs_it(proxy, resolver):
    proxy.ctl("allow-host", "b.test")
    events = proxy.stream("https://a.test/events")
    resolver.silent = True
    assert proxy.get("https://b.test/").reason in ("dns_failed", "timeout")
    assert events.next_event() == "tick"
    resolver.silent = False
    wait_for(lambda: proxy.get("https://b.test/").status == 200, "lookups to work again")


@timeouts(head="300ms")
def test_a_client_that_drips_or_says_nothing_is_cut_off(proxy, origin):
    silent = [proxy.raw(), proxy.raw().send(b"\x05"),
              proxy.raw().send(b"CONNECT a.test:443 HTTP/1.0\r\n\r\n\x16\x03\x01")]
    dripping = proxy.raw().send("GET http://a.test/ HTTP/1.1\r\nX-Drip: ")
    with contextlib.suppress(ConnectionError):
        wait_for(lambda: select.select([dripping.send("a").socket], [], [], 0)[0], "the cut")
    for wire in (*silent, dripping):
        with wire:
            wire.drain()
    proxy.wait_for_records(4, "close", reason="timeout")
    assert origin.saw_nothing()


@timeouts(head=BRIEF, client_idle=BRIEF, connect=BRIEF, pool_idle=BRIEF)
def test_a_slow_answer_is_subject_to_none_of_the_short_timeouts(proxy, origin):
    origin.routes["/think"] = lambda request, reply: None
    waiting = [proxy.open("https://a.test", front).start("GET", "/think", more=False)
               for front in ("h1", "h2")]
    paused = proxy.open("https://a.test").start("POST", "/mirror")
    response = paused.response()
    wait_for(lambda: len(origin.requests) == 3, "every request to arrive")
    proxy.raw().drain()  # lasts as long as those timeouts, and began after them

    for request in origin.requests:
        if request.path == "/think":
            request.stream.respond("42")
    paused.send("more")
    paused.end()
    assert [stream.response().text for stream in waiting] + [response.text] == ["42", "42", "more"]


@timeouts(stall=BRIEF)
def test_a_long_one_way_upload_is_no_stall(proxy):
    ticks = proxy.stream("https://a.test/events")
    upload = proxy.open("https://a.test").start("POST", "/")
    upload.send(ticks.next_event())
    proxy.open("https://a.test").start("GET", "/hang", more=False)
    while not proxy.records("request", path="/hang", reason="timeout"):
        upload.send(ticks.next_event())
    upload.end()
    assert upload.response().status == 200


@timeouts(tunnel_idle=BRIEF)
def test_an_idle_tunnel_is_closed_in_the_end(proxy, serve):
    serve(echo, 5432)
    proxy.ctl("allow-tcp", "db.test:5432")
    with pytest.raises(Aborted):
        proxy.tunnel("db.test", 5432).read(1)
    proxy.record("close", reason="timeout")


@pytest.mark.concurrency
def test_it_recovers_when_descriptors_run_out(proxy, origin):
    proxy.restart(wrapper=("prlimit", "--nofile=64"))
    early = proxy.open("https://a.test")
    assert early.get("/").status == 200

    crowd = [proxy.raw().send("GET http://a.test/hang HTTP/1.1\r\nHost: a.test\r\n\r\n")
             for _ in range(100)]
    wait_for(lambda: select.select([wire.socket for wire in crowd], [], [], 0)[0]
             or len(origin.requests) > 5, "the crowd to be taken in")
    meanwhile = early.get("/")  # its idle connection to the origin may have had to give way
    assert meanwhile.status == 200 or meanwhile.reason == "overloaded"
    for wire in crowd:
        wire.reset()

    def is_served():
        with contextlib.suppress(OSError):
            return proxy.get("https://a.test/").status == 200

    wait_for(is_served, "the proxy to recover")


@pytest.mark.egressd(settings={"limits": {"connections": 4}})
def test_a_connection_beyond_the_limit_is_refused_clearly(proxy):
    admitted = [proxy.open("http://a.test") for _ in range(4)]
    assert [client.get("/").status for client in admitted] == [200] * 4
    response = read_response(proxy.raw().send("GET http://a.test/ HTTP/1.0\r\n\r\n"))
    assert (response.status, response.reason) == (503, "overloaded")
    admitted[0].close()
    proxy.record(reason="overloaded")
    wait_for(lambda: proxy.get("http://a.test/").status == 200, "the place to be free")


@pytest.mark.concurrency
@timeouts(shutdown="1m")
def test_sigterm_lets_requests_finish(proxy, front):
    client = proxy.open("https://a.test", front)
    upload = client.start("POST", "/mirror")
    response = upload.response()
    proxy.process.terminate()

    def is_refusing():
        try:
            proxy.raw().close()
        except ConnectionError:
            return True

    wait_for(is_refusing, "the port to close")
    upload.send("last words")
    upload.end()
    assert response.text == "last words"
    client.close()
    assert proxy.wait() == 0
