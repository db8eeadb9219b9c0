"""Many sandboxes on one daemon: who a client is, what it inherits, and the kill switch."""

import json
import shutil
import socket

import pytest

from harness import Refused, in_parallel

URL = "https://a.test/"


def listed(proxy):
    return {row["name"]: row for row in proxy.ctl_json("sandbox", "ls")}


def test_each_sandbox_has_its_own_port_and_rules(proxy, origin, resolver):
    box = proxy.sandbox("box")
    proxy.ctl("allow-host", "a.test")
    denial = box.get(URL).json()
    assert (denial["sandbox"], denial["fix"]) == ("box", "egressctl -s box allow-host a.test")
    assert origin.saw_nothing() and resolver.saw_nothing()
    proxy.ctl("-s", "box", "allow-host", "b.test")
    assert proxy.get("https://b.test/").reason == "not_allowed"
    proxy.restart()
    assert box.get("https://b.test/").status == proxy.get(URL).status == 200
    assert listed(proxy)["box"]["listen"] == f"127.0.0.1:{box.port}"
    assert f"127.0.0.1:{box.port}" in proxy.ctl("sandbox", "ls").stdout


def test_a_wrong_or_missing_token_gets_no_other_sandbox(proxy, origin, resolver):
    shared = ("--listen", "127.0.0.1:3200")
    one, two = proxy.sandbox("one", *shared, "--token"), proxy.sandbox("two", *shared, "--token")
    proxy.sandbox("near", *shared, "--source", "127.0.0.2")
    for name in ("one", "near"):
        proxy.ctl("-s", name, "allow-host", "a.test")
    token = two.credentials.split(":")[1]
    for options in ({}, {"credentials": "one:wrong"}, {"credentials": f"one:{token}"},
                    {"credentials": "one:wrong", "source": "127.0.0.2"}):
        stranger = proxy.client(3200, **options)
        response = stranger.get(URL)
        assert response.status == 407 and "Basic" in response.headers["proxy-authenticate"]
        with pytest.raises(Refused):
            stranger.socks("a.test")
    assert two.get(URL).json()["sandbox"] == "two"
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert one.get(URL).status == one.get(URL, via="socks5").status == 200
    assert proxy.client(3200, source="127.0.0.2").get(URL).status == 200
    assert token not in proxy.ctl("sandbox", "ls", "--json").stdout
    proxy.stop()  # which writes every record
    assert token not in proxy.log_path.read_text()


def test_a_token_and_a_source_range_must_both_hold(proxy, origin):
    box = proxy.sandbox("box", "--token", "--source", "127.0.0.2")
    proxy.ctl("-s", "box", "allow-host", "a.test")
    assert box.get(URL).reason == "unknown_client"
    assert proxy.client(box.port, source="127.0.0.2").get(URL).status == 407
    assert origin.saw_nothing()
    box.source = "127.0.0.2"
    assert box.get(URL).status == 200


def test_what_cannot_be_created_leaves_nothing(egress):
    egress.ctl("sandbox", "create", "a", "--listen", "127.0.0.1:3200", "--source", "10.0.0.0/8")
    for status, fault, *words in [
        (2, "not a sandbox name", "../b"),
        (2, "--source", "b", "--source", "10.0.0.1/8"),
        (2, "--listen", "b", "--listen", "3200"),
        (1, "exists already", "a"),
        (1, "exists already", "default"),
        (1, "no sandbox c", "b", "--extends", "c"),
        (1, "--token or a --source", "b", "--listen", "127.0.0.1:3200"),
        (1, "overlap", "b", "--listen", "127.0.0.1:3200", "--source", "10.1.1.1"),
        (1, "sandbox default", "b", "--listen", "127.0.0.1:3128", "--token"),
    ]:
        assert fault in egress.ctl("sandbox", "create", *words, status=status).stderr
    egress.start()
    with socket.create_server(("127.0.0.1", 3201)):
        refusal = egress.ctl("sandbox", "create", "b", "--listen", "127.0.0.1:3201", status=1)
    assert "127.0.0.1:3201: Address already in use" in refusal.stderr
    assert list(listed(egress)) == ["default", "a"]
    assert egress.ctl_json("status")["faults"] == []


def test_a_child_follows_its_parent_live(proxy, origin):
    child = proxy.sandbox("child", "--extends", "default")
    assert child.get(URL).reason == "not_allowed"
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("-s", "child", "allow-host", "b.test")
    assert child.get(URL).status == 200
    assert proxy.get("https://b.test/").reason == "not_allowed"
    stream = child.stream("https://b.test/events")
    proxy.ctl("block-host", "b.test")
    assert stream.was_aborted()
    assert child.get("https://b.test/").reason == "blocked"


def test_pause_cuts_a_family_and_outlasts_a_restart(proxy, origin):
    parent, child = proxy.sandbox("parent"), proxy.sandbox("child", "--extends", "parent")
    for name in ("default", "parent"):
        proxy.ctl("-s", name, "allow-host", "a.test")
    streams = [client.stream(URL + "events") for client in (parent, child, proxy)]
    proxy.ctl("sandbox", "pause", "parent")
    assert streams[0].was_aborted() and streams[1].was_aborted()
    assert streams[2].next_event() == "tick"
    streams[2].connection.wire.close()
    proxy.restart()
    assert "sandbox resume parent" in proxy.ctl("sandbox", "resume", "child").stderr
    assert child.get(URL).json()["fix"] == "egressctl sandbox resume parent"
    assert listed(proxy)["child"]["paused_by"] == "parent"
    assert len(origin.requests) == 3
    proxy.ctl("sandbox", "resume", "parent")
    assert child.get(URL).status == 200


def test_pause_works_while_the_policy_file_is_broken(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    (proxy.state / "sandboxes/default/policy.json").write_text("{")
    proxy.ctl("sandbox", "pause", "default")
    assert proxy.get(URL).reason == "paused" and origin.saw_nothing()
    proxy.ctl("sandbox", "resume", "default")
    assert proxy.get(URL).status == 200


def test_removal_cuts_flows_and_leaves_nothing_for_a_namesake(proxy, origin):
    box = proxy.sandbox("box")
    proxy.sandbox("child", "--extends", "box")
    proxy.ctl("-s", "box", "allow-host", "a.test")
    stream = box.stream(URL + "events")
    assert "sandbox rm child" in proxy.ctl("sandbox", "rm", "box", status=1).stderr
    assert "always exists" in proxy.ctl("sandbox", "rm", "default", status=1).stderr
    proxy.ctl("sandbox", "rm", "child")
    proxy.ctl("sandbox", "rm", "box")
    assert stream.was_aborted()
    with pytest.raises(ConnectionRefusedError):
        box.raw()
    assert "no sandbox box" in proxy.ctl("sandbox", "rm", "box", status=1).stderr
    proxy.ctl("sandbox", "create", "box", "--listen", f"127.0.0.1:{box.port}")
    assert box.get(URL).reason == "not_allowed"
    assert proxy.ctl_json("-s", "box", "usage")["download"] == 0


def test_a_broken_sandbox_stops_only_its_own_family(egress, origin):
    egress.sandbox("parent")
    child = egress.sandbox("child", "--extends", "parent")
    for name in ("default", "child"):
        egress.ctl("-s", name, "allow-host", "a.test")
    policy = egress.state / "sandboxes/parent/policy.json"
    policy.write_text("{")
    assert "parent/policy.json" in egress.ctl("reload", status=1).stderr
    egress.start()
    assert child.get(URL).status == 403 and origin.saw_nothing()
    assert egress.get(URL).status == 200
    assert "parent/policy.json" in egress.stderr and "FAULT" in egress.ctl("status").stdout
    policy.unlink()
    egress.ctl("reload")
    assert child.get(URL).status == 200


def test_reload_follows_specs_that_were_edited_by_hand(proxy, origin):
    box, gone = proxy.sandbox("box"), proxy.sandbox("gone")
    proxy.ctl("-s", "box", "allow-host", "a.test")
    spec = proxy.state / "sandboxes/box/sandbox.json"
    for text, fault in [({"version": 2}, "newer"), ({"listen": "127.0.0.1:3128"}, "in use")]:
        spec.write_text(json.dumps(text))
        assert fault in proxy.ctl("reload", status=1).stderr
        assert box.get(URL).status == 200
    spec.write_text(json.dumps({"listen": "127.0.0.1:3200", "extends": "box"}))
    assert "extends itself" in proxy.ctl("reload", status=1).stderr
    assert proxy.client(3200).get(URL).status == 403
    spec.write_text(json.dumps({"listen": "127.0.0.1:3200"}))
    shutil.rmtree(proxy.state / "sandboxes/gone")
    proxy.ctl("reload")
    assert proxy.client(3200).get(URL).status == 200
    for closed in (box, gone):
        with pytest.raises(ConnectionRefusedError):
            closed.raw()


@pytest.mark.concurrency
def test_concurrent_creations_get_distinct_ports(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    stream = proxy.stream(URL + "events")
    made = in_parallel(lambda n: proxy.ctl_json("sandbox", "create", f"box{n}"), range(8))
    for row in made:
        client = proxy.client(int(row["listen"].split(":")[1]))
        assert client.get("http://a.test/").json()["sandbox"] == row["name"]
    assert stream.next_event() == "tick"
