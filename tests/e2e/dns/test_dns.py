"""The DNS listener, which answers a sandbox from its policy and asks nobody."""

import json
import socket
import struct
import subprocess

import dnslib
import pytest

from harness import OWN_V4, OWN_V6, PATIENCE, Wire, run, wait_for
from harness.http1 import Http1Client
from harness.jail import PYTHON

PORT, TRANSPARENT_PORT, SINKHOLE = 5353, 3129, "198.18.0.1"
LISTEN = ("--dns", f"127.0.0.1:{PORT}")

pytestmark = pytest.mark.egressd(*LISTEN)


def question(name, kind="A"):
    return dnslib.DNSRecord.question(name, kind).pack()


def framed(message):
    return struct.pack("!H", len(message)) + message


def read_reply(wire):
    return dnslib.DNSRecord.parse(wire.read(int.from_bytes(wire.read(2), "big")))


def exchange(*messages, server=("127.0.0.1", PORT), source=None):
    """The first reply. The socket is connected, so it must come from the address asked."""
    family = socket.AF_INET6 if ":" in server[0] else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.settimeout(PATIENCE)
        if source:
            sock.bind((source, 0))
        sock.connect(server)
        for message in messages:
            sock.send(message)
        return dnslib.DNSRecord.parse(sock.recv(4096))


def address_of(name, **options):
    (answer,) = exchange(question(name), **options).rr
    return str(answer.rdata)


@pytest.fixture
def redirect():
    """redirect(RULE...) adds nftables rules to the namespace's outgoing NAT chain."""
    def add(*rules):
        run("nft", "-f", "-", input="table inet dns_test { chain out { "
            f"type nat hook output priority -100; {'; '.join(rules)}; }}; }}\n")

    yield add
    subprocess.run(["nft", "delete", "table", "inet", "dns_test"], check=False)


@pytest.fixture
def capture(redirect):
    """Sends TCP for the synthetic range to the transparent listener."""
    run("ip", "route", "add", "198.18.0.0/15", "dev", "lo", "src", OWN_V4)
    redirect(f"ip daddr 198.18.0.0/15 meta l4proto tcp redirect to :{TRANSPARENT_PORT}")
    yield (*LISTEN, "--transparent", f"127.0.0.1:{TRANSPARENT_PORT}")
    run("ip", "route", "del", "198.18.0.0/15")


def test_allowed_names_get_their_own_address_and_denied_ones_the_sinkhole(proxy, resolver):
    proxy.ctl("proxy", "--allow-host", "*.a.test", "--allow-tcp", "git.test:22",
              "--ask-host", "ask.test", "--block-host", "bad.a.test")
    allowed = ["x.a.test", "y.a.test", "git.test", "ask.test"]
    addresses = [address_of(name) for name in allowed]
    assert addresses == [f"198.18.0.{n}" for n in range(2, 6)]
    assert address_of("X.A.Test") == addresses[0]
    assert {address_of(name) for name in ("marker.denied.test", "bad.a.test")} == {SINKHOLE}

    assert proxy.record("dns", host="x.a.test", kind="A", verdict="allow", address=addresses[0])
    assert proxy.record("dns", host="bad.a.test", verdict="block")["reason"] == "blocked"
    denial = proxy.record("dns", host="marker.denied.test", verdict="block", sandbox="default")
    assert denial["reason"] == "not_allowed"
    assert denial["fix"] == "egressctl allow-host marker.denied.test"
    assert resolver.saw_nothing()


def test_other_types_get_an_empty_answer(proxy, resolver):
    proxy.ctl("allow-host", "a.test")
    for name in ("a.test", "denied.test"):
        for kind in ("AAAA", "TXT", "MX", "HTTPS"):
            reply = exchange(question(name, kind))
            assert (reply.header.rcode, reply.rr) == (dnslib.RCODE.NOERROR, [])
    assert proxy.record("dns", host="denied.test", kind="TXT", verdict="block")
    assert resolver.saw_nothing()


def test_rules_and_pauses_apply_to_the_next_lookup(proxy):
    (answer,) = exchange(question("a.test")).rr
    assert (str(answer.rdata), answer.ttl) == (SINKHOLE, 0)
    proxy.ctl("allow-host", "a.test")
    own = address_of("a.test")
    assert own != SINKHOLE

    proxy.ctl("sandbox", "pause", "default")
    assert address_of("a.test") == SINKHOLE
    assert proxy.record("dns", reason="paused")["fix"] == "egressctl sandbox resume default"
    proxy.ctl("sandbox", "resume", "default")
    assert address_of("a.test") == own


def test_the_host_alias_is_judged_as_localhost(proxy):
    assert address_of("host.egress.internal") == SINKHOLE
    proxy.ctl("allow-host", "localhost:8080")
    assert address_of("host.egress.internal") == "198.18.0.2"
    assert address_of("localhost") == address_of("app.localhost") == "127.0.0.1"


def test_an_address_keeps_its_meaning_after_a_crash_and_in_a_new_range(egress, capture, origin):
    egress.ctl("allow-host", "*.test")
    egress.start(*capture)
    first = address_of("first.test")
    egress.kill()
    egress.restart()
    assert address_of("second.test") not in (first, SINKHOLE)
    assert address_of("first.test") == first

    egress.restart(settings={"synthetic": "198.19.0.0/24"})
    assert address_of("first.test") == "198.19.0.2"
    assert Http1Client(Wire.connect(first, 80), "first.test").stream("/").status == 200
    assert Http1Client(Wire.connect(first, 80), "second.test").stream("/").status == 403


def test_with_a_full_table_http_and_tls_still_work(egress, capture, origin):
    egress.ctl("allow-host", "a.test", "b.test")
    egress.start(*capture, settings={"synthetic": "198.18.0.0/30"})
    assert [address_of("a.test"), address_of("b.test")] == ["198.18.0.2", SINKHOLE]
    assert "no room" in egress.record("dns", host="b.test", verdict="allow")["detail"]

    denied = Http1Client(Wire.connect(SINKHOLE, 80), "c.test").stream("/")
    assert denied.status == 403 and b"c.test is not allowed" in denied.body
    assert origin.saw_nothing()
    for wire in Wire.connect(SINKHOLE, 80), egress.secure(Wire.connect(SINKHOLE, 443), "b.test"):
        assert Http1Client(wire, "b.test").stream("/").body == b"hello from b.test\n"


@pytest.mark.egressd("--dns", f"0.0.0.0:{PORT}", "--dns", f"[::]:{PORT}")
def test_replies_come_from_the_address_that_was_asked(proxy, redirect):
    redirect(f"ip daddr 203.0.113.53 udp dport 53 redirect to :{PORT}",
             f"ip6 daddr 2001:db8:113::53 udp dport 53 redirect to :{PORT}")
    for server, source in [(("127.0.0.9", PORT), "127.0.0.1"), ((OWN_V6, PORT), "::1"),
                           (("203.0.113.53", 53), OWN_V4), (("2001:db8:113::53", 53), OWN_V6)]:
        assert address_of("a.test", server=server, source=source) == SINKHOLE


def test_bad_queries_are_refused_and_logged_as_text(proxy):
    good = question("a.test")
    an_answer = good[:2] + b"\x81" + good[3:]
    assert exchange(b"", b"runt", an_answer, good[:-3]).header.rcode == dnslib.RCODE.FORMERR
    assert "malformed" in proxy.record("dns", reason="bad_request")["detail"]

    reply = exchange(good[:12] + b"\x04\x1b[2J\x04test\0" + good[-4:])
    assert str(reply.rr[0].rdata) == SINKHOLE
    record = proxy.record("dns", reason="bad_request", kind="A")
    assert record["detail"].endswith(r"\x1b[2J.test") and "host" not in record


def test_tcp_takes_queries_in_pieces_and_in_a_row(proxy):
    proxy.ctl("allow-host", "a.test")
    wire = Wire.connect("127.0.0.1", PORT)
    for byte in framed(question("a.test")):
        wire.send(bytes([byte]))
    assert str(read_reply(wire).rr[0].rdata) == "198.18.0.2"

    names = [f"n{number}.test." for number in range(200)]
    wire.send(b"".join(framed(question(name)) for name in names)).finish()
    assert [str(read_reply(wire).q.qname) for _ in names] == names
    assert wire.read_all() == b""
    assert Wire.connect("127.0.0.1", PORT).send(b"\xff\xff").drain() == b""


@pytest.mark.egressd(*LISTEN, settings={"timeouts": {"dns": "50ms"}})
def test_an_unfinished_tcp_query_is_cut_off(proxy):
    assert Wire.connect("127.0.0.1", PORT).send(b"\x00\x20half").drain() == b""


@pytest.mark.egressd(*LISTEN, "--workers", "1", settings={"timeouts": {"dns": "10m"}})
def test_tcp_connections_are_bounded(proxy):
    def is_served(wire):
        try:
            return read_reply(wire.send(framed(question("a.test"))))
        except ConnectionError:
            return False

    held = [Wire.connect("127.0.0.1", PORT) for _ in range(64)]
    assert all(map(is_served, held))
    assert not is_served(Wire.connect("127.0.0.1", PORT))
    assert proxy.record("dns", reason="overloaded", sandbox="default")
    assert address_of("a.test") == SINKHOLE

    held[0].close()
    wait_for(lambda: is_served(Wire.connect("127.0.0.1", PORT)), "a free place")


def test_a_damaged_names_file_is_reported_and_kept(egress):
    egress.ctl("allow-host", "a.test")
    names = egress.state / "sandboxes" / "default" / "names"
    names.write_text("not what it was")
    errors = run(*egress.command(*LISTEN), status=1).stderr
    assert "sandboxes/default/names" in errors and "damaged" in errors
    assert names.read_text() == "not what it was"

    names.unlink()
    egress.start(*LISTEN)
    assert address_of("a.test") == "198.18.0.2"


def test_each_sandbox_has_its_own_names_and_its_own_faults(egress):
    for port, name in enumerate(["sound", "damaged"], PORT + 1):
        egress.ctl("sandbox", "create", name)
        egress.ctl("-s", name, "allow-host", "*.test")
        spec = egress.state / "sandboxes" / name / "sandbox.json"
        spec.write_text(json.dumps({**json.loads(spec.read_text()), "dns": [f"127.0.0.1:{port}"]}))
    spec.with_name("names").write_text("not what it was")
    egress.ctl("allow-host", "a.test")
    egress.start(*LISTEN)

    assert address_of("a.test") == address_of("b.test", server=("127.0.0.1", PORT + 1))
    assert address_of("b.test") == SINKHOLE
    reply = exchange(question("b.test"), server=("127.0.0.1", PORT + 2))
    assert reply.header.rcode == dnslib.RCODE.REFUSED
    assert "sandboxes/damaged/names" in egress.stderr


def test_a_rejected_packet_is_logged_under_the_name_that_was_looked_up(jail):
    send = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('a.test', 443))"
    jail.run(*PYTHON, send, flags=["--allow-host", "a.test"], status=1)
    record = jail.daemon.record("packet", kind="udp", port=443)
    assert (record["host"], record["address"]) == ("a.test", "198.18.0.2")


SERVICE = "_mongodb._tcp.cluster.db.test"


def service_record(priority, target):
    """dnslib would compress the target, which RFC 2782 forbids and c-ares 1.34 refuses."""
    name = dnslib.DNSBuffer()
    name.encode_name_nocompress(target)
    data = struct.pack("!HHH", priority, priority + 1, 27017) + name.data
    return dnslib.RR(SERVICE, dnslib.QTYPE.SRV, rdata=dnslib.RD(data))


def text_record(name, *strings):
    return dnslib.RR(name, dnslib.QTYPE.TXT, rdata=dnslib.TXT(strings))


@pytest.fixture
def database(proxy, resolver):
    resolver.zone = [service_record(1, "one.db.test"), service_record(3, "two.db.test"),
                     text_record("cluster.db.test", "replicaSet=", "rs0")]
    proxy.ctl("proxy", "--allow-tcp", "*.db.test:27017", "--allow-host", "*.web.test",
              "--block-host", "*.old.db.test")


def answers(name, kind):
    return [str(record.rdata) for record in exchange(question(name, kind)).rr]


def test_srv_and_txt_are_forwarded_for_the_names_of_a_tcp_rule_alone(proxy, resolver, database):
    for name in ("_a._tcp.x.web.test", "_a._tcp.evil.test", "_a._tcp.x.old.db.test"):
        assert answers(name, "SRV") == answers(name, "TXT") == []
    assert answers("cluster.db.test", "MX") == [] and resolver.saw_nothing()
    assert answers(SERVICE, "SRV") == ["1 2 27017 one.db.test.", "3 4 27017 two.db.test."]
    assert "forwarded" in proxy.records("dns", host=SERVICE)[0]["detail"]
    assert answers("cluster.db.test", "TXT") == ['"replicaSet=","rs0"']
    assert answers("none.db.test", "SRV") == []
    proxy.ctl("sandbox", "pause", "default")
    assert answers("paused.db.test", "SRV") == []
    assert resolver.names == {SERVICE, "cluster.db.test", "none.db.test"}


def test_a_forwarded_name_counts_as_upload(proxy, resolver, database):
    proxy.ctl("limit", "--upload", f"{len(SERVICE) + 5}B")
    assert len(answers(SERVICE, "SRV")) == 2
    assert exchange(question("more.db.test", "TXT")).header.rcode == dnslib.RCODE.SERVFAIL
    assert proxy.record("dns", host="more.db.test")["reason"] == "budget_exhausted"
    assert resolver.names == {SERVICE}


def test_a_forwarded_answer_that_fits_no_datagram_comes_over_tcp(proxy, resolver, database):
    """It still fits one from the name server, which has no room to keep for EDNS."""
    resolver.zone = [text_record(SERVICE, "a" * 224, "b" * 224)]
    truncated = exchange(question(SERVICE, "TXT"))
    assert truncated.header.tc and not truncated.rr
    wire = Wire.connect("127.0.0.1", PORT).send(framed(question(SERVICE, "TXT")))
    assert [record.rdata.data for record in read_reply(wire).rr] == [[b"a" * 224, b"b" * 224]]

    resolver.silent = True  # the daemon must stop cleanly with this one open
    wire.send(framed(question("open.db.test", "TXT")))
    wait_for(lambda: "open.db.test" in resolver.names)
