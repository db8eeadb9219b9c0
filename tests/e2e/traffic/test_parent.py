"""Leaving through a company's proxy: --upstream-proxy."""

import base64
import contextlib

import pytest

from harness import PUBLIC_V4, PUBLIC_V6, Refused, Wire, payload
from harness.authority import Authority
from harness.client import split_url
from harness.http1 import format_fields, read_request
from harness.server import echo
from harness.waiting import in_background

PARENT = "parent.test:3129"


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.read_some():
            sink.send(data)
        sink.finish()


class Parent:
    """A proxy that needs no name server: every name is the origin to it."""

    def __init__(self):
        self.requests = []
        self.credentials = None
        self.interceptor = None
        self.tunnels_only_tls = False  # as squid does by default

    @property
    def targets(self):
        return [request.target for request in self.requests]

    def __call__(self, wire):
        request = read_request(wire)
        self.requests.append(request)
        if self.credentials and request.headers.get("proxy-authorization") != (
                "Basic " + base64.b64encode(self.credentials.encode()).decode()):
            request.stream.respond("", 407, {"Proxy-Authenticate": "Basic"})
        elif request.method != "CONNECT":
            fields = format_fields(field for field in request.headers if "Proxy" not in field[0])
            self.relay(wire, Wire.connect(PUBLIC_V4, 80).send(
                f"{request.method} {split_url(request.target)[1]} HTTP/1.1\r\n{fields}"))
        elif self.tunnels_only_tls and not request.target.endswith(":443"):
            request.stream.respond("", 403)
        elif self.interceptor:
            wire.send("HTTP/1.1 200 OK\r\n\r\n").start_tls(self.interceptor)
            read_request(wire).stream.respond("intercepted")
        else:
            onward = Wire.connect(PUBLIC_V4, int(request.target.rsplit(":", 1)[1]))
            # A server's banner may share a packet with the answer to the CONNECT.
            banner = onward.read_some() if request.target.endswith(":25") else b""
            self.relay(wire.send(b"HTTP/1.1 200 OK\r\n\r\n" + banner), onward)

    def relay(self, wire, onward):
        with onward:
            upwards = in_background(pump, wire, onward)
            pump(onward, wire)
            upwards.join()


@pytest.fixture
def parent(egress, origin, resolver):
    """A parent has a private address, which no rule needs to allow."""
    resolver.set("parent.test", "127.0.0.1")
    egress.ctl("allow-host", "a.test")
    return Parent()


@pytest.fixture
def plain_parent(parent, serve):
    serve(parent, 3129)
    return parent


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_every_kind_of_flow_leaves_through_it(egress, parent, serve, origin, authority, scheme):
    serve(parent, 3129, tls=scheme == "https")
    mail = serve(lambda wire: echo(wire.send("220 ready\n")), 25)
    parent.credentials = "me:p@ss"
    egress.ctl("proxy", "--bypass-host", "pinned.test", "--allow-tcp", "mail.test:25")
    proxy = egress.start("--upstream-proxy", f"{scheme}://me:p%40ss@{PARENT}")

    for url, way in (("http://a.test", {}), ("https://a.test", {}),
                     ("https://a.test", {"front": "h2", "via": "socks5"}),
                     ("https://pinned.test", {"trusted": [authority.path]})):
        assert proxy.get(f"{url}/chunks/500000", **way).body == payload(500_000), (url, way)
    socket = proxy.websocket("wss://a.test/ws")
    socket.send("hello")
    assert socket.receive() == b"hello"
    wire = proxy.tunnel("mail.test", 25).send("quit")
    wire.finish()
    assert wire.read_all() == b"220 ready\nquit"

    assert len(parent.requests) == len(origin.connections) + len(mail.connections)
    assert not any("proxy-authorization" in request.headers for request in origin.requests)
    said = proxy.stderr + proxy.log_path.read_text() + proxy.ctl("status", "--json").stdout
    assert "p@ss" not in said and "p%40ss" not in said


def test_it_is_given_only_checked_addresses(egress, plain_parent, resolver):
    resolver.set("inner.test", "127.0.0.1")
    resolver.set("six.test", PUBLIC_V6)
    egress.ctl("allow-host", "inner.test", "six.test")
    proxy = egress.start("--upstream-proxy", f"http://{PARENT}")
    assert proxy.get("https://evil.test/").reason == "not_allowed"
    assert proxy.get("https://inner.test/").reason == "private_address"
    assert proxy.get(f"http://{PARENT}/").status == 403
    assert proxy.get("https://a.test/").status == proxy.get("https://six.test/").status == 200
    assert plain_parent.targets == [f"{PUBLIC_V4}:443", f"[{PUBLIC_V6}]:443"]


def test_it_may_be_the_one_to_resolve(egress, plain_parent, resolver):
    egress.ctl("allow-host", "*")
    proxy = egress.start("--upstream-proxy", f"http://{PARENT}",
                         settings={"upstream_resolves": True})
    assert proxy.get("https://127.0.0.1/").reason == "private_address"
    assert proxy.get("https://a.test/").status == 200
    assert plain_parent.targets == ["a.test:443"]
    assert resolver.names == {"parent.test"}


def test_exceptions_are_dialled_directly(egress, plain_parent):
    egress.ctl("allow-host", "*.corp.test")
    proxy = egress.start("--upstream-proxy", f"http://{PARENT}",
                         "--no-upstream-proxy", "*.corp.test")
    assert proxy.get("https://wiki.corp.test/").status == 200
    assert not plain_parent.requests
    assert proxy.get("https://a.test/").status == 200
    assert plain_parent.requests


def test_one_that_intercepts_must_be_trusted(egress, plain_parent, scratch):
    company = Authority(scratch / "company", "Company CA")
    plain_parent.interceptor = company.server_context("a.test")
    proxy = egress.start("--upstream-proxy", f"http://{PARENT}")
    assert proxy.get("https://a.test/").reason == "origin_certificate"
    proxy.restart(*proxy.flags, "--upstream-ca", company.path)
    assert proxy.get("https://a.test/").text == "intercepted"


def test_its_refusal_is_explained_and_is_no_challenge_to_the_client(egress, plain_parent, origin):
    plain_parent.credentials = "me:right"
    egress.ctl("allow-tcp", "db.test:5432")
    proxy = egress.start("--upstream-proxy", f"http://me:wrong@{PARENT}")
    for url in ("https://a.test/", "http://a.test/"):
        response = proxy.get(url)
        assert response.status == 502 and "407" in response.json()["error"], url
    with pytest.raises(Refused, match="502"):
        proxy.tunnel("db.test", 5432)
    assert origin.saw_nothing()


def test_when_it_is_down_nothing_goes_around_it(egress, parent, serve, origin):
    proxy = egress.start("--upstream-proxy", f"http://{PARENT}")
    assert proxy.get("https://a.test/").reason == "connect_failed"
    assert origin.saw_nothing()
    serve(parent, 3129)
    assert proxy.get("https://a.test/").status == 200


def test_an_https_parent_is_verified_before_it_gets_the_credentials(egress, parent, serve):
    serve(parent, 3129, tls=True)
    proxy = egress.start("--upstream-proxy", f"https://me:secret@misnamed.{PARENT}")
    assert proxy.get("https://a.test/").status == 502
    assert not parent.requests


def test_one_that_tunnels_only_to_port_443_has_its_cure_named(egress, plain_parent):
    plain_parent.tunnels_only_tls = True
    proxy = egress.start("--upstream-proxy", f"http://{PARENT}")
    assert proxy.get("https://a.test/").status == 200
    assert "set upstream_resolves to true" in proxy.get("http://a.test/").json()["error"]
    proxy.restart(settings={"upstream_resolves": True})
    assert proxy.get("http://a.test/").status == proxy.get("https://a.test/").status == 200
