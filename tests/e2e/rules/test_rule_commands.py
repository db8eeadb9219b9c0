"""The commands that change and show rules. None of this needs a daemon."""

import json

import jsonschema
import pytest

from harness import OWN_V4, ROOT


def rules(egress, *options):
    """The rules in force, without their ids and sandboxes."""
    return [{key: value for key, value in rule.items() if key not in ("id", "sandbox")}
            for rule in egress.ctl_json(*options, "rules")["rules"]]


def hosts(egress):
    return [rule["host"] for rule in rules(egress)]


def policy_file(egress):
    return egress.state / "sandboxes" / "default" / "policy.json"


def test_each_verb_stores_its_rule(egress):
    wanted = [
        ("allow-host", "https://A.test/", {"action": "allow", "host": "a.test:443"}),
        ("block-host", "**.b.test", {"action": "block", "host": "*.b.test"}),
        ("bypass-host", "bücher.test", {"action": "bypass", "host": "xn--bcher-kva.test"}),
        ("ask-host", r"~c{1,3}\.test", {"action": "ask", "host": r"~c{1,3}\.test"}),
        ("allow-tcp", "10.0.0.0/8:5432", {"action": "tcp", "cidr": "10.0.0.0/8:5432"}),
        ("allow-cidr", "192.0.2.7", {"action": "allow", "cidr": "192.0.2.7/32"}),
        ("block-cidr", "2001:DB8::/32", {"action": "block", "cidr": "2001:db8::/32"}),
        ("bypass-cidr", "[2001:db9::7]:1", {"action": "bypass", "cidr": "[2001:db9::7/128]:1"}),
    ]
    for verb, pattern, _ in wanted:
        assert "no daemon" in egress.ctl(verb, pattern).stderr
    assert rules(egress) == [rule for _, _, rule in wanted]
    assert "xn--bcher-kva.test" in egress.record("change", sandbox="default", seq=3)["detail"]


def test_adding_twice_changes_nothing_and_the_same_pattern_replaces(egress):
    first = egress.ctl_json("allow-host", "a.test", "--method", "get,HEAD", "--note", "docs")
    before = policy_file(egress).read_bytes()
    again = egress.ctl_json("allow-host", "A.test.", "--method", "HEAD,GET")
    assert first["changed"] and not again["changed"]
    assert policy_file(egress).read_bytes() == before

    replaced = egress.ctl_json("block-host", "a.test", "--method", "GET,HEAD")["removed"]
    assert replaced == first["added"]
    assert rules(egress) == [{"action": "block", "host": "a.test", "methods": ["GET", "HEAD"]}]


def test_a_new_rule_replaces_every_copy_in_a_file_edited_by_hand(egress):
    twins = [{"action": action, "host": "a.test"} for action in ("allow", "block")]
    egress.ctl("import", "-", input=json.dumps({"rules": twins}))
    egress.ctl("allow-host", "b.test")
    egress.ctl("check", "a.test", status=1)
    egress.ctl("allow-host", "a.test")
    egress.ctl("check", "a.test")


def test_remove_takes_ids_and_patterns_or_nothing_at_all(egress):
    added = egress.ctl_json("allow-host", "a.test,b.test", "c.test:8443")["added"]
    egress.ctl("allow-host", "b.test", "--method", "GET")
    assert "c.test:8443" in egress.ctl("remove", "a.test", "c.test", status=1).stderr
    egress.ctl("remove", "a..test", status=2)
    assert len(hosts(egress)) == 4
    egress.ctl("remove", added[0]["id"], "B.test")
    assert hosts(egress) == ["c.test:8443"]


def test_proxy_binds_each_option_to_the_rule_before_it(egress):
    egress.ctl("sandbox", "create", "box")
    egress.ctl("proxy", "box", "--allow-host", "a.test", "--method", "GET", "--path", "/a",
               "--path", "/b", "--policy", "audit", "--allow-host", "b.test", "--private")
    assert rules(egress, "-s", "box") == [
        {"action": "allow", "host": "a.test", "methods": ["GET"], "paths": ["/a", "/b"]},
        {"action": "allow", "host": "b.test", "private": True}]
    assert egress.ctl("-s", "box", "policy").stdout == "audit\n"
    assert egress.ctl("policy").stdout == "deny\n"


def test_bad_input_says_why_and_changes_nothing(egress):
    egress.ctl("allow-host", "kept.test")
    before = policy_file(egress).read_bytes()
    for words, cause in [
        (["allow-host"], "needs a pattern"),
        (["allow-host", ","], "needs a pattern"),
        (["allow-host", "ok.test", "not ok.test"], "not a host name"),
        (["allow-host", "https://a.test/v1"], "a.test:443 --path /v1"),
        (["allow-host", "a.test", "--for", "10"], "--for"),
        (["allow-host", "a.test", "--for", "0"], "--for"),
        (["allow-host", "a.test", "--method", ""], "not a method"),
        (["allow-host", "a.test", "--note", b"\xff"], "UTF-8"),
        (["allow-host", "--from", "missing.txt"], "missing.txt"),
        (["allow-tcp", "a.test"], "needs a port"),
        (["policy", "open"], "deny, allow, ask or audit"),
        (["proxy", "--method", "GET", "--allow-host", "a.test"], "must follow"),
        (["proxy", "--allow-host", "a.test", "--block-cidr", "a.test"], "not an address"),
        (["proxy", "--preset", "pypi", "--method", "PUT"], "cannot follow a preset"),
        (["preset", "add", "../presets/pypi"], "there are anthropic"),
        (["check", "ftp://a.test"], "HOST:PORT"),
    ]:
        assert cause in egress.ctl(*words, status=2).stderr, words
    assert policy_file(egress).read_bytes() == before


def test_lists_as_people_save_them(egress):
    plain = "a.test\n*.b.test\nbücher.test\nlocalhost\n"
    for saved in [
        plain.encode("utf-8-sig"), plain.encode("utf-16"), plain.encode("utf-16-be"),
        plain.replace("\n", "\r\n").encode(), plain.replace("\n", "\r").encode(),
        "# hosts\n\n\"A.test\",\u00a0'*.b.test'; “Bücher.test” // books\n\tlocalhost#me".encode(),
    ]:
        added = egress.ctl_json("allow-host", "--from", "-", input=saved)["added"]
        assert [rule["host"] for rule in added] == [
            "a.test", "*.b.test", "xn--bcher-kva.test", "localhost"]


def test_one_bad_entry_refuses_the_whole_list(egress, scratch):
    for text, cause in [("a.test\r\n\r\nb..test\r\n", "hosts.txt: line 3"),
                        ("Allowed hosts\na.test\n", "line 1: 'Allowed' has no dot"),
                        ("a.test\n* b.test\n", "line 2: * means every host"),
                        ("# nothing\n,\n", "holds no pattern")]:
        (scratch / "hosts.txt").write_bytes(text.encode())
        assert cause in egress.ctl("allow-host", "--from", "hosts.txt", status=2).stderr
    assert rules(egress) == []


def test_warnings(egress):
    def warnings(*words):
        return "".join(egress.ctl(*words).stderr.split("warning: ")[1:])

    assert not warnings("allow-host", "*.example.com", "*.test", "a.test")
    assert "public suffix" in warnings("allow-host", "*.github.io")
    assert "can never match" in warnings("allow-host", r"~https://a\.test")
    assert "as localhost" in warnings("allow-host", "host.egress.internal:8080")
    assert "may never match" in warnings("block-host", "z.other", "--method", "GTE")
    assert "`allow-host '*.test'`" in warnings("block-host", "b.test")
    assert "overruled by `block-host b.test`" in warnings("allow-host", "b.test:8443")
    assert "`allow-host a.test`" in warnings("allow-host", "a.test", "--method", "GET")
    assert "`allow-host a.test`" in warnings("block-host", "*.test")
    egress.ctl("block-host", "c.other", "--method", "PUT,POST")
    assert "can never match" in warnings("allow-host", "c.other", "--method", "PUT")
    assert not warnings("allow-host", "c.other", "--method", "GET,PUT")
    assert "every host" in warnings("allow-host", "*")


@pytest.mark.parametrize("first, second", [
    (["allow-host", "a.test", "--method", "GET"], ["bypass-host", "a.test"]),
    (["bypass-host", "*.test"], ["block-host", "a.test", "--path", "/admin"]),
    (["ask-host", "*:*"], ["allow-tcp", "10.0.0.0/8:22"]),
    (["bypass-host", "~a.*"], ["ask-host", "*", "--method", "POST"]),
    (["secret", "set", "KEY", "--host", "a.test"], ["bypass-host", "*.test"]),
])
def test_a_contradiction_is_refused(egress, first, second):
    egress.ctl(*first, input="a-secret-value")
    before = rules(egress)
    assert "undecrypted" in egress.ctl(*second, status=1).stderr
    assert rules(egress) == before


def test_a_tunnel_may_stand_beside_rules_that_it_does_not_meet(egress):
    egress.ctl("proxy", "--allow-host", "a.test", "--method", "GET", "--allow-tcp", "a.test:22",
               "--bypass-host", "*.test")
    modes = [egress.ctl_json("check", name)["mode"] for name in ("a.test", "a.test:22", "b.test")]
    assert modes == ["intercept", "tcp", "bypass"]


def test_check_explains_each_step(egress):
    egress.ctl("allow-host", "*.test")
    narrow = egress.ctl_json("allow-host", "a.test", "--path", "/v1/**")["added"][0]["id"]
    assert egress.ctl_json("check", "https://a.test/v1/x?q=/..")["rule"] == narrow
    text = egress.ctl("check", "http://a.test/v2", "--method", "put", status=1).stdout
    assert text.startswith("block: PUT a.test/v2 is not allowed (not_allowed)")
    assert "does not fit" in text and "egressctl allow-host a.test --path /v2" in text

    for address, words in [("169.254.169.254", "metadata"), (OWN_V4, "this machine"),
                           ("198.18.0.5", "synthetic")]:
        result = egress.ctl_json("check", "b.test", "--address", address, status=1)
        assert result["reason"] == "private_address" and words in result["steps"][-1]["text"]
    egress.ctl("allow-host", "localhost:*")
    egress.ctl("check", "host.egress.internal:3129")
    assert "proxy itself" in egress.ctl("check", "localhost:3128", status=1).stdout


def test_a_child_shows_and_obeys_its_parent(egress):
    egress.ctl("proxy", "--policy", "allow", "--block-host", "*.a.test")
    egress.ctl("sandbox", "create", "kid", "--extends", "default")
    assert "can never match" in egress.ctl("-s", "kid", "allow-host", "x.a.test").stderr
    assert "user in default" in egress.ctl("-s", "kid", "rules").stdout
    assert "default" not in egress.ctl("-s", "kid", "export").json()
    assert egress.ctl_json("-s", "kid", "check", "x.a.test", status=1)["reason"] == "blocked"
    egress.ctl("-s", "kid", "check", "b.test")
    egress.ctl("sandbox", "pause", "default")
    paused = egress.ctl_json("-s", "kid", "check", "b.test", status=1)
    assert (paused["reason"], paused["fix"]) == ("paused", "egressctl sandbox resume default")


def test_export_fits_the_schema_and_imports_as_it_was(egress):
    schema = json.loads((ROOT / "contrib/schemas/policy.schema.json").read_text())
    egress.ctl("proxy", "--policy", "ask", "--preset", "github", "--allow-tcp", "10.0.0.0/8:22",
               "--private", "--for", "1h", "--note", "bücher", "--block-host", "~a.*")
    egress.ctl("limit", "--upload", "10MB", "--requests", "5", "--rate", "1MB/s")
    egress.ctl("limit", "--host", "a.test", "--per", "day", "--bytes", "1GB")
    egress.ctl("scan", "log")
    exported = egress.ctl("export")
    jsonschema.validate(exported.json(), schema)

    egress.ctl("sandbox", "create", "copy")
    egress.ctl("-s", "copy", "import", "-", input=exported.stdout.encode("utf-16"))
    assert egress.ctl("-s", "copy", "export").stdout == exported.stdout
    assert '"limits"' in egress.ctl("import", "-", input="{}").stderr

    for rule in [{"action": "allow"}, {"action": "allow", "host": "a.test", "port": 1},
                 {"action": "bypass", "host": "a.test", "methods": ["GET"]}]:
        assert not jsonschema.Draft202012Validator(schema).is_valid({"rules": [rule]})
        egress.ctl("import", "-", input=json.dumps({"rules": [rule]}), status=2)


def test_a_damaged_file_is_named_and_left_until_an_import_replaces_it(egress):
    egress.ctl("allow-host", "a.test")
    policy_file(egress).write_text(damaged := '{"version": 1,\n "rule": []}')
    for words in [["allow-host", "b.test"], ["rules"], ["check", "a.test"]]:
        assert "policy.json: line 2, column 2" in egress.ctl(*words, status=1).stderr
    assert policy_file(egress).read_text() == damaged
    egress.ctl("import", "-", input='{"rules": [{"action": "allow", "host": "c.test"}]}')
    assert hosts(egress) == ["c.test"]


def test_import_from_docker_keeps_ports_and_reports_what_is_stricter(egress):
    docker = {"policy": {"default": "deny", "logBlocked": True}, "network": {
        "allowedDomains": ["a.test", "b.test:443"], "blockedDomains": ["b.test"],
        "allowedCIDRs": ["203.0.113.0/24"], "blockedCIDRs": ["10.0.0.0/8"],
        "bypassDomains": None, "bypassCIDRs": ["198.51.100.0/24"]}}
    report = egress.ctl("import", "-", input=json.dumps(docker)).stdout
    for place in ["wins over b.test:443", "203.0.113.0/24 is left out", "blockedCIDRs",
                  "bypassCIDRs", "--private"]:
        assert place in report
    egress.ctl("check", "a.test:9999")
    for target in ["b.test", "c.test", "203.0.113.1"]:
        egress.ctl("check", target, status=1)

    bad = '{"network": {"blockedDomains": [\n"a.test",\n"b..test"]}}'
    assert "line 3, column 1: blockedDomains" in egress.ctl("import", "-", input=bad,
                                                            status=2).stderr
    egress.ctl("import", "-", input='{"policy": {"default": "allow"}, "network": {}}')
    egress.ctl("check", "c.test")


def test_a_fix_is_also_given_as_arguments_and_as_a_rule(proxy):
    proxy.ctl("allow-host", "a.test", "--path", "/docs")
    answer = proxy.ctl("check", "--json", "a.test/it's", status=1).json()
    assert answer["fix_rule"] == {"action": "allow", "host": "a.test", "paths": ["/it's"]}
    assert proxy.get("https://a.test/it's").json()["fix"] == answer["fix"]
    record = proxy.record("request", host="a.test")
    assert record["fix_args"] == ["allow-host", "a.test", "--path", "/it's"]
    proxy.ctl(*record["fix_args"])
    proxy.ctl("check", "a.test/it's")


def test_a_limit_on_cost_that_would_count_nothing_is_pointed_out(jail):
    warning = "may count nothing"
    for words, warns in [("limit --cost 5", False), ("allow-host llm.test", True),
                         ("limit --tokens 1M", True), ("allow-host llm.test --api openai", False),
                         ("limit --cost 1 --host other.test", True),
                         ("limit --cost none --host other.test", False),
                         ("limit --cost 1 --host api.openai.com", False),
                         ("proxy --remove llm.test --preset pypi,anthropic", False)]:
        assert (warning in jail.ctl(*words.split()).stderr) == warns, words
    jail.ctl("preset", "remove", "anthropic")
    for rule, warns in ("llm.test", True), ("llm.test --api openai", False):
        flags = f"--allow-host {rule} --max-cost 5".split()
        assert (warning in jail.run("true", flags=flags).stderr) == warns, rule
