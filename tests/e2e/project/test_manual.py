"""The manual's links, and the egressctl lines of its pages and of --help, run as written. Where a
page shows what a command prints, that is compared too."""

import json
import re

import pytest

from harness import ROOT, run, wait_for

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
# These wait for a person, or need a program, a user or a state of their own.
LEFT_OUT = re.compile(r"ctl agent (claude|codex|gemini)|"
                      r"ctl restore|"
                      r"\bui\b|--watch|log -f|firewall|doctor|\| (source|man|certutil)|^ssh|^gh|"
                      r"-- (npm|psql|git)|3f9c01ab|-s build reload|domains.txt|-s dev publish")
# These exit with 1 to say no.
REFUSING = re.compile(r"egressctl (check|log replay)")
# What differs from one run to the next: approvals' ids, times, amounts, bars and column widths.
VARYING = [(r"\b[0-9a-f]{8}\b", "ID"), (r"(?<=ed )\w{8}:", "RULE"),
           (r"\d{4}-\d\d-\d\dT[\d:.]+Z|\b\d\d:\d\d\b", "TIME"),
           (r"\b(\d+[hms])+\b", "SPAN"), (r"\b[\d.]+ [kMG]?B\b", "SIZE"), (r"#(?=[#.]*\])", "."),
           (r"(?<![\w.:])\d+(?![\w.:])", "N"), (r" +", " ")]


@pytest.fixture
def desk(proxy, origin, scratch, project):
    """A running daemon, and the files that the examples take for granted."""
    (scratch / "home/.ssh").mkdir()
    (scratch / "home/notes").mkdir()
    (project / "egress.json").write_text('{"version": 1, "allow_host": ["api.example.com"]}')
    (project / "query.json").write_text('{"query": "{ viewer }"}')
    (project / "requirements.txt").write_text("leaf==1.0\n")
    (project / "litellm.json").write_text(
        '{"m": {"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6}}')
    (project / "hosts.txt").write_text("a.test\n")
    (project / "policy.json").write_text(proxy.ctl("export").stdout)
    (project / "agent").write_text("#!/bin/sh\ncurl -sS --fail https://api.example.com/\n")
    (project / "agent").chmod(0o755)
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=Sandbox CA", "-keyout", "sandbox-ca.key", "-out", "sandbox-ca.crt")


def type_in(lines):
    lines = [line for line in lines if "egressctl" in line and not LEFT_OUT.search(line)]
    assert lines
    for line in lines:
        done = run("bash", "-o", "pipefail", "-c", line, status=None,
                   env={"API_KEY": "0123456789abcdef", "GITHUB_STEP_SUMMARY": "summary.md"})
        assert done.returncode in ((0, 1) if REFUSING.match(line) else (0,)), (line, done.stderr)


@pytest.mark.parametrize("name", ["agents",
                                  "alerts", "approvals", "certificates", "clients", "log",
                                  "migrating", "operations", "apis", "models", "packages",
                                  "workspace", "ci", "blocked", "hardening", "first-steps",
                                  "presets", "project", "rules", "review", "sandboxes",
                                  "secrets"])
def test_the_commands_of_a_page(desk, proxy, name):
    text = (ROOT / "docs" / f"{name}.md").read_text().replace("\\\n", "")
    proxy.children_may_die = name == "operations"
    if name == "alerts":
        proxy.ctl("sandbox", "create", "ci")
    type_in("".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)).splitlines())


def blocks(name):
    text = (ROOT / "docs" / f"{name}.md").read_text().replace("\\\n", "")
    return re.findall(r"^```\w*\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def transcript(name):
    """Each command after a `$`, with the output that the page shows for it."""
    return [example for block in blocks(name)
            for example in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)]


def shape(text):
    for pattern, stand_in in VARYING:
        text = re.sub(pattern, stand_in, text)
    return [line.strip() for line in text.strip().splitlines()]


def hold_a_deployment(proxy):
    proxy.ctl("proxy", "--allow-host", "api.example.com", "--ask-host", "api.example.com",
              "--method", "POST")
    body = '{"target": "production"}'
    stream = proxy.open("https://api.example.com").start(
        "POST", "/v1/deploy", {"Content-Length": len(body)})
    stream.send(body)
    wait_for(lambda: any(entry["preview"] for entry in proxy.ctl_json("pending")), "the request")


def use_the_api(proxy):
    proxy.ctl("allow-host", "api.example.com")
    assert proxy.get("https://api.example.com/").status == 200


def visit_two_hosts(proxy):
    proxy.ctl("allow-host", "a.test")
    for host in ["a.test"] * 3 + ["evil.test"] * 2:
        proxy.get(f"https://{host}/bytes/10000")
    proxy.wait_for_records(5, "request")


# What a page's reader has done before a command, by the start of that command.
BEFORE = {
    "egressctl pending": hold_a_deployment,
    "egressctl usage": use_the_api,
    "egressctl log summary": visit_two_hosts,
    "egressctl block-host example.com": lambda proxy: proxy.ctl("allow-host", "example.com"),
    "egressctl check wiki": lambda proxy: proxy.ctl("allow-host", "*.example.com"),
}


@pytest.mark.parametrize("name", [page.stem for page in PAGES[2:] if transcript(page.stem)])
def test_a_page_shows_what_its_commands_print(desk, proxy, name):
    ids = {}
    for command, shown in transcript(name):
        for start, prepare in BEFORE.items():
            if command.startswith(start):
                prepare(proxy)
        typed = " ".join(ids.get(word, word) for word in command.split(" "))
        done = run("bash", "-o", "pipefail", "-c", f"{{ {typed}\n}} 2>&1", status=None)
        assert done.returncode in ((0, 1) if REFUSING.match(command) else (0,)), done.stdout
        # A page may leave out all that a command says, but no part of it.
        assert not shown or shape(done.stdout) == shape(shown), command
        ids.update(zip(*(re.findall(VARYING[0][0], text) for text in (shown, done.stdout))))


def test_the_denial_that_the_manual_shows(proxy):
    [shown] = [block for block in blocks("traffic") if block.startswith("HTTP/1.1 403")]
    head, body = shown.split("\n\n")
    answer = proxy.run("curl", "-si", "--http1.1", "--suppress-connect-headers",
                       "https://evil.test/").stdout.splitlines()
    assert set(head.splitlines()) <= set(answer) and answer[-1] == body.strip()


def test_the_summary_of_a_run_that_the_manual_shows(jail, origin):
    [shown] = [block for block in blocks("run") if block.startswith("egressctl: blocked a.test")]
    done = jail.sh("curl -s https://a.test/; curl -s https://a.test/; curl -s telnet://git.test:22;"
                   "curl -s https://b.test/ https://b.test/", flags=["--allow-host", "b.test"])
    assert shape(done.stderr) == shape(shown)


def test_the_examples_of_help(desk, proxy):
    proxy.ctl("run", "--home", "agents", "--", "true")
    proxy.children_may_die = True  # a new CA gets a new signer
    overview = run("egressctl", "--help").stdout
    names = re.findall(r"^  ([a-z][a-z -]*?)  +\w", overview, re.MULTILINE)
    texts = [overview, *(run("egressctl", *name.split(), "--help").stdout for name in names)]
    type_in([line.strip() for text in texts
             for line in text.split("\nExamples:\n")[1].split("\n\n")[0].splitlines()])


def test_the_logs_schema_has_every_member(egress):
    egress.ctl("allow-host", "a.test")
    columns = egress.ctl("log", "--csv").stdout.splitlines()[0].split(",")
    schema = json.loads((ROOT / "contrib/schemas/log.schema.json").read_text())
    assert {"v", "prev", "fix_args", "actions_omitted", "usage", "tools_removed",
            *columns} == set(schema["properties"])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.is_file(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)
    readme = PAGES[0].read_text()
    assert not [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme]
