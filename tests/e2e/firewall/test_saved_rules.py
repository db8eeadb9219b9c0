"""A firewall outlasts a reboot, and each command of nftables.service."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.network import network

AGENT = 4242


def commands(name):
    text = (ROOT / "contrib/systemd" / name).read_text()
    text = text.replace("@nftables_conf@", "/etc/nftables.conf")
    return {key: shlex.split(line) for key, line in re.findall(r"^(Exec\w+)=(.+)", text, re.M)}


@pytest.fixture
def host(scratch, other_user):
    """Runs a command on what looks like a machine under systemd, with an /etc of its own."""
    (scratch / "etc").mkdir()
    for name in ("passwd", "group", "nsswitch.conf", "protocols"):
        shutil.copy(Path("/etc", name), "etc")
    Path("etc/nftables.conf").write_text("flush ruleset\ntable inet own {}\n")
    script = 'mount --bind etc /etc && mount -t tmpfs run /run && mkdir -p /run/systemd/system'

    def run_there(*command):
        return run("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c",
                   script + ' && exec "$@"', "sh", *command)

    with network():
        yield run_there
        run("nft", "flush", "ruleset")


def test_the_rules_are_back_before_any_service_and_no_flush_takes_them(proxy, origin, host):
    def is_confined():
        return "not_allowed" in run("curl", "-sS", "http://a.test/", user=AGENT).stdout

    [restore] = commands("egress-firewall-restore.service").values()
    service = commands("nftables-atomic.conf.in")
    host(*service["ExecStart"])
    assert not is_confined() and "own" in run("nft", "list", "tables").stdout

    host("egressctl", "firewall", "apply", "--uid", AGENT)
    run("nft", "flush", "ruleset")  # as a reboot does
    assert not is_confined()
    for command in (restore, *service.values()):
        host(*command)
        assert is_confined(), command
        proxy.ctl("firewall", "status", "--uid", AGENT)

    run("nft", "flush", "ruleset")
    host("egressctl", "firewall", "remove", "--uid", AGENT)
    host(*service["ExecReload"])
    assert not is_confined()


def test_the_rules_of_another_network_namespace_are_not_saved(egress, host):
    host("sh", "-c", f"unshare --net egressctl firewall apply --uid {AGENT}; exit $?")
    assert not os.path.exists("etc/egressd")
