"""Who changed what: `change` records, and `rules --history`."""

import json
import pwd
import signal
from pathlib import Path

import jsonschema
import pytest

from harness import ROOT, wait_for

SUDO = {"SUDO_USER": "operator"}


def login():
    """The kernel's word, where it has one, comes before sudo's."""
    path = Path("/proc/self/loginuid")
    uid = int(path.read_text()) if path.exists() else 2**32 - 1
    names = {user.pw_uid: user.pw_name for user in pwd.getpwall()}
    return "operator" if uid == 2**32 - 1 else names.get(uid, str(uid))


def edit_by_hand(proxy, host, **settings):
    path = proxy.state / "sandboxes/default/policy.json"
    policy = {**json.loads(path.read_text()), **settings}
    policy["rules"].insert(0, {"host": host, "action": "allow"})
    path.write_text(json.dumps(policy, indent=4, sort_keys=True), encoding="utf-16")


def changes(proxy, host):
    return proxy.ctl("log", "--event", "change", "--host", host, "--json").json_lines()


def origins(proxy, *flags):
    return {(rule["action"], rule["host"]): rule["change"]
            for rule in proxy.ctl_json(*flags, "rules", "--history")["rules"]}


@pytest.mark.parametrize("running", [True, False], ids=["daemon", "no daemon"])
def test_every_way_in_names_the_rule_the_person_and_the_reason(egress, scratch, running):
    if running:
        egress.start()
    (scratch / "list").write_text("".join(f"h{number}.test\n" for number in range(1, 901)))
    imported = json.dumps({"rules": [{"action": "allow", "host": "imported.test"}]})
    egress.ctl("import", "-", "--note", "why imported.test", input=imported, env=SUDO)
    egress.ctl("allow-host", "--from", scratch / "list", "--note", "why h900.test", env=SUDO)
    edit_by_hand(egress, "edited.test", default="audit")
    egress.ctl("reload", "--note", "why edited.test", env=SUDO)
    egress.ctl("allow-host", "typed.test", "--note", "why typed.test", env=SUDO)

    known, table = origins(egress), egress.ctl("rules", "--history").stdout.splitlines()
    for host in "imported.test", "h900.test", "edited.test", "typed.test":
        [change] = changes(egress, host)
        assert host in [rule["host"] for rule in change["added"]] and "removed" not in change
        for told in change, known["allow", host]:
            assert (told["user"], told["login"], told["note"]) == ("root", login(), f"why {host}")
        assert f"allow-host {host}" in egress.ctl("log", "--event", "change", "--host", host).stdout
        [row] = [row for row in table if f"allow-host {host} " in row]
        assert login() in row and f"why {host}" in row and known["allow", host]["time"][:10] in row
    assert changes(egress, "edited.test")[0]["settings"] == {"default": "audit"}
    assert sum(len(record.get("added", [])) for record in egress.records("change")) == 903
    assert changes(egress, "other.test") == []

    egress.ctl("remove", "h900.test", "--note", "no longer needed")
    removal = changes(egress, "h900.test")[-1]
    assert [rule["host"] for rule in removal["removed"]] == ["h900.test"]
    assert removal["note"] == "no longer needed" and "added" not in removal
    schema = json.loads((ROOT / "contrib/schemas/log.schema.json").read_text())
    for record in egress.records():
        jsonschema.validate(record, schema)
    egress.ctl("log", "verify")


def test_an_edit_by_hand_is_never_put_down_to_the_next_person(proxy):
    def edit_while_stopped(host):
        proxy.stop()
        edit_by_hand(proxy, host)

    proxy.ctl("allow-host", "first.test", "--note", "the first")
    for host, edit, load in [
            ("a.test", None, lambda: proxy.ctl("allow-host", "next.test")),
            ("b.test", None, lambda: proxy.ctl("usage", "--reset")),
            ("c.test", None, lambda: proxy.signal(signal.SIGHUP)),
            ("d.test", edit_while_stopped, proxy.start)]:
        (edit or (lambda host: edit_by_hand(proxy, host)))(host)
        assert origins(proxy)["allow", host] is None
        load()
        assert wait_for(lambda: origins(proxy)["allow", host]).keys() == {"time", "detail"}
        [change] = changes(proxy, host)
        assert change["detail"] == "found in the policy file" and "user" not in change
        assert len(change["added"]) == 1
        proxy.ctl("policy", "deny")  # which writes the file in its own spelling again
    assert origins(proxy)["allow", "next.test"]["user"] == "root"
    assert len(changes(proxy, "first.test")) == 1

    edit_by_hand(proxy, "refused.test", scan="sometimes")
    proxy.ctl("reload", status=1)
    assert changes(proxy, "refused.test") == []


def test_an_origin_outlasts_a_shadow_and_the_log(proxy):
    proxy.ctl("allow-host", "a.test", env=SUDO)
    first = origins(proxy)["allow", "a.test"]
    proxy.ctl("block-host", "a.test", "--for", "1h", "--note", "an incident")
    assert origins(proxy)["block", "a.test"]["note"] == "an incident"
    proxy.ctl("sandbox", "create", "child", "--extends", "default")
    proxy.stop()
    proxy.log_path.unlink()
    proxy.start()
    assert origins(proxy, "-s", "child")["allow", "a.test"] == first
    assert proxy.records("change") == []


def test_a_grant_names_who_approved(proxy, origin):
    proxy.ctl("ask-host", "a.test")
    stream = proxy.open("https://a.test").start("GET", "/deploy")
    stream.end()
    [held] = wait_for(lambda: proxy.ctl_json("pending"))
    proxy.ctl("approve", held["id"], "--always", "--note", "ticket 7", env=SUDO)
    assert stream.response().status == 200
    [granted] = [origin for (action, _), origin in origins(proxy).items() if action == "grant"]
    assert (granted["login"], granted["note"]) == (login(), "ticket 7")
    assert changes(proxy, "a.test")[-1]["added"][0]["paths"] == ["/deploy"]


def test_the_rules_of_a_run_are_logged(jail):
    jail.sh("true", flags=["--name", "job", "--allow-host", "a.test"])
    [change] = changes(jail.daemon, "a.test")
    assert (change["sandbox"], change["parent"]) == ("job", "default") and change["user"]


def test_a_rule_too_long_for_a_record_is_still_named(proxy):
    paths = [f"/{number}/{'x' * 900}" for number in range(200)]
    proxy.ctl("import", "-", input=json.dumps(
        {"rules": [{"action": "allow", "host": "a.test", "paths": paths}]}))
    [rule] = changes(proxy, "a.test")[0]["added"]
    assert rule["truncated"] and rule["id"] == proxy.ctl_json("rules")["rules"][0]["id"]
    assert origins(proxy)["allow", "a.test"]["user"] == "root"
