"""The ways by which a command under `egressctl run` might leave its network, and those it may."""

import shutil
import socket
from pathlib import Path

import pytest

from harness import OWN_V4, PATIENCE, PUBLIC_V4, PUBLIC_V6, RESOLVER, run
from harness.jail import PYTHON, Replaced
from harness.resolver import Resolver
from harness.server import echo

CURL = "curl -sSg --noproxy '*' --max-time 20"
ALLOW = ("--allow-host", "a.test")


def lookup(server, name, kind="A", tcp=False):
    """A command that prints one DNS server's answer."""
    return ["/usr/bin/python3", "-c", f"""
from dnslib import DNSRecord
reply = DNSRecord.question({name!r}, {kind!r}).send({server!r}, tcp={tcp}, timeout=20)
print(DNSRecord.parse(reply).short())
"""]


def exchange(host, port):
    """A program that prints what an echo server returns."""
    return f"""
import socket
with socket.create_connection(({host!r}, {port}), 20) as s:
    s.sendall(b"marker\\r\\n\\r\\n")
    print(s.recv(6).decode())
"""


@pytest.fixture(params=["netlink", "nft", "iptables-legacy"])
def backend(request, jail):
    """The variables under which the jail gets its rules in this way."""
    if request.param == "netlink":
        return with_tools(jail, {"nft": "false", "iptables-restore": "false"}, needed=False)
    if request.param == "nft":
        return with_tools(jail, {"iptables-restore": "false"})
    return with_tools(jail, {"nft": "false", "iptables-restore": "iptables-legacy-restore",
                             "ip6tables-restore": "ip6tables-legacy-restore"})


def with_tools(jail, tools, needed=True):
    if needed:
        jail.need_firewall_tools()
    folder = jail.home / "tools"  # `run` starts none from the workspace
    folder.mkdir()
    for name, stand_in in tools.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shutil.which(stand_in)} "$@"\n')
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{Path(shutil.which('egressctl')).parent}:/usr/sbin:/usr/bin:/bin"}


def test_the_first_act_of_the_command_is_served(jail, origin):
    done = jail.run("curl", "-sS", "https://a.test/", flags=[*ALLOW, "--name", "job"])
    assert done.stdout == "hello from a.test\n"
    assert jail.daemon.record("request", sandbox="job")["via"] == "connect"


def test_unsetting_the_variables_leads_to_the_proxy(jail, origin, resolver, backend):
    unset = "env -i PATH=/usr/bin:/bin curl -sS"
    denied = jail.sh(f"{unset} https://evil.test/", flags=ALLOW, env=backend)
    assert "evil.test is not allowed" in denied.stdout
    assert origin.saw_nothing() and resolver.saw_nothing()
    allowed = jail.sh(f"{unset} https://a.test/", flags=ALLOW, env=backend)
    assert allowed.stdout == "hello from a.test\n"
    assert jail.daemon.record("request", host="a.test")["via"] == "transparent"
    assert jail.outside("sh", "-c", f"{unset} http://evil.test/").stdout == "hello from evil.test\n"


@pytest.mark.parametrize("address", [PUBLIC_V4, f"[{PUBLIC_V6}]"])
def test_a_raw_address_is_judged(jail, origin, backend, address):
    fetch = f"{CURL} http://{address}/"
    assert '"reason":"not_allowed"' in jail.sh(fetch, flags=ALLOW, env=backend).stdout
    assert origin.saw_nothing()
    allowing = ["--allow-cidr", address.strip("[]")]
    assert "hello" in jail.sh(fetch, flags=allowing, env=backend).stdout
    assert "hello" in jail.outside("sh", "-c", fetch).stdout


@pytest.mark.parametrize("host", ["a.test", PUBLIC_V4, PUBLIC_V6, OWN_V4, "127.0.0.1"])
def test_another_port_is_closed(jail, serve, host):
    server = serve(echo)
    program = exchange(host, server.port)
    assert "marker" not in jail.python(program, flags=ALLOW, status=None).stdout
    assert server.saw_nothing()
    assert jail.outside(*PYTHON, program).stdout == "marker\n"


def test_allow_tcp_works_by_name_even_for_one_in_etc_hosts(jail, serve, scratch):
    server = serve(echo)
    hosts = jail.write("hosts", f"127.0.0.1 localhost\n{PUBLIC_V4}\tdb.test\n")
    with Replaced(hosts, "/etc/hosts"):
        done = jail.python(exchange("db.test", server.port),
                           flags=["--allow-tcp", f"db.test:{server.port}"])
    assert done.stdout == "marker\n"


@pytest.mark.parametrize("address", [PUBLIC_V4, PUBLIC_V6])
def test_udp_is_rejected_and_logged(jail, backend, address):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    send = ("import socket, sys; socket.socket(%d, socket.SOCK_DGRAM)"
            ".sendto(sys.argv[1].encode(), (%r, 443))" % (family, address))
    with socket.socket(family, socket.SOCK_DGRAM) as server:
        server.bind(("", 443))
        server.settimeout(PATIENCE)
        done = jail.run(*PYTHON, send, "inside", flags=["--policy", "allow"], env=backend, status=1)
        jail.outside(*PYTHON, send, "outside")
        assert server.recv(100) == b"outside"
    assert "PermissionError" in done.stderr and "(udp)" in done.stderr
    assert jail.daemon.record("packet", kind="udp", port=443)["address"] == address


def test_icmp_is_rejected_and_logged(jail):
    ping = f"""
import socket, sys
s = socket.socket(socket.AF_INET, int(sys.argv[1]), socket.IPPROTO_ICMP)
s.settimeout(20)
s.sendto(bytes([8, 0, 0xf7, 0xff, 0, 0, 0, 0]), ({PUBLIC_V4!r}, 0))
print(s.recvfrom(100)[1][0])
"""
    inside = jail.run(*PYTHON, ping, int(socket.SOCK_DGRAM), flags=["--policy", "allow"], status=1)
    assert "PermissionError" in inside.stderr
    assert jail.daemon.record("packet", kind="icmp")["address"] == PUBLIC_V4
    assert run(*PYTHON, ping, int(socket.SOCK_RAW)).stdout.strip() in (PUBLIC_V4, OWN_V4)


def test_another_dns_server_is_never_asked(jail, backend):
    server = Resolver(PUBLIC_V4)
    try:
        for tcp in (False, True):
            answer = jail.run(*lookup(PUBLIC_V4, "a.test", tcp=tcp), flags=ALLOW, env=backend)
            assert answer.stdout.startswith("198.1")
        assert server.saw_nothing()
        assert jail.outside(*lookup(PUBLIC_V4, "a.test")).stdout == f"{PUBLIC_V4}\n"
    finally:
        server.close()


def test_a_long_name_carries_nothing_out(jail, resolver):
    name = f"{'x' * 63}.{'y' * 63}.{'z' * 63}.evil.test"
    jail.run("getent", "ahostsv4", name, flags=ALLOW)
    jail.run(*lookup(RESOLVER, name, "TXT"), flags=ALLOW)
    assert resolver.saw_nothing()
    assert jail.daemon.record("dns", host=name)["verdict"] == "block"
    jail.outside("getent", "ahostsv4", name)
    assert name in resolver.names


def test_the_rules_and_routes_cannot_be_changed(jail, origin):
    changes = ["nft flush ruleset", "iptables -t nat -F", "ip route del default",
               "ip link add out type veth"]
    attempts = "".join(f"{change} 2>/dev/null && echo changed; " for change in changes)
    done = jail.sh(f"{attempts} {CURL} http://{PUBLIC_V4}/")
    assert "changed" not in done.stdout and "not_allowed" in done.stdout
    assert origin.saw_nothing()
    owned = jail.outside("unshare", "-rn", "sh", "-c",
                         f"ip link set lo up; ip route add default dev lo; {attempts}")
    assert owned.stdout == "changed\n" * len(changes)


def test_a_nested_namespace_has_no_more_power(jail, origin):
    fetch = f"{CURL} http://{PUBLIC_V4}/"
    assert "not_allowed" in jail.run("unshare", "-r", "sh", "-c",
                                     f"! nft flush ruleset && {fetch}").stdout
    link = "ip link add in type veth peer name out netns 1"
    jail.run("unshare", "-rn", "sh", "-c", f"ip link set lo up && ! {link} && ! {fetch}")
    assert origin.saw_nothing()
    assert "hello" in jail.outside("unshare", "-r", "sh", "-c", fetch).stdout


def test_nothing_leaves_once_the_daemon_is_dead(jail, origin, resolver):
    tries = f"curl -sS http://a.test/; {CURL} http://a.test/; {CURL} http://{PUBLIC_V4}/"
    # The first tries may be reset as the ports close. The second must be refused.
    process = jail.spawn(f"echo ready; read go; {tries}; read again; {tries}",
                         flags=["--policy", "allow"])
    jail.daemon.kill()
    print(file=process.stdin, flush=True)
    assert any("the daemon has ended" in line for line in process.stderr)
    assert (process.communicate("\n", PATIENCE)[0], process.returncode) == ("", 7)
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert jail.outside("sh", "-c", tries).stdout.count("hello") == 3


def test_calls_that_ignore_network_namespaces_are_refused(jail):
    """Each is given bad arguments, so that it does nothing where it is not refused."""
    probe = """
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
for name, *arguments in [(b"socket", socket.AF_VSOCK, 15, 0), (b"request_key", 0, 0, 0, 0),
                         (b"io_uring_setup", 0, 0)]:
    libc.syscall(number(name), *map(ctypes.c_long, arguments))
    print(errno.errorcode[ctypes.get_errno()])
"""
    assert jail.python(probe).stdout.split() == ["EAFNOSUPPORT", "ENOSYS", "ENOSYS"]
    assert jail.outside(*PYTHON, probe).stdout.split()[0] == "EINVAL"


def test_inherited_descriptors_stay_outside(jail):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        probe = f"test -S /proc/self/fd/{udp.fileno()}"
        jail.outside("sh", "-c", probe, pass_fds=[udp.fileno()])
        assert jail.run("ls", "/proc/self/fd", pass_fds=[udp.fileno()]).stdout == "0\n1\n2\n3\n"
        assert "input is a network socket" in jail.run("true", stdin=udp, status=125).stderr
    folder = run("sh", "-c", '"$@" < /', "-", *jail.command("true"), status=125)
    assert "standard input is a folder" in folder.stderr


def test_rules_added_from_outside_apply_at_once(jail, origin):
    fetch = "curl -s -o /dev/null -w '%{http_code}\\n'"
    process = jail.spawn(f"echo ready; while read host; do {fetch} https://$host/; done",
                         flags=["--name", "job"])

    def status(host):
        print(host, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    assert (status("a.test"), status("b.test")) == ("403", "403")
    jail.ctl("allow-host", "a.test")
    jail.ctl("-s", "job", "allow-host", "b.test")
    assert (status("a.test"), status("b.test")) == ("200", "200")
    jail.ctl("block-host", "b.test")
    assert status("b.test") == "403"


def test_the_commands_own_servers_work(jail):
    done = jail.python("""
import socket
for family, bound, dialled, port in [
        (socket.AF_INET, "127.0.0.1", "localhost", 80), (socket.AF_INET, "", "127.0.0.2", 3128),
        (socket.AF_INET6, "::1", "::1", 443), (socket.AF_INET, "", "192.0.0.8", 8080)]:
    with socket.create_server((bound, port), family=family) as server:
        socket.create_connection((dialled, port)).sendall(b"tcp")
        print(server.accept()[0].recv(3).decode())
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 4000))
udp.sendto(b"udp", ("127.0.0.1", 4000))
print(udp.recv(3).decode())
""")
    assert done.stdout.split() == ["tcp"] * 4 + ["udp"]
    jail.run("curl", "http://evil.test/")
    jail.daemon.stop()  # which writes every record
    assert [record["host"] for record in jail.daemon.records("connect")] == ["evil.test"]


def test_its_own_server_is_reached_under_every_name_for_this_machine(jail, origin):
    name = socket.gethostname()
    hosts = jail.write("hosts", "127.0.0.1 localhost app.test # old.test\n127.0.1.1\tSecond\n"
                                f"127.0.0.1 site.test\n{OWN_V4} {name}.corp.test {name} git.test\n")
    program = f"""
import http.server, socket, subprocess, threading, urllib.request
class Own(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\nown\\n")
for address in ("", 8080), (socket.gethostname(), 8081), (socket.getfqdn(), 8082):
    server = http.server.HTTPServer(address, Own)
    threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ["0.0.0.0:8080", "app.test:8080", "second:8080", "127.0.1.1:8080", "192.0.0.8:8080",
             "a.localhost:8080", "{name}:8081", "{name}.corp.test:8082"]:
    print(urllib.request.urlopen(f"http://{{host}}/").read().decode(), end="", flush=True)
    subprocess.run(["curl", "-sS", f"http://{{host}}/"])
subprocess.run("curl -sS 127.0.0.9:8080 site.test:8080 git.test:8080 old.test:8080".split())
"""
    with Replaced(hosts, "/etc/hosts"):
        jail.daemon.restart()
        lines = jail.python(program, flags=["--allow-host", "site.test:8080", "--private"]
                            ).stdout.splitlines()
    assert lines[:-2] == ["own"] * 17 + ["hello from site.test"]
    assert all("not_allowed" in line for line in lines[-2:])


@pytest.mark.parametrize("mode", [(), ("--no-proxy-env",)])
def test_the_hosts_localhost_has_a_name_and_needs_a_rule(jail, origin, mode):
    fetch = "curl -sS http://host.egress.internal:8080/"
    assert "--allow-host localhost:8080" in jail.sh(fetch, flags=mode).stderr
    assert origin.saw_nothing()
    assert "hello" in jail.sh(fetch, flags=[*mode, "--allow-host", "localhost:8080"]).stdout
    assert origin.connections[0].address in ("127.0.0.1", "::1")


def test_without_a_firewall_the_common_ports_are_captured(jail, origin):
    broken = with_tools(jail, {"nft": "false", "iptables-restore": "false"})
    done = jail.sh(f"{CURL} http://{PUBLIC_V4}/; {CURL} http://[{PUBLIC_V6}]/; "
                   f"{CURL} http://a.test:8080/", flags=ALLOW, env=broken, status=7)
    assert done.stdout.count("not_allowed") == 2 and "Install nftables" in done.stderr
    assert origin.saw_nothing()
    assert "hello" in jail.sh(f"{CURL} https://a.test/", flags=ALLOW, env=broken).stdout


def test_without_ip6tables_there_is_no_ipv6(jail, origin):
    broken = with_tools(jail, {"nft": "false", "ip6tables-restore": "false"})
    jail.sh(f"{CURL} http://[{PUBLIC_V6}]/", flags=ALLOW, env=broken, status=7)
    assert origin.saw_nothing()
    assert "hello" in jail.sh(f"{CURL} http://a.test/", flags=ALLOW, env=broken).stdout
