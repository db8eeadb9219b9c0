"""Earlier releases: their programs, and a state directory with every format that one stores."""

import contextlib
import os
import shutil
from pathlib import Path
from unittest import mock

import dnslib

from .namespace import ROOT
from .process import run

FIRST_RELEASE = "604464d"

SETTINGS = {"listen": ["127.0.0.1:3128"], "dns": ["127.0.0.1:3153"], "timeouts": {"stall": "1h"},
            "limits": {"head_bytes": "128KiB"}, "log": {"keep_for": "none"}}
COMMANDS = """
allow-host a.test *.b.test api.test --note kept
allow-host docs.test --method GET,HEAD --path /v1/**
allow-host lasting.test --for 36500d
allow-host ~mirror[0-9]+[.]test --private
bypass-host pinned.test
allow-tcp git.test:22
ask-host asked.test
block-host bad.b.test
block-cidr 198.51.100.0/24
preset add pypi
scan log
limit --upload 10MB --download 1GB
limit --host api.test --requests 500 --per day
sandbox create child --listen 127.0.0.1:3200 --extends default --token
-s child allow-host child.test
-s child limit --requests 2
sandbox create idle --listen 127.0.0.1:3201 --source 127.0.0.0/8
-s idle policy allow
sandbox pause idle
"""
# What came with 0.2.0, in a sandbox of its own.
NEWER_COMMANDS = """
sandbox create agent --listen 127.0.0.1:3202 --label team=a --for 36500d
-s agent allow-repo git.test/acme/app --push agent/* --note wanted
-s agent allow-host model.test --api anthropic --provider-tool web_search
-s agent allow-host registry.test --api npm --min-age 7d
-s agent allow-host auth.test api.test
-s agent limit --cost 5 --tokens 1M
-s agent capture on --host model.test
-s agent secret set LOGIN --host api.test --oauth https://auth.test/token
price set own-model --input 1000 --output 2000
"""


def fill_state(proxy):
    """The daemon must have been started with SETTINGS, beside an origin and a resolver."""
    for line in COMMANDS.strip().splitlines():
        proxy.ctl(*line.split())
    proxy.ctl("secret", "set", "API_KEY", "--host", "api.test", input="made-up-value-of-a-secret")
    for name in "a.test", "git.test", "evil.test":
        dnslib.DNSRecord.question(name).send("127.0.0.1", 3153, timeout=10)
    assert proxy.get("https://a.test/bytes/1000").status == 200
    assert proxy.post("https://api.test/echo", b"body").status == 200
    assert proxy.get("https://evil.test/").reason == "not_allowed"
    proxy.run("curl", "--fail", "https://child.test/", sandbox="child")
    proxy.ctl("alert", "add", "new-host", "--webhook", "https://hooks.test/made-up")
    proxy.ctl("-s", "child", "alert", "add", "volume", "--upload", "50MB")


def add_newer_state(proxy, origin):
    for line in NEWER_COMMANDS.strip().splitlines():
        proxy.ctl(*line.split())
    proxy.ctl("-s", "agent", "secret", "set", "VAULT", "--host", "api.test", "--in-query", "key",
              "--from-command", "echo made-up-key-in-a-vault")
    origin.serve("/token", '{"access_token": "made-up-access-token", "refresh_token": "made-up-2"}')
    origin.serve("/v1/messages", '{"usage": {"input_tokens": 100, "output_tokens": 200}}')
    agent = proxy.client(3202)
    assert agent.post("https://auth.test/token", "grant_type=authorization_code&code=1", headers={
        "Content-Type": "application/x-www-form-urlencoded"}).status == 200
    assert agent.post("https://model.test/v1/messages",
                      '{"model": "own-model", "max_tokens": 300}').status == 200
    proxy.record("request", host="model.test")


def install_commit(commit, folder, *flavour):
    """Copies that commit's programs and their data into a new folder, which any user can read."""
    build = Path(run(ROOT / "scripts/build-commit", commit, *flavour, timeout=900).stdout.strip())
    shutil.copytree(build / "egressd-data", folder / "egressd-data")
    for program in filter(Path.is_file, build.glob("egress*")):
        shutil.copy(program, folder)
    return folder


@contextlib.contextmanager
def first_on_path(folder):
    with mock.patch.dict(os.environ, PATH=f"{folder}:{os.environ['PATH']}"):
        yield
