"""Ports that lead into a run, and from a run to the host."""

import json
import socket

import pytest

from harness import OWN_V4, PATIENCE, namespace, wait_for
from harness.jail import PYTHON
from harness.server import echo

# Answers a line "N" with N bytes, on port 7000 of IPv4's loopback and port 7006 of IPv6's.
SERVER = """
import socket, sys, threading
def answer(connection):
    with connection:
        for line in connection.makefile():
            connection.sendall(b"x" * int(line))
def serve(server):
    while True:
        threading.Thread(target=answer, args=server.accept()[:1], daemon=True).start()
threading.excepthook = lambda _: None
for address, family in (("127.0.0.1", 7000), socket.AF_INET), (("::1", 7006), socket.AF_INET6):
    server = socket.create_server(address, family=family)
    threading.Thread(target=serve, args=[server], daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start(jail):
    def started(*flags):
        jail.write("server.py", SERVER)
        return jail.spawn("exec /usr/bin/python3 -IS server.py", flags=["--name", "job", *flags])

    return started


def connect(port, address="127.0.0.1"):
    return socket.create_connection((address, port), PATIENCE)


def ask(connection, size):
    """How many of the bytes came."""
    received = 0
    try:
        connection.sendall(b"%d\n" % size)
        while received < size and (part := connection.recv(65536)):
            received += len(part)
    except ConnectionError:
        pass
    return received


def fetch(port, size=5, address="127.0.0.1"):
    try:
        with connect(port, address) as connection:
            return ask(connection, size)
    except ConnectionResetError:
        return 0


def test_a_published_port_is_reached_logged_and_counted_as_upload(jail, start):
    process = start("--json", "--publish", "7000", "--publish", "9006:7006", "--publish", "7001",
                    "--publish", f"{OWN_V4}:9000:7000")
    assert fetch(7000, 1_000_000) == 1_000_000
    record = jail.daemon.record("close", via="published", port=7000)
    assert (record["sandbox"], record["bytes_up"], record["bytes_down"]) == ("job", 1_000_000, 8)
    assert fetch(9006) == fetch(9000, address=OWN_V4) == 5 and fetch(7001) == 0
    for port, address in (7000, OWN_V4), (7006, "::1"), (9000, "127.0.0.1"):
        with pytest.raises(ConnectionRefusedError):
            connect(port, address)
    assert "Address already in use" in jail.run("true", flags=["--publish", "7000"],
                                                status=125).stderr
    summary = json.loads(process.communicate("", PATIENCE)[1].splitlines()[-1])
    assert summary["upload"] == 1_000_010 and summary["blocked"] == []
    assert "does not listen on port 7001" in summary["failed"][0]["detail"]
    with pytest.raises(ConnectionRefusedError):
        connect(7000)
    assert jail.ctl("log", "suggest").json()["rules"] == []
    jail.write("policy.json", "{}")
    jail.ctl("log", "replay", "policy.json")


def test_what_it_answers_obeys_a_pause_and_a_cap(jail, start):
    start("--publish", "7000", "--max-upload", "10kB")
    with connect(7000) as connection:
        assert ask(connection, 1000) == 1000
        jail.ctl("-s", "job", "allow-host", "a.test")
        assert ask(connection, 1000) == 1000
        jail.ctl("sandbox", "pause", "job")
        assert ask(connection, 1000) == 0
    assert fetch(7000) == 0
    assert jail.daemon.record("connect", via="published", reason="paused")["verdict"] == "block"
    jail.ctl("sandbox", "resume", "job")
    assert fetch(7000, 1000) == 1000
    assert fetch(7000, 50_000) <= 7000
    assert fetch(7000) == 0


def test_a_port_is_published_later_and_outlasts_the_daemon(jail, start):
    process = start()
    address = jail.ctl("-s", "job", "publish", "--json", "0:7000").json()["address"]
    port = int(address.removeprefix("127.0.0.1:"))
    assert fetch(port) == 5
    assert jail.daemon.record("change", detail=f"publish {address}:7000")["sandbox"] == "job"
    jail.daemon.restart()
    jail.daemon.record("change", detail="run resumed")
    assert fetch(port) == 5
    assert "only a sandbox of" in jail.ctl("-s", "default", "publish", "7000", status=1).stderr
    assert "name the run" in jail.ctl("publish", "7000", status=2).stderr
    process.kill()

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    wait_for(is_closed, "the port to close")


def test_the_command_cannot_pass_for_a_published_port(jail, resolver):
    fetched = jail.sh("curl -s http://published.egress.internal/", flags=["--publish", "7000"])
    assert "not_allowed" in fetched.stdout and resolver.saw_nothing()


def test_root_publishes_for_the_user_that_it_names(proxy):
    user = ["--user", "nobody"] if namespace.has_many_users() else []
    process = proxy.spawn("egressctl", "run", *user, "--publish", "7000", "--", *PYTHON, SERVER)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    assert fetch(7000) == 5


def test_bad_ports_run_nothing(jail):
    for flags in (["--publish", "0"], ["--publish", "8080:61080"], ["--publish", "a.test:1:2"],
                  ["--host-port", "53"], ["--host-port", "80:80"],
                  ["--host-port", "80", "--publish", "8080:80"],
                  [f"--host-port={port}" for port in range(1000, 1011)]):
        assert jail.run("echo", "ran", flags=flags, status=2).stdout == ""


def test_a_host_port_leads_to_the_hosts_localhost_under_its_rules(jail, serve):
    server, other = serve(echo), serve(echo)
    program = f"""
import socket
for host, port in ("localhost", {server.port}), ("::1", {server.port}), ("localhost", {other.port}):
    try:
        with socket.create_connection((host, port)) as s:
            s.sendall(b"\\0mark\\0")
            print(s.recv(6) == b"\\0mark\\0")
    except OSError:
        print(False)
"""
    flags = ["--host-port", str(server.port)]
    assert jail.python(program).stdout.split() == ["False"] * 3 and server.saw_nothing()
    assert jail.python(program, flags=flags).stdout.split() == ["True", "True", "False"]
    assert other.saw_nothing()
    assert jail.daemon.record("close", host="localhost", port=server.port)["bytes_up"] == 6
    jail.ctl("block-host", f"localhost:{server.port}")
    assert jail.python(program, flags=flags).stdout.split() == ["False"] * 3
    assert len(server.connections) == 2
