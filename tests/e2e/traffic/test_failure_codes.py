"""Each failure comes with the code that its protocol has for it, and with any cure."""

import shlex

import pytest

from harness import BRIEF, PUBLIC_V4, SILENT_V4, Refused, run
from harness.client import tls_context
from harness.http1 import Http1Client, read_response

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

NO_NETWORK, NO_HOST = "2001:db8:404::1", "203.0.113.99"  # the namespace has no route to either


@pytest.fixture
def unreachable_host():
    route = ["unreachable", NO_HOST, "table", "local"]
    run("ip", "route", "add", *route)
    yield
    run("ip", "route", "del", *route)


def test_a_failed_connect_is_told_in_http_and_in_socks5(proxy, resolver, unreachable_host):
    proxy.ctl("allow-tcp", "*.db.test:5432")
    for name, addresses, error, code in (
            ("refuses", [PUBLIC_V4], "connection_refused", 5),
            ("both", [NO_NETWORK, PUBLIC_V4, NO_NETWORK + "0"], "connection_refused", 5),
            ("no-network", [NO_NETWORK], "destination_ip_unroutable", 3),
            ("no-host", [NO_HOST], "destination_ip_unroutable", 4),
            ("no-name", [], "dns_error", 4)):
        resolver.set(f"{name}.db.test", *addresses)
        response = proxy.get(f"https://{name}.db.test:5432/")
        assert f"error={error};" in response.headers["proxy-status"], name
        with pytest.raises(Refused) as refusal:
            proxy.socks(f"{name}.db.test", 5432)
        assert refusal.value.code == code, name


@pytest.mark.egressd(settings={"timeouts": {"connect": "200ms"}})
def test_a_silent_address_is_a_connection_timeout(proxy, resolver):
    resolver.set("a.test", SILENT_V4)
    assert "error=connection_timeout;" in proxy.get("http://a.test/").headers["proxy-status"]


@pytest.mark.egressd("--upstream-proxy", "http://127.0.0.1:3129")
def test_a_parent_that_is_down_is_no_refusal_by_the_destination(proxy):
    proxy.ctl("allow-tcp", "db.test:5432")
    with pytest.raises(Refused) as refusal:
        proxy.socks("db.test", 5432)
    assert refusal.value.code == 1


@pytest.mark.egressd(settings={"timeouts": {"head": BRIEF, "stall": BRIEF}})
def test_a_slow_client_gets_408_and_a_slow_origin_504(proxy):
    head = "POST http://a.test/hang HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\n"
    wires = [proxy.raw().send(text) for text in (head, head + "\r\no", head + "\r\nok")]
    assert [(response.status, response.reason) for response in map(read_response, wires)] == [
        (408, "timeout"), (408, "timeout"), (504, "timeout")]


def test_a_later_minor_version_is_read_as_1_1(proxy, origin):
    wire = proxy.raw().send("GET http://a.test/chunks/5 HTTP/1.2\r\nHost: a.test\r\n\r\n")
    assert read_response(wire).headers["transfer-encoding"] == "chunked"
    assert origin.requests[0].version == "HTTP/1.1"


def test_a_whole_url_needs_a_host_too(proxy, origin):
    assert read_response(proxy.raw().send("GET http://a.test/ HTTP/1.1\r\n\r\n")).status == 400
    assert origin.saw_nothing()
    assert read_response(proxy.raw().send("GET http://a.test/ HTTP/1.0\r\n\r\n")).status == 200


def test_a_dropped_upgrade_is_logged_with_the_rule_that_carries_it(proxy, origin, authority):
    def upgrade(protocol, path, **options):
        proxy.post(f"https://a.test{path}", **options,
                   headers={"Connection": "Upgrade", "Upgrade": protocol})
        return origin.requests[-1].headers.get("upgrade")

    assert upgrade("h2c", "/optional") is upgrade("SPDY/3.1", "/exec") is None
    assert "detail" not in proxy.record("request", path="/optional")
    record = proxy.record("request", path="/exec")
    assert "upgrade to SPDY/3.1 was dropped" in record["detail"] and record["verdict"] == "allow"
    proxy.ctl(*shlex.split(record["fix"])[1:])
    assert upgrade("SPDY/3.1", "/exec", trusted=[authority.path]) == "SPDY/3.1"


def test_a_spare_connection_of_a_client_that_trusts_us_is_an_ordinary_close(proxy):
    def connect(context):
        return proxy.tunnel("a.test").start_tls(context, "a.test")

    def reasons_for_leaving(context):
        """Several times, so that it meets both workers."""
        before = len(proxy.records("close"))
        for _ in range(6):
            connect(context).close()
        closes = proxy.wait_for_records(before + 6, "close")[before:]
        return {record.get("reason") for record in closes}

    trusting, other = tls_context(proxy.trusted()), tls_context(proxy.trusted())
    other.set_ciphers("ECDHE+AESGCM")
    assert Http1Client(connect(trusting), "a.test").get("/").status == 200
    assert reasons_for_leaving(trusting) == {None}
    assert "client_rejected_ca" in reasons_for_leaving(other)
