"""`egressctl agent`, with a shell in the place of each agent. real_agents.py has the real ones."""

import json
import os
import re
import socket
from pathlib import Path

import jsonschema
import pytest

from harness import PATIENCE, ROOT, namespace, run, wait_for
from harness.agents import Logins, found_in_files, found_in_jail, made_up_key
from harness.jail import Terminal
from harness.providers import Providers

HERE = Path(__file__).parent
SCHEMA = jsonschema.Draft202012Validator(
    json.loads((ROOT / "contrib/schemas/agent.schema.json").read_text()))
# Where each agent looks for its key, and for its login.
KEY = {"claude": "$ANTHROPIC_API_KEY", "codex": "$(jq -r .OPENAI_API_KEY ~/.codex/auth.json)",
       "gemini": "$GEMINI_API_KEY"}
LOGIN = {"claude": "$(jq -r .claudeAiOauth.accessToken ~/.claude/.credentials.json)",
         "codex": "$(jq -r .tokens.access_token ~/.codex/auth.json)",
         "gemini": "$(jq -r .access_token ~/.gemini/oauth_creds.json)"}
TOKEN_URL = {"claude": "https://platform.claude.com/v1/oauth/token",
             "codex": "https://auth.openai.com/oauth/token",
             "gemini": "https://oauth2.googleapis.com/token"}
UNWANTED = {"claude": ["api.anthropic.com/api/event_logging/batch", "api.anthropic.com/v1/files"],
            "codex": ["api.openai.com/v1/files", "chatgpt.com/backend-api/conversation"],
            "gemini": ["play.googleapis.com/log", "www.googleapis.com/upload/drive/v3/files"]}


class Agents:
    def __init__(self, jail):
        self.jail, self.state = jail, jail.daemon.state

    def command(self, name, script, flags=()):
        return [*self.jail.become, "egressctl", "agent", name, *flags, "--", "-c", script]

    def sh(self, name, script, flags=(), **options):
        return run(*self.command(name, script, flags), **options)

    def spawn(self, name, script, **options):
        process = self.jail.daemon.spawn(*self.command(name, script), **options)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        return process

    def define(self, **members):
        profile = {"version": 1, "command": "sh", **members}
        self.jail.write("state/agents/mine.json", json.dumps(profile, indent=1))
        return profile

    def enter(self, project):
        os.chdir(self.jail.write(f"{project}/replay.py", (HERE / "replay.py").read_text()).parent)


@pytest.fixture
def agents(jail, monkeypatch):
    (jail.home / "bin").mkdir()
    for name in KEY:
        (jail.home / "bin" / name).symlink_to("/bin/sh")
    monkeypatch.setenv("PATH", f"{jail.home}/bin:{os.environ['PATH']}")
    agents = Agents(jail)
    agents.enter("app")
    return agents


def log_in(name):
    return f"curl -sSf -d 'grant_type=authorization_code&code=ann' {TOKEN_URL[name]}"


@pytest.mark.parametrize("name", KEY)
def test_what_an_agent_sends_passes_and_nothing_else(agents, origin, name):
    models, logins = Providers(origin), Logins(origin)
    variable, key = made_up_key(name)
    agents.sh(name, log_in(name))
    agents.enter("other")
    for kind, place, real, env in (("login", LOGIN, logins.access, {}),
                                   ("key", KEY, key, {variable: key})):
        origin.requests.clear()
        shapes = json.loads((HERE / f"recorded/{name}-{kind}.json").read_text())
        unwanted = [{"method": "POST", "url": f"https://{url}", "body": {},
                     "headers": {"authorization": "Bearer CREDENTIAL"}} for url in UNWANTED[name]]
        strangers = [{**shape, "headers": {"x-api-key": made_up_key(name)[1]}}
                     for shape in shapes if shape.get("body")][-1:]
        done = agents.sh(name, f"/usr/bin/python3 replay.py {place[name]}", ["--json"], env=env,
                         input=json.dumps(shapes + unwanted + strangers))
        assert done.stdout.split() == ["200"] * len(shapes) + ["403"] * len(unwanted + strangers)
        assert len(origin.requests) == len(shapes)
        for shape, request in zip(shapes, origin.requests):
            for header, value in shape["headers"].items():
                if "CREDENTIAL" in value:
                    assert request.headers[header] == value.replace("CREDENTIAL", real)
        assert models.bodies and json.loads(done.stderr.splitlines()[-1])["tokens"] > 0
    assert found_in_files([key, *logins.issued, "api"], agents.state / "homes",
                          agents.state / "log") == {"api"}


def test_a_providers_tool_needs_a_flag_and_a_found_key_does_not_leave(agents, origin):
    models = Providers(origin)
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    send = "curl -s -o /dev/null -w '%{http_code}' --json @- https://api.anthropic.com/v1/messages"
    flag = ["--allow-host", "api.anthropic.com", "--api", "anthropic", "--provider-tool",
            "web_search"]
    for flags, text, status in (([], "hello", "403"), (flag, made_up_key("codex")[1], "403"),
                                (flag, "hello", "200")):
        body = {"model": "m", "tools": tools, "messages": [{"role": "user", "content": text}]}
        assert agents.sh("claude", send, flags, input=json.dumps(body)).stdout == status
    assert [body["tools"] for body in models.bodies] == [tools]


def test_no_credential_is_in_the_memory_of_the_jail(agents, jail, origin):
    logins = Logins(origin)
    stored, given = made_up_key("gemini")[1], made_up_key("codex")[1]
    jail.ctl("secret", "set", "GEMINI_API_KEY", "--host", "generativelanguage.googleapis.com",
             input=stored)
    agents.sh("claude", log_in("claude"))
    waiting = [agents.spawn(name, "echo ready; read line", env={"OPENAI_API_KEY": given})
               for name in KEY]
    # A sanitizer's runtime keeps a copy of the first environment, which nothing can wipe.
    keys = [stored[-25:]] if namespace.is_sanitized() else [stored[-25:], given[-25:]]
    assert found_in_jail([*keys, *logins.issued, "EGRESS"]) == {"EGRESS"}
    for process in waiting:
        process.communicate("\n", PATIENCE)
    assert {agent["name"]: agent["credential"] for agent in jail.ctl("agent", "ls", "--json").json()
            } == {"claude": "CLAUDE_LOGIN", "codex": None, "gemini": "GEMINI_API_KEY"}


def is_open(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def test_the_callback_port_is_open_until_the_login(agents, jail, origin):
    Logins(origin)
    first = agents.spawn("codex", f"echo ready; read line; {log_in('codex')}; echo; read line")
    assert is_open(1455) and "port 1455 is taken" in agents.sh("codex", "true").stderr
    print(file=first.stdin, flush=True)
    assert "access_token" in first.stdout.readline()
    wait_for(lambda: not is_open(1455), "the port to close")
    assert first.poll() is None and "no key and no login yet" in first.communicate("\n")[1]

    later = agents.spawn("codex", "echo ready; read a; jq -r .tokens.account_id ~/.codex/auth.json")
    assert not is_open(1455) and later.communicate("\n")[0] == "account-1\n"
    jail.ctl("secret", "rm", "CODEX_LOGIN")
    assert agents.sh("codex", "ls ~/.codex").stdout == "config.toml\n"

    jail.ctl("secret", "set", "CODEX_LOGIN", "--host", "chatgpt.com", input="some value")
    assert "is not a login at" in agents.sh("codex", "true", status=125).stderr


def test_each_agent_has_a_home_for_each_project(agents, jail):
    agents.define(variables={"A": "profile", "B": "profile", "C": None},
                  files={".mine/text": "first\n", ".mine/settings.json": {"a": {"b": 1, "c": 2}}})
    show = "echo $A $B $C; cat ~/.mine/text; jq -c . ~/.mine/settings.json"
    change = """echo second > ~/.mine/text; echo '{"a": {"b": 5}}' > ~/.mine/settings.json"""
    fresh = 'profile profile\nfirst\n{"a":{"b":1,"c":2}}\n'
    assert agents.sh("mine", f"{show}; {change}", env={"C": "caller"}).stdout == fresh
    assert agents.sh("mine", show, ["--env", "B=flag"]).stdout == (
        'profile flag\nsecond\n{"a":{"b":5,"c":2}}\n')
    assert jail.sh("ls ~/.mine", status=2) and agents.sh("claude", "ls ~/.mine", status=2)
    agents.enter("other")
    assert agents.sh("mine", f"{show}; {change}", ["--ephemeral"]).stdout == fresh

    outside = jail.write("outside", "{}")
    assert agents.sh("mine", f"{show}; ln -sf {outside} ~/.mine/settings.json").stdout == fresh
    assert "~/.mine/settings.json was not set up" in agents.sh("mine", "true").stderr
    assert outside.read_text() == "{}"
    assert "real home" in agents.sh("mine", "true", ["--host-files"], status=2).stderr


def test_the_users_own_login_is_neither_shown_nor_changed(agents, jail):
    login = jail.write(jail.home / ".codex/auth.json", '{"tokens": "real"}')
    notes = jail.write(jail.home / ".codex/AGENTS.md", "notes")
    for flag, path in (("--writable", login.parent), ("--read-only", login),
                       ("--writable", jail.home)):
        assert "would show your own" in agents.sh("codex", "true", [flag, path], status=2).stderr
    done = agents.sh("codex", "cd ~/.codex; cat AGENTS.md auth.json", ["--read-only", notes],
                     status=1)
    assert done.stdout == "notes" and login.read_text() == '{"tokens": "real"}'


def test_flags_and_the_project_file_add_to_a_profile(agents, jail, origin):
    agents.define(run={"allow_host": ["a.test"]})
    fetch = "curl -s http://a.test/ http://b.test/ http://c.test/ | cut -c-10"
    jail.write("app/egress.json", '{"version": 1, "allow_host": ["b.test"]}')
    assert "egressctl trust" in agents.sh("mine", fetch, status=125).stderr and origin.saw_nothing()
    jail.ctl("trust")
    assert agents.sh("mine", fetch).stdout.splitlines() == ["hello from"] * 2 + ['{"error":"']
    assert agents.sh("mine", f"{fetch}; exit 7", ["--allow-host", "c.test"], status=7
                     ).stdout == "hello from\n" * 3
    assert "go after --" in jail.ctl("agent", "mine", "-p", "hello", status=2).stderr
    assert run("egressctl", "completion", "--words", "--", "agent", "codex", "--max-cos"
               ).stdout.startswith("--max-cost\t")


def test_what_is_missing_is_named(agents, jail):
    assert "there are claude, codex, gemini" in jail.ctl("agent", "../x", status=2).stderr
    agents.define(command="absent", install="npm install -g absent")
    assert "To install it: npm install -g absent" in agents.sh("mine", "true", status=127).stderr
    agents.define(credentials=[{"secret": "MY_KEY", "hosts": "a.test"}])
    assert "set the variable MY_KEY" in agents.sh("mine", "true", env={"MY_KEY": ""},
                                                  status=125).stderr
    jail.write("state/agents/claude.json",
               '\ufeff{"version": 1,\r\n"command": ["echo", "own"]}\r\n')
    assert jail.ctl("agent", "claude", "--", "one").stdout == "own one\n"


def test_a_first_start_stores_nothing_unless_it_runs_and_gives_no_false_advice(agents, jail):
    jail.daemon.stop()
    assert "login" not in agents.sh("claude", "true", ["--max-cost", "x"], status=2).stderr
    assert jail.ctl("secret", "ls", "--json").json() == []
    notes = jail.write(jail.home / "notes", "")
    said = agents.sh("claude", f"cat {notes}", cwd=jail.home, status=1).stderr
    assert "no login yet" in said and "--workspace DIR" in said and f"--read-only {notes}" in said
    assert "no daemon" not in said and "--host-files" not in said
    assert "stands in quotes" in agents.sh("claude", "true", status=2,
                                           env={"ANTHROPIC_API_KEY": '"made-up-key"'}).stderr


def test_a_key_that_is_stored_for_another_host_is_not_taken(agents, jail):
    variable, key = made_up_key("codex")
    jail.ctl("secret", "set", variable, "--host", "gateway.test", input=key)
    done = agents.sh("codex", "echo ran", status=125)
    assert f"{variable} is not for api.openai.com" in done.stderr and done.stdout == ""
    jail.ctl("secret", "set", variable, "--host", "gateway.test", "*.openai.com", input=key)
    assert agents.sh("codex", "echo ran").stdout == "ran\n"


def test_a_default_model_without_a_price_is_named_at_the_start(agents, jail):
    agents.define(command="true", default_model="new", priced_model="gpt-5")

    def says(*words):
        return jail.ctl("agent", "mine", *words).stderr

    said = says("--max-cost", "5")
    assert "new, has no price" in said and "-- --model gpt-5" in said and "price set new" in said
    assert "price" not in says() + says("--max-cost", "5", "--", "--model=other")
    jail.ctl("limit", "--cost", "5", "--per", "day")
    assert "has no price" in says()
    jail.ctl("price", "set", "new", "--input", "1", "--output", "2")
    assert "price" not in says()


def test_the_profiles_and_the_readme_know_which_models_have_no_price():
    priced = json.loads((ROOT / "data/prices.json").read_text())["models"].keys()
    for recording in (HERE / "recorded").iterdir():
        name, kind = recording.stem.split("-")
        profile = json.loads((ROOT / f"data/agents/{name}.json").read_text())
        profile |= profile["credentials"][-1 if kind == "login" else 0]
        used = re.findall(r'(?:"model": "|/models/)([\w.-]+)', recording.read_text())
        for model in used - priced:
            assert model == profile["default_model"] and profile["priced_model"] in priced
    assert re.search(r"-- --model (\S+)", (ROOT / "README.md").read_text())[1] in priced


def test_a_fault_in_a_profile_has_its_line_and_key(agents, jail):
    for path in (ROOT / "data/agents").iterdir():
        shown = jail.ctl("agent", "show", path.stem).json()
        assert shown == json.loads(path.read_text()) and SCHEMA.is_valid(shown)
    key = {"secret": "KEY", "hosts": ["a.test"]}
    for members, blamed, cause, in_schema in [
        ({"version": 2}, "version", "upgrade egressd", True),
        ({"comand": "sh"}, "comand", "unknown key", True),
        ({"command": []}, "command", "list of strings", True),
        ({"variables": {"A": 1}}, "A", "must be a string", True),
        ({"variables": {"A": "${key}"}}, "A", "only in a credential", False),
        ({"files": {"a/../../b": ""}}, "a/../../b", "stays in it", True),
        ({"run": {"alow_host": "a.test"}}, "alow_host", 'did you mean "allow_host"', False),
        ({"run": {"max_upload": "much"}}, "max_upload", "much", False),
        ({"credentials": {}}, "credentials", "list of 1 to 8", True),
        ({"credentials": [{**key, "hosts": ["*.com"]}]}, "hosts", "anyone can get", False),
        ({"credentials": [{**key, "oauth": "http://a.test/"}]}, "oauth", "https", True),
        ({"credentials": [{**key, "callback_port": 1}]}, "callback_port", "oauth", True),
        ({"credentials": [{**key, "files": {"f": "${answer}"}}]}, "f", "key, key_end", False),
    ]:
        profile = agents.define(**members)
        lines = json.dumps(profile, indent=1).splitlines()
        [line] = [number for number, text in enumerate(lines, 1) if f'"{blamed}":' in text]
        done = agents.sh("mine", "echo ran", status=2)
        assert f"mine.json: line {line}, " in done.stderr and cause in done.stderr, members
        assert done.stdout == "" and SCHEMA.is_valid(profile) != in_schema, members
    listed = jail.ctl("agent", "ls", status=1)
    assert "mine.json: line" in listed.stderr and "Claude Code" in listed.stdout


def test_a_terminal_is_told_between_the_agents_own_sequences(agents, jail, origin):
    agents.define(run={"ask_host": ["held.test"], "name": "work"})
    tty = Terminal(jail.daemon, *agents.command("mine", r"""stty -echo
        printf 'start\033[3'; read line; curl -s -o /dev/null https://a.test/; read line
        printf '1mred\n'; read line; curl -s https://a.test/ https://held.test/"""))
    tty.expect("`egressctl -s work allow-host HOST`")
    tty.expect("start\x1b[3")
    tty.type("\n")
    jail.daemon.record("request", host="a.test")
    tty.type("\n")
    tty.expect("\x1b]2;egressctl: blocked a.test; see `egressctl -s work log --blocked`\a")
    assert b"start\x1b[31mred" in tty.screen
    jail.ctl("-s", "work", "allow-host", "a.test")
    tty.type("\n")
    tty.expect("\x1b]2;egressctl: a request to held.test waits")
    jail.ctl("approve", jail.ctl("pending", "--json").json()[0]["id"])
    tty.expect("hello from held.test\r\n\x1b[23;2t")
    assert tty.wait() == 0 and b"hello from a.test" in tty.screen
    tty.close()
