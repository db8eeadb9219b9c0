"""`egressctl backup` and `restore`, and a state directory that is put back by hand."""

import contextlib
import gzip
import io
import json
import re
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, run

BOOT_ID = 24  # an offset; see common/store/usage_file.h


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes()
            for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def rewritten(backup, change):
    """The backup after change(members), where each is a TarInfo and its bytes."""
    with tarfile.open(backup) as source:
        members = [(member, source.extractfile(member).read() if member.isfile() else b"")
                   for member in source]
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz", format=tarfile.GNU_FORMAT) as target:
        for member, data in change(members):
            member.size = len(data)
            target.addfile(member, io.BytesIO(data))
    return output.getvalue()


@pytest.mark.egressd(settings={"log": {"rotate_size": "16KiB", "keep_size": "0"}})
def test_a_backup_taken_under_load_serves_on_another_machine(proxy, origin):
    box = proxy.sandbox("box")
    proxy.ctl("-s", "box", "allow-host", "a.test")
    proxy.ctl("-s", "box", "limit", "--requests", "2")
    proxy.ctl("-s", "box", "secret", "set", "KEY", "--host", "a.test", input="hush-hush-hush")
    proxy.ctl("allow-host", "b.test")
    key, ca = proxy.env("box")["KEY"], proxy.ctl("ca", "cert").stdout
    assert box.get("https://a.test/").status == 200
    done = threading.Event()

    def load():
        with proxy.open("https://b.test", "h1") as connection:
            for number in range(1000):
                assert connection.get(f"/{number}/" + "x" * 1000).status == 200
                if number > 40 and done.is_set():
                    break

    with ThreadPoolExecutor(1) as pool:
        loaded = pool.submit(load)
        proxy.record("daemon", kind="rotated")
        proxy.ctl("backup", "state.tar.gz")
        done.set()
    loaded.result()
    assert Path("state.tar.gz").stat().st_mode & 0o777 == 0o600
    proxy.stop()
    shutil.rmtree(proxy.state)

    proxy.ctl("restore", "state.tar.gz")
    proxy.start()
    assert proxy.ctl("ca", "cert").stdout == ca
    assert box.get("https://a.test/", headers={"Authorization": key}).status == 200
    assert origin.requests[-1].headers["authorization"] == "hush-hush-hush"
    assert box.get("https://a.test/").reason == "budget_exhausted"
    verdict = proxy.ctl_json("log", "verify")
    assert verdict["first"] == 1 and "losses" not in verdict
    assert [item["kind"] for item in verdict["breaks"]] == ["restored"]


def test_a_restore_under_another_boot_is_not_taken_for_a_power_cut(proxy, a_test_is_allowed):
    proxy.ctl("limit", "--requests", "3200", "--download", "32MB")
    assert proxy.get("http://a.test/").status == 200
    before = proxy.ctl_json("usage")
    proxy.ctl("backup", "state.tar.gz")
    proxy.stop()
    proxy.ctl("restore", "state.tar.gz")
    with open(proxy.state / "sandboxes/default/usage", "r+b") as usage:
        usage.seek(BOOT_ID)
        usage.write(b"12345678")
    proxy.start()
    assert proxy.ctl_json("usage") == before and before["requests"] == 1


@pytest.mark.parametrize("flags", [(), ("--no-log",)])
def test_a_restore_keeps_what_it_replaces(egress, flags):
    egress.ctl("allow-host", "a.test")
    egress.ctl("backup", *flags, "state.tar.gz")
    egress.ctl("sandbox", "create", "later")
    before = contents(egress.state)
    kept = contents(Path(egress.ctl_json("restore", "state.tar.gz")["kept"]))
    assert kept == {name: data for name, data in before.items()
                    if not (flags and name.startswith("log/"))}
    assert not (egress.state / "sandboxes/later").exists()
    egress.ctl("check", "https://a.test/")
    assert bool(egress.records("change", sandbox="later")) == bool(flags)
    assert "restored from a backup" in egress.ctl("log", "verify").stderr


def test_a_backup_has_every_sandbox_whatever_its_name_and_no_run(egress):
    lasting, runs = ["lock", "a.lock", "job.prod", "job.json"], ["job", "lock.run"]
    (egress.state / "secrets").mkdir(parents=True)
    for name in lasting + runs:
        (egress.state / "sandboxes" / name).mkdir(parents=True)
        (egress.state / "sandboxes" / name / "sandbox.json").write_text(
            json.dumps({"version": 1, "temporary": name in runs}))
        (egress.state / "secrets" / f"{name}.json").write_text("{}")
    egress.ctl("backup", "state.tar.gz")
    with tarfile.open("state.tar.gz") as backup:
        assert {name for name in backup.getnames() if name.startswith(("sandboxes/", "secrets/"))
                and name.endswith(".json") and backup.getmember(name).isfile()} == {
            path for name in lasting
            for path in (f"sandboxes/{name}/sandbox.json", f"secrets/{name}.json")}


def test_no_example_puts_a_backup_in_the_current_folder(egress):
    """That folder is the workspace of the next run. The home never is."""
    for text in egress.ctl("backup", "--help").stdout, (ROOT / "docs/operations.md").read_text():
        files = re.findall(r"^ *egressctl backup (?:--\S+ )*(\S+)", text, re.MULTILINE)
        assert files and all(re.fullmatch(r"~/[^/]+", file) for file in files)


def test_a_bad_backup_is_refused_whole(egress):
    egress.ctl("allow-host", "a.test")
    egress.ctl("backup", "good")
    egress.ctl("remove", "a.test")
    good, before = Path("good").read_bytes(), contents(egress.state)

    def with_member(name, kind=tarfile.REGTYPE):
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, "" if kind == tarfile.REGTYPE else "elsewhere"
        return rewritten("good", lambda members: [*members[:-1], (member, b""), members[-1]])

    later = json.dumps({"version": 2}).encode()
    for data, cause in [
            *((good[:size], "cut short") for size in (20, len(good) // 2, -9, -1)),
            (good[:-6] + bytes([good[-6] ^ 1]) + good[-5:], "damaged"),
            (rewritten("good", lambda members: members[:-1]), "cut short"),
            (rewritten("good", lambda members: [(members[0][0], later), *members[1:]]), "upgrade"),
            *((data, "not a file that") for data in (b"", b"text\n", gzip.compress(b"text\n"))),
            *((with_member(*member), "does not belong") for member in (
                ["../outside"], ["sandboxes/../../outside"], ["daemon.lock"],
                ["sandboxes/link", tarfile.SYMTYPE], ["sandboxes/link", tarfile.LNKTYPE]))]:
        Path("bad").write_bytes(data)
        error = egress.ctl("restore", "bad", status=1).stderr
        assert cause in error and "nothing was restored" in error
        assert contents(egress.state) == before
    egress.start()
    assert "stop it" in egress.ctl("restore", "good", status=1).stderr
    egress.stop()
    egress.ctl("restore", "good")


NO_COVERAGE = {"GCOV_PREFIX": "/dev/null"}  # its counts too are files


def test_a_backup_that_fails_leaves_the_last_one(egress, scratch):
    (scratch / "out").mkdir()
    egress.ctl("backup", "out/backup")
    before = contents(scratch / "out")
    assert "too large" in run("prlimit", "--fsize=100", "egressctl", "backup", "out/backup",
                              status=1, env=NO_COVERAGE).stderr
    assert contents(scratch / "out") == before
    assert "ordinary file" in egress.ctl("backup", "out", status=1).stderr


def test_no_daemon_starts_on_a_restore_that_was_interrupted(egress):
    egress.ctl("backup", "good")
    (egress.state / "restore-unfinished").touch()
    assert "restore" in run(*egress.command(), status=1).stderr
    egress.ctl("restore", "good")
    egress.start()


def test_root_restores_for_the_directorys_owner(egress, other_user):
    shutil.copytree(ROOT / "tests/fixtures/state-0.1.0/sandboxes", egress.state / "sandboxes")
    egress.ctl("backup", "good")
    egress.ctl("restore", "good")
    egress.start("--user", other_user).stop()
    egress.ctl("backup", "good")
    rules = egress.ctl("export").stdout
    egress.ctl("restore", "good")
    assert {path.stat().st_uid for path in egress.state.rglob("*")} == {other_user}
    assert egress.ctl("export").stdout == rules


@pytest.mark.egressd(settings={"timeouts": {"shutdown": "1s"}})
@pytest.mark.parametrize("script", [
    "mv state old && mkdir state && tar -C state -xf copy.tar",
    "tar -C state -xf copy.tar",
])
def test_a_daemon_does_not_outlive_its_state_directory(proxy, origin, script):
    client = proxy.sandbox("t")
    proxy.ctl("-s", "t", "allow-host", "a.test")
    run("tar", "-C", "state", "-cf", "copy.tar", ".", cwd=proxy.folder)
    stream = client.stream("http://a.test/events")
    run("sh", "-c", script, cwd=proxy.folder)

    proxy.ctl("sandbox", "pause", "t")
    with contextlib.suppress(ConnectionError):
        assert client.get("http://a.test/").reason == "paused"
    assert stream.was_aborted() and len(origin.requests) == 1
    first, proxy.process = proxy.process, None
    proxy.start()
    assert first.wait(PATIENCE) == 1 and "was replaced" in proxy.stderr
    assert client.get("http://a.test/").reason == "paused"
    assert proxy.ctl_json("log", "verify")["ok"]


def test_a_log_that_is_put_back_or_moved_says_so(proxy, a_test_is_allowed, scratch):
    earlier = proxy.log_path.read_bytes()
    proxy.ctl("allow-host", "b.test")
    proxy.log_path.write_bytes(earlier)
    proxy.ctl("allow-host", "c.test")
    assert "cut off" in proxy.ctl("log", "verify").stderr

    proxy.stop()
    head = proxy.ctl_json("log", "verify")["head"]
    proxy.start("--log", scratch / "other.jsonl")
    warning = proxy.ctl("log", "verify").stderr
    assert "the log was in log/audit.jsonl" in warning and head in warning
