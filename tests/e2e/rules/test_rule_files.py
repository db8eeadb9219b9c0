"""Lists, policies and settings, as people save them and at their largest."""

import json

import pytest

HOSTS_FILE = """\
127.0.0.1\tlocalhost localhost.localdomain
127.0.1.1 laptop
255.255.255.255 broadcasthost
::1 ip6-localhost ip6-loopback
fe80::1%lo0 localhost
ff02::1 ip6-allnodes
0.0.0.0 0.0.0.0
0.0.0.0 a.test b.test # trackers
192.0.2.7 c.test
"""


def test_a_list_gives_its_hosts_and_nothing_else(egress):
    for text, hosts in [
        ("; old.test\n;older.test\na.test; b.test\n", ["a.test", "b.test"]),
        ("192.0.2.0/24 ; SBL1 see c.test\n", ["192.0.2.0/24"]),
        ("host,owner\na.test,j.smith\nb.test,\"Doe, j.doe\"\n", ["a.test", "b.test"]),
        ("sep=;\nOwner;Domain\nj.smith;a.test\n;b.test\n;\n", ["a.test", "b.test"]),
        ("No\tHost\tOwner\n1\ta.test\tj.smith\n", ["a.test"]),
        ("192.0.2.0 255.255.255.0\n198.51.100.0/255.255.255.128\n203.0.113.0 0.0.0.255\n",
         ["192.0.2.0/24", "198.51.100.0/25", "203.0.113.0/24"]),
        ("192.0.2.1 192.0.2.2 a.test\n", ["192.0.2.1", "192.0.2.2", "a.test"]),
        (HOSTS_FILE, ["a.test", "b.test", "c.test"]),
    ]:
        added = egress.ctl_json("block-host", "--from", "-", input=text)["added"]
        assert [rule.get("host") or rule["cidr"] for rule in added] == hosts, text


def test_a_list_that_could_be_read_two_ways_is_refused(egress):
    for text, cause in [
        ("# host,owner\na.test,j.smith\n", "line 1 looks like the header of a table"),
        ("a.test ; old.test\n", "'old.test' could be an entry or a comment"),
        ("host,action\na.test,block\n", "'action' is a column that would change the rules"),
        ('host,note\na.test,"replaces\nold.test"\n', "line 2: a quoted cell does not end"),
        ("host,owner\na.test,j.smith,b.test\n", "line 2: it has more columns"),
    ]:
        assert cause in egress.ctl("allow-host", "--from", "-", input=text, status=2).stderr
    assert egress.ctl_json("rules")["rules"] == []


def test_json_that_does_not_parse_is_refused_with_the_cause(egress):
    for text, cause in [('{"rules": [],\n}', "remove the comma"), ("// mine\n{}", "no comments"),
                        ("```json\n{}\n```", "Markdown fence")]:
        assert cause in egress.ctl("import", "-", input=text, status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_file_of_the_daemon_opens_as_windows_saves_it(egress, origin, encoding):
    egress.ctl("sandbox", "create", "box")
    for path, value in [
        ("egressd.json", {"listen": "127.0.0.1:3128", "workers": 1}),
        ("sandboxes/box/sandbox.json", {"listen": ["127.0.0.1:3200"]}),
        ("sandboxes/box/policy.json", {"rules": [{"action": "allow", "host": "bücher.test"}]}),
    ]:
        (egress.state / path).write_text(json.dumps(value, ensure_ascii=False), encoding=encoding)
    egress.ctl("-s", "box", "check", "bücher.test")
    egress.start()
    assert egress.client(3200).get("https://xn--bcher-kva.test/").status == 200


def test_a_policy_of_countless_values_is_refused_before_it_is_parsed(proxy, scratch):
    text = '{"rules": [' + "{}," * (31 * 2 ** 20 // 3) + "{}]}"
    (scratch / "huge.json").write_text(text)
    assert "at most 1000000 objects" in proxy.ctl("import", "huge.json", status=2).stderr
    (proxy.state / "sandboxes/default/policy.json").write_text(text)
    assert "at most 1000000 objects" in proxy.ctl("reload", status=1).stderr


def test_import_keeps_what_the_file_does_not_mention(egress):
    def after_import(policy):
        egress.ctl("import", "-", input=json.dumps(policy))
        return egress.ctl("export").json()

    empty = egress.ctl("export").json()
    assert (empty["limits"], empty["scan"]) == ({}, "off")
    settings = {"limits": {"upload": "1MB"}, "scan": "block", "deny_at": "connect"}
    rules = [{"action": "allow", "host": "a.test"}]
    after_import({**settings, "default": "allow"})
    assert after_import({"rules": rules}) == {**empty, **settings, "rules": rules}
    assert after_import({"limits": {}}) == {**empty, **settings, "limits": {}}
    assert after_import(empty) == {**empty, "deny_at": "connect"}


def test_import_does_not_open_a_child_to_its_parents_default(egress):
    egress.ctl("policy", "allow")
    egress.ctl("sandbox", "create", "child", "--extends", "default")
    egress.ctl("-s", "child", "policy", "deny")
    egress.ctl("-s", "child", "import", "-", input='{"rules": []}')
    egress.ctl("-s", "child", "check", "a.test", status=1)
    egress.ctl("check", "a.test")


def test_a_unit_that_could_be_bits_is_refused_unless_it_is_stored_already(egress):
    for flag, value in [("--rate", "10Mb/s"), ("--rate", "10 mb/s"), ("--rate", "10Mbps"),
                        ("--upload", "1Gb")]:
        assert "MB" in egress.ctl("limit", flag, value, status=2).stderr
    assert "MB" in egress.ctl("alert", "add", "volume", "--upload", "50Mb", status=2).stderr
    stored = json.dumps({"limits": {"scoped": [{"host": "a.test", "rate": "10Mb/s"}]}})
    assert "10Mbit/s" in egress.ctl("import", "-", input=stored, status=2).stderr
    assert egress.ctl_json("limit", "--rate", "10Mbit/s")["limits"] == {"rate": 1250000}
    (egress.state / "sandboxes/default/policy.json").write_text(stored)
    assert egress.ctl_json("usage")["limits"]["scoped"][0]["rate"] == 10000000
