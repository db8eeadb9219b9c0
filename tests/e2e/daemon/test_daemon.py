"""egressd as a service: starting, reloading, stopping, and outliving its own processes."""

import json
import os
import select
import signal
import socket
import struct
import threading
from pathlib import Path

import psutil
import pytest

from harness import PATIENCE, PUBLIC_V4, RESOLVER, client_hello, in_parallel, run, wait_for
from harness.proxy import is_alive

URL = "https://a.test/"


def policy_for(host):
    return json.dumps({"version": 1, "rules": [{"action": "allow", "host": host}]})


def failed_start(egress, *flags, status=1):
    stderr = run(*egress.command(*flags), status=status).stderr
    assert "egressd: ready" not in stderr
    return stderr


def refuses_connections(client):
    try:
        client.raw().close()
    except ConnectionError:
        return True
    return False


class Control(socket.socket):
    def __init__(self, state):
        super().__init__(socket.AF_UNIX)
        self.settimeout(PATIENCE)
        self.connect(str(state / "control.sock"))

    def call(self, fds=(), **request):
        text = json.dumps(request).encode()
        socket.send_fds(self, [struct.pack("!4I", 1, len(text), 0, len(fds)) + text], fds)
        with self.makefile("rb") as reply:
            return json.loads(reply.read(struct.unpack("!4I", reply.read(16))[1]))


def test_help_and_version_touch_no_state(egress):
    assert "--upstream-proxy URL" in run("egressd", "--help").stdout
    assert run("egressd", "--version").stdout.startswith("egressd 0.")
    assert "'--port' is not an option" in failed_start(egress, "--port", "1", status=2)
    assert not egress.state.exists()


def test_a_start_that_cannot_succeed_says_why(egress):
    with socket.create_server(("127.0.0.1", 3128)):
        assert "127.0.0.1:3128: Address already in use" in failed_start(egress)
    assert "missing.pem" in failed_start(egress, "--upstream-ca", "missing.pem")
    assert "missing.json" in failed_start(egress, "--policy-file", "missing.json")
    assert "no user missing" in failed_start(egress, "--user", "missing")

    policy = egress.state / "sandboxes/default/policy.json"
    policy.write_text('{"version": 1,\n"rules": oops}')
    assert "policy.json: line 2" in failed_start(egress)
    policy.unlink()

    egress.ctl("ca", "cert")
    key = next(egress.state.glob("ca/key-*.pem"))
    saved = key.read_bytes()
    key.write_text("not a key")
    assert key.name in failed_start(egress)
    key.write_bytes(saved)

    egress.start()
    assert "already running" in failed_start(egress, "--listen", "127.0.0.1:3129")
    status = egress.ctl_json("status")
    assert (status["pid"], status["resolvers"]) == (egress.pid, [f"{RESOLVER}:53"])


def test_a_state_path_may_be_longer_than_a_socket_address(egress, origin):
    egress.state = egress.folder / ("long" * 40) / "state"
    assert egress.ctl("status", "--json", status=1).json()["running"] is False
    egress.start("--listen", "[::1]:0")
    address = egress.ctl_json("status")["listeners"][0]["address"]
    assert f"egressd: ready, proxy on {address}" in egress.stderr
    assert egress.ctl("allow-host", "a.test").stderr == ""
    assert egress.run("curl", "-sS", URL).stdout == "hello from a.test\n"


def test_a_bad_policy_leaves_the_old_one_even_for_a_new_proxy_process(proxy, origin):
    proxy.children_may_die = True
    proxy.ctl("allow-host", "a.test")
    policy = proxy.state / "sandboxes/default/policy.json"
    policy.write_text(policy_for("b.test").replace("host", "hots"))
    error = proxy.ctl("reload", status=1).stderr
    assert "policy.json: line 1" in error and "old policy stays" in error
    proxy.child("proxy").kill()
    proxy.record("daemon", kind="recovery")
    assert proxy.get(URL).status == 200
    policy.write_text(policy_for("b.test"))
    proxy.signal(signal.SIGHUP)
    proxy.record("daemon", kind="reload")
    assert proxy.get(URL).reason == "not_allowed"
    assert proxy.ctl_json("status")["faults"] == []


def test_a_policy_larger_than_a_socket_buffer_arrives_whole(proxy, origin):
    rules = [{"action": "allow", "host": f"host-{n}.test"} for n in range(12000)]
    (proxy.state / "sandboxes/default/policy.json").write_text(
        json.dumps({"version": 1, "rules": rules}))
    proxy.ctl("reload")
    assert proxy.get("http://host-11999.test/").status == 200
    assert proxy.get("http://host-12000.test/").reason == "not_allowed"


def test_pause_holds_while_the_proxy_process_is_out_of_descriptors(egress, origin):
    egress.start().ctl("allow-host", "a.test")
    stream = egress.stream(URL + "events")
    with egress.without_descriptors():
        egress.ctl("sandbox", "pause", "default")
        assert stream.was_aborted()
    egress.ctl("sandbox", "resume", "default")
    wait_for(lambda: egress.get(URL).status == 200, "the proxy to recover")


def test_a_policy_file_is_followed_through_a_symlink_swap(egress, origin):
    for folder, host in (("one", "a.test"), ("two", "b.test")):
        Path(folder).mkdir()
        Path(folder, "policy.json").write_text(policy_for(host))
    Path("..data").symlink_to("one")
    Path("policy.json").symlink_to("..data/policy.json")
    egress.start("--policy-file", "policy.json")
    assert "policy.json" in egress.ctl("block-host", "a.test", status=1).stderr
    egress.ctl("check", "a.test")
    stream = egress.stream(URL + "events")
    Path("..next").symlink_to("two")
    os.replace("..next", "..data")
    assert stream.was_aborted()
    assert egress.get("https://b.test/").status == 200


def test_a_rule_that_expires_after_a_reload_cuts_its_flows(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    brief, lasting = proxy.stream(URL + "events"), proxy.stream("https://b.test/events")
    proxy.ctl("allow-host", "a.test", "--for", "1s")
    proxy.ctl("reload")
    assert brief.was_aborted()
    assert lasting.next_event() == "tick"


def test_changes_to_the_resolvers_files_are_noticed(egress, origin, resolver):
    files = {path: path.read_text() for path in (Path("/etc/resolv.conf"), Path("/etc/hosts"))}
    assert all(run("findmnt", "-no", "FSTYPE", path.resolve()).stdout.split()[-1] == "tmpfs"
               for path in files), "these must be the harness's own copies"
    try:
        Path("/etc/resolv.conf").write_text("nameserver 127.0.0.54\n")
        egress.start(bare=True, settings={"timeouts": {"dns": "1s"}})
        egress.ctl("allow-host", "*.test")
        assert egress.get("http://a.test/").reason == "dns_failed"
        Path("/etc/hosts").write_text(f"{PUBLIC_V4} listed.test\n")
        egress.ctl("reload")
        assert egress.get("http://listed.test/").status == 200 and resolver.saw_nothing()
        Path("/etc/resolv.conf").write_text(f"nameserver {RESOLVER}\n")
        wait_for(lambda: egress.get("http://b.test/").status == 200, "the new name server")
    finally:
        for path, text in files.items():
            path.write_text(text)


def test_a_resolv_conf_that_is_replaced_by_a_new_file_is_followed(egress, origin, scratch):
    (scratch / "etc").mkdir()
    Path("etc/resolv.conf").write_text("nameserver 127.0.0.54\n")
    script = 'mount --bind etc /etc && exec "$@"'
    egress.start(bare=True, wrapper=("unshare", "--mount", "sh", "-c", script, "sh"))
    egress.ctl("allow-host", "a.test")
    assert "seccomp" in egress.ctl_json("status")["confinement"]["supervisor"]
    assert egress.get("http://a.test/").reason == "dns_failed"
    Path("etc/next").write_text(f"nameserver {RESOLVER}\n")
    os.replace("etc/next", "etc/resolv.conf")
    wait_for(lambda: egress.get("http://a.test/").status == 200, "the new name server")


def test_an_address_that_the_machine_gains_is_refused(proxy, origin, resolver):
    resolver.set("a.test", "203.0.113.77")
    proxy.ctl("allow-host", "a.test")
    assert proxy.get("http://a.test/").status == 200
    run("ip", "address", "add", "203.0.113.77/32", "dev", "lo")
    try:
        wait_for(lambda: proxy.get("http://a.test/").reason == "private_address", "the refusal")
    finally:
        run("ip", "address", "del", "203.0.113.77/32", "dev", "lo")
    wait_for(lambda: proxy.get("http://a.test/").status == 200, "the address to be let go")


def test_a_new_ca_gets_a_new_signer_and_a_reload_does_not(proxy, origin):
    proxy.children_may_die = True
    proxy.ctl("allow-host", "a.test")
    stream, first = proxy.stream(URL + "events"), proxy.child("signer")
    proxy.ctl("reload")
    assert proxy.child("signer") == first
    proxy.ctl("ca", "rotate")
    assert proxy.get(URL, trusted=[proxy.ca_path()]).status == 200
    assert stream.next_event() == "tick"
    wait_for(lambda: not is_alive(first), "the old signer to end")
    assert "seccomp" in proxy.ctl_json("status")["confinement"]["signer"]

    ca = proxy.state / "ca/ca.json"
    saved = ca.read_bytes()
    ca.write_text("{")
    assert "ca.json" in proxy.ctl("reload", status=1).stderr
    assert proxy.get("https://new.test/").reason == "not_allowed"  # the last signer still signs
    ca.write_bytes(saved)
    proxy.ctl("reload")


def test_a_signer_that_dies_is_replaced(proxy, origin):
    proxy.children_may_die = True
    proxy.ctl("allow-host", "a.test", "b.test")
    stream = proxy.stream(URL + "events")
    proxy.child("signer").kill()
    assert "signer" in proxy.record("daemon", kind="crash")["detail"]
    assert proxy.get("https://b.test/").status == 200
    assert stream.next_event() == "tick"


@pytest.mark.egressd("--workers", "1")  # each worker has leaves of its own
def test_a_signer_that_hangs_holds_up_only_new_names(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    assert proxy.get(URL).status == 200
    signer = proxy.child("signer")
    signer.suspend()
    try:
        wait_for(lambda: signer.status() == psutil.STATUS_STOPPED, "the signer to stop")
        waiting = proxy.tunnel("b.test").send(client_hello("b.test"))
        assert proxy.get(URL).status == 200
        assert not select.select([waiting.socket], [], [], 0)[0]
    finally:
        signer.resume()
    assert waiting.read(1) == b"\x16"  # a handshake record


def test_the_death_of_the_proxy_process_aborts_its_flows_on_the_record(proxy, origin):
    proxy.children_may_die = True
    proxy.ctl("allow-host", "a.test")
    streams = [proxy.stream(URL + "events", front=front) for front in ("h1", "h2")]
    proxy.child("proxy").kill()
    assert all(stream.was_aborted() for stream in streams)
    assert "proxy" in proxy.record("daemon", kind="crash")["detail"]
    assert proxy.get(URL).status == 200
    assert len(proxy.records("connect", host="a.test")) == 3
    proxy.ctl("log", "verify")


@pytest.fixture
def small_state(scratch):
    (scratch / "state").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", scratch / "state")
    yield
    run("umount", "--lazy", scratch / "state")


def test_a_full_state_directory_refuses_changes_and_keeps_the_budget(small_state, egress, origin):
    egress.ctl("allow-host", "a.test")
    egress.start("--log", "elsewhere.jsonl").ctl("limit", "--host", "a.test", "--requests", 2)
    egress.ca_path()
    with pytest.raises(OSError, match="No space"):
        (egress.state / "ballast").write_bytes(bytes(4 << 20))
    for change in ("allow-host", "b.test"), ("sandbox", "create", "box"), ("ca", "rotate"):
        assert "No space left" in egress.ctl(*change, status=1).stderr
    assert [egress.get(url).reason for url in (URL, URL, URL, "https://b.test/")] == [
        None, None, "budget_exhausted", "not_allowed"]
    (egress.state / "ballast").unlink()
    egress.ctl("allow-host", "b.test")
    assert egress.sandbox("box", "--extends", "default").get("https://b.test/").status == 200


def test_a_proxy_process_that_keeps_dying_loses_no_change_and_no_usage(proxy, origin):
    proxy.children_may_die = True
    box = proxy.sandbox("box", "--extends", "default")
    for turn in range(3):
        proxy.child("proxy").kill()
        proxy.ctl("allow-host", f"{turn}.test")
        assert box.get(f"https://{turn}.test/").status == 200
    assert box.get(URL).reason == "not_allowed"
    assert proxy.ctl_json("usage")["requests"] == 3
    assert proxy.ctl_json("status")["restarts"]["proxy"] == 3


def test_the_children_die_with_the_supervisor_and_its_runs_are_swept(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    stream, children = proxy.stream(URL + "events"), proxy.children()
    with Control(proxy.state) as control:
        folder = proxy.state / "sandboxes" / control.call(op="attach")["name"]
        proxy.signal(signal.SIGKILL)
        proxy.wait()
    assert stream.was_aborted()
    assert folder.exists() and len(proxy.ctl_json("sandbox", "ls")) == 1
    proxy.start()
    wait_for(lambda: not any(map(is_alive, children)), "the old children to end")
    assert not folder.exists()
    assert proxy.get(URL).status == 200
    proxy.ctl("log", "verify")


def test_sigterm_lets_a_request_finish_and_refuses_new_ones(egress, origin):
    go_on = threading.Event()

    @origin.route("/slow")
    def slow(request, reply):
        reply.send_response(200, {})
        reply.send("begun, ")
        go_on.wait(PATIENCE)
        reply.send("finished")
        reply.end()

    egress.start(settings={"timeouts": {"shutdown": "1m"}}).ctl("allow-host", "a.test")
    response = egress.stream(URL + "slow")
    os.killpg(egress.pid, signal.SIGTERM)  # as a service manager sends it
    wait_for(lambda: refuses_connections(egress), "the port to close")
    go_on.set()
    assert response.text == "begun, finished"
    assert egress.wait() == 0
    assert egress.records()[-1]["kind"] == "stop" and egress.records("request", path="/slow")
    assert not (egress.state / "control.sock").exists()


@pytest.mark.egressd(settings={"timeouts": {"shutdown": "100ms"}})
def test_sigterm_does_not_wait_for_an_endless_stream(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    stream = proxy.stream(URL + "events")
    proxy.stop()
    assert stream.was_aborted() and not proxy.records("daemon", kind="crash")


def test_the_service_manager_hears_of_each_phase(egress):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0manager")
        manager.settimeout(PATIENCE)
        egress.start(env={"NOTIFY_SOCKET": "@manager"})
        assert manager.recv(99) == b"READY=1"
        egress.signal(signal.SIGHUP)
        assert manager.recv(99).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
        assert manager.recv(99) == b"READY=1"
        egress.stop()
        assert manager.recv(99) == b"STOPPING=1"


def test_an_attached_sandbox_lasts_as_long_as_its_connection(proxy, origin):
    with Control(proxy.state) as control:
        assert "no request" in control.call(op="dance")["error"]
        assert "not a sandbox name" in control.call(op="attach", name="../x")["error"]
        assert "missing" in control.call(op="attach", extends="nobody")["error"]
        assert "with its kind" in control.call(op="attach", listeners=["proxy"])["error"]
        with socket.create_server(("127.0.0.1", 3200)) as listener:
            assert control.call([listener.fileno()], op="attach", name="job", extends="default",
                                listeners=["proxy"], policy=json.loads(policy_for("a.test"))
                                ) == {"name": "job", "on_demand": False}
        proxy.ctl("reload")
        assert "ends with its run" in proxy.ctl("sandbox", "rm", "job", status=1).stderr
        stream = proxy.client(3200).stream(URL + "events")
        assert stream.next_event() == "tick"
    assert stream.was_aborted()
    wait_for(lambda: refuses_connections(proxy.client(3200)), "its port to close")
    wait_for(lambda: not (proxy.state / "sandboxes/job").exists(), "its folder to go")

    with Control(proxy.state) as control:
        control.sendall(b"GET / HTTP/1.0\r\n")
        assert control.recv(1) == b""
    assert proxy.ctl_json("status")["sandboxes"] == 1


@pytest.mark.concurrency
def test_concurrent_runs_share_a_daemon_that_ends_after_the_last(egress):
    def runs_twice(_):
        return [egress.ctl("run", "-q", "--", "echo", "ran").stdout for _ in range(2)]

    assert in_parallel(runs_twice, range(4)) == [["ran\n"] * 2] * 4
    wait_for(lambda: egress.records()[-1].get("kind") == "stop", "the daemon to end")
    kinds = [record["kind"] for record in egress.records("daemon")]
    assert kinds == ["start", "stop"] * (len(kinds) // 2)
    assert (egress.state / "on-demand.txt").read_text() == ""
    assert os.listdir(egress.state / "sandboxes") == ["default"]
    egress.write_settings({"workers": 0})
    assert '"workers"' in egress.ctl("run", "--", "true", status=125).stderr
