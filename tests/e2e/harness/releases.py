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
