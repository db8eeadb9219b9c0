"""What `egressctl run` tells at its end, and the exit statuses that follow from it."""

import json
import shlex

import pytest

from harness import OWN_V4, PATIENCE, run
from harness.jail import USER, Replaced
from harness.server import echo


def advice(summary):
    return [word for line in summary.splitlines() if "to allow it: " in line
            for word in shlex.split(line.split("to allow it: ")[1])]


def test_the_summary_gives_flags_that_work(jail, origin):
    script = ("curl -s https://a.test/ https://a.test/ https://b.test:8443/; "
              "curl -s -d x https://c.test/")
    flags = ["--allow-host", "c.test", "--method", "GET"]
    summary = jail.sh(script, flags=flags).stderr
    assert ("blocked a.test (not_allowed, 2 times) from /usr/bin/curl; "
            "to allow it: --allow-host a.test\n") in summary
    assert summary.endswith("egressctl: 0 B up, 0 B down, 0 requests\n")
    for line in summary.splitlines()[:-1]:
        flags += shlex.split(line.split("to allow it: ")[1])
    done = jail.sh(script, flags=flags)
    assert done.stdout.count("hello") == 4
    assert "blocked" not in done.stderr and "4 requests" in done.stderr


def test_limits_hold_and_the_summary_can_be_json(jail, origin):
    done = jail.sh("curl -s http://a.test/bytes/5000 http://a.test/ > /dev/null",
                   flags=["-q", "--json", "--allow-host", "a.test", "--max-requests", "1"])
    summary = json.loads(done.stderr)
    assert summary["requests"] == len(origin.requests) == 1 and summary["download"] > 5000
    [blocked] = summary["blocked"]
    assert blocked["reason"] == "budget_exhausted" and blocked["flags"].startswith("--max-requests")


def test_each_host_of_another_protocol_has_one_line_with_the_flag_for_it(jail, serve):
    server = serve(echo)
    greet = f"""
import socket
for host in "db.test", "cache.test":
    with socket.create_connection((host, {server.port})) as s:
        s.sendall(b"\\0\\0\\0\\x08hello")
        print(s.recv(100).endswith(b"hello"))
"""
    denied = jail.python(greet)
    assert denied.stdout == "False\nFalse\n" and server.saw_nothing()
    assert advice(denied.stderr) == ["--allow-tcp", f"cache.test:{server.port}",
                                     "--allow-tcp", f"db.test:{server.port}"]
    assert jail.python(greet, flags=advice(denied.stderr)).stdout == "True\nTrue\n"
    with Replaced(jail.write("passwd", f"me:*:{USER}:{USER}::/:/bin/sh\n"), "/etc/passwd"):
        ssh = jail.run("ssh", "-F", "/dev/null", "git@g.test", status=255, flags=["--json"])
    [blocked] = json.loads(ssh.stderr.splitlines()[-1])["blocked"]
    assert (blocked["destination"], blocked["flags"]) == ("g.test:22", "--allow-tcp g.test:22")


def test_the_advice_covers_each_refused_request_of_a_host(jail, origin):
    script = "curl -s https://a.test/one https://a.test/two"
    flags = ["--allow-host", "a.test", "--path", "/docs/**"]
    flags += advice(jail.sh(script, flags=flags).stderr)
    assert origin.saw_nothing()
    assert jail.sh(script, flags=flags).stdout.count("hello") == 2


def test_the_advice_opens_a_private_address_that_etc_hosts_gives(jail, origin):
    script = "curl -s http://db.test:8080/"
    with Replaced(jail.write("hosts", f"{OWN_V4} db.test\n"), "/etc/hosts"):
        jail.daemon.restart()
        assert "hello" in jail.sh(script, flags=advice(jail.sh(script).stderr)).stdout


def test_failures_are_listed_with_their_cure(jail, origin, resolver):
    resolver.set("gone.test")
    script = ("curl -s https://self-signed.a.test/ https://gone.test/ https://gone.test/; "
              "true")
    done = jail.sh(script, flags=["--policy", "allow", "--fail-on-block", "--summary-file", "s"])
    assert "failed gone.test (dns_failed, 2 times)" in done.stderr
    assert "--upstream-ca FILE" in done.stderr and '"upstream_ca": ["FILE"]' in done.stderr
    summary = json.loads((jail.folder / "s").read_text())
    failed = {item["destination"]: item for item in summary["failed"]}
    assert failed["self-signed.a.test"]["reason"] == "origin_certificate"
    assert summary["blocked"] == []


def test_the_summary_needs_no_log_file(jail, origin):
    jail.daemon.restart("--log", "/dev/null")
    assert advice(jail.sh("curl -s http://a.test/").stderr) == ["--allow-host", "a.test"]


def test_a_flood_of_names_is_counted_in_bounded_room(jail):
    flood = """
import socket
for n in range(1100):
    socket.gethostbyname(f"n{n}.test")
"""
    summary = json.loads(jail.python(flood, flags=["-q", "--json"]).stderr)
    assert len(summary["blocked"]) == 1000
    assert sum(item["count"] for item in summary["blocked"]) + summary["unlisted"] == 1100


def test_the_summary_starts_a_line_of_its_own(jail, scratch):
    first, last = jail.sh("printf half >&2", flags=["--json"]).stderr.splitlines()
    assert first == "half" and json.loads(last)["status"] == 0
    for printed in "half", "half\\n":
        jail.outside("sh", "-c", '"$@" 2> errors', "-", "egressctl", "run", "sh", "-c",
                     f"printf '{printed}' >&2")
        assert (scratch / "errors").read_text().startswith("half\negressctl: 0 B up")


def test_the_summary_file_cannot_be_forged_or_aimed_elsewhere(jail, scratch):
    precious = jail.write("precious/s.json", "mine")
    flags = ["-q", "--summary-file", "s.json"]
    assert jail.sh("ln -s precious/s.json s.json; exit 3", flags=flags, status=3).stderr == ""
    assert json.loads((scratch / "s.json").read_text())["status"] == 3
    jail.write("out/s.json", "stale")
    moved = jail.sh("test ! -e out/s.json && mv out was && ln -s precious out", status=125,
                    flags=["--summary-file", "out/s.json"])
    assert "--summary-file: cannot write" in moved.stderr and precious.read_text() == "mine"
    assert jail.run("echo", "ran", flags=["--summary-file", "no/s"], status=125).stdout == ""
    piped = run("sh", "-c", '"$@" | cat', "-",
                *jail.command("true", flags=["--summary-file", "-"]))
    assert json.loads(piped.stdout)["requests"] == 0


@pytest.mark.parametrize("script, flags, status", [
    ("curl -s http://evil.test/", [], 123),
    ("curl -s http://evil.test/; exit 4", [], 4),
    ("curl -s http://evil.test/", ["--policy", "audit"], 0),
    ("curl -sN http://a.test/events | head -1 & wait $!", [], 0),
])
def test_fail_on_block(jail, origin, script, flags, status):
    jail.sh(script, flags=["--fail-on-block", "--allow-host", "a.test", *flags], status=status)


def test_stop_at_limit(jail, origin):
    flags = ["--stop-at-limit", "--allow-host", "a.test", "--max-requests", "1"]
    jail.sh("curl -s http://a.test/ http://evil.test/", flags=flags)
    jail.sh("curl -s http://a.test/ http://a.test/", flags=flags, status=124)
    done = jail.sh("trap 'echo asked; exit' TERM; curl -s http://a.test/ http://a.test/; "
                   "sleep 600 & wait", flags=flags, status=124)
    assert "asked" in done.stdout and "--stop-at-limit" in done.stderr
    assert "--max-duration" not in done.stderr


def test_a_limit_on_connections_is_never_spent(jail, origin):
    jail.ctl("limit", "--connections", "1")
    process = jail.spawn("curl -sN http://a.test/events | { read first; echo ready; "
                         "curl -s http://a.test/; }",
                         flags=["--stop-at-limit", "--allow-host", "a.test"])
    assert "budget_exhausted" in process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0
