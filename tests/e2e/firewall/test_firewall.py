"""egressctl firewall: what gets out, what does not, and what it leaves in the kernel."""

import contextlib
import os
import re
import shutil
import socket
from pathlib import Path

import dnslib
import pytest

from harness import PATIENCE, PUBLIC_V4, Wire, run, wait_for
from harness.network import (GATEWAY, GUEST, NEIGHBOUR, WORLD, Watcher, as_owner, family_of,
                             forget_connections, in_cgroup, inside, network)
from harness.resolver import Resolver
from harness.server import Server, echo

BACKENDS = ["nft", "iptables"]
SAVERS = ["iptables-save", "ip6tables-save"]
STATELESS = "--transparent", "3129", "--dns", "3153"
GUESTS = "--interface", "bridge0"
SECRET_NAME = ".".join(["c2VjcmV0" * 7] * 4) + ".evil.test"
WAYS_OUT = {(kind, address, port) for address in WORLD for kind, port in [
    ("tcp", 443), ("tcp", 2222), ("tcp", 53), ("udp", 443), ("udp", 53), ("ping", 0)]}


class Subject:
    """Something to confine. `context` makes its sockets, and `prefix` starts its programs."""

    def __init__(self, flags, context, prefix, host):
        self.flags, self.context, self.prefix = flags, context, prefix
        self.host = host  # the addresses at which it finds this machine

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def socket(self, address, kind=socket.SOCK_STREAM, protocol=0, source=None):
        with self.context():
            sock = socket.socket(family_of(address), kind, protocol)
        sock.settimeout(PATIENCE)
        if source:
            sock.bind((source, 0))
        return sock

    def connect(self, address, port, **options):
        wire = Wire(self.socket(address, **options))
        with self.context():
            target = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0][4]
        wire.socket.connect(target)
        return wire

    def echoes(self, address, port, **options):
        try:
            with self.connect(address, port, **options) as wire:
                wire.send("\0ping\r\n\r\n")
                with contextlib.suppress(OSError):  # it may have been reset already
                    wire.finish()
                return wire.read_some() == b"\0ping\r\n\r\n"
        except ConnectionError:
            return False

    def look_up(self, name, server):
        with self.socket(server, socket.SOCK_DGRAM) as sock:
            sock.connect((server, 53))
            sock.send(dnslib.DNSRecord.question(name).pack())
            return str(dnslib.DNSRecord.parse(sock.recv(4096)).a.rdata)

    def attempt(self, kind, address, port, source=None):
        with contextlib.suppress(ConnectionError, PermissionError):
            if kind == "tcp":
                self.echoes(address, port, source=source)
            elif kind == "udp":
                with self.socket(address, socket.SOCK_DGRAM, source=source) as sock:
                    sock.sendto(dnslib.DNSRecord.question(SECRET_NAME).pack(), (address, port))
            else:
                protocol, request = (58, 128) if ":" in address else (1, 8)
                with self.socket(address, socket.SOCK_DGRAM, protocol, source) as sock:
                    sock.sendto(bytes([request]) + bytes(7), (address, 0))

    def escapes(self, watcher, ways=WAYS_OUT, source=None):
        for way in ways:
            self.attempt(*way, source)
        return watcher.take()

    def is_free(self, watcher, ways=WAYS_OUT, source=None):
        for way in ways:
            self.attempt(*way, source)
        wait_for(lambda: watcher.has_seen(ways), "every attempt to arrive")
        return watcher.take() == ways


@pytest.fixture(scope="module", autouse=True)
def links():
    with network():
        yield


@pytest.fixture(autouse=True)
def empty_tables():
    yield
    run("nft", "flush", "ruleset")
    forget_connections()


@pytest.fixture
def watcher():
    watching = Watcher()
    yield watching
    watching.socket.close()


@pytest.fixture
def guest(scratch):
    Path("resolv.conf").write_text(f"nameserver {WORLD[0]}\n")
    prefix = ["nsenter", "--net=/run/netns/guest", "unshare", "--mount", "sh", "-c",
              'mount --bind resolv.conf /etc/resolv.conf && exec "$@"', "sh"]
    return Subject(GUESTS, lambda: inside("guest"), prefix, GATEWAY)


@pytest.fixture
def user(other_user):
    prefix = ["setpriv", f"--reuid={other_user}", f"--regid={other_user}", "--clear-groups"]
    return Subject(("--uid", other_user), lambda: as_owner(other_user), prefix,
                   ("127.0.0.1", "::1"))


@pytest.fixture
def others(user):
    return Subject(("--except-uid", "root"), user.context, user.prefix, user.host)


@pytest.fixture
def cgroup():
    own = re.search("^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M)[1]
    root = Path("/sys/fs/cgroup")
    folder = (root if (root / "cgroup.procs").exists() else root / "unified") / own
    if not os.access(folder / "cgroup.procs", os.W_OK):
        pytest.skip("a cgroup needs real root, or delegation")
    folder /= f"egress\\x2dtest-{os.getpid()}"
    folder.mkdir()
    yield Subject(("--cgroup", folder), lambda: in_cgroup(folder),
                  ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', folder],
                  ("127.0.0.1", "::1"))
    folder.rmdir()


@pytest.fixture(params=["user", "guest"])
def subject(request):
    return request.getfixturevalue(request.param)


def firewall(egress, verb, *flags, backend=None, **options):
    return egress.ctl("firewall", verb, *flags, *(["--backend", backend] if backend else []),
                      **options)


def kernel_rules():
    """Without the tables and built-in chains that iptables makes on first use."""
    lines = [line for saver in SAVERS for line in run(saver).stdout.splitlines()
             if re.match(r"-A|:\S+ -", line)]
    return lines + run("nft", "--stateless", "list", "ruleset", "inet").stdout.splitlines()


def shadow(monkeypatch, tools, script):
    """Puts a shell script in the place of each tool."""
    Path("tools").mkdir(exist_ok=True)
    for tool in tools:
        Path("tools", tool).write_text(f"#!/bin/sh\n{script.replace('TOOL', tool)}\n")
        Path("tools", tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('tools').resolve()}:{os.environ['PATH']}")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("subject", ["user", "guest", "others", "cgroup"], indirect=True)
def test_only_what_policy_allows_gets_out(proxy, origin, resolver, watcher, subject, backend):
    curl = "curl", "-sS", "--cacert", proxy.ca_path()
    proxy.ctl("allow-host", "a.test")
    assert subject.is_free(watcher)

    firewall(proxy, "apply", *subject.flags, backend=backend)
    assert subject.escapes(watcher) == set()
    assert "egressctl allow-host evil.test" in subject.run(*curl, "https://evil.test/").stdout
    assert "not_allowed" in subject.run(*curl, f"http://{PUBLIC_V4}/").stdout
    for server in WORLD:
        assert subject.look_up(SECRET_NAME, server).startswith("198.1")
    assert origin.saw_nothing() and resolver.saw_nothing()
    for address in WORLD:
        assert proxy.record("packet", kind="udp", address=address, port=443)["verdict"] == "block"

    assert subject.run(*curl, "https://a.test/").stdout == "hello from a.test\n"
    assert subject.run(*curl, "--resolve", f"a.test:443:[{WORLD[1]}]",
                       "https://a.test/").stdout == "hello from a.test\n"
    assert proxy.record("request", host="a.test")["via"] == "transparent"

    proxy.children_may_die = True
    proxy.ctl("restart")
    subject.attempt("udp", WORLD[0], 445)
    assert proxy.record("packet", port=445)
    assert subject.run(*curl, "https://a.test/").stdout == "hello from a.test\n"

    proxy.restart()
    subject.attempt("udp", WORLD[0], 444)
    assert proxy.record("packet", port=444)
    assert subject.run(*curl, "https://a.test/").stdout == "hello from a.test\n"

    proxy.kill()
    assert subject.escapes(watcher) == set()
    firewall(proxy, "remove", *subject.flags)
    assert subject.is_free(watcher)


def test_legacy_iptables_confines_too(egress, watcher, subject, monkeypatch):
    shadow(monkeypatch, [*SAVERS, "iptables-restore", "ip6tables-restore"],
           'exec xtables-legacy-multi TOOL "$@"')
    firewall(egress, "apply", *subject.flags, backend="iptables")
    try:
        assert "EGRESS" in run("iptables-legacy-save").stdout
        assert subject.escapes(watcher) == set()
        firewall(egress, "status")
    finally:
        firewall(egress, "remove", *subject.flags)
    assert subject.is_free(watcher)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_subject_cannot_flush_its_way_out(egress, watcher, subject, backend):
    firewall(egress, "apply", *subject.flags, backend=backend)
    for nesting in [], ["unshare", "-r"], ["unshare", "-rn"]:
        done = subject.run(*nesting, "sh", "-c", "echo ran; nft flush ruleset; iptables -F; "
                           f"curl -sS http://{WORLD[0]}:2222", status=7)
        assert done.stdout == "ran\n"
    assert subject.escapes(watcher) == set()
    run("nft", "flush", "ruleset")
    assert subject.is_free(watcher)


@pytest.mark.parametrize("backend", BACKENDS)
def test_open_connections_are_cut(egress, authority, serve, subject, backend):
    heard = []

    def script(wire):
        while data := wire.read_some():
            heard.append(data)
            wire.send(data)

    with inside("world"):
        outside = Server(authority, script, [0])
    with contextlib.closing(outside):
        wires = [subject.connect(address, port) for addresses, port in [
            (WORLD, outside.port), (subject.host, serve(script).port)] for address in addresses]
        assert [wire.send("before").read(6) for wire in wires] == [b"before"] * 4
        firewall(egress, "apply", *subject.flags, backend=backend)
        for wire in wires:
            with pytest.raises(ConnectionError):
                wire.send("after").read(5)
        assert heard == [b"before"] * 4
        # A FIN would be sent again and again, and a later test's watcher see the answer to it.
        for wire in wires + [connection.wire for connection in outside.connections]:
            with contextlib.suppress(OSError):
                wire.reset()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.egressd("--listen", "0.0.0.0:3128")
def test_of_the_hosts_ports_only_the_sandboxs_own_is_open(proxy, origin, serve, subject, backend):
    def through(port):
        return subject.run("curl", "-sS", "--proxy", f"{subject.host[0]}:{port}",
                           "http://a.test/", status=None).stdout

    service, opened = serve(echo), serve(echo)
    proxy.ctl("sandbox", "create", "agent", "--listen", "0.0.0.0:3200")
    proxy.ctl("allow-host", "a.test")
    assert through(3128) == "hello from a.test\n"
    assert all(subject.echoes(address, service.port) for address in subject.host)

    firewall(proxy, "apply", "-s", "agent", *subject.flags, "--allow-local", opened.port,
             backend=backend)
    assert "hello" not in through(3128) and len(origin.requests) == 1
    assert "egressctl -s agent allow-host a.test" in through(3200)
    assert proxy.record("request", sandbox="agent", host="a.test", via="http")
    assert not any(subject.echoes(address, service.port) for address in subject.host)
    assert len(service.connections) == 2
    assert all(subject.echoes(address, opened.port) for address in subject.host)


@pytest.mark.parametrize("backend", BACKENDS)
def test_inbound_connections_are_answered_only_on_request(proxy, authority, watcher, backend):
    with inside("guest"):
        server = Server(authority, echo, [0])
    firewall(proxy, "apply", *GUESTS, backend=backend)
    with contextlib.closing(server):
        with inside("world"), socket.socket() as knock:
            knock.setblocking(False)
            knock.connect_ex((GUEST[0], server.port))
            assert proxy.record("packet", kind="tcp", address=WORLD[0])
        assert server.saw_nothing() and watcher.take() == set()
        firewall(proxy, "apply", *GUESTS, "--allow-inbound")
        with inside("world"):
            assert Wire.connect(GUEST[0], server.port).send("hi").read(2) == b"hi"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_source_confines_those_addresses_and_closes_what_it_leaves_unnamed(
        egress, watcher, serve, guest, backend):
    v4, v6 = ({way for way in WAYS_OUT if way[1] == address} for address in WORLD)
    port = serve(echo).port
    assert guest.echoes("fe80::1%eth0", port)

    narrow = *GUESTS, "--source", GUEST[0]
    assert "all IPv6" in firewall(egress, "apply", *narrow, backend=backend).stderr
    assert guest.escapes(watcher) == set()
    assert guest.is_free(watcher, v4, NEIGHBOUR[0])
    firewall(egress, "remove", *narrow)

    firewall(egress, "apply", *narrow, "--source", GUEST[1], backend=backend)
    assert guest.escapes(watcher) == set()
    assert guest.is_free(watcher, v6, NEIGHBOUR[1])
    assert not guest.echoes("fe80::1%eth0", port)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_interfaces_listeners_refuse_strangers_and_close_with_the_last_firewall(
        proxy, guest, backend):
    port = firewall(proxy, "apply", *GUESTS, "--json", backend=backend).json()["transparent"]
    assert "no interface" in firewall(proxy, "apply", "--interface", "tap9", backend=backend).stderr
    with inside("world"), pytest.raises(ConnectionRefusedError):
        Wire.connect(GATEWAY[0], port)
    firewall(proxy, "remove", "--interface", "tap9")
    assert guest.look_up("a.test", WORLD[0]).startswith("198.1")
    assert f":{port} " in run("ss", "-Hltn").stdout
    firewall(proxy, "remove", *GUESTS)
    wait_for(lambda: f":{port} " not in run("ss", "-Hltn").stdout, "the listener to close")
    assert len(proxy.records("change")) == 4


DOCKER = """*filter
:DOCKER-USER - [0:0]
-I FORWARD -i bridge0 -j ACCEPT
-I FORWARD -j DOCKER-USER
COMMIT
*nat
-A OUTPUT -d 127.0.0.11 -p udp --dport 53 -j DNAT --to-destination 127.0.0.11:40053
-A POSTROUTING -s 192.0.2.128/26 -j MASQUERADE
COMMIT
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_keeps_to_its_own_chains_beside_dockers(egress, watcher, guest, backend):
    run("iptables-restore", input=DOCKER)
    before = kernel_rules()
    firewall(egress, "apply", *GUESTS, backend=backend)
    once = kernel_rules()
    firewall(egress, "apply", *GUESTS, backend=backend)
    assert kernel_rules() == once != before
    assert [line for line in once if line in before] == before
    firewall(egress, "remove", *GUESTS)
    assert kernel_rules() == before
    assert firewall(egress, "remove", *GUESTS, "--json").json()["removed"] is False

    firewall(egress, "apply", *GUESTS, backend=backend)
    run("iptables-restore", "--noflush", input=DOCKER)  # it restarts, and goes to the head
    assert guest.escapes(watcher) == set()


@pytest.mark.parametrize("backend", BACKENDS)
def test_dockers_resolver_is_no_way_out(proxy, user, backend):
    with contextlib.closing(Resolver("127.0.0.11", 40053)) as docker:
        run("iptables-restore", input=DOCKER)
        assert user.look_up("before.test", "127.0.0.11") == PUBLIC_V4
        firewall(proxy, "apply", *user.flags, "--allow-local", "1-65535/udp", backend=backend)
        forget_connections()
        assert user.look_up(SECRET_NAME, "127.0.0.11").startswith("198.1")
        user.attempt("udp", "127.0.0.11", 40053)
        assert proxy.record("packet", address="127.0.0.11", port=40053)
        assert docker.names == {"before.test"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sidecar_needs_no_shared_state(egress, origin, watcher, others, backend):
    firewall(egress, "apply", *others.flags, *STATELESS, "--listen", "3128", backend=backend)
    assert not egress.state.exists()
    assert others.escapes(watcher) == set()
    egress.start("--transparent", "127.0.0.1:3129", "--dns", "127.0.0.1:3153")
    egress.ctl("allow-host", "a.test")
    for flags in [], ["--proxy", "127.0.0.1:3128"]:
        assert others.run("curl", "-sS", *flags, "http://a.test/").stdout == "hello from a.test\n"
    assert sorted(record["via"] for record in egress.wait_for_records(2, "request")) == [
        "http", "transparent"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_subordinate_uids_are_confined_with_it(egress, watcher, user, backend):
    Path("subuid").write_text("someone:200000:10\nnobody:100000:10\n")
    run("unshare", "--mount", "sh", "-c", 'mount --bind subuid /etc/subuid && exec "$@"', "sh",
        "egressctl", "firewall", "apply", *user.flags, "--backend", backend)
    assert Subject((), lambda: as_owner(100009), (), ()).escapes(watcher) == set()
    assert Subject((), lambda: as_owner(200000), (), ()).is_free(watcher)


@pytest.mark.parametrize("tool", ["ip6tables-save", "ip6tables-restore"])
def test_a_failing_ip6tables_leaves_things_as_they_were(egress, monkeypatch, tool):
    firewall(egress, "apply", *GUESTS, *STATELESS, backend="iptables")
    before = kernel_rules()
    with monkeypatch.context() as patch:
        shadow(patch, [tool], "echo no IPv6 today >&2; exit 1")
        for flags in GUESTS, ("--interface", "tap9"):
            failed = firewall(egress, "apply", *flags, backend="iptables", status=1)
            assert f"{tool} failed: no IPv6 today" in failed.stderr
    assert kernel_rules() == before


def test_iptables_stands_in_for_a_broken_nft_and_is_replaced_by_a_working_one(egress, monkeypatch):
    with monkeypatch.context() as patch:
        shadow(patch, ["nft"], "exit 1")
        assert firewall(egress, "apply", *GUESTS, "--json").json()["backend"] == "iptables"
    assert firewall(egress, "apply", *GUESTS, "--json").json()["backend"] == "iptables"
    firewall(egress, "apply", *GUESTS, backend="nft")
    found, = firewall(egress, "status", "--json").json()["firewalls"]
    assert (found["backend"], found["subject"]) == ("nft", "interface bridge0")


def test_a_kernel_without_nflog_still_confines(egress, watcher, guest, monkeypatch):
    shadow(monkeypatch, ["nft"], 'rules=$(cat); case $rules in *"log group"*) exit 1; esac\n'
           f'echo "$rules" | {shutil.which("nft")} "$@"')
    assert "not logged" in firewall(egress, "apply", *GUESTS).stderr
    assert guest.escapes(watcher) == set()


@pytest.mark.parametrize("backend", BACKENDS)
def test_status_notices_missing_rules(egress, backend):
    assert "no firewall" in firewall(egress, "status", status=1).stderr
    firewall(egress, "apply", *GUESTS, backend=backend)
    assert re.search(f"interface bridge0 +default +{backend} +applied",
                     firewall(egress, "status", *GUESTS).stdout)
    firewall(egress, "status", "--interface", "tap9", status=1)

    table = "egress_" + firewall(egress, "status", "--json").json()["firewalls"][0]["id"]
    run(*(["nft", "flush", "chain", "inet", table, "forward"] if backend == "nft"
          else ["ip6tables", "-F", "FORWARD"]))
    report = firewall(egress, "status", "--json", status=1).json()
    assert (report["applied"], report["firewalls"][0]["state"]) == (False, "damaged")
    firewall(egress, "apply", *GUESTS)
    firewall(egress, "status")


def test_status_notices_a_cgroup_that_was_made_again(egress, cgroup):
    firewall(egress, "apply", *cgroup.flags)
    firewall(egress, "status")
    cgroup.flags[1].rmdir()
    cgroup.flags[1].mkdir()
    assert "stale" in firewall(egress, "status", *cgroup.flags, status=1).stdout


@pytest.mark.parametrize("backend", BACKENDS)
def test_show_changes_nothing(egress, backend):
    shown = firewall(egress, "show", *GUESTS, backend=backend).stdout
    assert "bridge0" in shown and kernel_rules() == []
    assert not list(egress.state.rglob("sandbox.json"))


def test_show_prints_what_apply_loads(egress):
    run("nft", "-f", "-", input=firewall(egress, "show", *GUESTS, *STATELESS).stdout)
    shown = kernel_rules()
    firewall(egress, "apply", *GUESTS, *STATELESS)
    assert kernel_rules() == shown != []


def test_users_who_could_undo_it_are_refused(egress, scratch, user):
    assert "root can remove" in firewall(egress, "apply", "--uid", "root", status=1).stderr
    for folder in scratch / "home", scratch / "home" / "roots":
        refused = run("egressctl", "--state", folder, "firewall", "apply", *user.flags, status=1)
        assert f"can reach the state directory through {scratch / 'home'}," in refused.stderr
    assert "needs root" in user.run("egressctl", "firewall", "apply", *GUESTS, status=1).stderr
    assert kernel_rules() == []


@pytest.mark.parametrize("flags, status, cause", [
    ([], 2, "whom to confine"),
    (["--uid", "1", *GUESTS], 2, "not both"),
    (["--uid", "no-such-user"], 2, "no user"),
    (["--uid", "1", "--source", "192.0.2.0/24"], 2, "--interface"),
    (["--interface", 'x" accept #'], 2, "no interface name"),
    (["--interface", "lo"], 2, "--uid"),
    (["--interface", "port0"], 1, "--interface bridge0"),
    (["--cgroup", "/"], 2, "root cgroup"),
    (["--cgroup", "a/../b"], 2, "no plain cgroup"),
    (["--cgroup", "/no-such.slice"], 1, "create it first"),
    ([*GUESTS, "--source", "nowhere"], 2, "--source"),
    ([*GUESTS, "--backend", "pf"], 2, "iptables or nft"),
    ([*GUESTS, "--dns", "53"], 2, "both --transparent and --dns"),
    ([*GUESTS, *STATELESS, "--dns", "[::1]:54"], 2, "same port"),
    ([*GUESTS, "--allow-local", "9-1"], 2, "8000-8999"),
    ([*GUESTS, "-s", "nobody"], 1, "nobody"),
])
def test_bad_usage_is_explained(egress, flags, status, cause):
    assert cause in firewall(egress, "apply", *flags, status=status).stderr
    assert run("nft", "list", "tables").stdout.count("egress") == 0
