"""What the log's readers make of runs, and of requests that were held for approval."""

import json

from harness import wait_for
from harness.jail import Jail


def test_a_sandbox_is_shown_with_the_runs_made_from_it(egress, origin):
    jail = Jail(egress).start()
    jail.ctl("sandbox", "create", "box", "--extends", "default")
    for sandbox, host in ("default", "a.test"), ("box", "b.test"):
        jail.run("curl", "-s", f"http://{host}/", flags=["-s", sandbox, "--name", "job"])

    def hosts(*words):
        summary = jail.ctl("log", "summary", *words, "--json").json()
        return [row["host"] for row in summary["hosts"]]
    assert hosts("default") == ["a.test", "b.test"] and hosts("box") == ["b.test"]
    assert hosts("job") == ["b.test"] and hosts("job", "--instance", "all") == ["a.test", "b.test"]
    last = jail.ctl("log", "box", "--event", "request", "--limit", 1, "--json").json()
    assert (last["sandbox"], last["run_of"]) == ("job", "box")
    assert "run_of" not in egress.record("change", sandbox="box")


def test_the_last_records_of_a_run_that_was_killed_still_name_its_sandbox(egress, origin):
    jail = Jail(egress).start()
    runner = jail.spawn("curl -s http://a.test/hang & echo ready; wait",
                        flags=["--allow-host", "a.test"])
    wait_for(lambda: origin.requests, "the request")
    jail.ctl("reload")
    runner.kill()
    assert egress.record("request", host="a.test")["run_of"] == "default"


def test_a_held_request_counts_as_allowed_only_once_it_is_approved(proxy, origin):
    def hold(host):
        connection = proxy.open(f"https://{host}")
        connection.start("GET", "/hang").end()
        return connection, proxy.record("approval", kind="pending", host=host)["detail"].split()[1]

    def counts():
        return {row["host"]: (row["allowed"], row["blocked"])
                for row in proxy.ctl_json("log", "summary")["hosts"]}

    def suggested():
        return [rule["host"] for rule in json.loads(proxy.ctl("log", "suggest").stdout)["rules"]]

    proxy.ctl("policy", "ask")
    (approved, first), (_denied, second), (left, _) = map(hold, ("a.test", "b.test", "c.test"))
    assert set(counts().values()) == {(0, 0)} and suggested() == []
    proxy.ctl("approve", first)
    proxy.record("approval", kind="approve")
    wait_for(lambda: origin.requests, "the approved request")
    proxy.ctl("deny", second)
    left.close()
    proxy.wait_for_records(2, "request")
    assert counts() == {"a.test": (1, 0), "b.test": (0, 1), "c.test": (0, 1)}
    approved.close()
    proxy.wait_for_records(3, "request")
    assert counts()["a.test"] == (1, 0) and suggested() == ["a.test:443"]
