"""The daemon's processes as the kernel sees them. The unit test test_confine.c tries each call."""

import os
import shutil
import socket
from pathlib import Path

import psutil
import pytest

from harness import RESOLVER, run

URL = "https://a.test/"


def kernel_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def test_every_thread_of_every_process_is_confined(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    assert proxy.get(URL).status == 200
    status = proxy.ctl_json("status")
    for role, pid in status["pids"].items():
        assert {"no-capabilities", "no-new-privs", "no-core-dumps", "seccomp"} <= set(
            status["confinement"][role])
        assert psutil.Process(pid).rlimit(psutil.RLIMIT_CORE) == (0, 0)
        for thread in psutil.Process(pid).threads():
            seen = kernel_status(thread.id)
            assert (seen["Seccomp"], seen["NoNewPrivs"]) == ("2", "1")
            assert {int(seen[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert "seccomp" in proxy.ctl("status").stdout


@pytest.mark.egressd(settings={"confine": False})
def test_status_shows_when_confinement_is_off(proxy):
    assert proxy.ctl_json("status")["confinement"]["proxy"] == []
    assert kernel_status(proxy.child("proxy").pid)["CapEff"] == kernel_status("self")["CapEff"]
    assert "not confined" in proxy.ctl("status").stdout


def test_the_children_hold_nothing_of_the_supervisors(egress):
    with open("audit.jsonl", "w") as output:
        egress.start("--log", "-", stdout=output)
    for role, files in (("signer", set()), ("proxy", {"daemon.lock", "usage"})):
        child = egress.child(role)
        held = {os.readlink(link) for link in Path(f"/proc/{child.pid}/fd").iterdir()}
        assert {Path(path).name for path in held
                if path.startswith("/")} <= files | {"null", egress.stderr_path.name}
        assert not any(found.laddr for found in child.connections("unix"))
    assert egress.child("signer").connections("inet") == []


def test_roots_in_a_hashed_folder_serve_a_process_that_opens_no_file(egress, origin, authority):
    Path("roots").mkdir()
    options = {"bare": True, "env": {"SSL_CERT_DIR": "/nonexistent:roots"}}
    egress.start("--resolver", RESOLVER, **options).ctl("allow-host", "*.test")
    assert egress.get(URL).reason == "origin_certificate" and not origin.requests
    shutil.copy(authority.path, "roots/root.pem")
    run("openssl", "rehash", "roots")
    egress.restart()
    assert egress.get(URL).status == egress.get("https://b.test/").status == 200
    assert egress.get("https://self-signed.test/").reason == "origin_certificate"


def test_a_root_is_found_in_the_midst_of_a_bundle(egress, origin, authority):
    others = egress.ctl("ca", "bundle").stdout
    options = {"bare": True, "env": {"SSL_CERT_DIR": "/nonexistent", "SSL_CERT_FILE": "roots.pem"}}
    Path("roots.pem").write_text(others)
    egress.start("--resolver", RESOLVER, **options).ctl("allow-host", "*.test")
    assert egress.get(URL).reason == "origin_certificate" and not origin.requests
    Path("roots.pem").write_text(f"{others}# ours\n{authority.path.read_text()}{others}")
    egress.restart()
    assert egress.get(URL).status == 200
    assert egress.get("https://self-signed.test/").reason == "origin_certificate"


def test_user_takes_over_after_a_low_port_is_open(egress, origin, other_user):
    egress.ctl("allow-host", "a.test")
    egress.start("--user", other_user, "--listen", "127.0.0.1:81")
    for pid in egress.ctl_json("status")["pids"].values():
        assert set(psutil.Process(pid).uids()) == set(psutil.Process(pid).gids()) == {other_user}
        assert Path(f"/proc/{pid}/environ").stat().st_uid == 0  # as for any that is not dumpable
    egress.sandbox("box")
    egress.ctl("allow-host", "b.test", user=other_user)
    assert egress.client(81).get("https://b.test/").status == 200
    assert {path.lstat().st_uid for path in egress.state.rglob("*")} == {other_user}
    egress.restart("--listen", "127.0.0.1:81")
    assert psutil.Process(egress.pid).uids().real == other_user


def test_user_is_not_given_a_folder_that_holds_other_things(egress, other_user):
    (egress.state / "bin").mkdir(parents=True)
    assert "not a state directory" in run(*egress.command("--user", other_user), status=1).stderr
    assert egress.state.stat().st_uid == 0


def test_the_control_socket_refuses_another_user_whatever_the_modes(proxy, other_user):
    path = proxy.state / "control.sock"
    proxy.state.chmod(0o755)
    path.chmod(0o777)
    assert "only root and" in proxy.ctl("status", user=other_user, status=1).stderr
    with socket.socket(socket.AF_UNIX) as idle:
        idle.connect(str(path))
        assert proxy.ctl_json("status")["running"]


def failing(call, error):
    """A wrapper under which that system call fails, in every process of the daemon."""
    return ("strace", "--follow-forks", "--daemonize", "--output=/dev/null", f"--trace={call}",
            f"--inject={call}:error={error}")


NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}  # it cannot run in a traced process


@pytest.mark.parametrize("call, error, layer", [
    ("capset", "EPERM", "no-capabilities"), ("seccomp", "ENOMEM:when=2+", "seccomp"),
    ("landlock_create_ruleset", "EPERM", "landlock"),
    ("landlock_restrict_self", "E2BIG", "landlock"),
])
def test_a_layer_that_fails_stops_the_start(egress, call, error, layer):
    done = run(*failing(call, error), *egress.command(), status=1, env=NO_LEAK_CHECK)
    assert f"cannot confine egressd with {layer}" in done.stderr and "ready" not in done.stderr
    egress.start(wrapper=failing(call, error), settings={"confine": False}, env=NO_LEAK_CHECK)


def test_a_layer_that_the_kernel_lacks_is_left_out(egress):
    egress.start(wrapper=failing("landlock_create_ruleset", "ENOSYS"), env=NO_LEAK_CHECK)
    layers = egress.ctl_json("status")["confinement"]["proxy"]
    assert "seccomp" in layers and "landlock" not in layers
