"""The commands that read the log, on logs that the tests write."""

import csv
import fcntl
import hashlib
import json
import os
import pty
import struct
import termios

import pytest

from harness import wait_for

NOON = "2020-05-06T12:00:00.000Z"


def sha256(line):
    return hashlib.sha256(line.encode()).hexdigest()


def chain(records):
    lines = []
    for seq, record in enumerate(records, 1):
        lines.append(json.dumps({"v": 1, "seq": seq, "time": NOON, "sandbox": "default", **record,
                                 "prev": sha256(lines[-1]) if lines else "0" * 64},
                                separators=(",", ":")))
    return lines


def store(egress, lines, suffix=""):
    egress.state.mkdir(mode=0o700, exist_ok=True)
    egress.log_path.parent.mkdir(exist_ok=True)
    text = "".join(line + "\n" for line in lines)
    egress.log_path.with_name("audit.jsonl" + suffix).write_text(text, errors="surrogateescape")


def record(event, host, verdict="allow", **fields):
    reason = {} if verdict == "allow" else {"reason": "not_allowed"}
    return {"event": event, "host": host, "port": 443, "verdict": verdict, **reason, **fields}


def request(host, verdict="allow", method="GET", path="/", **fields):
    return record("request", host, verdict, method=method, path=path, **fields)


def shown(egress, *flags):
    return [entry["seq"] for entry in egress.ctl("log", "--json", *flags).json_lines()]


def test_filters_work_across_files(egress):
    lines = chain([
        request("a.test", time="2020-05-06T09:00:00.000Z"),
        request("x.b.test", "block", sandbox="box"),
        record("connect", "a.test", port=8443, address="203.0.113.9"),
        request("c.test", "would_block", time="2999-01-01T00:00:00.000Z"),
        {"event": "change", "detail": "allow-host a.test"},
    ])
    store(egress, lines[:2], ".000000000002")
    store(egress, lines[2:3], ".1")
    store(egress, lines[3:])
    store(egress, lines, ".bak")
    assert egress.ctl("log", "--json").stdout.splitlines() == lines
    for flags, numbers in {
        "box": [2], "-s default": [1, 3, 4, 5], "--blocked": [2, 4], "--host A.test": [1, 3],
        "--host a.test:8443": [3], "--host *.b.test": [2], "--host 203.0.113.0/24": [3],
        "--since 1h": [4], "--until 2020-05-06T10:00Z": [1], "--event change,connect": [3, 5],
        "--limit 4": [2, 3, 4, 5], "--limit 0": [], "--limit 9 --blocked": [2, 4],
        "--limit 1 --host a.test": [3],
    }.items():
        assert shown(egress, *flags.split()) == numbers, flags
    assert len(egress.ctl("log", "-q").stdout.splitlines()) == 5


def test_a_sandbox_that_never_was_is_an_error_and_one_that_is_gone_is_not(egress, scratch):
    egress.ctl("sandbox", "create", "gone")
    egress.ctl("sandbox", "rm", "gone")
    (scratch / "policy.json").write_text("{}")
    for command in ("log --blocked", "log summary --blocked --json", "log suggest",
                    "log replay policy.json", "log summary --until 2020-01-01T00:00Z"):
        egress.ctl(*command.split(), "gone")
        assert "no sandbox 'gnoe'" in egress.ctl(*command.split(), "gnoe", status=1).stderr


@pytest.mark.parametrize("flags, complaint", [
    ("--since soon", "--since: 'soon' is neither"), ("--limit x", "--limit: 'x'"),
    ("--event walk", "'walk' is no event"), ("--json --csv", "two formats"),
    ("--since 1h --until 2h", "swap them"), ("verify --head 12", "64 hex digits"),
    ("replay missing.json", "missing.json"),
])
def test_bad_usage_is_explained(egress, flags, complaint):
    assert complaint in egress.ctl("log", *flags.split(), status=2).stderr


def test_damaged_lines_are_reported_and_skipped_but_newer_ones_stop_it(egress):
    first, second = chain([request("a.test"), request("b.test")])
    store(egress, [first, '{"v":1,"se', "\0" * 300_000, "\udcff\x1b[2J", second])
    result = egress.ctl("log", "--json")
    assert result.stdout.splitlines() == [first, second]
    assert "audit.jsonl:2: skipped a damaged line" in result.stderr
    assert "audit.jsonl:4: skipped" in result.stderr and "\x1b" not in result.stderr
    assert shown(egress, "--limit", 2) == [1, 2]
    store(egress, [first, second.replace('"v":1', '"v":2')])
    assert "audit.jsonl:2: this record is from a newer" in egress.ctl("log", status=1).stderr


def test_a_sandboxs_text_stays_text(egress):
    host, path = "=cmd|`x`<b>\x1b[2J", '@SUM(1),"\r\n;=2\u202e\x9b'
    store(egress, chain([request(host, "block", path=path)]))
    outputs = {flags: egress.ctl("log", *flags.split()).stdout for flags in (
        "", "--csv", "summary", "summary --csv", "summary --markdown", "summary --json", "suggest")}
    for flags, output in outputs.items():
        assert output.isascii() and output.replace("\n", "").isprintable(), flags
    [row] = csv.DictReader(outputs["--csv"].splitlines())
    assert row["host"] == "'=cmd|`x`<b>\\x1b[2J"
    assert row["path"].startswith("'@SUM(1),\"\\x0d\\x0a;'=2")
    assert (row["status"], row["bytes_up"], row["count"]) == ("", "0", "")
    assert "| `=cmd\\x7c\\x60x\\x60\\x3cb\\x3e\\x1b[2J` | 0 |" in outputs["summary --markdown"]
    assert json.loads(outputs["summary --json"])["hosts"][0]["host"] == host


def on_terminal(egress, columns, *words):
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = egress.spawn("egressctl", *words, stdout=far, env={"NO_COLOR": "1"})
    assert process.wait() == 0
    os.write(far, b"END")
    output = b""
    while not output.endswith(b"END"):
        output += os.read(near, 65536)
    os.close(far)
    os.close(near)
    return output.decode().splitlines()[:-1]


@pytest.mark.parametrize("columns", [60, 80, 130])
def test_lines_fit_the_terminal_and_keep_the_end_of_a_host(egress, columns):
    store(egress, chain([request("trusted." * 20 + "evil.test", path="/long" * 50)]))
    lines = on_terminal(egress, columns, "log")
    assert max(map(len, lines)) <= columns
    assert "evil.test" in lines[-1] and "12:00:00" in lines[-1]
    assert any("2020-05-06" in line for line in lines)


def test_follow_misses_nothing_when_several_files_pass_unseen(egress, scratch):
    lines = chain([request(f"n{n}.test") for n in range(7)])
    store(egress, lines[:2])
    with open(scratch / "out", "w") as out:
        egress.spawn("egressctl", "log", "-f", "--limit", 1, "--json", stdout=out)
    wait_for(lambda: (scratch / "out").read_text())
    with open(egress.log_path, "a") as log:
        log.write(lines[2] + "\n")
    egress.log_path.rename(f"{egress.log_path}.000000000003")
    store(egress, lines[3:5], ".000000000005")
    store(egress, lines[5:])
    wait_for(lambda: lines[-1] in (scratch / "out").read_text())
    assert (scratch / "out").read_text().splitlines() == lines[1:]


def test_summary_counts_each_attempt_and_each_byte_once(egress):
    store(egress, chain([
        record("connect", "a.test", conn=1, rule="r1", time="2020-05-06T11:00:00.000Z"),
        record("connect", "evil.test", "block", conn=2),
        record("send", "a.test", conn=1),
        request("a.test", conn=1, bytes_up=10, bytes_down=100),
        request("a.test", "block", conn=1),
        request("a.test", conn=1, bytes_up=1, bytes_down=2),
        request("evil.test", "block", conn=2),
        record("close", "a.test", conn=1, bytes_up=11, bytes_down=102),
        record("close", "evil.test", "block", conn=2),
        record("connect", "evil.test", "block", conn=3),
        record("dns", "evil.test", "block"),
        record("connect", "evil.test", "block", count=50, kind="merged"),
        record("request", "evil.test", "block", count=50, kind="merged"),
        record("connect", "db.test", conn=4),
        record("close", "db.test", conn=4, kind="tunnel", bytes_up=5, bytes_down=7),
        record("connect", "db.test", conn=5),
        record("close", "db.test", "block", conn=5, reason="host_mismatch"),
        record("dns", "secret.leak.test", "block"),
    ]))
    summary = egress.ctl_json("log", "summary")
    assert [[row[key] for key in ("host", "allowed", "blocked", "bytes_up", "bytes_down")]
            for row in summary["hosts"]] == [
        ["evil.test", 0, 52, 0, 0], ["a.test", 2, 1, 11, 102], ["db.test", 1, 1, 5, 7],
        ["secret.leak.test", 0, 1, 0, 0]]
    a = summary["hosts"][1]
    assert (a["first_seen"], a["last_seen"], a["rule"]) == ("2020-05-06T11:00:00.000Z", NOON, "r1")
    text = egress.ctl("log", "summary", "--limit", 1).stdout
    assert "And 3 more" in text and "4 hosts: 3 allowed, 55 blocked, 16 B up, 109 B down" in text


def edit(index, old, new):
    return lambda lines: [line.replace(old, new) if i == index else line
                          for i, line in enumerate(lines)]


@pytest.mark.parametrize("tamper, problem, seq, line", [
    (edit(2, "n2.test", "ok.test"), "edited", 3, 3),
    (edit(2, '"seq":3', '"seq":9'), "edited", 3, 3),
    (lambda lines: edit(2, sha256(lines[1]), "f" * 64)(lines), "edited", 3, 3),
    (edit(0, "0" * 64, "1" * 64), "edited", 1, 1),
    (edit(2, "{", "["), "damaged", 3, 3),
    (lambda lines: lines[:2] + lines[3:], "removed", 3, 3),
    (lambda lines: lines[1:], "removed", 1, 1),
    (lambda lines: [lines[i] for i in (0, 1, 3, 2, 4)], "reordered", 3, 3),
    (lambda lines: lines[:3] + lines[1:], "reordered", 2, 4),
])
def test_verify_names_the_first_record_at_fault(egress, tamper, problem, seq, line):
    store(egress, tamper(chain([request(f"n{n}.test") for n in range(5)])))
    result = egress.ctl("log", "verify", "--json", status=1)
    assert (result.json()["problem"], result.json()["seq"]) == (problem, seq)
    assert f"audit.jsonl:{line}: record {seq} " in result.stderr


def test_a_kept_head_shows_a_cut_tail_and_a_rewritten_chain(egress):
    records = [request(f"n{n}.test") for n in range(5)]
    store(egress, chain(records[:4]))
    head = egress.ctl("log", "verify").stdout.split()[-1]
    assert head == sha256(chain(records)[3])
    store(egress, chain(records))
    assert "that of record 4" in egress.ctl("log", "verify", "--head", head).stdout
    for forged in (chain(records[:3]), chain(records[1:]), []):
        store(egress, forged)
        egress.ctl("log", "verify")
        assert "cut or rewritten" in egress.ctl("log", "verify", "--head", head, status=1).stderr


TRAFFIC = [
    request("docs.test", "would_block"),
    request("api.test", method="POST"),
    request("mixed.test", path="/pub"),
    request("mixed.test", "block", path="/admin"),
    request("chat.test", status=101),
    request("inside.test", port=8080, address="10.1.2.3"),
    record("connect", "git.test", port=22, mode="tcp", conn=1),
    record("connect", "pinned.test", mode="bypass", conn=2),
    record("connect", "shut.test", mode="intercept", conn=3),
    request("shut.test", "block", conn=3),
    record("connect", "evil.test", "block", conn=4),
    request("evil.test", "block", conn=4, fix="egressctl allow-host evil.test"),
    request("pypi.org"),
]


def test_suggest_admits_what_passed_and_sets_the_blocked_apart(egress, scratch):
    store(egress, chain(TRAFFIC))
    result = egress.ctl("log", "suggest")
    rules = result.json()["rules"]
    assert {rule["source"] for rule in rules if "source" in rule} == {"preset:pypi"}
    assert [rule for rule in rules if "source" not in rule] == [
        {"action": "allow", "host": "api.test:443", "methods": ["POST"]},
        {"action": "allow", "host": "chat.test:443", "methods": ["GET", "POST"], "paths": ["/"]},
        {"action": "allow", "host": "docs.test:443", "methods": ["GET"]},
        {"action": "tcp", "host": "git.test:22"},
        {"action": "allow", "host": "inside.test:8080", "methods": ["GET"], "private": True},
        {"action": "allow", "host": "mixed.test:443", "methods": ["GET"], "paths": ["/pub"]},
        {"action": "bypass", "host": "pinned.test:443"},
    ]
    assert "evil.test:443 (not_allowed); to allow it: egressctl allow-host" in result.stderr
    assert "shut.test:443" in result.stderr
    (scratch / "policy.json").write_text(result.stdout)
    assert egress.ctl_json("log", "replay", "policy.json") == {
        "unchanged": 11, "changed": 0, "changes": []}
    egress.ctl("import", "policy.json")
    assert "preset" not in egress.ctl("log", "suggest", "--no-presets").stdout
    assert egress.ctl("log", "suggest", "--paths", "--host", "api.test").json()["rules"][0][
        "paths"] == ["/"]


def test_importing_a_suggestion_lifts_no_limit_and_its_fixes_outlive_a_run(egress):
    store(egress, chain([request("a.test", sandbox="run-1"), request(
        "b.test", "block", sandbox="run-1", fix="egressctl -s run-1 allow-host b.test",
        fix_args=["-s", "run-1", "allow-host", "b.test"])]))
    egress.ctl("import", "-", input=json.dumps({
        "version": 1, "default": "audit", "scan": "block", "limits": {"upload": "1MB"},
        "rules": [{"action": "ask", "host": "a.test", "methods": ["DELETE"]}]}))
    result = egress.ctl("log", "suggest", "run-1")
    assert result.json() == {
        "version": 1, "default": "deny", "scan": "block", "limits": {"upload": "1MB"},
        "rules": [{"action": "allow", "host": "a.test:443", "methods": ["GET"]},
                  {"action": "ask", "host": "a.test", "methods": ["DELETE"]}]}
    assert "keeps the block, ask and registry rules of default, 1 in all" in result.stderr
    assert "to allow it: egressctl allow-host b.test\n" in result.stderr


def test_no_preset_is_suggested_that_would_lift_a_block(egress):
    store(egress, chain([request("pypi.org"), request("files.pythonhosted.org", "block")]))
    assert [rule["host"] for rule in egress.ctl("log", "suggest").json()["rules"]] == [
        "pypi.org:443"]


def test_replay_lists_the_verdicts_that_would_change(egress):
    store(egress, chain(TRAFFIC))
    policy = json.dumps({"version": 1, "default": "allow", "rules": [
        {"action": "block", "host": "docs.test"}, {"action": "ask", "host": "api.test"},
        {"action": "block", "host": "shut.test"}, {"action": "tcp", "host": "git.test:22"}]})
    changes = egress.ctl_json("log", "replay", "-", input=policy, status=1)["changes"]
    assert [(c["host"], c["was"], c["becomes"], c["count"]) for c in changes] == [
        ("api.test", "allow", "ask", 1), ("docs.test", "allow", "block", 1),
        ("evil.test", "block", "allow", 1), ("inside.test", "allow", "block", 1),
        ("mixed.test", "block", "allow", 1)]
    assert "5 of 11 verdicts" in egress.ctl("log", "replay", "-", input=policy, status=1).stdout
    assert "line 1" in egress.ctl("log", "replay", "-", input="{,}", status=2).stderr


def test_a_suggestion_is_no_wider_than_the_traffic_unless_asked(egress):
    store(egress, chain([
        *(request("many.test", path=f"/item/{n}") for n in range(600)),
        request("odd.test", path="/plain"), request("odd.test", path="/a*b"),
        request("chat.test", path="/ws", status=101), record("connect", "idle.test", conn=1)]))

    def admitted(*flags):
        result = egress.ctl("log", "suggest", "--paths", *flags)
        egress.ctl("import", "-", input=result.stdout)
        targets = ["many.test/item/0", "many.test/item/599", "many.test/other", "odd.test/plain",
                   "odd.test/other", "wss://chat.test/ws", "chat.test/other", "idle.test"]
        return result.stderr, [target for target in targets if egress.ctl(
            "check", target, status=None).returncode == 0]

    seen = ["many.test/item/0", "many.test/item/599", "odd.test/plain", "wss://chat.test/ws"]
    remarks, targets = admitted()
    assert targets == seen
    assert "Some traffic to odd.test:443 is left out" in remarks and "admits POST" in remarks
    remarks, targets = admitted("--widen")
    assert set(targets) == {*seen, "odd.test/other", "idle.test"}
    assert "odd.test:443 gets every path for GET" in remarks
