"""What the Debian package does on an upgrade and a purge, with a stand-in for systemd."""

import os

import pytest

from harness import ROOT, run
from harness.network import network


@pytest.fixture
def maintainer_script(egress, scratch):
    """Runs one, with the system's folders below the test's."""
    (scratch / "run/systemd/system").mkdir(parents=True)
    (scratch / "bin").mkdir()
    for name, body in (("systemctl", "true"), ("deb-systemd-invoke", 'echo "systemd: $*"')):
        (scratch / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (scratch / "bin" / name).chmod(0o755)

    def run_script(name, *arguments):
        text = (ROOT / "contrib/debian" / name).read_text()
        for folder in ("/etc/", "/run/", "/usr/sbin/"):
            text = text.replace(folder, f"{scratch}{folder}")
        done = run("sh", "-c", text.replace("/var/lib/egress", str(egress.state)), name, *arguments,
                   env={"PATH": f"{scratch}/bin:{os.environ['PATH']}"})
        return done.stdout + done.stderr

    return run_script


def test_an_upgrade_cuts_no_flow(proxy, a_test_is_allowed, maintainer_script):
    proxy.children_may_die = True
    stream = proxy.stream("https://a.test/events")
    proxy.write_settings({"wrokers": 1})
    output = maintainer_script("postinst", "configure", "0.1.0")
    assert "wrokers" in output and "systemd:" not in output
    proxy.write_settings({"timeouts": {"shutdown": "1s"}})
    assert maintainer_script("postinst", "configure", "0.1.0") == ""
    assert proxy.records("daemon", kind="restart") and not proxy.records("request")
    proxy.ctl("remove", "a.test")
    assert stream.was_aborted() and proxy.record("request")["reason"] == "revoked"


def test_an_upgrade_from_the_first_release_restarts_the_service(egress, first_release,
                                                                maintainer_script):
    with first_release():
        egress.start()
    assert "systemd: restart" in maintainer_script("postinst", "configure", "0.1.0")


@pytest.mark.parametrize("backend", ["nft", "iptables"])
def test_a_purge_leaves_the_firewall_and_says_how_to_remove_it(egress, scratch, other_user,
                                                               maintainer_script, backend):
    wants = scratch / "etc/systemd/system/multi-user.target.wants"
    wants.mkdir(parents=True)
    for name in ("egressd.service", "egress-firewall@agent.service", "another.service"):
        (wants / name).symlink_to("gone")

    def is_confined():
        return "egress" in run("nft", "list", "ruleset").stdout.lower()

    with network():
        egress.start()
        egress.ctl("firewall", "apply", "--uid", other_user, "--backend", backend)
        egress.stop()
        output = maintainer_script("postrm", "purge")
        assert is_confined()
        run("sh", "-ec", output.partition("run as root:\n")[2])
        assert not is_confined() and "firewall" not in maintainer_script("postrm", "purge")
    assert [path.name for path in wants.iterdir()] == ["another.service"]
