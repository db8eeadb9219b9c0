"""Ordinary work in a workspace, with the real tools, and toolchains where their installers put
them. No flag is given but those that the work is about."""

import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import tools, wait_for
from harness.jail import USER, Replaced

pytestmark = pytest.mark.heavy

GIT_SETTINGS = '[user]\nname = Me\nemail = me@a.test\n[init]\ndefaultBranch = main\n' \
               '[protocol "file"]\nallow = always\n'
REGISTRY = ["--allow-host", "a.test"]


@pytest.fixture(autouse=True)
def project(jail):
    jail.write(jail.home / ".gitconfig", GIT_SETTINGS)
    os.chdir(jail.write(jail.home / "src/project/README", "").parent)
    return Path.cwd()


def write(jail, files):
    for name, text in files.items():
        jail.write(Path.cwd() / name, text)


def work(jail, script, path=(), flags=(), env=None):
    """Runs a script that must succeed, with these folders of the home first on PATH."""
    path = ":".join([*(str(jail.home / folder) for folder in path), os.environ["PATH"]])
    done = jail.sh(f"set -e; {script}", flags=flags, env={"PATH": path, **(env or {})})
    assert "set aside" not in done.stderr and "warning: check" not in done.stderr
    return done.stdout


def git(jail, *words, **options):
    return jail.outside("git", *words, **options).stdout.strip()


def test_git_commit_and_push_with_upstream(jail):
    remote = jail.home / "remote.git"
    git(jail, "init", "--bare", remote)
    git(jail, "init")
    done = jail.sh(f"set -e; git add .; git commit -m first; git remote add origin {remote};"
                   "git push -u origin main; git switch -c topic; git push -u origin topic;"
                   "git pull; git switch main; git branch -d topic; git gc -q",
                   flags=["--writable", remote])
    assert f".git/config now has remote.origin.url={remote}" in done.stderr
    assert git(jail, "rev-parse", "main@{upstream}") == git(jail, "-C", remote, "rev-parse", "main")
    assert "topic" not in Path(".git/config").read_text() and "error" not in done.stderr


def test_git_worktrees(jail, project):
    jail.outside("sh", "-ec",
                 "git init; git add .; git commit -m first; git worktree add ../beside")
    work(jail, "git worktree add inner; git -C inner commit --allow-empty -m inner;"
               "git worktree prune")
    assert git(jail, "-C", "inner", "log", "-1", "--format=%s") == "inner"
    work(jail, "git worktree remove inner")
    os.chdir("../beside")
    work(jail, f"git commit --allow-empty -m beside; git branch -u main; ! cat {project}/README;"
               f"! touch {project}/.git/hooks/pre-commit")
    assert git(jail, "-C", project, "log", "-1", "--format=%s", "beside") == "beside"
    assert git(jail, "config", "branch.beside.merge") == "refs/heads/main"


def test_git_submodules_and_clones(jail, origin):
    origin.git()
    git(jail, "init")
    work(jail, "git submodule add https://a.test/repo.git sub; git commit -m add;"
               "git clone --recursive . build/copy", flags=REGISTRY)
    assert git(jail, "-C", "build/copy/sub", "rev-parse", "--show-toplevel").endswith("copy/sub")
    work(jail, "git -C sub commit --allow-empty -m in; git commit -am up; git submodule update")
    os.chdir("sub")
    work(jail, "git commit --allow-empty -m alone")
    assert git(jail, "-C", "..", "status", "--short", "sub") == "M sub"


def test_a_clone_that_a_build_made_can_be_removed_later(jail):
    work(jail, "git init -q build/dependency")
    work(jail, "rm -r build")


def test_git_signs_through_an_ssh_agent_whose_key_it_cannot_read(jail):
    key, agent = jail.home / ".ssh/id", jail.folder / "agent"
    jail.write(jail.home / ".gitconfig", f"{GIT_SETTINGS}[gpg]\nformat = ssh\n[user]\n"
               'signingKey = ~/.ssh/id.pub\n[gpg "ssh"]\nallowedSignersFile = ~/.ssh/signers\n')
    env = {"SSH_AUTH_SOCK": str(agent)}
    with Replaced(jail.write("passwd", f"me:*:{USER}:{USER}::{jail.home}:/bin/sh\n"),
                  "/etc/passwd"):
        jail.daemon.spawn(*jail.become, "ssh-agent", "-D", "-a", agent)
        wait_for(agent.exists, "the agent")
        jail.outside("sh", "-ec",
                     f"mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f {key}; git init;"
                     f"ssh-add {key}; echo me@a.test $(cat {key}.pub) > ~/.ssh/signers", env=env)
        sign = "git commit -S --allow-empty -m signed"
        jail.sh(sign, env=env, status=128)
        work(jail, f"{sign}; ! cat {key}", flags=["--allow-socket", agent], env=env)
        git(jail, "verify-commit", "HEAD")


def test_git_signs_through_a_gpg_agent(jail):
    jail.outside("sh", "-ec", "mkdir -m 700 ~/.gnupg; git init")
    try:
        jail.outside("gpg", "--batch", "--passphrase", "", "--quick-generate-key",
                     "Me <me@a.test>", "ed25519")
        agent = jail.outside("gpgconf", "--list-dirs", "agent-socket").stdout.strip()
        work(jail, "git commit -S --allow-empty -m signed; ! ls ~/.gnupg/private-keys-v1.d/*",
             flags=["--allow-socket", agent])
        git(jail, "verify-commit", "HEAD")
    finally:
        jail.outside("gpgconf", "--kill", "all")


def test_a_compiler(jail):
    write(jail, {"hello.c": '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }\n'})
    work(jail, "make -s hello")
    assert jail.outside("./hello").stdout == "hello\n"


def test_npm_from_nvm(jail, origin):
    archive = io.BytesIO()
    package = {"name": "greet", "version": "1.0.0", "scripts": {"postinstall": "touch built"}}
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in ("package.json", json.dumps(package)), ("index.js", "console.log('hi')"):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    package["dist"] = {"tarball": "https://a.test/files/greet.tgz"}
    origin.serve("/files/greet.tgz", archive.getvalue())
    origin.serve("/npm/greet", json.dumps({"name": "greet", "dist-tags": {"latest": "1.0.0"},
                                           "versions": {"1.0.0": package}}).encode())
    jail.write(jail.home / ".npmrc", "registry=https://a.test/npm/\n//a.test/:_authToken=hush\n"
               "audit=false\nupdate-notifier=false\n")
    prefix = jail.home / ".nvm/versions/node/v20"
    node = jail.write(prefix / "bin/node", "")
    jail.outside("mkdir", "-p", prefix / "lib/node_modules/npm")
    (prefix / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
    write(jail, {"package.json": "{}"})
    with Replaced(Path(shutil.which("node")).resolve(), node), \
            Replaced(Path(shutil.which("npm")).resolve().parents[1],
                     prefix / "lib/node_modules/npm"):
        output = work(jail, "npm install -s greet; node -r greet -p process.execPath",
                      path=[prefix / "bin"], flags=REGISTRY,
                      env={"NODE_PATH": "/usr/share/nodejs"})  # where Debian's npm has its parts
    assert output == f"hi\n{node}\n" and Path("node_modules/greet/built").exists()
    assert not any("hush" in str(request.headers) for request in origin.requests)


@pytest.fixture
def python_index(jail, origin):
    """An index with the package `greet`, and a Python as pyenv lays it out."""
    wheel, name = io.BytesIO(), "greet-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet.py", "import sys; print(sys.base_prefix)")
        archive.writestr("greet-1.0.dist-info/METADATA",
                         "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        archive.writestr("greet-1.0.dist-info/WHEEL",
                         "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("greet-1.0.dist-info/RECORD", "")
    origin.serve(f"/files/{name}", wheel.getvalue())
    origin.route("/simple/greet/")(lambda _, reply: reply.respond(
        f'<a href="/files/{name}">{name}</a>'.encode(), headers={"Content-Type": "text/html"}))
    python, prefix = Path("/usr/bin/python3").resolve(), jail.home / ".pyenv/versions/3"
    jail.write(jail.home / ".pyenv/shims/python3", f'#!/bin/sh\nexec {prefix}/bin/python3 "$@"\n'
               ).chmod(0o755)
    jail.outside("sh", "-ec",
                 f"mkdir -p {prefix}/bin {prefix}/lib; cp {python} {prefix}/bin/python3;"
                 f"ln -s /usr/lib/{python.name} {prefix}/lib")
    return prefix


def test_pip_from_pyenv(jail, python_index):
    jail.write(jail.home / ".config/pip/pip.conf", "[global]\nindex-url = https://a.test/simple\n"
               "disable-pip-version-check = true\n")
    output = work(jail, "python3 -m venv --without-pip .venv; .venv/bin/python "
                        "$(ls /usr/share/python-wheels/pip-*.whl)/pip install -q greet;"
                        ".venv/bin/python -m greet", path=[".pyenv/shims"], flags=REGISTRY)
    assert output == jail.outside(".venv/bin/python", "-m", "greet").stdout == f"{python_index}\n"


def test_uv(jail, python_index):
    jail.write(jail.home / ".config/uv/uv.toml", 'index-url = "https://a.test/simple"\n')
    jail.outside("mkdir", "-p", jail.home / ".local/bin")
    (jail.home / ".local/bin/uv").symlink_to(tools.installed("uv") / "bin/uv")
    output = work(jail, "uv init -q; uv add -q greet; uv run -q python -m greet",
                  path=[".local/bin", ".pyenv/shims"], flags=REGISTRY)
    assert output == jail.outside(".venv/bin/python", "-m", "greet").stdout == f"{python_index}\n"


def test_cargo_from_rustup(jail, origin):
    toolchain = jail.home / ".rustup/toolchains/stable"
    jail.outside("mkdir", "-p", toolchain / "bin")
    for name in ("cargo", "rustc"):
        shutil.copy(f"/usr/bin/{name}", toolchain / "bin")
        jail.write(jail.home / ".cargo/bin" / name,
                   f'#!/bin/sh\nexec {toolchain}/bin/{name} "$@"\n').chmod(0o755)
    (toolchain / "lib").symlink_to("/usr/lib")
    jail.write(jail.home / ".cargo/config.toml", '[alias]\ngo = "run -q"\n')
    output = work(jail, "cargo new -q hello; cd hello; cargo go; touch ~/.cargo/.package-cache",
                  path=[".cargo/bin"])
    assert output == jail.outside("hello/target/debug/hello").stdout == "Hello, world!\n"


def test_go_from_the_home(jail, origin):
    module = io.BytesIO()
    with zipfile.ZipFile(module, "w") as archive:
        archive.writestr("a.test/greet@v1.0.0/greet.go", 'package greet\nconst Word = "hi"\n')
    origin.serve("/go/a.test/greet/@v/v1.0.0.zip", module.getvalue())
    origin.serve("/go/a.test/greet/@v/v1.0.0.mod", b"module a.test/greet\n")
    origin.serve("/go/a.test/greet/@v/v1.0.0.info", b'{"Version": "v1.0.0"}')
    jail.write(jail.home / ".config/go/env", "GOPROXY=https://a.test/go\nGOSUMDB=off\n")
    root, sdk = Path("/usr/bin/go").resolve().parents[1], jail.home / "sdk/go"
    jail.outside("sh", "-ec", f"mkdir -p {sdk}/bin; cp {root}/bin/go {sdk}/bin;"
                 f"ln -s {root}/pkg {root}/src {root}/VERSION {sdk}")
    write(jail, {"go.mod": "module hello\nrequire a.test/greet v1.0.0\n",
                 "main.go": 'package main\nimport "a.test/greet"\n'
                            'func main() { print(greet.Word) }'})
    assert work(jail, "go build -mod=mod; go env GOROOT", path=[sdk / "bin"],
                flags=REGISTRY) == f"{sdk}\n"
    assert jail.outside("./hello").stderr == "hi" and not (jail.home / "go").exists()


def test_bubblewrap_under_allow_mounts(jail):
    git(jail, "init")
    inner = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc " \
            "--bind $PWD $PWD sh -ec 'git add .; git commit -qm inner; ! touch .git/hooks/x'"
    jail.sh(inner, status=1)
    work(jail, inner, flags=["--allow-mounts"])
    assert git(jail, "log", "--format=%s") == "inner"
