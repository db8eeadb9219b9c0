"""What a command under `egressctl run` can and cannot reach through the file system."""

import contextlib
import ctypes
import os
import shlex
import shutil
import socket
from pathlib import Path

import psutil
import pytest

from harness import PATIENCE, RESOLVER, run
from harness.jail import PYTHON, USER, Jail, Replaced, succeeding
from harness.server import Service

CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
LANDLOCK_ABI = ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1)

# With --allow-mounts, sockets are closed as on a kernel without Landlock's help.
either_way = pytest.mark.parametrize("mode", [(), ("--allow-mounts",),
                                              ("--allow-mounts", "--host-files")])
either_view = pytest.mark.parametrize("view", [(), ("--host-files",)], ids=["workspace", "host"])


@pytest.fixture
def listen():
    """listen(path) makes a socket of the host that anyone may use."""
    with contextlib.ExitStack() as stack:
        def start(path):
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            server.bind(str(path))
            stack.callback(Path(path).unlink, missing_ok=True)
            os.chmod(path, 0o777)
            server.listen()
            server.setblocking(False)
            return server

        yield start


class NameCache(Service):
    """In nscd's place, it notes each question and hangs up."""

    def __init__(self, listener):
        self.heard = b""
        super().__init__([listener])

    def take(self, listener):
        with listener.accept()[0] as client:
            self.heard += client.recv(1024)


def was_reached(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@either_way
def test_the_state_directory_is_out_of_reach(jail, mode):
    attempts = ["grep -r 'PRIVATE KEY' state", "ls state/ca", "touch state/new",
                f"{shlex.join([*PYTHON, CONNECT])} state/control.sock",
                "egressctl allow-host evil.test", "mv state moved && mv moved state",
                f"cat /proc/{jail.daemon.pid}/status", f"kill -0 {jail.daemon.pid}"]
    assert succeeding(jail.run, *attempts, "ls /proc/1/fd/0", "ls /proc/1/cwd/state/ca",
                      "unshare -rm umount -l state", flags=mode) == []
    assert "evil.test" not in jail.ctl("rules").stdout
    assert succeeding(jail.outside, *attempts) == attempts


def test_no_folder_or_link_that_leads_to_the_state_can_be_replaced(egress):
    jail = Jail(egress)
    jail.outside("sh", "-c", "mkdir -p real/deep/state top && ln -s ../real/deep top/link")
    env = {"EGRESS_STATE": str(jail.folder / "top/link/state")}
    attempts = [f"mv {path} moved && mv moved {path}"
                for path in ("top", "top/link", "real", "real/deep", "real/deep/state")]
    assert succeeding(jail.run, *attempts, "unshare -rm true", env=env) == []
    assert succeeding(jail.outside, *attempts) == attempts
    # They are still one file system with their neighbours.
    jail.sh("touch file && ln file real/deep/link && ln file top/", env=env)


def test_the_users_other_state_directories_are_hidden(jail):
    files = [jail.write(name, "key")
             for name in (jail.home / ".local/state/egress/key", "xdg/egress/key")]
    attempts = [f"cat {file}" for file in files]
    for flags in ["--host-files"], ["--read-only", jail.home]:
        assert succeeding(jail.run, *attempts, flags=flags,
                          env={"XDG_STATE_HOME": str(jail.folder / "xdg")}) == []
    assert succeeding(jail.outside, *attempts) == attempts


def test_a_second_mount_of_the_state_directory_is_hidden_too(jail):
    jail.outside("mkdir", "outer", "inner", "the view")
    attempts = ["ls 'the view'/outer/ca/*", "ls inner/*"]
    with Replaced(jail.folder, "the view"), Replaced("state", "the view/outer"), \
            Replaced("state/ca", "inner"):
        attempts.append("ls 'the view'/state/ca/*")
        assert succeeding(jail.run, *attempts) == []
        assert succeeding(jail.outside, *attempts) == attempts


def test_signals_stay_inside(jail):
    neighbour = jail.daemon.spawn(*jail.become, "cat")
    jail.sh("trap '' TERM; kill -TERM 0; kill -TERM -1; kill -KILL 1; exit 5", status=5)
    assert neighbour.communicate("alive", PATIENCE)[0] == "alive"
    assert jail.ctl("status", "--json").json()["pids"]["supervisor"] == jail.daemon.pid


def test_the_command_has_no_privileges(jail):
    lines = jail.run("cat", "/proc/self/status").stdout.splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    assert {status[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Uid"].split()[0]) == ("1", str(USER))


@either_way
@pytest.mark.parametrize("path", ["/run/docker.sock", f"/run/user/{USER}/bus", "any where/agent"])
def test_a_host_socket_is_closed_until_it_is_allowed(jail, listen, mode, path):
    path = jail.folder / path
    server, other = listen(path), listen(path.with_name("other"))
    jail.run(*PYTHON, CONNECT, path, flags=mode, status=1)
    allowing = [*mode, "--allow-socket", path]
    jail.run(*PYTHON, CONNECT, path.with_name("other"), flags=allowing, status=1)
    assert not was_reached(server) and not was_reached(other)
    jail.run(*PYTHON, CONNECT, path, flags=allowing)
    assert was_reached(server)
    jail.outside(*PYTHON, CONNECT, path.with_name("other"))
    assert was_reached(other)


@either_way
def test_a_socket_made_after_the_start(jail, listen, mode):
    paths = ["/run/late", jail.home / "late", f"{jail.folder}-late", jail.folder / "late"]
    script = "; ".join(shlex.join([*PYTHON, CONNECT, str(path)]) for path in paths)
    process = jail.spawn(f"echo ready; read go; {script}", flags=mode)
    servers = list(map(listen, paths))
    process.communicate("\n", PATIENCE)
    by_landlock = not mode and LANDLOCK_ABI >= 9  # without it, as the threat model says:
    outside, inside = not by_landlock and "--host-files" in mode, not by_landlock
    assert list(map(was_reached, servers)) == [False, outside, outside, inside]
    jail.outside("sh", "-c", script)
    assert all(map(was_reached, servers))


def test_the_commands_own_sockets_work(jail):
    jail.python(f"""
import socket
for path in "own", "/run/user/{USER}/own":
    server = socket.socket(socket.AF_UNIX)
    server.bind(path)
    server.listen()
    socket.socket(socket.AF_UNIX).connect(path)
""")


def test_a_socket_can_be_allowed_inside_a_hidden_folder_but_not_the_state(jail, listen):
    jail.write("home/.ssh/key", "key")
    server = listen(jail.folder / "home/.ssh/agent")
    done = jail.sh(f"ls home/.ssh && {shlex.join([*PYTHON, CONNECT])} home/.ssh/agent",
                   flags=["--hide", "home/.ssh", "--allow-socket", "home/.ssh/agent"])
    assert done.stdout == "agent\n" and was_reached(server)
    refused = jail.run("true", flags=["--allow-socket", "state/control.sock"], status=125)
    assert "change its own rules" in refused.stderr


def test_lookups_work_behind_a_stub_resolver_and_none_goes_to_nscd(jail, listen, resolver):
    etc = jail.write("etc/nsswitch.conf", "hosts: dns\n").parent
    (etc / "resolv.conf").symlink_to("../run/stub/resolv.conf")
    stub = Path("/run/stub/resolv.conf")
    stub.parent.mkdir(exist_ok=True)
    stub.write_text(f"nameserver {RESOLVER}\nsearch corp.test\n")
    nscd = NameCache(listen("/run/nscd/socket"))
    with Replaced(etc, "/etc"), contextlib.closing(nscd):
        done = jail.sh("getent ahostsv4 a.test; cat /etc/resolv.conf",
                       flags=["--allow-host", "a.test"])
        assert done.stdout.startswith("198.1") and done.stdout.endswith("nameserver 127.0.0.1\n")
        assert b"a.test" not in nscd.heard and resolver.saw_nothing()
        jail.outside("getent", "ahostsv4", "a.test")
        assert b"a.test" in nscd.heard


@either_view
def test_programs_and_work_under_run_are_still_there(jail, view):
    jail.flags = view
    folder = Path(f"/run/user/{USER}/shell/bin")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy("/bin/echo", folder / "tool")
    assert jail.run("tool", "hi", env={"PATH": f"{folder}:{os.environ['PATH']}"}).stdout == "hi\n"
    assert jail.run("./tool", "hi", cwd=folder).stdout == "hi\n"
    jail.run(folder / "tool", status=127)


def test_hide(jail):
    jail.write("home/.ssh/key", "key")
    jail.write("notes/token", "key")
    jail.outside("ln", "-s", "home/.ssh", "link")
    attempts = ["grep key home/.ssh/key", "grep key notes/token", "touch home/.ssh/new",
                "echo > notes/token", "mv notes moved && mv moved notes", "rm link"]
    assert succeeding(jail.run, *attempts, flags=["--hide", "link", "--hide", "notes/token"]) == []
    assert succeeding(jail.run, *attempts) == attempts


def test_read_only(jail):
    jail.write("repo/.git/hooks/hook", "text")
    jail.write("profile", "text")
    flags = ["--read-only", "repo/.git/hooks", "--read-only", "profile"]
    attempts = ["echo >> profile", "touch repo/.git/hooks/new", "rm repo/.git/hooks/hook",
                "mv repo/.git moved && mv moved repo/.git", "ln profile other", "rm profile"]
    assert jail.sh("cat profile repo/.git/hooks/hook; touch repo/.git/HEAD",
                   flags=flags).stdout == "texttext"
    assert succeeding(jail.run, *attempts, flags=flags) == []
    assert succeeding(jail.run, *attempts, flags=["--host-files", "--read-only", "/"]) == []
    assert succeeding(jail.run, *attempts, flags=["--host-files"]) == attempts


def test_a_read_only_working_directory_is_read_only(jail):
    assert succeeding(jail.run, "touch file", "ls state/ca", "ls home",
                      flags=["--read-only", "."]) == ["ls home"]


@pytest.mark.parametrize("flags, complaint", [
    (["--hide", "misspelt"], "--hide misspelt: No such file"),
    (["--read-only", ""], "No such file"),
    (["--allow-socket", "home"], "not a socket"),
    (["--hide", "/"], "/ cannot be hidden"),
    (["--hide", ".."], "cannot enter the working directory"),
    (["--user", "root"], "only root can"),
    (["--user", "no-such-user"], "no such user"),
])
def test_a_jail_that_cannot_be_built_runs_nothing(jail, flags, complaint):
    assert complaint in jail.run("touch", jail.folder / "ran", flags=flags, status=125).stderr
    assert not (jail.folder / "ran").exists()


@either_view
def test_the_hosts_trust_stores_are_not_changed(jail, view):
    jail.flags = view
    bundle = Path("/etc/ssl/certs/ca-certificates.crt")
    database = jail.write(jail.home / ".pki/nssdb/cert9.db", "the user's own")
    certificate = jail.ctl("ca", "cert").stdout
    assert certificate in jail.run("cat", bundle).stdout
    assert "C,," in jail.run("certutil", "-L", "-d", f"sql:{database.parent}").stdout
    assert succeeding(jail.run, f"echo >> {bundle}", "echo >> $SSL_CERT_FILE",
                      f"rm {database}") == [f"rm {database}"]
    assert certificate not in bundle.read_text() and database.read_text() == "the user's own"


def test_the_nss_database_follows_the_ca(jail):
    jail.daemon.children_may_die = True  # a new CA gets a new signer
    export = 'certutil -L -d "sql:$HOME/.pki/nssdb" -a -n "egressd CA 1"'
    for _ in range(2):
        assert jail.sh(export).stdout.split() == jail.ctl("ca", "cert").stdout.split()
        jail.ctl("ca", "rotate")


def test_allow_mounts_lets_a_jail_be_built_inside(jail):
    inner = ["egressctl", "--state", "inner", "run", "-q", "--", "echo", "deep"]
    assert "--allow-mounts" in jail.run(*inner, status=125).stderr
    assert jail.run(*inner, flags=["--allow-mounts"]).stdout == "deep\n"


def test_root_cannot_reach_the_state_either_nor_have_the_hosts_files(egress):
    jail = Jail(egress, root=True).start()
    done = jail.sh("ls state; mv state moved || grep CapEff /proc/$$/status")
    assert done.stdout == f"CapEff:\t{'0' * 16}\n"
    assert "--user NAME" in jail.run("touch", "ran", flags=["--host-files"], status=125).stderr
    assert not Path("ran").exists()


@either_view
def test_user_runs_the_command_as_another(proxy, origin, other_user, view):
    script = "id -u; id -G; echo $USER; stat -c %u /etc/passwd; curl -sS https://a.test/"
    done = proxy.ctl("run", "--user", other_user, "--allow-host", "a.test", *view, "sh", "-c",
                     script)
    assert done.stdout == f"{other_user}\n{other_user}\nnobody\n0\nhello from a.test\n"
    assert "root" not in done.stderr


def test_with_user_nothing_outlives_a_killed_run_either(proxy, other_user):
    process = proxy.spawn("egressctl", "run", "--user", other_user, "--", "sh", "-c",
                          "echo ready; exec sleep 600")
    assert process.stdout.readline() == "ready\n"
    assert other_user in [child.uids().real for child in psutil.Process(process.pid).children(True)]
    process.kill()
    assert process.communicate(timeout=PATIENCE)[0] == ""


def test_refused_user_namespaces_give_125_and_the_cure(egress):
    script = "echo 0 > /proc/sys/user/max_user_namespaces && exec egressctl run -- touch ran"
    done = run("unshare", "-r", "sh", "-c", script, status=125)
    assert "refuses user namespaces" in done.stderr
    assert "sysctl user.max_user_namespaces=" in done.stderr
    assert not Path("ran").exists()


def test_a_masked_proc_gives_125_and_the_cure(jail):
    with Replaced("/dev/null", "/proc/uptime"):
        assert "systempaths=unconfined" in jail.run("touch", "ran", status=125).stderr
    assert not Path("ran").exists()


@either_view
def test_the_daemons_files_outside_its_state_are_protected(egress, view):
    jail = Jail(egress)
    jail.write("policy.json", '{"version": 1}')
    jail.write("etc/settings.json", (egress.state / "egressd.json").read_text())
    jail.write("logs/other", "")
    egress.start("--policy-file", "policy.json", "--config", "etc/settings.json", "--log",
                 "logs/audit.jsonl", wrapper=jail.become, bare=True)
    jail.sh("curl -s http://denied.test/")
    attempts = ["echo >> policy.json", "echo >> etc/settings.json", "mv etc x && mv x etc",
                "grep denied.test logs/audit.jsonl", "touch logs/audit.jsonl",
                "touch logs/audit.jsonl.1"]
    assert succeeding(jail.run, *attempts, flags=view) == []
    assert succeeding(jail.outside, *attempts) == attempts


def test_so_are_those_of_a_daemon_that_the_run_starts(egress):
    jail = Jail(egress)
    egress.write_settings({"policy_file": str(jail.write("policy.json", '{"version": 1}'))})
    attempts = ["echo >> policy.json", "echo >> other.json"]
    assert succeeding(jail.run, *attempts) == attempts[1:]


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize("first", ["127.0.0.1 localhost\n", "203.0.113.10 a.test\n", None])
def test_the_jails_etc_holds_when_the_host_replaces_its_own(jail, first, in_container):
    """A container has mounts inside /etc, and then no overlay can be used."""
    etc = jail.write("etc/nsswitch.conf", "hosts: files dns\n").parent
    jail.write("etc/deep/file", "the host's\n")
    (etc / "deep/link").symlink_to("../../usr/bin/env")
    if first:
        (etc / "hosts").write_text(first)
        (etc / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    with contextlib.ExitStack() as stack:
        stack.enter_context(Replaced(etc, "/etc"))
        if in_container:
            stack.enter_context(Replaced(etc / "nsswitch.conf", "/etc/nsswitch.conf"))
        process = jail.spawn("echo ready; read go; getent ahostsv4 a.test | head -1;"
                             "/etc/deep/link cat /etc/resolv.conf /etc/deep/file; ls -A /etc",
                             flags=["--allow-host", "a.test"])
        for name, text in ("hosts", "203.0.113.10 a.test\n"), ("resolv.conf", "search corp.test\n"):
            (etc / "new").write_text(text)
            (etc / "new").replace(etc / name)
        address, *rest = process.communicate("\n", PATIENCE)[0].splitlines()
    assert address.startswith("198.1") and rest[:2] == ["nameserver 127.0.0.1", "the host's"]
    assert (".host" in rest) == in_container


@either_view
def test_ssh_starts_whatever_files_of_root_its_settings_include(jail, scratch, view):
    users = jail.write("passwd", f"me:*:{USER}:{USER}::/:/bin/sh\n")
    for name, text in {"ssh/ssh_config": "Include /etc/ssh/ssh_config.d/*.conf\n",
                       "ssh/ssh_config.d/50.conf": 'Match all\n  include = "/opt/a link" /opt/no\n',
                       "opt/policy": "Include ssh_config.d/more\nUser from-opt\n",
                       "ssh/ssh_config.d/more": "Port 2222\n"}.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text)
    (scratch / "opt/a link").symlink_to("policy")
    with Replaced(users, "/etc/passwd"), Replaced("ssh", "/etc/ssh"), Replaced("opt", "/opt"):
        settings = jail.run("ssh", "-G", "a.test", flags=view).stdout.splitlines()
    assert {"user from-opt", "port 2222"} <= set(settings)
