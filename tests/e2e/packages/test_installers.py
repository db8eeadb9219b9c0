"""Real package managers under --min-age and --lockfile, with the lock files that they write."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import tools
from harness.registries import Crates, Npm, Pypi, stamp

pytestmark = pytest.mark.heavy

WEEK = ["--min-age", "7d"]
PASSES = stamp(1 - 7)
OLD_TARBALLS = ["app-1.0.0.tgz", "leaf-1.1.0.tgz"]
NEW_TARBALLS = ["app-1.0.0.tgz", "leaf-1.2.0.tgz"]


def use_preset(proxy, name, *options):
    for rule in proxy.ctl_json("rules")["rules"][:1]:
        proxy.ctl("preset", "remove", name)
    proxy.ctl("preset", "add", name, *options)


def clear(*paths):
    for path in map(Path, paths):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def output(done):
    return " ".join((done.stdout + done.stderr).split())


def depend_on(**dependencies):
    Path("package.json").write_text(json.dumps(
        {"name": "mine", "version": "1.0.0", "dependencies": dependencies}))


@pytest.fixture
def npm(origin, scratch):
    registry = Npm(origin, folder="/mirror/npm")
    registry.publish("@acme/app", "1.0.0", 50, needs={"leaf": "^1.0.0"})
    for version, days_old in ("1.0.0", 60), ("1.1.0", 8), ("1.2.0", 1):
        registry.publish("leaf", version, days_old)
    Path.home().joinpath(".npmrc").write_text(
        f"registry={registry.url}/\nupdate-notifier=false\naudit=false\nfetch-retries=0\n")
    (scratch / "project").mkdir()
    os.chdir(scratch / "project")
    depend_on(**{"@acme/app": "1"})
    return registry


def use_rule(proxy, *options):
    """Quicker than the preset, which starts npm."""
    proxy.ctl("allow-host", "npm.test:443", "--path", "/mirror/npm/**", "--api", "npm", *options)


def test_npm(proxy, npm):
    cache = Path.home() / ".npm"

    def run(*words, status=0):
        clear("node_modules")
        return output(proxy.run("npm", "--globalconfig=none", *words, status=status))

    use_preset(proxy, "npm", *WEEK)
    assert f"withheld from leaf: 1.2.0 (too new until {PASSES})" in run("install")
    assert npm.downloads() == OLD_TARBALLS
    shutil.copy("package-lock.json", "old-lock.json")
    for wanted in "leaf@1.2.0", f"{npm.url}/leaf/-/leaf-1.2.0.tgz":
        assert f"too new until {PASSES}" in run("install", wanted, status=1)
    assert "Blocked by egress policy" in run("publish", "--//npm.test/mirror/npm/:_authToken=x",
                                             status=1)
    assert {request.method for request in npm.origin.requests} == {"GET"} and not npm.downloads()

    # A lock file and a cache of indexes, from before the rule.
    use_rule(proxy)
    clear("package-lock.json")
    run("install", "--package-lock-only")
    use_rule(proxy, *WEEK)
    assert f"leaf 1.2.0 is too new until {PASSES}" in run("ci", status=1)
    clear("package-lock.json")
    assert f"leaf 1.2.0 is too new until {PASSES}" in run("install", "--prefer-offline", status=1)
    assert "leaf-1.2.0.tgz" not in npm.downloads()

    use_rule(proxy, "--lockfile", "old-lock.json")
    clear(cache)
    run("install")
    assert npm.downloads() == OLD_TARBALLS
    clear(cache)
    run("ci")
    assert npm.downloads() == OLD_TARBALLS


@pytest.mark.parametrize("tool", ["pnpm", "yarn"])
def test_pnpm_and_yarn(proxy, npm, scratch, tool):
    lock = "pnpm-lock.yaml" if tool == "pnpm" else "yarn.lock"
    program = tools.installed("pnpm" if tool == "pnpm" else "yarnpkg-cli-dist") / "bin" / tool
    store = scratch / "store"
    # Their own waits for new releases are off.
    env = {"XDG_DATA_HOME": str(store), "XDG_CACHE_HOME": str(store),
           "pnpm_config_minimum_release_age": "0", "pnpm_config_update_notifier": "false",
           "YARN_NPM_REGISTRY_SERVER": npm.url,
           "YARN_GLOBAL_FOLDER": str(store), "YARN_ENABLE_TELEMETRY": "0",
           "YARN_NPM_MINIMAL_AGE_GATE": "0"}

    def install(*options, status=0):
        use_rule(proxy, *options)
        clear("node_modules", ".yarn", store)
        return output(proxy.run(program, "install", env=env, status=status))

    install(*WEEK)
    assert npm.downloads() == OLD_TARBALLS
    Path(lock).rename(f"old-{lock}")
    install(*WEEK, "--min-age-except", "le*")
    assert npm.downloads() == NEW_TARBALLS
    install(*WEEK, status=1)
    assert PASSES in proxy.record("request", reason="package_too_new")["detail"]
    assert "leaf-1.2.0.tgz" not in npm.downloads()
    clear(lock)
    install("--lockfile", f"old-{lock}")
    assert npm.downloads() == OLD_TARBALLS


def test_the_preset_asks_yarn_for_its_registry(egress, npm, scratch):
    def hosts(folder):
        shown = egress.ctl("preset", "show", "npm", "--json",
                           env={"PATH": f"{folder}:{os.environ['PATH']}"}).json()
        return {rule["host"] for rule in shown[0]["rules"]} - {"npm.test:443"}

    assert hosts(tools.installed("yarnpkg-cli-dist") / "bin") == {"registry.yarnpkg.com:443"}
    (scratch / "yarn").write_text('#!/bin/sh\n[ "$3" = registry ] && echo https://classic.test\n')
    (scratch / "yarn").chmod(0o755)
    assert hosts(scratch) == {"classic.test:443"}


def test_a_run_says_what_was_withheld_and_the_log_what_was_installed(jail, origin):
    registry = Npm(origin)
    registry.publish("leaf", "1.1.0", 8)
    registry.publish("leaf", "1.2.0", 1)
    jail.write(jail.home / ".npmrc", f"registry={registry.url}/\nupdate-notifier=false\n")
    os.chdir(jail.write(jail.home / "project/package.json", "{}").parent)
    done = jail.run("npm", "install", "leaf", flags=["--preset", "npm", *WEEK, "--fail-on-block"])
    assert f"egressctl: withheld from leaf: 1.2.0 (too new until {PASSES})" in done.stderr
    assert json.loads(Path("node_modules/leaf/package.json").read_text())["version"] == "1.1.0"
    listed = jail.ctl("log", "summary", "--packages", "--json").json()["packages"]
    assert [(row["package"], row.get("version"), row["outcome"]) for row in listed] == [
        ("leaf", None, "withheld"), ("leaf", "1.1.0", "downloaded")]


def test_a_run_advises_on_each_package_that_was_too_new(jail, origin):
    registry = Npm(origin)
    urls = [registry.publish(name, "1.0.0", 1) for name in ("one", "two")]
    done = jail.run("curl", *urls, flags=["--allow-host", "npm.test", "--api", "npm", *WEEK])
    [line] = [line for line in done.stderr.splitlines() if "package_too_new" in line]
    assert "one" in line.split("to allow")[1] and "two" in line.split("to allow")[1]


@pytest.fixture
def pypi(origin):
    registry = Pypi(origin)
    registry.publish("my-app", "1.0", 50, needs=["Leaf>=1"])
    registry.publish("leaf", "1.0", 60)
    registry.publish("leaf", "1.1", 8)
    registry.publish("leaf", "1.1", 1, tag="1-py3-none-any")  # a later build, which is preferred
    registry.new = registry.publish("leaf", "1.2", 1)
    return registry


OLD_WHEELS = ["leaf-1.1-py3-none-any.whl", "my_app-1.0-py3-none-any.whl"]


def test_pip(proxy, pypi):
    def pip(*words, status=0):
        clear("site")
        return output(proxy.run(
            "/usr/bin/python3", "-m", "pip", "install", "--disable-pip-version-check",
            "--no-compile", "--no-cache-dir", "--target", "site", *words,
            env={"PIP_CONFIG_FILE": "/dev/null"}, status=status))

    use_preset(proxy, "pypi", *WEEK)
    pip("My.App")
    assert pypi.downloads() == OLD_WHEELS
    for wanted in "leaf==1.2", pypi.new:
        assert f"leaf 1.2 is too new until {PASSES}" in pip(wanted, status=1)
    assert not pypi.downloads()
    Path("requirements.txt").write_text("My_App==1.0.0\nleaf==1.0\n")
    use_preset(proxy, "pypi", "--lockfile", "requirements.txt")
    pypi.has_json = False
    pip("my-app")
    assert pypi.downloads() == ["leaf-1.0-py3-none-any.whl", OLD_WHEELS[1]]


def test_uv(proxy, pypi, scratch):
    def uv(*words, status=0):
        clear(".venv")
        return output(proxy.run(tools.installed("uv") / "bin/uv", *words, status=status, env={
            "UV_NO_CACHE": "1", "UV_PYTHON": "/usr/bin/python3", "UV_NO_CONFIG": "1"}))

    project = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.9"\n'
    Path("pyproject.toml").write_text(project + 'dependencies = ["my-app"]\n')
    use_preset(proxy, "pypi", *WEEK)
    uv("sync")
    assert pypi.downloads() == OLD_WHEELS
    for name in "pylock.toml", "requirements.txt":
        uv("export", "--frozen", "-o", name)
    for name in "uv.lock", "pylock.toml", "requirements.txt":
        use_preset(proxy, "pypi", "--lockfile", name)
        assert proxy.ctl_json("export")["rules"][0]["locked"] == ["leaf@1.1", "my-app@1.0"]
    uv("sync", "--frozen")
    assert pypi.downloads() == OLD_WHEELS

    use_preset(proxy, "pypi", *WEEK)
    for wanted in "leaf==1.2", pypi.new:
        uv("pip", "install", "--target", "site", wanted, status=None)
        assert not Path("site/leaf-1.2.dist-info").exists() and not pypi.downloads()
    for record in proxy.wait_for_records(2, "request", reason="package_too_new"):
        assert f"leaf 1.2 is too new until {PASSES}" in record["detail"]


def test_cargo(proxy, origin, scratch):
    crates = Crates(origin)
    crates.publish("app", "1.0.0", 50, needs={"leaf": "1"})
    for version, days_old in ("1.0.0", 60), ("1.1.0", 8), ("1.2.0", 1):
        crates.publish("leaf", version, days_old)
    Path("Cargo.toml").write_text('[package]\nname = "mine"\nversion = "1.0.0"\n'
                                  '[lib]\npath = "lib.rs"\n[dependencies]\napp = "1"\n')
    Path("lib.rs").touch()
    # The sparse index is the default since 1.70. Debian 12's cargo has it behind a switch.
    env = {"CARGO_HOME": str(scratch / "cargo"), "RUSTC": "/usr/bin/rustc", "RUSTC_BOOTSTRAP": "1",
           "CARGO_UNSTABLE_SPARSE_REGISTRY": "true", "CARGO_NET_RETRY": "0"}

    def fetch(*options, status=0):
        use_preset(proxy, "crates", *options)
        clear("cargo")
        return output(proxy.run("/usr/bin/cargo", "fetch", env=env, status=status))

    fetch(*WEEK)
    assert crates.downloads() == ["app-1.0.0", "leaf-1.1.0"]
    Path("Cargo.lock").rename("old-Cargo.lock")
    fetch("--downloads-only")
    assert crates.downloads() == ["app-1.0.0", "leaf-1.2.0"]
    fetch(*WEEK, status=101)
    assert PASSES in proxy.record("request", reason="package_too_new")["detail"]
    assert "leaf-1.2.0" not in crates.downloads() and "1.2.0" in Path("Cargo.lock").read_text()
    clear("Cargo.lock")
    fetch("--lockfile", "old-Cargo.lock")
    assert crates.downloads() == ["app-1.0.0", "leaf-1.1.0"]
