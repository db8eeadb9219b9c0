"""A change that takes permissions away holds at once, and no change loses what it replaces."""

import contextlib
import fcntl
import struct
from pathlib import Path

import pytest

from harness import Aborted, run, wait_for


@pytest.fixture
def fill_disk(egress, origin):
    """Starts the daemon on a small disk, and gives what fills it."""
    egress.state.mkdir(mode=0o700, exist_ok=True)
    run("mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs", egress.state)

    def fill():
        with pytest.raises(OSError, match="No space"):
            (egress.state / "ballast").write_bytes(bytes(2 ** 20))

    egress.ctl("allow-host", "a.test", "b.test", "c.test")
    egress.start("--log", "-")
    yield fill
    run("umount", "--lazy", egress.state)


def test_on_a_full_disk_what_tightens_holds_and_what_loosens_does_not(egress, fill_disk):
    a, b, c = (egress.stream(f"https://{name}.test/events") for name in "abc")
    fill_disk()
    for words, stream in [(["block-host", "a.test"], a), (["remove", "b.test"], b)]:
        assert "in force, but only until" in egress.ctl(*words, status=1).stderr
        assert stream.was_aborted() and c.next_event() == "tick"
    for words in [["allow-host", "d.test"], ["policy", "allow"], ["remove", "a.test"]]:
        assert "in force" not in egress.ctl(*words, status=1).stderr
    egress.ctl("reload")
    assert [egress.get(f"https://{name}.test/").reason for name in "abd"] == [
        "blocked", "not_allowed", "not_allowed"]

    assert "in force, but only until" in egress.ctl("sandbox", "pause", "default", status=1).stderr
    assert c.was_aborted()
    egress.ctl("reload")
    assert egress.get("https://c.test/").reason == "paused"
    assert egress.ctl("check", "--json", "c.test", status=1).json()["reason"] == "paused"
    egress.ctl("sandbox", "resume", "default")
    assert egress.get("https://c.test/").status == 200

    (egress.state / "ballast").unlink()
    egress.ctl("block-host", "a.test")
    egress.stop()
    assert [(rule["action"], rule["host"]) for rule in egress.ctl_json("rules")["rules"]] == [
        ("block", "a.test"), ("allow", "c.test")]


def test_an_edit_that_hangs_holds_up_no_other_sandbox_and_no_pause(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    slow = proxy.sandbox("slow", "--extends", "default")
    policy = proxy.state / "sandboxes/slow/policy.json"
    run("mkfifo", policy)
    edit = proxy.spawn("egressctl", "-s", "slow", "allow-host", "b.test")
    with open(policy, "w"):   # the edit has its lock once it reads
        policy.unlink()
        stream = slow.stream("https://a.test/events")
        proxy.ctl("sandbox", "pause", "slow")
        assert stream.was_aborted()
        stream = proxy.stream("https://a.test/events")
        proxy.ctl("block-host", "a.test")
        assert stream.was_aborted()
        proxy.sandbox("other")
        assert edit.poll() is None
    assert edit.wait() == 1


def test_a_pause_does_not_wait_for_a_change_to_everything(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    stream = proxy.stream("https://a.test/events")
    with open(proxy.state / "change.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
        pause = proxy.spawn("egressctl", "sandbox", "pause", "default")
        assert stream.was_aborted()
    assert pause.wait() == 0


@pytest.mark.parametrize("lasting, passing", [("allow-host", "block-host"),
                                              ("block-host", "allow-host")])
def test_a_rule_that_expires_only_shadows_one_that_lasts(proxy, origin, lasting, passing):
    def decides(verb):
        with contextlib.suppress(Aborted):  # by the rule's end
            return (proxy.get("https://a.test/").status == 200) == (verb == "allow-host")

    proxy.ctl(lasting, "a.test", "--note", "mine")
    change = proxy.ctl_json(passing, "a.test", "--for", "1h")
    assert change["removed"] == []
    assert change["shadowed"][0]["shadowed_until"] == change["added"][0]["expires"]
    assert decides(passing) and "shadowed; returns in" in proxy.ctl("rules").stdout
    assert "is shadowed" in proxy.ctl("check", "a.test", status=None).stdout
    proxy.ctl("remove", change["added"][0]["id"])
    assert decides(lasting)

    proxy.ctl(passing, "a.test", "--for", "1h")
    proxy.ctl(passing, "a.test", "--for", "200ms")
    wait_for(lambda: decides(lasting), "the rule to return")
    assert [rule["note"] for rule in proxy.ctl_json("rules")["rules"]] == ["mine"]


def test_check_answers_as_a_spent_budget_would(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    proxy.ctl("limit", "--host", "a.test", "--requests", "1")
    child = proxy.sandbox("child", "--extends", "default")
    proxy.ctl("-s", "child", "check", "a.test")
    assert proxy.get("https://a.test/").status == 200
    answer = proxy.ctl("-s", "child", "check", "--json", "a.test", status=1).json()
    denial = child.get("https://a.test/").json()
    assert answer["reason"] == denial["reason"] == "budget_exhausted"
    assert answer["fix"] == denial["fix"] and answer["message"] in denial["error"]
    proxy.ctl("-s", "child", "check", "b.test")


def test_a_removed_sandbox_is_kept_but_not_for_its_successor(egress):
    egress.ctl("sandbox", "create", "box")
    egress.ctl("-s", "box", "allow-host", "a.test")
    egress.ctl("-s", "box", "secret", "set", "KEY", "--host", "a.test", input="a-made-up-value")
    kept = Path(egress.ctl_json("sandbox", "rm", "box")["kept"])
    assert "a-made-up-value" in (kept / "secrets.json").read_text()
    assert kept.parent.stat().st_mode & 0o077 == 0
    egress.ctl("sandbox", "create", "box")
    assert "KEY" not in egress.ctl("-s", "box", "secret", "ls").stdout
    egress.ctl("-s", "box", "import", kept / "policy.json")
    egress.ctl("-s", "box", "check", "a.test")
    assert str(kept.parent) in egress.ctl("sandbox", "rm", "box").stdout
    assert len(list(kept.parent.iterdir())) == 2


def test_the_ca_that_an_import_replaces_can_be_imported_again(egress):
    before = egress.ctl("ca", "cert").stdout
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=Other", "-addext", "keyUsage=critical,keyCertSign", "-keyout", "new.key",
        "-out", "new.crt")
    said = egress.ctl("ca", "import", "--cert", "new.crt", "--key", "new.key").stdout
    kept, = (egress.state / "removed").iterdir()
    assert str(kept) in said and egress.ctl("ca", "cert").stdout != before
    egress.ctl("ca", "import", "--cert", kept / "cert.pem", "--key", kept / "key.pem")
    assert egress.ctl("ca", "cert").stdout == before
