"""Reading the log as a shipper does: as another user, and from where it left off."""

import json
import os
import socket

from harness import PATIENCE, run

SMALL_FILES = {"rotate_size": "4KiB"}


def fill_files(proxy, count):
    """Adds records until the log has so many files, and returns those, oldest first."""
    while len(rotated := sorted(proxy.log_path.parent.glob("audit.jsonl.*"))) < count - 1:
        proxy.ctl("reload", "--note", "x" * 1000)
    return [*rotated, proxy.log_path]


def numbers(done):
    return [record["seq"] for record in done.json_lines()]


def test_after_resumes_across_files_that_each_name_their_machine(egress):
    egress.ctl("allow-host", "a.test")
    files = fill_files(egress.start(settings={"log": SMALL_FILES}), 3)
    firsts = [json.loads(file.read_text().partition("\n")[0]) for file in files]
    assert [first["machine"] for first in firsts] == [socket.gethostname()] * 3
    last, second = egress.records()[-1]["seq"], firsts[1]["seq"]
    for after in 0, 1, second - 2, second - 1, second, last - 1, last:
        done = egress.ctl("log", "--json", "--after", after)
        assert numbers(done) == list(range(after + 1, last + 1)) and not done.stderr
    assert numbers(egress.ctl("log", "--json", "--after", 2, "--limit", 2)) == [3, 4]

    follower = egress.spawn("egressctl", "log", "-f", "--json", "--after", last - 1)
    assert json.loads(follower.stdout.readline())["seq"] == last
    fill_files(egress, 4)
    for seq in range(last + 1, egress.records()[-1]["seq"] + 1):
        assert json.loads(follower.stdout.readline())["seq"] == seq

    files[0].unlink()
    assert f"records 2 to {second - 1} are no longer" in egress.ctl("log", "--after", 1).stderr
    assert egress.ctl_json("log", "--after", 10**6, status=1)["error"] == "not_found"
    egress.ctl("log", "--after", "1h", status=2)


def test_a_follower_does_not_wait_for_ever_on_a_log_that_a_restore_replaced(egress):
    egress.ctl("allow-host", "a.test")
    egress.ctl("backup", "state.tar.gz")
    follower = egress.spawn("egressctl", "log", "-f", "--json")
    assert json.loads(follower.stdout.readline())["seq"] == 1
    egress.ctl("restore", "state.tar.gz")
    assert "was replaced" in follower.communicate(timeout=PATIENCE)[1] and follower.returncode == 1


def test_log_group_reads_the_log_across_rotation_and_nothing_else(egress, other_user):
    def can_read(path, user=other_user):
        return run("test", "-r", path, user=user, status=None).returncode == 0

    egress.start(settings={"log": SMALL_FILES})
    egress.ctl("secret", "set", "KEY", "--host", "a.test", input="0123456789abcdef")
    fill_files(egress, 2)
    assert not can_read(egress.log_path)
    (egress.state / "egressd.json").chmod(0o644)

    egress.restart(settings={"log": SMALL_FILES, "log_group": str(other_user)})
    files = fill_files(egress, 4)
    assert all(map(can_read, files)) and not can_read(egress.log_path, other_user - 1)
    assert (egress.ctl("log", "--json", "--after", 1, user=other_user).stdout
            == egress.ctl("log", "--json", "--after", 1).stdout)
    shared = {*files, egress.log_path.parent, egress.log_path.with_name("head.json")}
    assert {path for path in egress.state.rglob("*") if can_read(path)} == shared
    egress.ctl("allow-host", "b.test", user=other_user, status=1)

    os.chmod(egress.state, 0o700)  # as systemd does before a reload
    egress.ctl("reload")
    assert can_read(egress.log_path)

    egress.restart(settings={})
    assert not any(map(can_read, files))
    egress.stop()
    egress.write_settings({"log_group": "no-such-group"})
    assert "is no group" in run(*egress.command(), status=None).stderr
