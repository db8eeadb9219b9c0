"""`log verify` and `status` tell of what the log has lost, and of nothing else."""

import contextlib
import hashlib
import json
import os

import psutil

from harness import wait_for


def write_chain(egress, files):
    """Each of `files` is a list of records. All but the last are rotated."""
    seq, previous = 0, "0" * 64
    for number, records in enumerate(files):
        lines = []
        for record in [{"event": "daemon", "kind": "rotated"}] * (number > 0) + records:
            seq += 1
            lines.append(json.dumps({"v": 1, "seq": seq, "time": "2100-01-01T00:00:00.000Z",
                                     **record, "prev": previous}, separators=(",", ":")))
            previous = hashlib.sha256(lines[-1].encode()).hexdigest()
        suffix = "" if number == len(files) - 1 else f".{seq:012}"
        egress.log_path.parent.mkdir(parents=True, exist_ok=True)
        egress.log_path.with_name("audit.jsonl" + suffix).write_text("\n".join(lines) + "\n")


def test_verify_names_the_records_that_were_lost(egress):
    egress.ctl("allow-host", "a.test")
    assert egress.ctl("log", "verify").stderr == ""
    gap = {"event": "daemon", "kind": "gap"}
    write_chain(egress, [[{**gap, "count": 40}, {**gap, "count": 2}]])
    result = egress.ctl("log", "verify")
    assert "42 records were lost; see record 2" in result.stderr and "not complete" in result.stdout
    assert egress.ctl_json("log", "verify")["losses"] == {"records": 42, "cuts": 0, "last_seq": 2}


def test_a_cut_is_shown_across_restarts_until_retention_removes_its_record(proxy):
    assert "log_losses" not in proxy.ctl_json("status")
    proxy.stop()
    proxy.log_path.write_text(proxy.log_path.read_text().splitlines(keepends=True)[0])
    proxy.start().stop()
    proxy.start(settings={"log": {"rotate_size": "4KiB", "keep_size": "8KiB"}})
    assert "the end of the log was cut off; see record 2" in proxy.ctl("log", "verify").stderr
    assert "the end of the log was cut off; see record 2" in proxy.ctl("status").stdout
    wait_for(lambda: proxy.get("http://evil.test/" + "x" * 3000)
             and "log_losses" not in proxy.ctl_json("status"), "its file to be removed")
    assert proxy.ctl("log", "verify").stderr == ""


def test_verify_is_not_misled_when_retention_overtakes_it(egress):
    def is_reading_the_oldest(process):
        process.suspend()
        if any(file.path == str(rotated[0]) for file in process.open_files()):
            return True
        process.resume()

    def stop_one_midway():
        verify = egress.spawn("egressctl", "log", "verify")
        with contextlib.suppress(psutil.Error):
            while verify.poll() is None:
                if is_reading_the_oldest(psutil.Process(verify.pid)):
                    return verify

    egress.ctl("allow-host", "a.test")
    record = {"event": "daemon", "kind": "reload", "detail": "x" * 1000}
    write_chain(egress, [[record] * 20_000, [record], [record], [record]])
    rotated = sorted(egress.log_path.parent.glob("audit.jsonl.*"))
    verify = wait_for(stop_one_midway, "a verify to be stopped midway")
    for file in rotated[:2]:
        os.utime(file, (0, 0))
    egress.start().stop()
    assert [file.exists() for file in rotated] == [False, False, True]
    psutil.Process(verify.pid).resume()
    stdout, stderr = verify.communicate()
    assert (verify.returncode, stderr) == (0, "") and "intact" in stdout
