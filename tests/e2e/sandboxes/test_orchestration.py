"""Many sandboxes that come and go, driven by a program."""

import json
import re
import socket
import urllib.request

import pytest

from harness import ROOT, run, wait_for
from harness.waiting import BRIEF


def use(proxy, client, count, host="a.test"):
    before = len(proxy.records("request"))
    assert [client.get(f"http://{host}/").status for _ in range(count)] == [200] * count
    proxy.wait_for_records(before + count, "request")


def allowed(proxy, *words):
    return proxy.ctl_json("log", "summary", *words)["total"]["allowed"]


def names(proxy):
    return [sandbox["name"] for sandbox in proxy.ctl_json("sandbox", "ls")]


def test_a_base_has_no_port_and_its_summary_agrees_with_its_usage(proxy, origin):
    base = proxy.ctl_json("sandbox", "create", "base", "--listen", "none", "--label", "org=acme",
                          "--label", "team=none")
    assert (base["proxy"], base["ports"]["listen"]) == (None, [])
    proxy.ctl("-s", "base", "allow-host", "a.test")
    use(proxy, proxy.sandbox("team", "--extends", "base", "--label", "team=wéb=1"), 2)
    use(proxy, proxy.sandbox("job", "--extends", "team", "--label", "job="), 3)
    assert proxy.get("http://a.test/").status == 403

    record = proxy.record("request", sandbox="job")
    assert (record["parent"], record["ancestors"]) == ("team", "base")
    assert record["labels"] == {"job": "", "team": "wéb=1", "org": "acme"}
    for name, count in ("base", 5), ("team", 5), ("job", 3), ("default", 0):
        assert allowed(proxy, name) == proxy.ctl_json("-s", name, "usage")["requests"] == count
    for labels, count in [(["org=acme"], 5), (["org", "job"], 3), (["team=wéb=1"], 5),
                          (["job="], 3), (["org=acm"], 0), (["team=none"], 0), (["or"], 0)]:
        flags = [f"--label={label}" for label in labels]
        assert len(proxy.ctl("log", "--json", "--event=request", *flags).json_lines()) == count
    assert proxy.ctl_json("log", "suggest", "base")["rules"] == []


def test_two_lives_of_a_name_are_told_apart(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    removals = []
    for count in 2, 3:
        use(proxy, proxy.sandbox("job", "--extends", "default"), count)
        usage = proxy.ctl_json("-s", "job", "usage")
        assert allowed(proxy, "job") == count
        removals.append(proxy.ctl_json("sandbox", "rm", "job"))
        assert removals[-1]["usage"].items() <= usage.items()
        assert removals[-1]["usage"]["requests"] == count and removals[-1]["usage"]["download"]
    first, second = (removal["instance"] for removal in removals)
    assert {record["instance"] for record in proxy.records(sandbox="job")} == {first, second}
    assert [allowed(proxy, "job", "--instance", which) for which in (first, second, "all")] == [
        2, 3, 5]
    assert f"--instance {first}" in proxy.ctl("log", "summary", "job").stderr
    proxy.ctl("sandbox", "create", "job")
    assert allowed(proxy, "job") == 0


@pytest.mark.egressd("--metrics", "127.0.0.1:9100")
def test_a_removed_sandbox_frees_its_label_in_the_metrics(proxy):
    def write_sandboxes(names):
        for port, name in enumerate(names, 20000):
            (proxy.state / "sandboxes" / name).mkdir()
            (proxy.state / "sandboxes" / name / "sandbox.json").write_text(
                json.dumps({"listen": [f"127.0.0.1:{port}"]}))
        proxy.ctl("reload")
        for port, _ in enumerate(names, 20000):
            assert proxy.client(port).get("http://a.test/").status == 403
        proxy.record("request", sandbox=names[-1])

    def labels():
        with urllib.request.urlopen("http://127.0.0.1:9100/metrics") as page:
            return set(re.findall(r'requests_total\{sandbox="(.*?)"', page.read().decode()))

    tenants = [f"tenant{number}" for number in range(116)]
    write_sandboxes(tenants)
    assert len(labels()) == 101
    run("rm", "-r", *(proxy.state / "sandboxes" / name for name in tenants))
    proxy.ctl("reload")
    write_sandboxes(["prod"])
    assert labels() == {"prod", "(other)"}


def test_a_new_token_ends_the_old_one_and_its_flows(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    old = proxy.sandbox("job", "--extends", "default", "--token")
    stream, neighbour = (client.stream("https://a.test/events") for client in (old, proxy))
    token = proxy.ctl_json("sandbox", "token", "job")["token"]
    assert stream.was_aborted() and neighbour.next_event() == "tick"
    assert old.get("http://a.test/").status == 407
    assert proxy.client(old.port, credentials=f"job:{token}").get("http://a.test/").status == 200
    assert proxy.record("change", detail="sandbox token job")
    assert token not in proxy.log_path.read_text()
    assert "has no token" in proxy.ctl("sandbox", "token", "default", status=1).stderr


def test_a_sandbox_and_its_children_go_when_its_time_is_up(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    lasting = proxy.sandbox("lasting", "--extends", "default", "--for", "1h")
    job = proxy.sandbox("job", "--extends", "default", "--for", "1h")
    proxy.ctl("sandbox", "create", "step", "--extends", "job", "--for", "2h")
    expiries = {each["name"]: each["expires"] for each in proxy.ctl_json("sandbox", "ls")}
    assert expiries["step"] == expiries["job"] > expiries["lasting"]
    stream = job.stream("https://a.test/events")
    proxy.ctl("sandbox", "create", "brief", "--for", BRIEF, "--label", "a=b")
    for name in "job", "step":
        path = proxy.state / "sandboxes" / name / "sandbox.json"
        path.write_text(path.read_text().replace(expiries[name], "2001-01-01T00:00:00Z"))
    proxy.ctl("reload")
    assert stream.was_aborted()
    wait_for(lambda: names(proxy) == ["default", "lasting"], "the others to go")
    assert proxy.record("change", kind="expired", sandbox="brief")["labels"] == {"a": "b"}
    assert len(list((proxy.state / "removed").iterdir())) == 3
    assert lasting.get("http://a.test/").status == 200


def test_a_sandbox_whose_time_is_up_is_not_listed_as_active(egress):
    egress.ctl("sandbox", "create", "brief", "--for", "1ms")
    egress.ctl("sandbox", "create", "lasting", "--for", "1h")
    assert [each["name"] for each in egress.ctl_json("sandbox", "ls") if each["paused"]] == [
        "brief"]
    assert re.search(r"^brief +paused", egress.ctl("sandbox", "ls").stdout, re.MULTILINE)


def test_an_error_is_an_object_with_a_code(proxy):
    create = "sandbox create"
    proxy.ctl("sandbox", "create", "base", "--listen", "127.0.0.1:4000")
    proxy.ctl("sandbox", "create", "child", "--extends", "base")
    with socket.create_server(("127.0.0.1", 4001)):
        for line, status, code in [
                (f"{create} base --listen 127.0.0.1:4000", 1, "exists"),
                (f"{create} new --listen 127.0.0.1:4000", 1, "address_in_use"),
                (f"{create} new --listen 127.0.0.1:4001", 1, "address_in_use"),
                (f"{create} new --extends typo", 1, "not_found"),
                ("sandbox rm typo", 1, "not_found"),
                ("sandbox token typo", 1, "not_found"),
                ("-s typo usage", 1, "not_found"),
                ("log summary typo --blocked", 1, "not_found"),
                ("remove a.test", 1, "not_found"),
                ("approve 00000000", 1, "not_found"),
                *((f"{kind} rm typo", 1, "not_found") for kind in ("secret", "home", "trust")),
                ("backup typo/file", 1, "not_found"),
                ("sandbox rm base", 1, "in_use"),
                ("restore typo", 1, "in_use"),
                ("sandbox rm default", 1, "failed"),
                ("allow-host a..b", 2, "invalid_argument"),
                ("rules --no-such-flag", 2, "invalid_argument"),
                *((f"{create} new {flags}", 2, "invalid_argument") for flags in (
                    "--listen none --token", "--label team", "--label a=1 --label a=2",
                    "--label a=\x1b", f"--label a={'x' * 600}", "--for 0s", "--for soon"))]:
            done = proxy.ctl(*line.split(" "), "--json", status=status)
            assert done.json()["error"] == code, line
            assert done.stderr == f"egressctl: {done.json()['message']}\n"
    assert names(proxy) == ["default", "base", "child"]
    assert proxy.ctl("sandbox", "rm", "typo", status=1).stdout == ""
    proxy.stop()
    for line, code in (("deny 00000000", "no_daemon"), ("restart", "no_daemon"),
                       ("restore typo", "not_found")):
        assert proxy.ctl_json(*line.split(), status=1)["error"] == code, line


def test_the_program_in_the_manual(proxy, origin):
    [program] = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/operations.md").read_text(),
                           re.DOTALL | re.MULTILINE)
    for _ in range(2):
        lines = run("/usr/bin/python3", "-c", program).stdout.splitlines()
        assert sorted(lines) == [f"{team} made 1 request" for team in ("data", "web")]
    assert len(origin.requests) == 4 and names(proxy) == ["default", "jobs"]
    assert allowed(proxy, "--label", "team=web") == 2
