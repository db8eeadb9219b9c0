"""Flows that are not decrypted: bypass-host, bypass-cidr and allow-tcp."""

import contextlib
import ssl

import pytest

from harness import BRIEF, PUBLIC_V4, Aborted, Refused, client_hello, in_parallel, payload, wait_for
from harness.client import tls_context
from harness.http1 import Http1Client, read_request
from harness.server import echo

MIB = 1 << 20


@pytest.fixture
def tcp(proxy, serve):
    """tcp(script) starts a server on db.test:5432, which is allowed."""
    proxy.ctl("allow-tcp", "db.test:5432")
    return lambda script: serve(script, 5432)


@pytest.mark.parametrize("via", ["connect", "socks5"])
def test_a_bypassed_host_shows_its_own_certificate(proxy, origin, authority, via):
    proxy.ctl("bypass-host", "pinned.test")
    response = proxy.get("https://pinned.test/bytes/300000", front="h2", via=via,
                         trusted=[authority.path])
    assert response.body == payload(300_000)
    assert proxy.record("close", host="pinned.test", mode="bypass", via=via)["bytes_down"] > 300_000
    assert not proxy.records("request")


def test_bypass_needs_the_matching_sni(proxy, origin):
    proxy.ctl("bypass-host", "pinned.test", "other.test")
    for name in ("other.test", None):
        with proxy.tunnel("pinned.test") as wire, contextlib.suppress(Aborted):
            wire.send(client_hello(name)).read_some()
    proxy.wait_for_records(2, "close")
    assert proxy.records(reason="host_mismatch")
    assert origin.saw_nothing()
    assert proxy.get("https://pinned.test/").status == 200


def test_cleartext_to_a_bypassed_host_is_still_judged(proxy, origin):
    proxy.ctl("bypass-host", "pinned.test")
    client = proxy.open("http://pinned.test", via="connect")
    assert client.get("/first").status == 200
    assert client.get("/second", authority="evil.test").reason == "host_mismatch"
    assert [request.path for request in origin.requests] == ["/first"]


def test_bypass_cidr_concerns_only_connections_by_address(proxy, origin, authority):
    proxy.ctl("proxy", "--bypass-cidr", "203.0.113.0/24", "--allow-host", "a.test")
    assert proxy.get(f"https://{PUBLIC_V4}/", trusted=[authority.path]).status == 200
    assert proxy.get("https://a.test/", trusted=[proxy.ca_path()]).status == 200
    assert proxy.get("https://b.test/").reason == "not_allowed"


def test_nothing_is_tunnelled_past_a_path_rule(proxy, origin, authority):
    proxy.ctl("bypass-host", "*.pinned.test")
    proxy.ctl("block-host", r"~a\..*", "--path", "/admin/**")
    with pytest.raises((OSError, Refused)):
        proxy.open("https://a.pinned.test", trusted=[authority.path])
    assert origin.saw_nothing()
    assert proxy.get("https://b.pinned.test/", trusted=[authority.path]).status == 200


def test_what_is_not_http_needs_allow_tcp(proxy, origin):
    proxy.ctl("proxy", "--allow-host", "a.test", "--bypass-host", "pinned.test")
    wires = [proxy.tunnel("a.test"), proxy.tunnel("pinned.test"),
             proxy.secure(proxy.tunnel("a.test"), "a.test")]
    for wire in wires:
        wire.send(b"\x00\x00\x00\x08\x04\xd2\x16\x2f").drain()
    proxy.wait_for_records(3, "close", reason="protocol_not_allowed")
    assert origin.saw_nothing()


def test_a_tcp_rule_opens_one_port(proxy, tcp, serve, resolver):
    server, neighbour = tcp(echo), serve(echo, 5433)
    for host, port in (("db.test", 5433), ("other.test", 5432)):
        with pytest.raises(Refused, match="403"):
            proxy.tunnel(host, port)
    assert server.saw_nothing() and neighbour.saw_nothing() and resolver.saw_nothing()
    assert proxy.tunnel("db.test", 5432).send("ping").read(4) == b"ping"


def test_a_tcp_rule_may_name_a_range(proxy, serve):
    serve(echo, 5432)
    proxy.ctl("allow-tcp", "203.0.113.0/24:5432")
    assert proxy.tunnel(PUBLIC_V4, 5432).send("ping").read(4) == b"ping"


def test_the_server_may_speak_first(proxy, tcp):
    tcp(lambda wire: echo(wire.send("220 ready\r\n")))
    for enter in (proxy.tunnel, proxy.socks):
        assert enter("db.test", 5432).read_until(b"\n") == b"220 ready\r\n"


def test_bytes_sent_with_the_connect_arrive(proxy, tcp):
    tcp(echo)
    wire = proxy.raw().send("CONNECT db.test:5432 HTTP/1.1\r\nHost: db.test\r\n\r\nearly")
    assert wire.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert wire.read(5) == b"early"


def test_the_client_may_half_close_and_every_byte_is_counted(proxy, tcp):
    server = tcp(lambda wire: wire.send(wire.read_all() + payload(MIB)))
    wire = proxy.tunnel("db.test", 5432).send("question")
    wire.finish()
    assert wire.read_all() == b"question" + payload(MIB)

    record = proxy.record("close", mode="tcp")
    usage = proxy.ctl_json("usage")
    assert (record["bytes_up"], record["bytes_down"]) == (8, MIB + 8)
    assert (usage["upload"], usage["download"]) == (8, MIB + 8)
    assert "reason" not in record
    wait_for(lambda: server.connections[0].closed)


def test_the_server_may_half_close(proxy, tcp):
    received = []

    def script(wire):
        wire.send("that is all").finish()
        received.append(wire.read_all())

    tcp(script)
    wire = proxy.tunnel("db.test", 5432)
    assert wire.read_all() == b"that is all"
    wire.send(payload(MIB)).finish()
    assert wait_for(lambda: received) == [payload(MIB)]


def test_a_reset_does_not_turn_into_a_clean_end(proxy, tcp):
    tcp(lambda wire: wire.read(2) and wire.reset())
    with pytest.raises(Aborted):
        proxy.tunnel("db.test", 5432).send("go").read_all()


@pytest.mark.concurrency
def test_both_directions_flow_at_once(proxy, tcp):
    tcp(echo)
    data = payload(8 * MIB)

    def converse(_):
        wire = proxy.tunnel("db.test", 5432)
        return in_parallel(lambda job: job(), [wire.read_all, lambda: wire.send(data).finish()])[0]

    assert in_parallel(converse, range(3)) == [data] * 3


def test_a_hello_in_a_tcp_flow_has_its_sni_checked(proxy, tcp):
    received = []
    tcp(lambda wire: received.append(wire.drain()))
    hello = client_hello("evil.test")
    proxy.tunnel("db.test", 5432).send(hello[:20]).send(hello[20:]).drain()
    proxy.record(reason="host_mismatch")

    hello = client_hello("db.test")
    proxy.tunnel("db.test", 5432).send(hello).finish()
    wait_for(lambda: hello in received)
    assert b"".join(received) == hello


def test_a_client_certificate_passes_through(proxy, serve, authority):
    def script(wire):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(authority.issue("pinned.test"))
        context.load_verify_locations(authority.path)
        context.verify_mode = ssl.CERT_REQUIRED
        request = read_request(wire.start_tls(context))
        request.stream.respond(wire.tls.getpeercert()["subjectAltName"][0][1])

    serve(script, 443)
    proxy.ctl("bypass-host", "pinned.test")
    context = tls_context([authority.path])
    context.load_cert_chain(authority.issue("client.test"))
    wire = proxy.tunnel("pinned.test").start_tls(context, "pinned.test")
    assert Http1Client(wire, "pinned.test").get("/").text == "client.test"


def test_removing_a_rule_cuts_only_its_tunnels(proxy, tcp, origin):
    tcp(echo)
    proxy.ctl("bypass-host", "pinned.test")
    database = proxy.tunnel("db.test", 5432)
    events = proxy.stream("https://pinned.test/events")

    proxy.ctl("remove", "pinned.test")
    assert events.was_aborted()
    assert database.send("ping").read(4) == b"ping"
    proxy.ctl("remove", "db.test:5432")
    with pytest.raises(Aborted):
        database.read_all()
    proxy.wait_for_records(2, "close", reason="revoked")


def test_a_tunnel_to_a_private_address_is_refused(proxy, tcp, resolver):
    server = tcp(echo)
    resolver.set("db.test", "127.0.0.1")
    with pytest.raises(Refused) as refusal:
        proxy.tunnel("db.test", 5432)
    assert refusal.value.response.reason == "private_address"
    assert server.saw_nothing()
    proxy.ctl("allow-tcp", "db.test:5432", "--private")
    assert proxy.tunnel("db.test", 5432).send("ping").read(4) == b"ping"


def test_a_closed_port_is_reported_to_the_connect(proxy, tcp):
    with pytest.raises(Refused) as refusal:
        proxy.tunnel("db.test", 5432)
    assert (refusal.value.response.status, refusal.value.response.reason) == (502, "connect_failed")


def test_a_name_sent_to_an_admitted_address_is_still_bound_by_its_blocks(proxy, tcp):
    received = []
    tcp(lambda wire: received.append(wire.drain()))
    proxy.ctl("proxy", "--allow-tcp", "203.0.113.0/24:5432", "--block-host", "evil.test")
    proxy.tunnel(PUBLIC_V4, 5432).send(client_hello("evil.test")).drain()
    proxy.record(host="evil.test", reason="blocked")

    hello = client_hello("any.test")
    proxy.tunnel(PUBLIC_V4, 5432).send(hello).finish()
    wait_for(lambda: hello in received)
    assert b"".join(received) == hello


def test_a_bypassed_host_with_a_private_address_is_refused_in_words(proxy, origin, resolver):
    resolver.set("pinned.test", "127.0.0.1")
    proxy.ctl("bypass-host", "pinned.test")
    assert proxy.get("https://pinned.test/").reason == "private_address"
    assert origin.saw_nothing()
    proxy.ctl("bypass-host", "pinned.test", "--private")
    assert proxy.get("https://pinned.test/").status == 200


@pytest.mark.egressd(settings={"timeouts": {"head": BRIEF}})
def test_waiting_for_a_banner_without_allow_tcp_is_explained(proxy, serve):
    server = serve(lambda wire: wire.send("220 ready\r\n"), 25)
    proxy.ctl("allow-host", "mail.test:25")
    assert proxy.tunnel("mail.test", 25).drain() == b""
    assert "allow-tcp mail.test:25" in proxy.record(reason="protocol_not_allowed")["fix"]
    assert server.saw_nothing()


def test_the_end_of_a_long_one_way_transfer_arrives_without_more_behind_it(proxy, serve):
    bulk = payload(12_000_123)

    def pour_and_wait(wire):
        for _ in range(2):
            wire.send(bulk)
            wire.send(wire.read(4))

    serve(pour_and_wait, 5432)
    proxy.ctl("allow-tcp", "db.test:5432")
    tunnel = proxy.tunnel("db.test", 5432)
    for _ in range(2):
        assert tunnel.read(len(bulk)) == bulk
        assert tunnel.send(b"more").read(4) == b"more"
