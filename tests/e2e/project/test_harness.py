"""The harness by itself. If it could not see a connection or an abort, other tests would pass
for no reason."""

import errno
import socket

import pytest

from harness import PUBLIC_V4, PUBLIC_V6, SILENT_V4, SILENT_V6, Aborted, Client, Wire, payload, run
from harness.server import echo


class Direct(Client):
    tunnel = staticmethod(Wire.connect)


@pytest.fixture
def direct(authority):
    return Direct(lambda: [authority.path])


def test_no_route_leads_out():
    assert "default" not in run("ip", "route").stdout + run("ip", "-6", "route").stdout
    assert {name for _, name in socket.if_nameindex()} >= {"lo", "silent"}


@pytest.mark.parametrize("address", [SILENT_V4, SILENT_V6])
def test_silent_addresses_do_not_answer(origin, address):
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as sock:
        sock.settimeout(0.05)
        assert sock.connect_ex((address, 80)) == errno.EAGAIN


@pytest.mark.parametrize("address", [PUBLIC_V4, PUBLIC_V6, "127.0.0.1", "::1"])
def test_origin_and_resolver_record(origin, resolver, address):
    resolver.set("a.test", address)
    assert origin.saw_nothing() and resolver.saw_nothing()
    Wire.connect("a.test", 80)
    assert [connection.address for connection in origin.connections] == [address]
    assert resolver.names == {"a.test"}


@pytest.mark.parametrize("front", ["h1", "h2"])
def test_bodies_and_aborts_are_seen(direct, origin, front):
    @origin.route("/dies")
    def dies(request, reply):
        reply.send_response()
        reply.send("part")
        reply.abort()

    assert direct.get("https://a.test/chunks/300000", front=front).body == payload(300_000)
    assert direct.post("https://a.test/", payload(300_000), front=front).status == 200
    assert origin.requests[-1].body == payload(300_000)
    assert direct.stream("https://a.test/events", front=front).next_event() == "tick"
    assert not direct.stream("https://a.test/", front=front).was_aborted()
    assert direct.stream("https://a.test/dies", front=front).was_aborted()


def test_the_end_of_tls_is_clean_only_with_close_notify(direct, serve):
    wire = direct.secure(Wire.connect("a.test", serve(echo, tls=True).port), "a.test")
    wire.send("ping").finish()
    assert wire.read_all() == b"ping"

    server = serve(lambda wire: wire.send("cut"), tls=True)
    with pytest.raises(Aborted):
        direct.secure(Wire.connect("a.test", server.port), "a.test").read_all()


@pytest.mark.parametrize("fault", ["expired", "self-signed", "misnamed"])
def test_faulty_certificates_do_not_verify(direct, origin, fault):
    with pytest.raises(OSError, match=fault.replace("misnamed", "mismatch")):
        direct.get(f"https://{fault}.test/")


def test_websocket_and_git(direct, origin, authority, scratch):
    websocket = direct.websocket("wss://a.test/ws")
    websocket.send(payload(70_000))
    assert websocket.receive() == payload(70_000)

    origin.git()
    run("git", "clone", "https://a.test/repo.git", env={"GIT_SSL_CAINFO": str(authority.path)})
    assert (scratch / "repo/README").read_text() == "hello\n"
