"""A large workspace is not searched again while a daemon keeps the watch on it. Nothing may be
missed for that."""

import os
from pathlib import Path

import pytest

from harness import PATIENCE, namespace
from harness.jail import Replaced, succeeding

FAN_REPORT_DFID_NAME = 0xc00
MAKE = "for a in $(seq 20); do seq -f $a/%g 20 | xargs mkdir -p; done"


def index(jail):
    [path] = jail.daemon.state.glob("workspaces/*")
    return path.read_bytes()


def set_aside(jail, script, **options):
    return sorted(os.path.relpath(entry["path"])
                  for entry in jail.files(script, **options)["set_aside"])


def is_guarded(jail, path):
    return not succeeding(jail.run, f"echo evil >> {path}") and Path(path).read_text() == "mine"


def fill(jail):
    jail.outside("sh", "-c", MAKE)
    for _ in "index", "watch":
        jail.run("true")
    before = index(jail)
    jail.sh("touch 7/7/file")
    assert index(jail) == before  # a search would have read that folder again


@pytest.fixture
def large(jail):
    """On a file system that can be watched, whatever the tests' own is."""
    group = namespace.libc.fanotify_init(FAN_REPORT_DFID_NAME, 0)
    if group < 0:
        pytest.skip("this system gives no fanotify group")
    os.close(group)
    folder = jail.folder / "large"
    folder.mkdir()
    namespace.mount("tmpfs", folder, "tmpfs")
    jail.give(folder)
    os.chdir(folder)
    try:
        fill(jail)
        yield folder
    finally:
        namespace.libc.umount2(bytes(folder), namespace.MNT_DETACH)


@pytest.mark.parametrize("script, planted", [
    ("touch 3/4/.envrc; ln 3/4/.envrc 5/5/mise.toml", ["3/4/.envrc", "5/5/mise.toml"]),
    ("mkdir -p 3/4/a/b/.vscode", ["3/4/a/b/.vscode"]),
    ("mv 3 x; mv 4 3; mv x 4; touch 3/9/.envrc", ["3/9/.envrc"]),
    ("rm -r 3; mkdir -p 3/4; touch 3/4/.envrc", ["3/4/.envrc"]),
    ("touch 3/4/.envrc; chmod 0 3/4", ["3/4/.envrc"]),
    ("seq -f 1/1/%g 17000 | xargs touch; touch 3/4/.envrc", ["3/4/.envrc"]),
], ids=["files", "new folders", "swapped", "made again", "closed", "after too many notes"])
def test_what_a_command_leaves_is_set_aside(jail, large, script, planted):
    assert set_aside(jail, script) == planted
    assert set_aside(jail, "touch 3/.exrc 4/4/.exrc") == ["3/.exrc", "4/4/.exrc"]


def test_what_the_host_adds_between_runs_is_guarded(jail, large):
    for path in "3/4/.envrc", "5/new/deep/.envrc":
        assert is_guarded(jail, jail.write(large / path, "mine"))
    assert is_guarded(jail, "3/4/.envrc")


def test_a_folder_that_one_run_skipped_is_searched_by_the_next(jail, large):
    assert not set_aside(jail, "printf mine > 3/4/.envrc", flags=["--writable", "3"])
    assert is_guarded(jail, "3/4/.envrc")


def test_a_killed_run_loses_no_change(jail, large):
    jail.write(large / "3/4/.envrc", "mine")
    process = jail.spawn("touch 5/5/.envrc; echo ready; read go")
    process.kill()
    assert "set aside 5/5/.envrc" in process.stderr.read()
    assert is_guarded(jail, "3/4/.envrc")


def test_two_runs_at_once_lose_no_change(jail, large):
    first = jail.spawn("echo ready; read go; touch 1/1/.envrc")
    assert set_aside(jail, "mkdir 2/new; touch 2/2/.envrc") == ["2/2/.envrc"]
    second = jail.spawn("echo ready; read go; touch 2/new/.envrc")
    assert "set aside 1/1/.envrc" in first.communicate("\n", PATIENCE)[1]
    assert "set aside 2/new/.envrc" in second.communicate("\n", PATIENCE)[1]
    assert set_aside(jail, "touch 2/new/.exrc") == ["2/new/.exrc"]


def test_a_mount_inside_is_searched(jail, large):
    other = jail.write(jail.folder / "other/.envrc", "mine").parent
    with Replaced(other, "3/4"):
        assert is_guarded(jail, "3/4/.envrc")
    assert is_guarded(jail, jail.write(large / "3/4/.exrc", "mine"))


def test_another_folder_at_the_same_path_is_searched(jail, large):
    other = jail.write(jail.folder / "other/3/4/.envrc", "mine").parents[2]
    with Replaced(other, large):
        os.chdir(large)
        assert is_guarded(jail, "3/4/.envrc")


def test_a_change_while_no_daemon_ran_is_seen(jail, large):
    jail.daemon.stop()
    jail.write(large / "3/4/.envrc", "mine")
    jail.start()
    assert is_guarded(jail, "3/4/.envrc")


def test_a_ninth_workspace_takes_over_the_oldest_watch(jail, large):
    for number in range(8):
        folder = jail.write(large / f"other{number}/file", "").parent
        jail.outside("sh", "-c", MAKE, cwd=folder)
        for _ in "index", "watch":
            jail.run("true", cwd=folder)
    assert len(jail.files("touch 3/4/.exrc", cwd=folder)["set_aside"]) == 1
    assert is_guarded(jail, jail.write(large / "3/4/.envrc", "mine"))
