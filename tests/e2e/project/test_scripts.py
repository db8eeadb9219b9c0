"""The scripts that a newcomer runs first, and the checks that CI relies on."""

import os
import shutil

import pytest

from harness import ROOT, run

SCRIPTS = ROOT / "scripts"


def test_the_demo_shows_each_outcome_and_leaves_nothing(scratch):
    (scratch / "tmp").mkdir()
    programs = os.path.dirname(shutil.which("egressd"))
    demo = run(SCRIPTS / "demo", env={"EGRESS_BUILD": programs, "TMPDIR": f"{scratch}/tmp"})
    _, _, allowed, blocked, capped, jailed, log = demo.stdout.split("\n# ")
    assert "Hello from the origin." in allowed
    assert "403" in blocked and "egressctl allow-host evil.test" in blocked
    assert "budget_exhausted" in capped
    assert "not_allowed" in jailed
    assert "/hello.txt" in log and "evil.test" in log
    assert not list((scratch / "tmp").iterdir())


@pytest.fixture
def debian(scratch):
    """The environment of an unprivileged user's machine that has only gcc. Its sudo records."""
    folder = scratch / "bin"
    folder.mkdir()
    for name, script in (("dpkg-query", "echo installed gcc"), ("apt-get", "exit 1"),
                         ("systemctl", "exit 0"), ("sudo", 'echo "$*" >>"$HOME/sudo.log"')):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:/usr/bin:/bin"}


def test_install_deps_asks_for_what_building_lacks_and_no_more(debian, scratch):
    run("unshare", "--map-user=1000", SCRIPTS / "install-deps", env=debian)
    [install] = [line.split() for line in (scratch / "home/sudo.log").read_text().splitlines()
                 if "install -y" in line]
    assert "libssl-dev" in install and "gcc" not in install and "chromium" not in install


def test_install_deps_names_the_packages_where_there_is_no_apt(scratch):
    (scratch / "bin").mkdir()
    for tool in ("xargs", "echo", "sort", "fold", "sed"):
        (scratch / "bin" / tool).symlink_to(shutil.which(tool))
    assert "libssl-dev" in run(SCRIPTS / "install-deps", env={"PATH": f"{scratch}/bin"}).stderr


@pytest.mark.parametrize("source, header, fault", [
    ("proxy/front/a.c", "common/slice.h", ""),
    ("proxy/front/a.c", "proxy/origin/pool.h", "proxy/front may not include"),
    ("ctl/a.c", "proxy/wire/parse_result.h", "ctl may not include"),
    ("common/a.c", "rules/policy.h", "common may not include"),
    ("common/a.c", "../rules/policy.h", "from the root"),
])
def test_the_layering_check(scratch, source, header, fault):
    (scratch / source).parent.mkdir(parents=True)
    (scratch / source).write_text(f'#include "{header}"\n')
    assert fault in run(SCRIPTS / "check-layers", scratch, status=1 if fault else 0).stderr
