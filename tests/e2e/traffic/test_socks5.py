"""SOCKS5 on the proxy port, which is inspected like any CONNECT."""

import pytest

from harness import PUBLIC_V4, PUBLIC_V6, Refused
from harness.client import socks_address
from harness.http1 import Http1Client, read_response

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

GREETING = b"\x05\x01\x00"
NOT_ALLOWED, CONNECTION_REFUSED, BAD_COMMAND, BAD_ADDRESS_TYPE = 2, 5, 7, 8


def test_a_name_is_intercepted_and_logged(proxy):
    assert proxy.get("https://a.test/", via="socks5", trusted=[proxy.ca_path()]).status == 200
    assert proxy.record("request", host="a.test")["via"] == "socks5"


def test_after_an_address_the_name_is_judged_and_dialled(proxy, origin, resolver):
    def get(address, name):
        return Http1Client(proxy.secure(proxy.socks(address), name), name).get("/")

    assert get(PUBLIC_V4, "evil.test").reason == "not_allowed"
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert get("203.0.113.66", "a.test").status == get(PUBLIC_V6, "a.test").status == 200
    assert Http1Client(proxy.socks("203.0.113.66", 80), "a.test").get("/").status == 200
    assert {connection.address for connection in origin.connections} == {PUBLIC_V4}


def test_an_admitted_address_is_dialled_as_given(proxy, origin, resolver):
    proxy.ctl("proxy", "--allow-cidr", "203.0.113.64/26", "--block-host", "evil.test")
    assert Http1Client(proxy.socks("203.0.113.66", 80), "evil.test").get("/").reason == "blocked"
    assert origin.saw_nothing()
    assert Http1Client(proxy.socks("203.0.113.66", 80), "any.test").get("/").status == 200
    assert [connection.address for connection in origin.connections] == ["203.0.113.66"]
    assert resolver.saw_nothing()


def test_refusals_have_their_codes(proxy, origin):
    proxy.ctl("allow-tcp", "db.test:5432")
    for host, port, codes in (("evil.test", 8443, {NOT_ALLOWED}),
                              ("db.test", 5432, {4, CONNECTION_REFUSED})):
        with pytest.raises(Refused) as refusal:
            proxy.socks(host, port)
        assert refusal.value.code in codes
    assert origin.saw_nothing()


def test_everything_may_come_in_one_write_or_byte_by_byte(proxy):
    data = (GREETING + b"\x05\x01\x00" + socks_address("a.test") + b"\x00\x50"
            + b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
    for pieces in ([data], [bytes([byte]) for byte in data]):
        wire = proxy.raw()
        for piece in pieces:
            wire.send(piece)
        assert wire.read(12)[:4] == b"\x05\x00\x05\x00"
        assert read_response(wire).status == 200


def test_what_is_malformed_or_unsupported_ends_only_its_connection(proxy, origin, resolver):
    neighbour = proxy.open("https://a.test", via="socks5")
    target = socks_address("a.test") + b"\x00\x50"
    cases = [
        (b"\x05\x01\x01", b"\x05\xff"),
        (b"\x05\x00", b""),
        (GREETING + b"\x05\x02\x00" + target, bytes([5, 0, 5, BAD_COMMAND])),
        (GREETING + b"\x05\x03\x00" + target, bytes([5, 0, 5, BAD_COMMAND])),
        (GREETING + b"\x05\x01\x00\x09" + target, bytes([5, 0, 5, BAD_ADDRESS_TYPE])),
        (GREETING + b"\x05\x01\x00" + socks_address("a.test\0x") + b"\x00\x50", b"\x05\x00"),
        (GREETING + b"\x04\x01\x00" + target, b"\x05\x00"),
        (b"\x04\x01\x00\x50\xcb\x00\x71\x0a\x00", b""),
    ]
    for sent, answer in cases:
        with proxy.raw() as wire:
            assert wire.send(sent).drain().startswith(answer), sent
    assert all(record.get("reason") for record in proxy.wait_for_records(len(cases), "close"))
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert neighbour.get("/").status == 200


def test_curl_gets_through_by_name_and_by_address(proxy):
    for scheme in ("socks5h", "socks5"):
        assert proxy.run("curl", "-sS", "--proxy", f"{scheme}://127.0.0.1:3128",
                         "https://a.test/").stdout == "hello from a.test\n"
    proxy.wait_for_records(2, "request", via="socks5", host="a.test")
