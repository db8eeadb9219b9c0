"""Presets let real tools install and clone, but not publish or push."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import ROOT, run


def rules(egress):
    return egress.ctl_json("rules")["rules"]


def methods_seen(origin):
    return {request.method for request in origin.requests}


def test_every_preset_is_listed_documented_and_loads(egress):
    names = [preset["name"] for preset in egress.ctl_json("preset", "list")]
    assert names == sorted(path.stem for path in (ROOT / "data/presets").glob("*.json"))
    manual = (ROOT / "docs/presets.md").read_text()
    assert all(f"`{name}`" in manual for name in names)

    fixed = sorted(set(names) - {"npm", "apt", "conda"})
    for preset in egress.ctl_json("preset", "show", *fixed):
        assert {host for hosts in preset["secrets"].values() for host in hosts.split(",")} <= {
            rule["host"] for rule in preset["rules"]}
    assert "warning" not in egress.ctl("preset", "add", *fixed).stderr
    shown = egress.ctl("preset", "show", "anthropic").stdout
    assert "could still leave" in shown and "ANTHROPIC_API_KEY --host api.anthropic.com" in shown


def test_what_todays_tools_ask_for_is_covered_by_that_path_alone(proxy, origin):
    proxy.ctl("preset", "add", "go", "huggingface")
    store, hub = "https://storage.googleapis.com", "https://huggingface.co/api"
    for method, url in [
            ("GET", f"{store}/stranger/x"), ("PUT", f"{store}/proxy-golang-org-prod/x"),
            ("GET", f"{store}/proxy-golang-org-prod/../stranger/x"),
            ("POST", f"{hub}/models/a/b/commit/main"),
            ("POST", f"{hub}/models/a/paths-info/discussions"),
            ("POST", f"{hub}/models/a/b/paths-info/..%2Fcommit%2Fmain")]:
        assert proxy.request(method, url).reason == "not_allowed", url
    assert not origin.requests
    for method, url in [
            ("GET", f"{store}/proxy-golang-org-prod/1a-golang.org:x:text-v0.3.0.zip?Expires=1"),
            ("POST", f"{hub}/models/a/b/paths-info/main"),
            ("POST", f"{hub}/datasets/a/b/paths-info/refs%2Fconvert%2Fparquet")]:
        assert proxy.request(method, url).status == 200, url


def test_the_usual_keys_need_no_host(jail, origin):
    for preset, variable, hosts in [
            ("codex", "CODEX_API_KEY", ["api.openai.com"]),
            ("claude-code", "CLAUDE_CODE_OAUTH_TOKEN", ["api.anthropic.com"]),
            ("github", "GH_TOKEN", ["github.com", "api.github.com"]),
            ("github", "GITHUB_TOKEN", ["github.com", "api.github.com"])]:
        origin.requests.clear()
        urls = " ".join(f"https://{host}/" for host in [*hosts, "a.test"])
        jail.sh(f'curl -sS -H "Authorization: Bearer ${variable}" {urls}',
                flags=["--preset", preset, "--allow-host", "a.test", "--secret", variable],
                env={variable: "the-real-value"})
        assert [request.headers["authorization"] == "Bearer the-real-value"
                for request in origin.requests] == [True] * len(hosts) + [False], variable


def test_removing_a_preset_keeps_what_others_need(egress):
    egress.ctl("allow-host", "claude.ai")
    egress.ctl("preset", "add", "anthropic", "claude-code")
    egress.ctl("preset", "remove", "claude-code")
    assert [(rule["host"], rule.get("source")) for rule in rules(egress)] == [
        ("claude.ai", None), ("api.anthropic.com", "preset:anthropic")]
    assert [preset["name"] for preset in egress.ctl_json("preset", "list") if preset["added"]] == [
        "anthropic"]
    egress.ctl("preset", "remove", "claude-code", status=1)


def test_apt_follows_the_sources_and_keeps_no_credentials(egress, scratch):
    (scratch / "mirrors").write_text("# near\nhttps://near.test/debian\tpriority:1\n")
    (scratch / "sources.list").write_text(
        "deb http://me:hunter2@apt.test:8080/debian stable main\n"
        f"deb mirror+file:{scratch}/mirrors stable main\ndeb file:/srv/debian stable main\n")
    (scratch / "apt.conf").write_text(
        f'Dir::Etc::sourcelist "{scratch}/sources.list"; Dir::Etc::sourceparts "-";\n')
    egress.ctl("preset", "add", "apt", env={"APT_CONFIG": str(scratch / "apt.conf")})
    assert [(rule["host"], rule["methods"]) for rule in rules(egress)] == [
        ("apt.test:8080", ["GET", "HEAD"]), ("near.test:443", ["GET", "HEAD"])]
    assert "hunter2" not in egress.ctl("export").stdout + egress.log_path.read_text()


def test_conda_asks_whichever_tool_is_installed(egress, scratch):
    tools = scratch / "tools"
    tools.mkdir()
    add = [shutil.which("egressctl"), "preset", "add", "conda"]
    assert "micromamba is installed" in run(*add, env={"PATH": str(tools)}, status=2).stderr

    channels = ["https://conda.test/t/TOKEN/main/noarch", "https://conda.test/main/linux-64"]
    (tools / "mamba").write_text(f"#!/bin/sh\necho '{json.dumps({'channels': channels})}'\n")
    (tools / "mamba").chmod(0o755)
    run(*add, env={"PATH": str(tools)})
    assert [rule["host"] for rule in rules(egress)] == ["conda.test:443"]


def tarball(manifest):
    packed, data = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@pytest.mark.heavy
def test_npm_installs_but_cannot_publish(proxy, origin, scratch):
    Path.home().joinpath(".npmrc").write_text(
        "registry=https://npm.test/mirror/\n@corp:registry=https://corp.test/\n"
        "//npm.test/mirror/:_authToken=hunter2\nupdate-notifier=false\n")
    project = scratch / "project"
    project.mkdir()
    (project / "package.json").write_text('{"name": "mine", "version": "1.0.0"}')
    (project / ".npmrc").write_text("registry=https://planted.test/\n")
    proxy.ctl("preset", "add", "npm", cwd=project)
    assert {rule["host"] for rule in rules(proxy)} == {"npm.test:443", "corp.test:443"}
    (project / ".npmrc").unlink()

    manifest = {"name": "@a/tiny", "version": "1.0.0"}
    origin.serve("/mirror/tiny.tgz", tarball(manifest))
    origin.serve("/mirror/-/npm/v1/security/", "{}")
    origin.serve("/mirror/@a", json.dumps({
        "name": "@a/tiny", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": {"tarball": "https://npm.test/mirror/tiny.tgz"}}}
    }))
    npm = ["npm", "--globalconfig=none", "--fetch-retries=0"]
    proxy.run(*npm, "install", "@a/tiny", cwd=project)
    assert (project / "node_modules/@a/tiny/package.json").exists()
    assert "Blocked by egress policy" in proxy.run(*npm, "publish", cwd=project, status=1).stderr
    assert methods_seen(origin) == {"GET", "POST"}


@pytest.mark.heavy
def test_pypi_installs_but_cannot_upload(proxy, origin, scratch):
    wheel, name = io.BytesIO(), "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr("tiny-1.0.dist-info/METADATA",
                         "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    origin.serve("/packages/", wheel.getvalue())
    origin.serve("/simple/", f'<a href="https://files.pythonhosted.org/packages/{name}">{name}</a>',
                 headers={"Content-Type": "text/html"})
    proxy.ctl("preset", "add", "pypi")
    proxy.run("/usr/bin/python3", "-m", "pip", "install", "--disable-pip-version-check",
              "--no-compile", "--target", "site", "tiny", env={"PIP_CONFIG_FILE": "/dev/null"})
    assert (scratch / "site/tiny.py").exists()
    for url in ["https://upload.pypi.org/legacy/", "https://pypi.org/legacy/"]:
        assert proxy.post(url, wheel.getvalue()).reason == "not_allowed"
    assert methods_seen(origin) == {"GET"}


def test_github_clones_but_cannot_push(proxy, origin, scratch):
    bare = origin.git("/owner/repo.git")
    proxy.ctl("preset", "add", "github")
    proxy.run("git", "clone", "https://github.com/owner/repo.git")
    assert (scratch / "repo/README").read_text() == "hello\n"

    push = ["git", "-C", "repo", "push", "origin", "main:copy"]
    assert "403" in proxy.run(*push, status=1).stderr
    assert not (bare / "refs/heads/copy").exists()
    proxy.ctl("allow-host", "github.com", "--method", "POST", "--path", "/owner/*/git-receive-pack")
    proxy.run(*push)
    assert (bare / "refs/heads/copy").exists()
