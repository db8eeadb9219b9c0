"""What the daemon writes to the log, and what it does when it cannot."""

import contextlib
import fcntl
import hashlib
import json
import os
import signal
import threading
import time

import jsonschema
import pytest

from harness import ROOT, in_parallel, run, wait_for
from harness.waiting import in_background


def whole_log(proxy, *flags):
    return proxy.ctl("log", "--json", *flags).json_lines()


def assert_chained(lines):
    for before, line in zip(lines, lines[1:]):
        assert json.loads(line)["prev"] == hashlib.sha256(before).hexdigest()
        assert json.loads(line)["seq"] == json.loads(before)["seq"] + 1


def send_denied(client, count, host="evil.test"):
    """Many requests on one connection, sent without waiting."""
    wire = client.raw()
    head = f"GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\n"
    in_background(wire.send, (f"{head}\r\n" * (count - 1) + f"{head}Connection: close\r\n\r\n"))
    assert wire.read_all().count(b"HTTP/1.1 403") == count


def log_a_batch(proxy, count):
    """A file is rotated only between batches, so this waits until its own has been written."""
    host = f"{os.urandom(8).hex()}.test"

    def written():
        with contextlib.suppress(FileNotFoundError):
            return any(host in file.read_text() for file in proxy.log_path.parent.glob("audit.*"))

    send_denied(proxy, count, host)
    wait_for(written, "the records to be written")


def test_a_connection_is_logged_from_verdict_to_totals_as_the_schema_says(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("alert", "add", "new-host")
    proxy.run("curl", "-d", "SECRET", "-H", "X-Key: SECRET", "https://a.test/echo?q=SECRET")
    close = proxy.record("close", host="a.test")
    connect, send, request, _ = proxy.records(conn=close["conn"])
    assert [r["event"] for r in (connect, send, request)] == ["connect", "send", "request"]
    assert (connect["verdict"], connect["via"], connect["port"]) == ("allow", "connect", 443)
    assert (request["method"], request["path"], request["status"]) == ("POST", "/echo", 200)
    assert close["bytes_up"] == request["bytes_up"] > 0
    assert "SECRET" not in proxy.log_path.read_text()

    assert proxy.get("https://evil.test/").status == 403
    proxy.record("request", host="evil.test")
    proxy.record("alert")
    summary = proxy.ctl("log", "summary").stdout
    assert "allow-host a.test" in summary and "2 hosts: 1 allowed, 1 blocked" in summary
    proxy.stop()
    validator = jsonschema.Draft202012Validator(
        json.loads((ROOT / "contrib/schemas/log.schema.json").read_text()))
    for record in proxy.records():
        validator.validate(record)
        assert set(record) <= set(validator.schema["properties"])
    assert not validator.is_valid({**connect, "verdict": "maybe"})
    assert proxy.records()[0]["prev"] == "0" * 64
    assert_chained(proxy.log_path.read_bytes().splitlines())


def test_a_request_is_on_the_record_before_the_origin_sees_it(proxy, origin):
    @origin.route("/peek")
    def peek(request, reply):
        reply.respond(" ".join(record["event"] for record in proxy.records(host="a.test")))

    proxy.ctl("allow-host", "a.test")
    assert proxy.request("DELETE", "https://a.test/peek").text == "connect send"


def test_audit_then_suggest_then_import(proxy, origin, scratch):
    proxy.ctl("policy", "audit")
    assert proxy.get("https://a.test/").status == 200
    proxy.record("request", verdict="would_block")
    (scratch / "policy.json").write_text(proxy.ctl("log", "suggest").stdout)
    proxy.ctl("log", "replay", "policy.json")
    proxy.ctl("import", "policy.json")
    assert proxy.get("https://a.test/").status == 200
    assert proxy.post("https://a.test/", "data").status == 403
    assert proxy.get("https://b.test/").status == 403


@pytest.mark.parametrize("queries, path", [(False, "/find"), (True, "/find?q=hush-1")])
def test_no_header_or_body_is_logged_and_a_query_only_on_request(egress, origin, queries, path):
    egress.start(settings={"log": {"queries": queries}}).ctl("allow-host", "a.test")
    for host in ("a.test", "evil.test"):
        egress.post(f"https://{host}/find?q=hush-1", "hush-2", headers={"X-Note": "hush-3"})
        assert egress.record("request", host=host)["path"] == path
    assert "hush" not in egress.log_path.read_text().replace(path, "")


def test_changes_without_a_daemon_join_the_chain(egress):
    in_parallel(lambda n: egress.ctl("allow-host", f"n{n}.test"), range(4))
    egress.start().stop()
    egress.ctl("remove", "n0.test")
    assert [r["event"] for r in egress.records()] == ["change"] * 4 + ["daemon"] * 2 + ["change"]
    assert_chained(egress.log_path.read_bytes().splitlines())


@pytest.mark.egressd(settings={"log": {"rotate_size": "8KiB"}})
def test_follow_and_the_chain_go_on_across_rotation_and_restarts(proxy, scratch):
    with open(scratch / "out", "w") as out:
        proxy.spawn("egressctl", "log", "-f", "--json", stdout=out)
    for _ in range(2):
        for _ in range(3):
            log_a_batch(proxy, 40)
        proxy.restart()
    proxy.stop()
    stored = proxy.ctl("log", "--json").stdout
    assert len(list(proxy.log_path.parent.glob("audit.jsonl.*"))) >= 2
    assert stored.count('"event":"request"') == 240
    assert_chained(stored.encode().splitlines())
    assert proxy.ctl_json("log", "verify")["first"] == 1
    wait_for(lambda: (scratch / "out").read_text() == stored, "log -f to catch up")


def test_follow_repeats_nothing_if_it_starts_in_mid_rotation(egress, scratch):
    egress.ctl("allow-host", "a.test")
    egress.log_path.rename(f"{egress.log_path}.{1:012}")
    with open(scratch / "out", "w") as out:
        egress.spawn("egressctl", "log", "-f", "--json", stdout=out)
    wait_for((scratch / "out").read_text, "the rotated file")
    egress.ctl("allow-host", "b.test")
    wait_for(lambda: (scratch / "out").read_text().endswith(egress.log_path.read_text()))
    assert (scratch / "out").read_text() == egress.ctl("log", "--json").stdout


@pytest.mark.egressd(settings={"log": {"rotate_size": "8KiB", "keep_size": "64KiB"}})
def test_old_files_go_by_total_size_and_by_age(proxy):
    def rotated():
        return sorted(proxy.log_path.parent.glob("audit.jsonl.*"))

    for _ in range(30):
        log_a_batch(proxy, 15)
    proxy.stop()
    kept = rotated()
    assert 20_000 < sum(file.stat().st_size for file in kept) <= 64 * 1024
    long_ago = time.time() - 100 * 86400
    os.utime(kept[0], (long_ago, long_ago))
    proxy.start().stop()
    assert kept[0] not in rotated() and kept[-1] in rotated()
    result = proxy.ctl("log", "verify", "--json")
    assert result.json()["first"] > 1 and result.stderr == ""
    rotated()[0].unlink()
    assert "it was not egressd that removed them" in proxy.ctl("log", "verify").stderr


def test_a_quiet_log_is_rotated_so_that_its_old_records_can_go(egress):
    egress.ctl("allow-host", "a.test")
    old = {**egress.records()[0], "time": "2020-01-01T00:00:00.000Z"}
    egress.log_path.write_text(json.dumps(old) + "\n")
    egress.start()
    assert egress.records()[0]["kind"] == "rotated"


@pytest.mark.parametrize("torn, remarks", [(lambda text: text[:-9], 1), (str.rstrip, 0)])
def test_a_torn_last_line_is_recovered_from_on_the_record(egress, torn, remarks):
    egress.ctl("allow-host", "a.test")
    egress.ctl("allow-host", "b.test")
    egress.log_path.write_text(torn(egress.log_path.read_text()))
    egress.start()
    assert ["b.test" in r["detail"] for r in egress.records(kind="recovered")] == [True] * remarks
    egress.ctl("log", "verify")


def test_a_tail_that_went_missing_between_runs_is_remarked_on(proxy):
    proxy.stop()
    proxy.log_path.write_text(proxy.log_path.read_text().splitlines(keepends=True)[0])
    assert "but had reached 2" in proxy.start().record(kind="recovered")["detail"]


def test_a_log_from_a_newer_version_is_left_alone(egress):
    egress.ctl("allow-host", "a.test")
    text = egress.log_path.read_text().replace('"v":1', '"v":2')
    egress.log_path.write_text(text)
    assert "newer egressd" in run(*egress.command(), status=1).stderr
    assert egress.log_path.read_text() == text


def test_a_renamed_log_is_reopened_on_sighup_and_a_deleted_one_by_itself(proxy):
    renamed = proxy.log_path.rename(f"{proxy.log_path}.1")
    proxy.signal(signal.SIGHUP)
    proxy.record(kind="reopened")
    proxy.get("http://evil.test/")
    proxy.record("request")
    assert_chained((renamed.read_bytes() + proxy.log_path.read_bytes()).splitlines())
    assert proxy.ctl_json("log", "verify")["first"] == 1
    proxy.log_path.unlink()
    wait_for(lambda: proxy.get("http://evil.test/") and proxy.records("request"), "a new log")


def test_egressctl_finds_a_log_that_is_kept_elsewhere(egress, scratch):
    egress.start("--log", "traffic.jsonl").stop()
    egress.ctl("allow-host", "a.test")
    assert [r["event"] for r in whole_log(egress)] == ["daemon", "daemon", "change"]
    assert egress.ctl("log", "--json").stdout == (scratch / "traffic.jsonl").read_text()
    error = run(*egress.command("--log", "nowhere/log"), status=1).stderr
    assert "nowhere/log: No such file" in error


def refused_for_the_log(proxy):
    return proxy.get("http://a.test/" + "x" * 2000).reason == "log_unavailable"


def assert_fails_closed(proxy, origin):
    wait_for(lambda: refused_for_the_log(proxy), "the log to fill up")
    seen = len(origin.connections), len(origin.requests)
    response = proxy.get("https://a.test/")
    assert (response.status, response.reason) == (503, "log_unavailable")
    assert (len(origin.connections), len(origin.requests)) == seen
    assert "log" in proxy.ctl("status", status=None).stdout
    assert proxy.run("curl", "--noproxy", "*", "http://127.0.0.1:9100/healthz").stdout == (
        "the log cannot be written\n")


def test_a_pipe_that_nobody_reads_stops_traffic_but_not_the_daemon(egress, origin):
    near, far = os.pipe()
    fcntl.fcntl(near, fcntl.F_SETPIPE_SZ, 4096)
    egress.ctl("allow-host", "a.test")
    egress.start("--log", "-", "--metrics", "127.0.0.1:9100", stdout=far)
    assert os.get_blocking(far)
    os.close(far)
    assert_fails_closed(egress, origin)
    assert "standard output" in egress.ctl("log").stderr

    lines = []
    with open(near, "rb") as pipe:
        reader = in_background(lines.extend, pipe)
        wait_for(lambda: not refused_for_the_log(egress), "traffic to resume")
        egress.stop()
        reader.join()
    assert_chained(b"".join(lines).splitlines())
    assert [json.loads(line)["kind"] for line in lines if b'"event":"daemon"' in line] == [
        "start", "log_unavailable", "log_available", "stop"]


@pytest.fixture
def small_disk(scratch):
    (scratch / "disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", scratch / "disk")
    (scratch / "disk/ballast").write_bytes(bytes(248 * 1024))
    yield scratch / "disk"
    run("umount", "--lazy", scratch / "disk")


def test_a_full_disk_stops_traffic_until_there_is_room(small_disk, egress, origin):
    egress.ctl("allow-host", "a.test")
    egress.start("--log", small_disk / "log", "--metrics", "127.0.0.1:9100")
    assert_fails_closed(egress, origin)
    assert "No space left on device; new traffic is refused" in egress.stderr
    egress.ctl("log", "verify")

    (small_disk / "ballast").unlink()
    wait_for(lambda: not refused_for_the_log(egress), "traffic to resume")
    egress.stop()
    egress.ctl("log", "verify")
    assert [r.get("status") for r in whole_log(egress)].count(200) == len(origin.requests)


def test_with_gaps_allowed_a_full_disk_does_not_stop_traffic(small_disk, egress, origin):
    egress.ctl("allow-host", "a.test")
    egress.start(settings={"log": {"file": str(small_disk / "log"), "allow_gaps": True}})
    for _ in range(10):
        assert not refused_for_the_log(egress)
    wait_for(lambda: "records may be lost" in egress.stderr, "the warning")
    assert not refused_for_the_log(egress)


@pytest.mark.concurrency
def test_after_kill_9_under_load_the_log_has_all_that_the_origin_saw(proxy, origin):
    proxy.ctl("allow-host", "*.load.test")
    proxy.ctl("limit", "--requests", 100_000)
    killed = threading.Event()

    def load(thread):
        for number in range(2000):
            with contextlib.suppress(Exception):
                proxy.post(f"http://n{number}.t{thread}.load.test/", "x").body
            if killed.is_set():
                return

    threads = [in_background(load, thread) for thread in range(4)]
    wait_for(lambda: len(origin.requests) >= 60, "the load to build up")
    proxy.kill()
    killed.set()
    for thread in threads:
        thread.join()
    proxy.start()
    for event in ("connect", "send"):
        assert {r.host for r in origin.requests} <= {r["host"] for r in proxy.records(event)}
    assert len(origin.connections) <= len(proxy.records("connect"))
    assert proxy.ctl_json("usage")["budgets"][0]["used"] >= len(origin.requests)
    proxy.ctl("log", "verify")


def test_a_flood_of_denials_is_merged_and_spares_the_other_sandboxes(proxy):
    quiet = proxy.sandbox("quiet")
    send_denied(proxy, 8000)
    send_denied(quiet, 300)
    wait_for(lambda: proxy.ctl_json("log", "summary")["total"]["blocked"] >= 8300, "the counts")
    proxy.stop()
    assert len(proxy.records("request", sandbox="quiet", method="GET")) == 300
    flood = proxy.records("request", sandbox="default", host="evil.test")
    assert sum(record.get("count", 1) for record in flood) == 8000
    assert len(flood) < 5200
