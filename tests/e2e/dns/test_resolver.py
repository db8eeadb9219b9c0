"""How the proxy looks up the names that it has allowed, also when the name server misbehaves."""

import contextlib
import json
import signal
import socket
import threading
from pathlib import Path
from unittest import mock

import dnslib
import pytest

from harness import PUBLIC_V4, RESOLVER, wait_for
from harness.resolver import Resolver

ONE_WORKER = ("--workers", "1")  # each worker has a cache of its own
OTHER_SERVER = "127.0.0.54"

pytestmark = pytest.mark.egressd(*ONE_WORKER)


def fetch(proxy, name):
    """The origin hangs up after it, so the next request needs an address again."""
    response = proxy.get(f"http://{name}/once")
    return response.status, json.loads(response.body).get("reason")


SERVED, FAILED = (200, None), (502, "dns_failed")


@pytest.fixture(autouse=True)
def allowed_origin(egress, origin):
    egress.ctl("allow-host", "*.test", "intranet")
    origin.routes["/once"] = lambda _, reply: reply.respond("{}", headers={"Connection": "close"})


class Forgetful(Resolver):
    """Never answers the questions of one type."""

    def __init__(self, ignored):
        self.ignored = ignored
        super().__init__(OTHER_SERVER)

    def take(self, sock):
        query = dnslib.DNSRecord.parse(sock.recv(4096, socket.MSG_PEEK))
        self.silent = dnslib.QTYPE[query.q.qtype] == self.ignored
        super().take(sock)


@pytest.fixture
def other_server():
    server = Forgetful(ignored=None)
    yield server
    server.close()


@pytest.fixture
def system_file():
    """Rewrites one of the namespace's own files in /etc, until the test ends."""
    originals = {}

    def write(name, text):
        path = Path("/etc", name)
        originals.setdefault(path, path.read_text())
        path.write_text(text)

    yield write
    for path, text in originals.items():
        path.write_text(text)


def test_an_answer_is_kept_for_its_ttl_and_no_longer(proxy, resolver):
    resolver.set("kept.test", PUBLIC_V4, ttl=300)
    resolver.set("brief.test", PUBLIC_V4, ttl=0)
    for name in ["kept.test", "brief.test"]:
        assert fetch(proxy, name) == SERVED
        resolver.set(name, "10.0.0.1")
    assert fetch(proxy, "kept.test") == SERVED
    assert fetch(proxy, "brief.test") == (403, "private_address")


def test_a_missing_name_is_explained_and_soon_forgotten(proxy, resolver, origin):
    resolver.set("new.test")
    response = proxy.get("http://new.test/")
    assert response.status == 502 and b"does not exist" in response.body
    assert origin.saw_nothing()
    resolver.set("new.test", PUBLIC_V4)
    wait_for(lambda: fetch(proxy, "new.test") == SERVED, "the new name to be found")


@pytest.mark.egressd(settings={"timeouts": {"dns": "1s"}})
def test_a_dead_server_is_explained_and_recovered_from(proxy, resolver, origin):
    resolver.silent = True
    response = proxy.get("http://a.test/")
    assert response.status == 502 and b"did not answer in time" in response.body
    assert proxy.record("request", reason="dns_failed")
    assert origin.saw_nothing()
    resolver.silent = False
    wait_for(lambda: fetch(proxy, "a.test") == SERVED, "the name server to be heard again")


@pytest.mark.egressd("--resolver", OTHER_SERVER)
def test_a_closed_port_is_a_failure(proxy):
    assert fetch(proxy, "a.test") == FAILED


@pytest.mark.egressd("--resolver", OTHER_SERVER, "--resolver", RESOLVER)
def test_the_next_server_stands_in(proxy):
    assert fetch(proxy, "a.test") == SERVED


def test_a_slow_lookup_holds_up_only_those_who_need_it(proxy, resolver):
    assert fetch(proxy, "known.test") == SERVED
    resolver.silent = True
    request = "GET http://slow.test/ HTTP/1.1\r\nHost: slow.test\r\n\r\n"
    patient, impatient = proxy.raw().send(request), proxy.raw().send(request)
    wait_for(lambda: "slow.test" in resolver.names, "the question")
    impatient.reset()
    assert fetch(proxy, "known.test") == SERVED
    resolver.silent = False
    assert patient.read_until(b"\r\n") == b"HTTP/1.1 200 OK\r\n"


def test_a_dead_aaaa_question_does_not_hold_up_the_request(egress, other_server):
    other_server.ignored = "AAAA"
    egress.start("--resolver", OTHER_SERVER, settings={"timeouts": {"dns": "10m"}})
    assert fetch(egress, "a.test") == SERVED
    assert ("a.test", "AAAA") in other_server.queries


def test_the_system_files_are_used_and_followed(egress, resolver, other_server, system_file):
    system_file("resolv.conf", f"search corp.example\noptions ndots:5\nnameserver {RESOLVER}\n")
    system_file("hosts", f"{PUBLIC_V4} listed.test\n")
    resolver.set("intranet")
    egress.start(bare=True)
    assert [fetch(egress, "listed.test"), fetch(egress, "intranet")] == [SERVED, FAILED]
    assert resolver.names == {"intranet"}

    system_file("resolv.conf", f"nameserver {OTHER_SERVER}\n")
    egress.signal(signal.SIGHUP)
    wait_for(lambda: fetch(egress, "intranet") == SERVED, "the new server to be asked")
    assert other_server.names == {"intranet"}


def test_a_search_domain_is_tried_where_both_names_are_allowed(egress, resolver, system_file):
    system_file("resolv.conf", f"search other.example corp.test\nnameserver {RESOLVER}\n")
    egress.ctl("allow-host", "wiki", "hr")
    egress.ctl("block-host", "hr.corp.test")
    for name in ("wiki", "hr", "made-up.test"):
        resolver.set(name)
    egress.start(bare=True)
    assert fetch(egress, "wiki") == SERVED
    assert "search domain" in egress.get("http://hr/").json()["error"]
    assert fetch(egress, "made-up.test") == FAILED
    assert resolver.names == {"wiki", "wiki.corp.test", "hr", "made-up.test"}

    resolver.set("intranet")
    resolver.set("intranet.corp.test", "10.0.0.1")
    assert fetch(egress, "intranet") == (403, "private_address")


class Slow(Resolver):
    """Answers the first try of each question, after `delay` seconds, and no other try."""

    delay = 0

    def take(self, sock):
        packet, peer = sock.recvfrom(4096)
        if packet not in self.asked:
            late = mock.Mock(recvfrom=lambda _: (packet, peer), sendto=lambda *reply: (
                threading.Timer(self.delay, sock.sendto, reply).start()))
            super().take(late)


@pytest.mark.egressd(*ONE_WORKER, "--resolver", OTHER_SERVER)
def test_a_server_that_was_quick_still_gets_the_whole_timeout(proxy):
    """From 1.32, c-ares sets its own waits by the answers so far."""
    with contextlib.closing(Slow(OTHER_SERVER)) as server:
        assert [fetch(proxy, f"{number}.test") for number in range(4)] == 4 * [SERVED]
        server.delay = 5
        assert fetch(proxy, "slow.test") == SERVED
        wait_for(lambda: not any(isinstance(thread, threading.Timer)
                                 for thread in threading.enumerate()), "its last answer")
