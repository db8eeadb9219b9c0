"""egress.json: what it grants, when it is trusted, and how its faults are told."""

import json
import os
import shutil

import jsonschema
import pytest

from harness import ROOT, run
from harness.jail import Terminal

FILE = ["--file", "egress.json"]
SCHEMAS = ROOT / "contrib/schemas"


@pytest.fixture
def write(jail):
    def written(name="egress.json", **members):
        return jail.write(name, json.dumps({"version": 1, **members}, indent=1))

    return written


def refusal(jail, flags=FILE, status=125):
    done = jail.run("echo", "ran", flags=flags, status=status)
    assert done.stdout == ""
    return done.stderr


def fits_the_schema(document):
    schema = json.loads((SCHEMAS / "project.schema.json").read_text())
    resolver = jsonschema.RefResolver(f"{SCHEMAS.as_uri()}/", schema)
    return jsonschema.Draft202012Validator(schema, resolver=resolver).is_valid(document)


def test_its_keys_act_as_flags_and_flags_add_to_it(jail, origin, write):
    jail.write("ci/private", "hidden")
    jail.write("ci/hosts.txt", "listed.test\n")
    file = write("ci/egress.json", env=["A=file", "B=file"], hide=["private", "absent"],
                 secret=["KEY=a.test"], max_requests=1, scan="log", summary_file="summary.json",
                 allow_host=[{"value": "b.test", "from": "hosts.txt"}], default="deny",
                 limits={"upload": "1MB"},
                 rules=[{"action": "allow", "host": "a.test", "methods": ["GET"]}])
    assert fits_the_schema(json.loads(file.read_text()))
    done = jail.sh('echo $A $B; cat ci/private; echo more >> ci/egress.json; '
                   'mv ci/egress.json ci/other; curl -s -d x https://a.test/ > /dev/null; '
                   'curl -s -H "Authorization: $KEY" https://a.test/ http://listed.test/ '
                   'http://c.test/ http://b.test/ | cut -c-10',
                   env={"KEY": "hush-hush-hush"},
                   flags=["--file", "ci/egress.json", "--trust", "--env", "B=flag",
                          "--allow-host", "c.test", "--max-requests", "3"])
    assert done.stdout.splitlines() == ["file flag", *["hello from"] * 3, '{"error":"']
    assert origin.requests[0].headers["authorization"] == "hush-hush-hush"
    assert "ci/absent does not exist, and is left out" in done.stderr
    assert json.loads(file.read_text())["version"] == 1
    assert json.loads((jail.folder / "ci/summary.json").read_text())["requests"] == 3
    assert jail.ctl("trust", "ls", "--json").json() == []
    assert not list((jail.daemon.state / "trusted").iterdir())


def test_it_is_used_only_when_named_and_while_it_is_trusted(jail, origin, write):
    fetch = "curl -s http://a.test/"
    write(allow_host=["a.test"], env=["HOME"])
    assert "not_allowed" in jail.sh(fetch).stdout
    shown = refusal(jail)
    assert "  --allow-host a.test\n" in shown and "egressctl trust egress.json" in shown
    assert origin.saw_nothing()
    assert "--allow-host a.test" in jail.ctl("trust").stderr
    assert "hello" in jail.sh(fetch, flags=FILE).stdout

    def standing():
        return [(row["path"], row["status"]) for row in jail.ctl("trust", "ls", "--json").json()]

    path = str(jail.folder / "egress.json")
    assert standing() == [(path, "trusted")]
    write(allow_host=["evil.test"], env=["HOME"])
    changes = refusal(jail)
    assert "  - --allow-host a.test\n  + --allow-host evil.test\n" in changes
    assert "HOME" not in changes and standing() == [(path, "changed")]
    os.unlink(path)
    assert standing() == [(path, "missing")] and "missing" in jail.ctl("trust", "ls").stdout
    jail.ctl("trust", "rm", "egress.json")
    jail.ctl("trust", "rm", "egress.json", status=1)
    assert standing() == []


def test_trust_does_not_pass_to_a_copy_or_a_link(jail, write):
    write("mine/egress.json", env=["A=1"])
    jail.ctl("trust", "mine/egress.json")
    jail.outside("sh", "-c", "mkdir copy link; cp mine/egress.json copy; "
                 "ln -s ../mine/egress.json link; ln -s mine alias")
    for folder in "copy", "link":
        assert "not yet trusted" in refusal(jail, ["--file", f"{folder}/egress.json"])
    jail.run("true", flags=["--file", "alias/egress.json"])


def test_trust_ends_when_what_it_names_changes(jail, write):
    flags = ["--file", "app/egress.json"]
    jail.write("app/hosts.txt", "a.test\n")
    jail.outside("mkdir", "app/data", "app/other", "keys")
    write("app/egress.json", allow_host=["b.test"], read_only=["data"], **{"from": "hosts.txt"})
    jail.ctl("trust", "app/egress.json")
    jail.run("true", flags=flags)
    jail.write("app/hosts.txt", "evil.test\n")
    assert f"+ file {jail.folder}/app/hosts.txt" in refusal(jail, flags)
    jail.ctl("trust", "app/egress.json")
    jail.outside("sh", "-c", "rmdir app/data; ln -s other app/data")
    assert f"+ link {jail.folder}/app/data -> " in refusal(jail, flags)
    jail.outside("ln", "-sfn", "../keys", "app/data")
    assert "leaves the project" in refusal(jail, [*flags, "--trust"], status=2)


def test_a_fault_has_its_line_and_key_and_nothing_runs(jail, write):
    jail.outside("sh", "-c", "mkfifo pipe; ln -s /etc out")
    for members, cause, in_schema in [
        ({"alow_host": ["a.test"]}, 'did you mean "allow_host"', True),
        ({"trust": True}, "only on the command line", True),
        ({"quiet": "yes"}, "true or false", True),
        ({"scan": "off"}, "log or block", True),
        ({"rules": [{"action": "allow"}]}, "rule 1", True),
        ({"allow_host": ["bad host"]}, "bad host", False),
        ({"max_upload": "much"}, "much", False),
        ({"publish": ["x"]}, "not a port", False),
        ({"read_only": [str(jail.daemon.state)]}, "state directory", False),
        ({"read_only": ["out/passwd"]}, "leaves the project", False),
        ({"summary_file": "../x.json"}, "outside the project", False),
        ({"allow_host": [{"value": "a.test", "from": "pipe"}]}, "not a plain file", False),
        ({"allow_host": [{"value": "a.test", "from": "gone"}]}, "No such file", False),
    ]:
        write(**members)
        [key] = members
        for message in refusal(jail, [*FILE, "--trust"], 2), jail.ctl("trust", status=2).stderr:
            assert cause in message and f': "{key}": ' in message
            assert f"egress.json: line {4 if key == 'rules' else 3}," in message
        assert fits_the_schema({"version": 1, **members}) != in_schema
    jail.write("egress.json", '{"version": 1,\n "quiet": true,}')
    assert "egress.json: line 2" in refusal(jail, status=2)
    assert "not a plain file" in refusal(jail, ["--file", "pipe"], 2)


def test_before_it_is_trusted_it_cannot_have_a_file_quoted(jail, write):
    jail.write("token", "hush hush!\n")
    write(allow_host=[{"value": "a.test", "from": "token"}])
    assert "hush" not in refusal(jail)


def test_on_a_terminal_it_shows_inert_text_and_asks(jail, write):
    write(env=["A=\x1b[2J\r\n\u202e"],
          rules=[{"action": "allow", "host": "a.test", "note": "\x9b"}])

    def answer(word, swap=False):
        terminal = Terminal(jail.daemon,
                            *jail.command("sh", "-c", "echo ran ${B:-alone}", flags=FILE))
        terminal.expect("Trust it? [y/N] ")
        assert terminal.screen.isascii() and b"\x1b" not in terminal.screen
        assert rb"--env 'A=\x1b[2J\x0d\x0a" in terminal.screen
        if swap:
            write(env=["B=swapped"])
        terminal.type(f"{word}\n")
        terminal.expect("ran alone" if word else "not run")
        status = terminal.wait()
        terminal.close()
        return status

    assert (answer(""), answer("y", swap=True)) == (125, 0)
    assert "+ --env 'B=swapped'" in refusal(jail)


def test_the_log_suggests_one_that_works(jail, origin):
    fetch = "curl -s https://a.test/"
    jail.sh(fetch, flags=["--policy", "audit"])
    suggested = jail.ctl("log", "suggest", "--project")
    assert fits_the_schema(suggested.json())
    jail.write("egress.json", suggested.stdout)
    jail.ctl("trust")
    assert "hello" in jail.sh(fetch, flags=[*FILE, "--fail-on-block"]).stdout
    jail.sh("curl -s https://b.test/", flags=[*FILE, "--fail-on-block"], status=123)


def test_the_schema_has_the_flags_of_run():
    """After adding a flag, write the schema anew as scripts/project-schema says."""
    made = run(ROOT / "scripts/project-schema", shutil.which("egressctl")).stdout
    assert made == (SCHEMAS / "project.schema.json").read_text()
    jsonschema.Draft202012Validator.check_schema(json.loads(made))
    flags = {word[2:].replace("-", "_")
             for line in run("egressctl", "run", "--help").stdout.splitlines()
             if line.startswith("  -") for word in line.split()[:2] if word.startswith("--")}
    assert flags - set(json.loads(made)["properties"]) == {"file", "trust"}
