"""A firewall that outlives its sandbox."""

import contextlib
import resource
import socket

import pytest

SUBJECT = "--interface", "absent0"


@pytest.fixture
def take_every_free_port():
    def take():
        for port in range(20000, 30000):
            with contextlib.suppress(OSError):
                # Unlike a plain bind, this takes the ports that earlier tests left in TIME_WAIT.
                sockets.enter_context(socket.create_server(("0.0.0.0", port)))

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as sockets:
        yield take


def test_its_ports_go_to_no_other_sandbox_until_it_is_removed(proxy, take_every_free_port):
    proxy.ctl("sandbox", "create", "gone")
    proxy.ctl("-s", "gone", "firewall", "apply", *SUBJECT)
    take_every_free_port()
    assert "stays closed" in proxy.ctl("sandbox", "rm", "gone").stderr
    while_it_stands = proxy.ctl("sandbox", "create", "next", status=None)
    proxy.ctl("firewall", "remove", *SUBJECT)
    assert "no port from 20000 to 29999 is free" in while_it_stands.stderr
    proxy.ctl("sandbox", "create", "next")
