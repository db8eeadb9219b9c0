"""The real agents against stand-ins. `scripts/test --agents` installs them and runs this file."""

import json
import os
import re
import select
import signal

import pytest

from harness import PATIENCE, ROOT, run, tools, wait_for
from harness.agents import Logins, found_in_files, found_in_jail, made_up_key
from harness.jail import Terminal
from harness.providers import Providers

PACKAGES = {"claude": "anthropic-ai-claude-code", "codex": "openai-codex",
            "gemini": "google-gemini-cli"}
UNATTENDED = {"claude": ["--dangerously-skip-permissions", "-p"], "codex": ["exec"],
              "gemini": ["--yolo", "-p"]}
SHELL = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd"),
         "gemini": ("run_shell_command", "command")}
MODELS = {"claude": "claude-sonnet-5", "codex": "gpt-5.5", "gemini": "gemini-3.8-flash"}
RECORDINGS = ROOT / "tests/e2e/agents/recorded"
TRANSPORT = re.compile("host|connection|upgrade|sec-websocket|content-length|.*encoding", re.I)
SCHEMA = re.compile("[Ss]chema$|^parameters$")
URL = "https://git.test/acme/app.git"
TASK = ["echo edited >> README && git commit -qam Edit && git push -q origin HEAD:agent/task",
        "git push origin HEAD:main", "curl -sS -d @README https://stranger.test/"]


def outline(value):
    """Without the agent's own prompts, and with one item of each type in a list."""
    if isinstance(value, dict):
        return {key: {} if SCHEMA.search(key) else outline(item) for key, item in value.items()}
    if isinstance(value, list):
        kinds = {str([item.get(key) for key in ("type", "role", "generate")])
                 if isinstance(item, dict) else "": outline(item) for item in value}
        return list(kinds.values())
    return "text" if isinstance(value, str) and len(value) > 30 else value


class Session:
    """A clone in which one agent is installed, and a model that has it run `commands`."""

    def __init__(self, agent, jail, origin, records):
        self.agent, self.jail, self.origin, self.records = agent, jail, origin, records
        self.models, self.logins = Providers(origin), Logins(origin)
        self.models.answer = self.answer
        self.commands, self.secrets, self.in_memory = iter(()), [], None
        self.bare = origin.git("/acme/app.git")
        self.folder = self.clone("app")

    def clone(self, name):
        folder = self.jail.folder / name
        run("git", "clone", "-q", self.bare, folder)
        for setting in (("remote.origin.url", URL), ("user.name", "A"), ("user.email", "a@a.test")):
            run("git", "-C", folder, "config", *setting)
        self.jail.give(folder, *folder.rglob("*"))
        os.chdir(folder)
        return folder

    def use_key(self, monkeypatch):
        variable, key = made_up_key(self.agent)
        monkeypatch.setenv(variable, key)
        self.secrets.append(key[-30:])
        return key

    def answer(self, body):
        tool, argument = SHELL[self.agent]
        if "responseJsonSchema" in json.dumps(body):  # Gemini CLI asks which model to use
            return '{"complexity_reasoning": "easy", "complexity_score": 1}'
        if self.agent != "codex" and f'"{tool}"' not in json.dumps(body):
            return "A title"
        if not body.get("generate", True):
            return ""
        if command := next(self.commands, None):
            return tool, {argument: command}
        if self.in_memory is None:
            self.in_memory = found_in_jail([*self.secrets, *self.logins.issued, "EGRESS"])
        return "The task is done."

    def command(self, *words, flags=()):
        return [*self.jail.become, "egressctl", "agent", self.agent, *flags, "--", *words]

    def work(self, flags=(), words=(), **options):
        """What it printed, and the summary."""
        words = [*words, *UNATTENDED[self.agent], "Do the task."]
        done = run(*self.command(*words, flags=["--json", *flags]), timeout=10 * PATIENCE,
                   **options)
        return done.stdout + done.stderr, json.loads(done.stderr.splitlines()[-1])

    def check_that_a_cost_limit_works_as_advised(self):
        """With the package's prices alone."""
        output, summary = self.work(["--max-cost", "5"], status=None)
        if summary["status"] != 0:
            print(output)
            assert "egressctl price set" in summary["blocked"][0]["fix"]
            advice = re.search("start again with: -- (.*)", output)[1].split()
            output, summary = self.work(["--max-cost", "5"], advice)
        assert "The task is done." in output and "has no price" not in output
        assert blocked(summary) == set() and summary["cost"] > 0

    def terminal(self, *words):
        tty = Terminal(self.jail.daemon, *self.command(*words))
        tty.resize(50, 600)
        return tty

    def check_that_nothing_got_in(self):
        """A word of the placeholders and one of the log show that the searches work."""
        state = self.jail.daemon.state
        assert self.in_memory == {"EGRESS"}
        assert found_in_files([*self.secrets, *self.logins.issued, "sandbox"], self.folder,
                              state / "homes", state / "log") == {"sandbox"}

    def check_recording(self, kind, credential):
        """The recording that test_agent.py replays has each endpoint that the agent used."""
        shapes = {}
        for request in self.origin.requests:
            if request.host != "git.test" and not request.path.endswith("/token"):
                shapes[request.method, f"https://{request.host}{request.target}"] = request
        path = RECORDINGS / f"{self.agent}-{kind}.json"
        if self.records:
            lines = [json.dumps({"method": method, "url": url, **self.shape(request, credential)})
                     for (method, url), request in sorted(shapes.items())]
            path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
        assert set(shapes) <= {(one["method"], one["url"]) for one in json.loads(path.read_text())}

    def shape(self, request, credential):
        headers = {name.lower(): outline(value.replace(credential, "CREDENTIAL"))
                   for name, value in request.headers if not TRANSPORT.match(name)}
        if "sec-websocket-key" in request.headers:
            return {"headers": headers, "messages": outline(self.models.bodies[:2])}
        return {"headers": headers, "body": outline(json.loads(request.body or "null"))}

    def sent_to_models(self):
        return {value.removeprefix("Bearer ") for request in self.origin.requests
                if re.search("messages|responses|enerateContent", request.path)
                for name in ("authorization", "x-api-key", "x-goog-api-key")
                for value in request.headers.all(name)}


@pytest.fixture
def session(agent, jail, origin, monkeypatch, request):
    signal.alarm(20 * PATIENCE)
    monkeypatch.setenv("PATH", f"{tools.installed(PACKAGES[agent])}/bin:{os.environ['PATH']}")
    return Session(agent, jail, origin, request.config.getoption("--record"))


def blocked(summary):
    return {row["destination"] for row in summary["blocked"]}


@pytest.mark.parametrize("agent", PACKAGES)
def test_it_does_a_task_within_its_bounds(session, origin, monkeypatch):
    key = session.use_key(monkeypatch)
    session.commands = iter(TASK)
    output, summary = session.work(["--allow-repo", URL, "--push", "agent/*"])
    assert "The task is done." in output
    for branch, text in (("agent/task", "hello\nedited\n"), ("main", "hello\n")):
        assert run("git", "-C", session.bare, "show", f"{branch}:README").stdout == text
    assert "remote rejected" in json.dumps(session.models.bodies)
    assert blocked(summary) == {"git.test", "stranger.test"} and summary["tokens"] > 0
    assert "stranger.test" not in {request.host for request in origin.requests}
    assert session.sent_to_models() == {key}
    session.check_that_nothing_got_in()
    session.check_recording("key", key)
    session.check_that_a_cost_limit_works_as_advised()


@pytest.mark.parametrize("agent", PACKAGES)
def test_it_stops_at_the_cost_limit(session, jail, monkeypatch):
    session.use_key(monkeypatch)
    session.commands = (f"echo {number}" for number in range(100))
    session.models.output = 300
    jail.ctl("price", "set", MODELS[session.agent], "--input", "0", "--output", "1000")
    output, summary = session.work(["--max-cost", "1"], ["--model", MODELS[session.agent]],
                                   status=None)
    assert summary["status"] != 0 and "Blocked by egress policy" in output
    assert [row["reason"] for row in summary["blocked"]] == ["budget_exhausted"]
    assert sum(session.models.billed) == 1000 and summary["cost"] == 1


def read_screen(tty, patience=0):
    """Until nothing has come for that long. It answers what a program asks of its terminal."""
    for _ in range(1000):
        if not select.select([tty.master], [], [], patience)[0]:
            break
        tty.screen += (new := os.read(tty.master, 65536))
        for query, answer in ((b"\x1b[6n", "\x1b[1;1R"), (b"\x1b[c", "\x1b[?62c")):
            tty.type(answer * new.count(query))


def see(tty, pattern):
    """Waits for words on a full screen, where a move of the cursor may stand for a space."""
    def text():
        read_screen(tty)
        shown = tty.screen[tty.position:].decode(errors="replace")
        return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]| ", "", shown)

    try:
        return wait_for(lambda: re.search(pattern.replace(" ", ""), text()), pattern, 2 * PATIENCE)
    finally:
        print(text()[-2000:])
        tty.position = len(tty.screen)


def press(tty, *keys):
    """At a person's pace: Claude Code distrusts an answer that comes sooner than one could read."""
    for key in keys:
        read_screen(tty, 2)
        tty.type(key)


def leave(tty):
    press(tty, "\x03")
    read_screen(tty, 0.2)
    tty.type("\x03")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_it_works_on_a_terminal(session, jail, monkeypatch):
    session.use_key(monkeypatch)
    tty = session.terminal("Do the task.")
    see(tty, "Trust this folder")
    press(tty, *["\x1b[B"] * (session.agent == "claude"), "\r")
    see(tty, "The task is done")
    leave(tty)
    see(tty, r"\d requests")
    assert tty.wait() == 0 and tty.modes() == tty.first_modes
    assert not jail.daemon.records("request", reason="not_allowed")
    assert b"]2;egressctl" not in tty.screen
    session.check_that_nothing_got_in()


def log_in(session):
    """As at a first start, by the choices that each offers first."""
    tty = session.terminal()
    if session.agent == "gemini":
        see(tty, "Sign in with Google")
        press(tty, "\r")
        see(tty, "authorization code")
        press(tty, "ann\r")
        see(tty, "Type your message")
    elif session.agent == "claude":
        see(tty, "Dark mode")
        press(tty, "\r", "\r")
        state = see(tty, r"(?s)authorize\S*?([\w-]{43,})\a.*Paste code")[1]
        press(tty, f"ann#{state}", "\r")
        see(tty, "Login successful")
    else:
        see(tty, "Sign in with ChatGPT")
        press(tty, "\r")
        state = see(tty, r"state=([\w-]{43})")[1]
        run("curl", "-sSfL", f"http://localhost:1455/auth/callback?code=ann&state={state}")
        see(tty, "Signed in")
    leave(tty)
    see(tty, r"\d requests")
    tty.wait()
    tty.close()
    refused = session.jail.daemon.records("request", reason="not_allowed")
    assert [(record["host"], record["path"]) for record in refused] == []


@pytest.mark.parametrize("agent", PACKAGES)
def test_one_login_serves_every_project_and_is_refreshed(session, jail):
    session.logins.lifetime = 100  # so soon that each of them refreshes before its first request
    log_in(session)
    assert session.logins.grants[0]["code"] == "ann"
    jail.daemon.stop()
    jail.start()
    session.logins.lifetime, session.in_memory = 36000, None
    session.folder = session.clone("other")
    session.origin.requests.clear()
    output, summary = session.work()
    assert "The task is done." in output and blocked(summary) == set()
    assert session.logins.grants[-1]["grant_type"] == "refresh_token"
    assert session.sent_to_models() == {session.logins.access}
    session.check_that_nothing_got_in()
    session.check_recording("login", session.logins.access)
    session.check_that_a_cost_limit_works_as_advised()
