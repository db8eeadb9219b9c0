"""The manual's links, and the egressctl lines of its pages and of --help, run as written."""

import json
import re

import pytest

from harness import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
# These wait for a person, or need a program, a user or a state of their own.
LEFT_OUT = re.compile(r"\bui\b|--watch|log -f|firewall|doctor|\| (source|man|certutil)|^ssh|^gh|"
                      r"-- (npm|psql|git)|3f9c01ab|-s build reload|domains.txt")
# These exit with 1 to say no.
REFUSING = re.compile(r"egressctl (check|log replay)")


@pytest.fixture
def desk(proxy, origin, scratch):
    """A running daemon, and the files that the examples take for granted."""
    (scratch / "home/.ssh").mkdir()
    (scratch / "hosts.txt").write_text("a.test\n")
    (scratch / "policy.json").write_text(proxy.ctl("export").stdout)
    (scratch / "agent").write_text("#!/bin/sh\ncurl -sS --fail https://api.example.com/\n")
    (scratch / "agent").chmod(0o755)
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=Sandbox CA", "-keyout", "sandbox-ca.key", "-out", "sandbox-ca.crt")


def type_in(lines):
    lines = [line for line in lines if "egressctl" in line and not LEFT_OUT.search(line)]
    assert lines
    for line in lines:
        done = run("bash", "-o", "pipefail", "-c", line, status=None,
                   env={"API_KEY": "0123456789abcdef", "GITHUB_STEP_SUMMARY": "summary.md"})
        assert done.returncode in ((0, 1) if REFUSING.match(line) else (0,)), (line, done.stderr)


@pytest.mark.parametrize("name", ["alerts", "approvals", "certificates", "clients", "limits", "log",
                                  "migrating", "presets", "rules", "sandboxes", "secrets"])
def test_the_commands_of_a_page(desk, proxy, name):
    text = (ROOT / "docs" / f"{name}.md").read_text().replace("\\\n", "")
    if name == "alerts":
        proxy.ctl("sandbox", "create", "ci")
    typed = re.findall(r"^\$ (.*)", text, re.MULTILINE)
    type_in("".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)).splitlines()
            + typed)


def test_the_examples_of_help(desk, proxy):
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
    assert {"v", "prev", *columns} == set(schema["properties"])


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
