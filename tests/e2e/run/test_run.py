"""`egressctl run` as a command: streams, statuses, signals, variables, summary and lifetime."""

import os
import re
import signal
import socket
import subprocess

import psutil
import pytest

from harness import PATIENCE, in_parallel, namespace, payload, run, wait_for
from harness.jail import PYTHON, Jail
from harness.proxy import is_alive


@pytest.fixture
def alone(egress):
    """A jail for which no daemon runs."""
    yield Jail(egress)
    egress.close()
    wait_for(lambda: not daemons(egress), "the on-demand daemon to exit")


def daemons(egress):
    return [process for process in psutil.process_iter(["cmdline"])
            if str(egress.state) in (process.info["cmdline"] or ()) and is_alive(process)]


def variables(jail, **options):
    done = jail.run("env", "-0", **options)
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1]), done.stderr


@pytest.mark.parametrize("command, status, complaint", [
    (["sh", "-c", "exit 42"], 42, ""),
    (["sh", "-c", "kill -SEGV $$"], 128 + signal.SIGSEGV, ""),
    (["no-such-program"], 127, "egressctl: no-such-program: command not found\n"),
    (["/etc/passwd"], 126, "egressctl: cannot run /etc/passwd: Permission denied\n"),
])
def test_exit_status(jail, command, status, complaint):
    assert jail.run(*command, flags=["-q"], status=status).stderr == complaint


@pytest.mark.parametrize("flags", [["--allow-host", "bad host"], ["--max-upload", "much"],
                                   ["--name", "../x"], ["--env", "=x"], ["--preset", "none-such"]])
def test_bad_flags_run_nothing(jail, flags):
    assert jail.run("echo", "ran", flags=flags, status=2).stdout == ""


def test_pipes_files_and_socket_pairs_are_passed_as_they_are(jail, scratch):
    data = payload(300_000)
    done = jail.sh("cat; echo problem >&2", flags=["-q"], input=data, text=False)
    assert (done.stdout, done.stderr) == (data, b"problem\n")
    (scratch / "file").write_text("one\ntwo\n")
    with open("file") as file:
        assert jail.sh("test -f /dev/stdin && read line", stdin=file).stdout == ""
        assert file.read() == "two\n"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"line\n")
        assert jail.run("head", "-1", stdin=theirs).stdout == "line\n"


def test_the_reader_sees_the_command_close_its_output(jail):
    process = jail.spawn("echo ready; exec >&-; read go")
    assert process.stdout.read() == "" and process.poll() is None


def test_the_callers_mask_and_ignored_signals_are_inherited(jail):
    show = ["sh", "-c", "umask; exec grep -E '^Sig(Blk|Ign)' /proc/self/status"]
    setting = ["sh", "-c", 'umask 027; trap "" HUP; exec "$@"', "-"]
    assert run(*setting, *jail.command(*show)).stdout == run(*setting, *show).stdout


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_command(jail, name):
    process = jail.spawn(f"trap 'exit 9' {name}; sleep 600 & echo ready; wait")
    process.send_signal(getattr(signal, f"SIG{name}"))
    assert process.wait(PATIENCE) == 9


def test_max_duration_asks_first_and_then_kills(jail):
    done = jail.run("sleep", "600", flags=["--max-duration", "100ms"], status=124)
    assert "--max-duration" in done.stderr
    deaf = ["sh", "-c", 'trap "" TERM; exec "$@"', "-"]
    run(*deaf, *jail.command("sleep", "600", flags=["--max-duration", "100ms"]), status=124)
    jail.sh("exit 3", flags=["--max-duration", "1h"], status=3)


def test_max_duration_holds_while_egressctl_is_suspended(jail):
    process = jail.daemon.spawn(*jail.command("sh", "-c", "echo; exec sleep 600",
                                              flags=["--max-duration", "500ms"]))
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    assert process.stdout.read() == ""
    process.send_signal(signal.SIGCONT)
    assert process.wait(PATIENCE) == 124


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_it(alone, killed):
    process = alone.spawn("(trap '' TERM HUP; setsid sleep 600 &); echo ready; read go",
                          flags=["--name", "job"])
    others = psutil.Process(process.pid).children(recursive=True) + daemons(alone.daemon)
    assert len(others) >= 4 and (alone.daemon.state / "sandboxes/job").exists()
    if killed:
        process.kill()
    else:
        process.stdin.close()
    wait_for(lambda: not any(map(is_alive, others)), "every process to end")
    assert not (alone.daemon.state / "sandboxes/job").exists()


def test_the_on_demand_daemon_is_clean_and_shared(alone, origin):
    first = alone.spawn("echo ready; read go", env={"MY_TOKEN": "hush-hush"})
    supervisor = psutil.Process(alone.ctl("status", "--json").json()["pids"]["supervisor"])
    assert os.getsid(supervisor.pid) != os.getsid(0)
    if namespace.has_many_users():  # only real root can look into the daemon
        assert "MY_TOKEN" not in supervisor.environ()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", 3128))
    second = alone.spawn("echo ready; read go; curl -sS https://a.test/",
                         flags=["--allow-host", "a.test"])
    first.communicate("\n", PATIENCE)
    assert second.communicate("\n", PATIENCE)[0] == "hello from a.test\n"


@pytest.mark.concurrency
def test_runs_that_start_together_keep_their_own_rules(alone, origin):
    def fetch(number):
        return alone.sh("curl -s http://h0.test/ http://h1.test/ http://h2.test/ http://h3.test/",
                        flags=["--allow-host", f"h{number}.test"]).stdout

    for number, output in enumerate(in_parallel(fetch, range(4))):
        assert output.count("hello") == 1 and f"hello from h{number}.test" in output


def test_it_extends_the_given_sandbox(jail, origin):
    jail.ctl("sandbox", "create", "team")
    jail.ctl("-s", "team", "proxy", "--allow-host", "a.test", "--block-host", "b.test")
    done = jail.sh("curl -s http://a.test/ http://b.test/",
                   flags=["-s", "team", "--allow-host", "b.test"])
    assert origin.requests[0].host == "a.test" and len(origin.requests) == 1
    assert ("b.test (blocked) from /usr/bin/curl; "
            "to allow it, first run: egressctl -s team remove") in done.stderr
    assert "team" in jail.run("true", flags=["--name", "team"], status=125).stderr
    assert "no sandbox taem" in jail.run("true", flags=["-s", "taem"], status=125).stderr


def test_credentials_stay_outside_and_are_named(jail):
    secret = {"ANTHROPIC_API_KEY": "hush-1", "DB": "postgres://me:hush-2@db.test/",
              "ODD\x1b[2J_TOKEN": "hush-3"}
    plain = {"MAX_TOKENS": "4096", "BYTES": "\udcff", "NPM_TOKEN": "kept"}
    inside, notices = variables(jail, env={**secret, **plain},
                                flags=["--env", "NPM_TOKEN", "--env", "NEW=a=b"])
    assert not secret.keys() & inside.keys()
    assert {**plain, "NEW": "a=b"}.items() <= inside.items()
    assert "--secret ANTHROPIC_API_KEY=api.anthropic.com" in notices and "--env DB" in notices
    assert not any(text in notices for text in ("hush", "\x1b", "NPM_TOKEN"))
    assert "hush" not in jail.sh("cat /proc/*/environ /proc/*/cmdline", env=secret,
                                 status=None).stdout
    jail.run(*PYTHON, "open('/proc/1/mem', 'rb')", status=1)


def test_the_callers_proxy_is_replaced_and_mentioned(jail):
    theirs = {"https_proxy": "http://me:hush@corp.test:8080", "no_proxy": ".test",
              "all_proxy": "socks5://corp.test"}
    inside, notices = variables(jail, env=theirs)
    assert inside["https_proxy"] == inside["all_proxy"] == "http://127.0.0.1:61080"
    assert ".test" not in inside["no_proxy"]
    assert "upstream_proxy" in notices and "hush" not in notices
    inside, _ = variables(jail, env=theirs, flags=["--no-proxy-env"])
    assert not [name for name in inside if "proxy" in name.lower()] and "SSL_CERT_FILE" in inside
    jail.daemon.restart("--upstream-proxy", "http://corp.test:8080")
    assert "upstream" not in variables(jail, env=theirs)[1]


def test_a_closed_standard_stream_stays_unusable(jail):
    closed = ["sh", "-c", 'exec "$@" <&-', "-"]
    run(*closed, *jail.command("cat"), stdin=subprocess.DEVNULL, status=1)


def test_variables_that_only_work_together_are_dropped_together(jail):
    def settings(*pairs, flags=()):
        env = {"GIT_CONFIG_COUNT": str(len(pairs))}
        for number, (key, value) in enumerate(pairs):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        done = jail.sh("git init -q && git config --get-regexp 'my|url'; env", env=env, flags=flags)
        assert "fatal" not in done.stderr and "hush" not in done.stderr
        return done

    url, plain = "https://me:hush@git.test/", ("my.plain", "kept")
    assert "GIT_CONFIG" not in settings(("my.url", url)).stdout
    mixed = settings(("my.url", url), plain, (f"url.{url}.insteadOf", "x"))
    assert mixed.stdout.startswith("my.plain kept\n") and "hush" not in mixed.stdout
    assert "dropped GIT_CONFIG_VALUE_0" in mixed.stderr
    assert "dropped GIT_CONFIG_KEY_2" in mixed.stderr
    assert f"my.url {url}" in settings(("my.url", url),
                                       flags=["--env", "GIT_CONFIG_VALUE_0"]).stdout


def test_scan_is_a_flag(jail, origin):
    leak = "curl -s -d ghp_$(printf aB3dE6%.0s 1 2 3 4 5 6) http://a.test/"
    assert "leak_detected" in jail.sh(leak,
                                      flags=["--allow-host", "a.test", "--scan", "block"]).stdout
    assert origin.saw_nothing()
    assert "hello" in jail.sh(leak, flags=["--allow-host", "a.test", "--scan", "log"]).stdout


def test_a_secret_in_a_variable_of_another_name_becomes_its_placeholder(jail):
    jail.ctl("secret", "set", "STORED", "--host", "b.test", input="hush-stored")
    env = {"KEY": "hush-granted", "HEADER": "Bearer hush-granted",
           "BOTH": "hush-stored,hush-granted",
           "BYTES": "\udcffhush-stored", "MEANT": "hush-stored"}
    inside, _ = variables(jail, env=env, flags=["--secret", "KEY=a.test", "--env", "MEANT"])
    assert inside["HEADER"] == f"Bearer {inside['KEY']}" and inside["BOTH"].endswith(inside["KEY"])
    assert [name for name, value in inside.items() if "hush-stored" in value
            or "hush-granted" in value] == ["MEANT"]


def test_roots_first_run_never_forks_beside_a_thread(egress, scratch):
    """The child would hang on a lock that the thread held. strace slows the search down."""
    jail = Jail(egress, root=True).start()
    run("strace", "--follow-forks", "--output=calls",
        "--trace=/^clone,/^fork,exit,execve,getdents64",
        "--inject=getdents64:delay_enter=500ms:when=1", *jail.command("true"),
        env={"ASAN_OPTIONS": "detect_leaks=0"})
    calls = (scratch / "calls").read_text().splitlines()
    main, threads, started = calls[0].split()[0], 0, []
    for pid, call in (line.split(maxsplit=1) for line in calls):
        if call.startswith("exit("):
            threads -= 1
        elif pid == main and re.match(r"(clone|fork)(?!.*(CLONE_VFORK|ENOSYS))", call):
            started.append("thread" if "CLONE_THREAD" in call else f"fork beside {threads}")
            threads += "CLONE_THREAD" in call
    assert set(started) == {"thread", "fork beside 0"}
