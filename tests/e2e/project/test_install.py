"""What `make install` puts in place: the files, the manual pages and the systemd units."""

import json
import os
import re
import shlex
import shutil
import socket
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, run
from harness.network import network

MAKE = ("make", "--silent", "-C", os.environ["EGRESS_BUILD"], "-o", "Makefile", "-o", "egressd",
        "-o", "egressctl", "-o", "egressd-helper", "-o", "egressctl-archive",
        "-o", "all-am")  # -o keeps it from compiling


@pytest.fixture(scope="module")
def prefix(authority):
    folder = authority.path.parent.with_name("prefix")
    run(*MAKE, "install", f"prefix={folder}")
    yield folder
    shutil.rmtree(folder)


def unit(prefix, name):
    """The settings of a unit, as lists of values."""
    text = (prefix / "lib/systemd/system" / name).read_text()
    settings = {}
    for key, value in re.findall(r"^(\w+)=(.*)", text, re.MULTILINE):
        settings.setdefault(key, []).append(value)
    return settings


def capabilities(names):
    return ",".join(["-all", *(f"+{name[4:].lower()}" for name in names.split())])


def page(path):
    done = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", path)
    assert done.stderr == ""
    return done.stdout


def test_a_staged_copy_works_and_uninstalls_whole(scratch):
    staged = (f"DESTDIR={scratch}/a stage", "prefix=/opt/egress", "nftables_conf=/etc/own.nft")
    top = scratch / "a stage/opt/egress"
    run(*MAKE, "install", *staged)
    assert "pypi.org" in run(top / "bin/egressctl", "preset", "show", "pypi").stdout
    run(top / "bin/egressctl", "backup", "state.tar.gz")
    assert unit(top, "egressd.service")["ExecStart"][0].startswith("/opt/egress/bin/egressd ")
    [after_flush] = unit(top, "nftables.service.d/egressd.conf")["ExecStartPost"]
    assert "reload" in after_flush and "egress-firewall@*" in after_flush
    assert "/etc/own.nft" in unit(top, "nftables.service.d/egressd-atomic.conf")["ExecReload"][1]
    assert "sysinit.target" in unit(top, "egress-firewall-restore.service")["Before"][0]
    for path in ("bash-completion/completions/egressctl", "zsh/site-functions/_egressctl",
                 "fish/vendor_completions.d/egressctl.fish", "man/man1/egressctl.1",
                 "egressd/apparmor/egressctl"):
        assert "egressctl" in (top / "share" / path).read_text()
    run(*MAKE, "uninstall", *staged)
    assert not [path for path in top.rglob("*") if path.is_file()]


def test_installing_the_manual_breaks_none_of_its_links(prefix):
    links = {link for path in (ROOT / "docs").glob("*.md")
             for link in re.findall(r"\]\(([^)#:]+)[)#]", path.read_text())
             if (path.parent / link).is_file()}
    installed = prefix / "share/doc/egressd/docs"
    assert links and not [link for link in links if not (installed / link).is_file()]


def test_the_daemons_page_has_every_flag(prefix):
    flags = set(re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", run("egressd", "--help").stdout, re.M))
    text = page(prefix / "share/man/man8/egressd.8")
    assert "--listen" in flags and flags <= set(re.findall(r"--[a-z-]+", text))


def test_the_policys_page_has_every_key_and_a_valid_example(prefix, egress):
    schema = json.loads((prefix / "share/egressd/schemas/policy.schema.json").read_text())
    keys = {*schema["properties"], *schema["properties"]["limits"]["properties"],
            *schema["$defs"]["rule"]["properties"]} - {"$schema"}
    text = page(prefix / "share/man/man5/egress-policy.5")
    assert keys <= set(re.findall(r"\w+", text))
    egress.ctl("import", "-", input=text.split("EXAMPLES")[1].split("SEE ALSO")[0])
    egress.ctl("check", "https://www.example.com/docs/a")


def test_systemd_accepts_the_units_and_their_user(prefix, scratch):
    units = prefix / "lib/systemd/system"
    done = run("systemd-analyze", "verify", "--man=no", units / "egressd.service",
               units / "egress-firewall@agent.service",
               (units / "sysinit.target.wants/egress-firewall-restore.service").resolve())
    assert "egress" not in done.stdout + done.stderr
    run("systemd-analyze", "security", "--offline=yes", "--threshold=25", units / "egressd.service")
    (scratch / "etc").mkdir()
    run("systemd-sysusers", f"--root={scratch}", prefix / "lib/sysusers.d/egressd.conf")
    [user] = unit(prefix, "egressd.service")["User"]
    assert re.search(f"^{user}:", (scratch / "etc/passwd").read_text(), re.MULTILINE)


def test_the_units_commands_work_with_their_capabilities(prefix, egress, other_user, scratch):
    daemon, firewall = (unit(prefix, name)
                        for name in ("egressd.service", "egress-firewall@.service"))
    ambient = capabilities(*daemon["AmbientCapabilities"])
    as_daemon = ["setpriv", f"--reuid={other_user}", f"--regid={other_user}", "--clear-groups",
                 "--no-new-privs", f"--inh-caps={ambient}", f"--ambient-caps={ambient}"]
    as_firewall = ["setpriv", "--no-new-privs",
                   f"--bounding-set={capabilities(*firewall['CapabilityBoundingSet'])}"]

    def words(line, pid=0):
        for name, value in (("/var/lib/egress", egress.state), ("$MAINPID", pid), ("$$", "$"),
                            ("$SUBJECT", firewall["Environment"][0][9:-1]), ("%i", 4242)):
            line = line.replace(name, str(value))
        return shlex.split(line)

    egress.state.mkdir()
    os.chown(egress.state, other_user, other_user)
    egress.ctl("sandbox", "create", "4242")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, network():
        systemd.bind("\0notify")
        systemd.settimeout(PATIENCE)
        # Not into a pipe, which a coverage build fills with its complaints.
        process = egress.spawn(*as_daemon, *words(*daemon["ExecStart"]), stderr=None,
                               env={"NOTIFY_SOCKET": "@notify"})
        assert systemd.recv(100) == b"READY=1"
        assert re.search(r"CapPrm:\s0+\n", Path(f"/proc/{process.pid}/status").read_text())

        signal, reload = (words(line, process.pid) for line in daemon["ExecReload"])
        run(*as_daemon, *signal)
        run(*as_daemon, *reload)
        assert systemd.recv(100).startswith(b"RELOADING=1") and systemd.recv(100) == b"READY=1"

        egress.ctl("restart")
        assert systemd.recv(100) == b"READY=1"
        try:
            run(*as_firewall, *words(*firewall["ExecStart"]))
            assert "not_allowed" in run("curl", "-sS", "http://a.test/", user=4242).stdout
        finally:
            egress.ctl("firewall", "remove", "--uid", 4242)

        (egress.state / "sandboxes/4242/policy.json").write_text("{")
        assert "policy.json" in run(*as_daemon, *reload, status=1).stderr
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_every_file_names_the_same_release():
    version = run("egressd", "--version").stdout.split()[1]
    assert (ROOT / "contrib/debian/changelog").read_text().startswith(f"egressd ({version})")
    for path in ("contrib/compose/compose.yaml", "contrib/kubernetes/deployment.yaml",
                 "docs/containers.md", "docs/install.md"):
        assert set(re.findall(r"egressd[:_](\d[\d.]+)", (ROOT / path).read_text())) == {version}
