"""`egressctl restart`: a new daemon takes over, and the old one finishes its flows."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import PATIENCE, Wire, payload, run, wait_for
from harness.jail import Jail
from harness.proxy import is_alive

HALF = 100_000


@pytest.fixture
def finish(origin):
    """/halves sends half of its body at once, and the rest when this is set."""
    event = threading.Event()

    @origin.route("/halves")
    def halves(request, reply):
        reply.send_response(200, {"Content-Length": 2 * HALF})
        reply.send(payload(HALF))
        event.wait(4 * PATIENCE)
        reply.send(payload(HALF))
        reply.end()

    yield event
    event.set()


def restart(proxy):
    """Returns the old proxy process."""
    proxy.children_may_die = True
    old = proxy.child("proxy")
    assert proxy.ctl_json("restart")["result"] == "restarted"
    return old


def wait_until_alone(proxy):
    proxy.wait_for_records(len(proxy.records("daemon", kind="restart")), "daemon", kind="drained")
    assert proxy.ctl_json("status")["draining"] == []


def test_twenty_restarts_under_load(proxy, origin, finish):
    cap = 3_000_000
    proxy.ctl("allow-host", "a.test")
    capped = proxy.sandbox("capped", "--extends", "default")
    proxy.ctl("-s", "capped", "limit", "--download", f"{cap}B")
    proxy.children_may_die = True
    done = threading.Event()

    def fetch(scheme, front):
        count = 0
        while not done.wait(0.05):
            assert proxy.get(f"{scheme}://a.test/load", front=front).status == 200
            count += 1
        return count

    @origin.route("/endless")
    def endless(request, reply):
        reply.send_response(200, {})
        finish.wait(4 * PATIENCE)
        while True:
            reply.send(payload(10_000))

    downloads, racers = [], []
    with ThreadPoolExecutor(3) as pool:
        load = [pool.submit(fetch, *how)
                for how in (("http", "h1"), ("https", "h1"), ("https", "h2"))]
        try:
            for number in range(20):
                downloads.append(proxy.stream("https://a.test/halves",
                                              front=("h1", "h2")[number % 2]))
                racers.append(capped.stream("http://a.test/endless"))
                proxy.ctl("restart")
        finally:
            done.set()
    requests = sum(future.result() for future in load)
    assert requests and len(proxy.ctl_json("status")["draining"]) == 20

    finish.set()  # twenty processes now spend one budget
    assert all(download.body == payload(HALF) * 2 for download in downloads)
    assert all(racer.was_aborted() for racer in racers)
    assert sum(len(racer.received) for racer in racers) <= cap
    assert proxy.ctl_json("-s", "capped", "usage")["download"] == cap
    wait_until_alone(proxy)
    wait_for(lambda: len([process for process in psutil.Process(proxy.pid).children(True)
                          if is_alive(process)]) == 4, "one daemon to be left")

    assert len(origin.requests) == requests + 40
    assert sum(record.get("count", 1) for record in proxy.records("request")) == requests + 40
    assert len(proxy.records("daemon", kind="restart")) == 20
    verdict = proxy.ctl_json("log", "verify")
    assert verdict["ok"] and "losses" not in verdict and "fail" not in proxy.stderr


@pytest.mark.concurrency
def test_a_change_reaches_the_flows_of_every_daemon(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    other = proxy.sandbox("other", "--extends", "default")
    gone = proxy.sandbox("gone", "--extends", "default")
    cut, kept = [], []
    for last in (False, False, True):
        cut += [proxy.stream("https://a.test/events"), other.stream("https://b.test/events"),
                gone.stream("https://b.test/events")]
        kept.append(proxy.stream("https://b.test/events"))
        if not last:
            restart(proxy)
    proxy.ctl("remove", "a.test")
    proxy.ctl("sandbox", "pause", "other")
    proxy.ctl("sandbox", "rm", "gone")
    assert len(proxy.records("request", reason="revoked")) == len(cut)
    assert all(stream.was_aborted() for stream in cut)

    policy = proxy.state / "sandboxes/default/policy.json"
    policy.write_text("{")
    proxy.ctl("reload", status=1)
    assert len(proxy.records("request", reason="revoked")) == len(cut)
    policy.write_text('{"version": 1}')
    restart(proxy)
    assert len(proxy.records("request", reason="revoked")) == len(cut) + len(kept)


def test_a_limit_on_connections_counts_those_of_the_old_daemon(proxy, a_test_is_allowed, finish):
    proxy.ctl("limit", "--connections", "2")
    first = proxy.stream("https://a.test/halves")
    restart(proxy)
    second = proxy.stream("https://a.test/events")
    assert second.status == 200 and proxy.get("https://a.test/").reason
    restart(proxy)
    assert proxy.get("https://a.test/").reason
    finish.set()
    assert len(first.body) == 2 * HALF
    proxy.record("request", path="/halves")
    assert proxy.get("https://a.test/").status == 200


def test_two_daemons_share_one_rate(proxy, a_test_is_allowed, finish):
    downloads = [proxy.stream("https://a.test/halves")]
    restart(proxy)
    downloads.append(proxy.stream("https://a.test/halves"))
    for download in downloads:
        while len(download.received) < HALF:
            download.read_some()
    proxy.ctl("limit", "--rate", f"{2 * HALF}B/s")
    start = time.monotonic()
    finish.set()
    assert [len(download.body) for download in downloads] == [2 * HALF] * 2
    assert time.monotonic() - start > 0.7  # a slow machine only makes it longer


def test_an_old_daemon_that_cannot_follow_a_change_cuts_its_flows(proxy, a_test_is_allowed):
    other = proxy.sandbox("other", "--extends", "default")
    cut, kept = other.stream("http://a.test/events"), proxy.stream("http://a.test/events")
    old = restart(proxy)
    old.rlimit(psutil.RLIMIT_NOFILE, (3, 3))
    usage = proxy.state / "sandboxes/other/usage"
    os.replace(shutil.copy(usage, "copy"), usage)
    proxy.ctl("-s", "other", "reload")
    assert cut.was_aborted() and "its flows in other are cut" in proxy.stderr
    assert other.get("http://a.test/").status == 200
    assert not proxy.records("request", sandbox="default") and kept.next_event() == "tick"
    old.kill()
    wait_until_alone(proxy)


def test_an_old_daemon_gets_the_value_of_a_secret(proxy, origin):
    proxy.ctl("ask-host", "a.test")
    proxy.ctl("secret", "set", "KEY", "--host", "a.test", "--from-command", "echo hush-hush-hush")
    headers = {"Authorization": proxy.env()["KEY"]}
    held = proxy.open("https://a.test", "h1").start("GET", "/", headers, more=False)
    [entry] = wait_for(lambda: proxy.ctl_json("pending"), "the request to be held")
    restart(proxy)
    proxy.ctl("approve", entry["id"])
    assert held.response().status == 200
    assert origin.requests[0].headers["authorization"] == "hush-hush-hush"


def test_a_request_of_the_old_daemon_is_captured(proxy, a_test_is_allowed, finish):
    proxy.ctl("capture", "on")
    download = proxy.stream("https://a.test/halves")
    restart(proxy)
    finish.set()
    assert len(download.body) == 2 * HALF
    seq = proxy.record("request")["seq"]
    wait_until_alone(proxy)
    assert "captured" in proxy.ctl_json("log", "show", seq)


def test_a_client_that_keeps_its_connection_is_moved_without_an_error(proxy, a_test_is_allowed):
    with proxy.open("https://a.test", "h1") as busy, proxy.open("https://a.test", "h1") as idle:
        assert busy.get("/").status == idle.get("/").status == 200
        old = restart(proxy)
        try:
            assert busy.post("/", "sent once").headers["connection"] == "close"
        except ConnectionError:  # only if this process stalled, and it was idle too
            assert not proxy.records("request", method="POST")
        wait_for(lambda: not is_alive(old), "the old proxy process to end")


def test_the_old_daemon_ends_in_its_time(proxy, a_test_is_allowed):
    stream = proxy.stream("https://a.test/events")
    proxy.write_settings({"timeouts": {"drain": "1s"}})
    old = restart(proxy)
    assert stream.was_aborted()
    assert proxy.record("request", path="/events")["reason"] == "shutting_down"
    assert str(old.pid) in proxy.record("daemon", kind="drained")["detail"]


HANGING_DAEMON = """#!/usr/bin/python3 -IS
import os, struct, time
hello = b'{"op": "hello", "version": 1}'
os.write(int(os.environ["EGRESSD_PREDECESSOR"]), struct.pack("!4I", 1, len(hello), 0, 0) + hello)
time.sleep(60)
"""


def test_a_daemon_that_cannot_start_leaves_the_old_one_serving(egress, origin, scratch):
    link, real = scratch / "egressd", shutil.which("egressd")
    link.symlink_to(real)
    egress.ctl("allow-host", "a.test")
    egress.start(env={"PATH": f"{scratch}:{os.environ['PATH']}"})
    egress.sandbox("other")
    stream, pid = egress.stream("https://a.test/events"), egress.ctl_json("status")["pid"]

    def fails(cause):
        error = egress.ctl("restart", status=1).stderr
        assert cause in error and "the old daemon goes on" in error
        assert egress.get("https://a.test/").status == 200
        assert egress.ctl_json("status")["pid"] == pid

    link.unlink()
    fails("No such file")
    link.symlink_to(shutil.which("false"))
    fails("ended as it started")
    link.unlink()
    link.write_text(HANGING_DAEMON)
    link.chmod(0o755)
    fails("not ready within")
    link.unlink()
    link.symlink_to(real)
    with socket.create_server(("127.0.0.1", 3999)):
        for settings, cause in (({"wrokers": 1}, "wrokers"), ({"dns": "127.0.0.1:3999"}, "in use")):
            egress.write_settings(settings)
            fails(cause)
    egress.write_settings({})
    for name in ("sandboxes/default/policy.json", "sandboxes/other/policy.json", "alerts.json"):
        path = egress.state / name
        before = path.read_bytes() if path.exists() else None
        path.write_text("{")
        fails(name)
        path.unlink() if before is None else path.write_bytes(before)

    assert not egress.records("request", path="/events") and stream.next_event() == "tick"
    restart(egress)
    assert egress.ctl_json("status")["pid"] != pid and egress.ctl_json("log", "verify")["ok"]
    egress.ctl("sandbox", "pause", "default")
    assert stream.was_aborted()


def test_new_settings_apply_and_chosen_ports_stay(egress, origin):
    settings = {"listen": ["127.0.0.1:0", "127.0.0.1:3201"], "metrics": "127.0.0.1:0", "log": "-"}
    egress.ctl("allow-host", "a.test")
    egress.start(settings=settings, stdout=subprocess.PIPE)
    output, before = egress.process.stdout, egress.ctl_json("status")
    stream = egress.client(3201).stream("http://a.test/events")
    egress.write_settings({**settings, "listen": ["127.0.0.1:0", "127.0.0.1:3202"]})
    restart(egress)
    after = egress.ctl_json("status")
    assert after["listeners"][0] == before["listeners"][0]
    assert run("curl", "-s", f"http://{before['metrics']}/healthz").stdout == "ok\n"
    assert egress.client(3202).get("http://a.test/").status == 200
    with pytest.raises(ConnectionRefusedError):  # though the old daemon still has that socket
        socket.create_connection(("127.0.0.1", 3201))
    assert stream.next_event() == "tick"
    Wire.close_all()
    egress.stop()
    records = [json.loads(line) for line in output]
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert any(record["event"] == "request" for record in records)


def test_what_is_in_force_though_its_file_is_at_fault_stays(proxy, origin):
    other = proxy.sandbox("other")
    proxy.ctl("-s", "other", "allow-host", "a.test")
    (proxy.state / "sandboxes/other/policy.json").write_text("{")
    proxy.ctl("reload", status=1)
    restart(proxy)
    assert other.get("http://a.test/").status == 200 and other.get("http://b.test/").status == 403
    assert "old policy stays" in proxy.ctl_json("status")["faults"][0]


def test_held_requests_are_decided_afterwards(proxy, origin):
    proxy.ctl("ask-host", "a.test")
    held = []
    for count in (1, 2):
        held.append(proxy.open("https://a.test", "h1").start("GET", f"/{count}", more=False))
        wait_for(lambda: len(proxy.ctl_json("pending")) == count, "the request to be held")
        restart(proxy)
    ids = {entry["url"][-1]: entry["id"] for entry in proxy.ctl_json("pending")}
    proxy.ctl("approve", ids["1"])
    proxy.ctl("deny", ids["2"])
    assert [stream.response().status for stream in held] == [200, 403]
    assert [request.path for request in origin.requests] == ["/1"]
    assert "pending" in proxy.ctl("approve", ids["1"], status=1).stderr


RUN = """
import socket, subprocess, sys, threading
def echo(connection):
    for line in connection.makefile("rb"):
        connection.sendall(line)
def serve(server):
    while True:
        threading.Thread(target=echo, args=server.accept()[:1], daemon=True).start()
server = socket.create_server(("127.0.0.1", 7000))
threading.Thread(target=serve, args=[server], daemon=True).start()
print("ready", flush=True)
for line in sys.stdin:
    subprocess.run(line, shell=True, stdin=subprocess.DEVNULL)
"""


@pytest.mark.parametrize("on_demand", [False, True])
def test_a_run_carries_on(egress, origin, finish, on_demand):
    jail = Jail(egress) if on_demand else Jail(egress).start()
    egress.children_may_die = True
    jail.write("run.py", RUN)
    process = jail.spawn("exec /usr/bin/python3 -IS run.py", env={"KEY": "hush-hush-hush"}, flags=[
        "-q", "--json", "--allow-host", "*.test", "--block-host", "evil.test",
        "--secret", "KEY=a.test", "--publish", "7100:7000"])

    def ask(command):
        print(command, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    def echoes(connection):
        connection.sendall(b"hi\n")
        return connection.recv(3) == b"hi\n"

    fetch = "curl -s -o /dev/null -w '%{http_code} %{size_download}\\n' "
    assert ask(fetch + "https://evil.test/").startswith("403")
    address = ask("getent ahostsv4 b.test | head -1")
    print(fetch + "https://a.test/halves &", file=process.stdin, flush=True)
    wait_for(lambda: origin.requests, "the download to begin")
    with socket.create_connection(("127.0.0.1", 7100), PATIENCE) as visitor:
        assert echoes(visitor)
        jail.ctl("restart")
        jail.ctl("restart")
        assert echoes(visitor)
    with socket.create_connection(("127.0.0.1", 7100), PATIENCE) as visitor:
        assert echoes(visitor)
    assert ask(fetch + '-H "Authorization: $KEY" https://a.test/').startswith("200")
    assert origin.requests[-1].headers["authorization"] == "hush-hush-hush"
    assert ask("getent ahostsv4 c.test | head -1").split()[0] != address.split()[0]
    assert ask("getent ahostsv4 b.test | head -1") == address
    finish.set()
    assert process.stdout.readline() == f"200 {2 * HALF}\n"

    output = process.communicate("", PATIENCE)[1]
    summary = json.loads(output.splitlines()[-1])
    assert "daemon" not in output
    assert [item["destination"] for item in summary["blocked"]] == ["evil.test"]
    assert summary["download"] >= 2 * HALF
    wait_for(lambda: not list((egress.state / "sandboxes").glob("run-*")), "its sandbox to go")
    if on_demand:
        egress.record("daemon", kind="stop")


def test_a_service_manager_sees_one_process_throughout(egress, origin):
    egress.ctl("allow-host", "a.test")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0manager")
        manager.settimeout(PATIENCE)
        manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)

        def news():
            text, [(_, _, credentials)], _, _ = manager.recvmsg(99, 99)
            assert int.from_bytes(credentials[:4], "little") == egress.pid
            return text.split()[0]

        egress.start(env={"NOTIFY_SOCKET": "@manager"}, settings={"timeouts": {"shutdown": "1s"}})
        stream = egress.stream("https://a.test/events")
        restart(egress)
        restart(egress)
        assert [news() for _ in range(3)] == [b"READY=1"] * 3
        egress.signal(signal.SIGHUP)
        assert [news(), news()] == [b"RELOADING=1", b"READY=1"]
        family = psutil.Process(egress.pid).children(True)
        egress.signal(signal.SIGTERM)
        assert news() == b"STOPPING=1" and egress.wait() == 0
    assert stream.was_aborted() and egress.record("request", path="/events")
    wait_for(lambda: not any(map(is_alive, family)), "every process to end")
    assert egress.records()[-1]["kind"] == "stop"


@pytest.mark.parametrize("victim", ["first", "serving"])
def test_killing_either_daemon_ends_both(proxy, victim):
    restart(proxy)
    serving = psutil.Process(proxy.ctl_json("status")["pid"])
    os.kill(proxy.pid if victim == "first" else serving.pid, signal.SIGKILL)
    assert proxy.wait() == (-signal.SIGKILL if victim == "first" else 1)
    wait_for(lambda: not is_alive(serving), "the serving daemon to end")
    assert "no daemon is running" in proxy.ctl("restart", status=1).stderr


def test_a_daemon_that_has_given_up_root_keeps_its_low_port(egress, origin, other_user):
    egress.start("--user", other_user, "--listen", "127.0.0.1:81")
    egress.ctl("allow-host", "a.test")
    restart(egress)
    assert egress.client(81).get("http://a.test/").status == 200
    assert "seccomp" in egress.ctl_json("status")["confinement"]["supervisor"]


def test_the_first_release_is_told_apart(egress, first_release):
    with first_release():
        egress.start()
    assert "stop and start egressd" in egress.ctl("restart", status=1).stderr
