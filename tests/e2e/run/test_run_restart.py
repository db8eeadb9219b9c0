"""A run whose daemon ends, or whose sandbox is removed, while the command goes on."""

import json
import os
import shutil
import signal

import pytest

from harness import PATIENCE, wait_for
from harness.jail import Jail

FETCHES = ("echo ready; while read words; do "
           "curl -s -o /dev/null -w '%{http_code}\\n' $words; done; true")


def fetch(process, words):
    print(words, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@pytest.mark.parametrize("killed", [False, True])
def test_it_goes_on_with_its_usage_rules_secrets_and_counts(jail, origin, killed):
    folder = jail.daemon.state / "sandboxes/job"
    script = FETCHES.replace("$words", '-H "Authorization: $KEY" $words')
    process = jail.spawn(script, env={"KEY": "hush-hush-hush"}, flags=[
        "-q", "--json", "--name", "job", "--allow-host", "a.test", "--max-requests", "3",
        "--secret", "KEY=a.test"])
    jail.ctl("-s", "job", "allow-host", "b.test")
    assert [fetch(process, f"https://{host}.test/") for host in ("a", "evil")] == ["200", "403"]
    if killed:
        wait_for((folder / "counts.json").exists, "the counts to be saved")
        jail.daemon.kill()
        jail.start()
    else:
        jail.daemon.restart()
    jail.daemon.record("change", detail="run resumed")
    assert fetch(process, "https://a.test/") == "200"
    assert origin.requests[-1].headers["authorization"] == "hush-hush-hush"
    assert fetch(process, "--noproxy b.test https://b.test/") == "200"
    assert fetch(process, "https://a.test/") == "403"
    summary = json.loads(process.communicate("", PATIENCE)[1].splitlines()[-1])
    assert summary["requests"] == 3
    assert {item["destination"] for item in summary["blocked"]} == {"a.test", "evil.test"}
    wait_for(lambda: not folder.exists(), "the sandbox to be removed")


def test_a_pause_in_a_long_absence_holds(jail, origin):
    process = jail.spawn(FETCHES, flags=["--name", "job", "--allow-host", "a.test"])
    jail.daemon.stop()
    assert "until one runs again" in process.stderr.readline()
    assert fetch(process, "http://a.test/") == fetch(process, "--noproxy a.test a.test") == "000"
    jail.ctl("sandbox", "pause", "job")
    jail.start()
    assert "runs again" in process.stderr.readline()
    assert fetch(process, "http://a.test/") == "403" and origin.saw_nothing()
    jail.ctl("sandbox", "resume", "job")
    assert fetch(process, "--noproxy a.test http://a.test/") == "200"
    jail.daemon.stop()
    assert "1 request\n" in process.communicate("", PATIENCE)[1]
    assert not (jail.daemon.state / "sandboxes/job").exists()


def test_a_daemon_that_a_run_started_is_replaced(egress, origin):
    jail = Jail(egress)
    process = jail.spawn(FETCHES, flags=["--allow-host", "a.test"])
    os.kill(jail.ctl("status", "--json").json()["pids"]["supervisor"], signal.SIGTERM)
    wait_for(lambda: egress.records("change", detail="run resumed"), "the run to resume")
    assert fetch(process, "http://a.test/") == "200"
    process.communicate("", PATIENCE)
    egress.wait_for_records(2, "daemon", kind="stop")


def test_without_its_sandbox_connections_are_refused(jail, origin):
    process = jail.spawn(FETCHES, flags=["--name", "job", "--allow-host", "a.test"])
    assert fetch(process, "http://a.test/") == "200"
    shutil.rmtree(jail.daemon.state / "sandboxes/job")
    jail.ctl("reload")
    assert "was removed" in process.stderr.readline()
    assert fetch(process, "http://a.test/") == "000" and len(origin.requests) == 1
