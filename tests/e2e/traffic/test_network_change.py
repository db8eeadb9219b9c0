"""The machine's addresses change, as when a VPN comes and goes."""

import pytest

from harness import BRIEF, Aborted, run, wait_for
from harness.server import echo

VPN, SERVER = "192.0.2.77", "203.0.113.77"


def vpn_up():
    run("ip", "address", "add", VPN, "dev", "lo")
    run("ip", "route", "replace", "local", SERVER, "dev", "lo", "src", VPN)


def vpn_down(status=0):
    run("ip", "route", "del", "local", SERVER, "dev", "lo", status=status)
    run("ip", "address", "del", f"{VPN}/32", "dev", "lo", status=status)


@pytest.fixture(autouse=True)
def vpn(egress, resolver):
    vpn_up()
    resolver.set("a.test", SERVER)
    egress.ctl("proxy", "--allow-host", "a.test", "--allow-tcp", "a.test:7")
    yield
    vpn_down(status=None)


@pytest.mark.egressd("--workers", 1)
def test_no_request_is_put_on_a_connection_from_a_lost_address(proxy, origin):
    proxy.stream("https://a.test/events")  # its HTTP/2 connection has room for more
    assert proxy.get("http://a.test/").status == 200
    vpn_down()
    wait_for(lambda: proxy.ctl_json("status")["census"]["pooled"] == 0, "the pool to be emptied")
    assert proxy.post("http://a.test/").status == proxy.post("https://a.test/").status == 200
    assert [link.peer[0] == VPN for link in origin.connections] == [True, True, False, False]


@pytest.mark.egressd(settings={"timeouts": {"connect": BRIEF}})
def test_a_tunnel_outlasts_a_short_loss_and_is_ended_by_a_long_one(proxy, serve):
    serve(echo, 7)
    wire = proxy.tunnel("a.test", 7)
    vpn_down()
    proxy.ctl("reload")  # it has noticed by the time that this returns
    vpn_up()
    assert wire.send("ping").read(4) == b"ping"
    vpn_down()
    with pytest.raises(Aborted):
        wire.read_some()
    assert "lost the address" in proxy.record("close", reason="origin_closed")["detail"]
