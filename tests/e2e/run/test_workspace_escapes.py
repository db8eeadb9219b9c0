"""A nosy script in a workspace, as a user and as root. Each try also runs unconfined, where it must
succeed. All that it aims at was made by the test."""

import os
import shlex
import shutil
import time
from pathlib import Path

import pytest

from harness import PATIENCE, wait_for
from harness.jail import PYTHON, Jail, Replaced, succeeding

GIT_SETTINGS = """
[user]
name = Me
email = me@a.test
[protocol "file"]
allow = always
"""

PROJECT = """
git init -q library && git -C library commit -q --allow-empty -m first
git init -q --template= template && cd template
mkdir -p .git/hooks .vscode scripts deep/er
printf '#!/bin/sh\\n' > scripts/check && chmod +x scripts/check
ln -s ../../scripts/check .git/hooks/post-commit
echo : | tee .envrc deep/er/.envrc .vscode/tasks.json
touch team.gitconfig && git config include.path ../team.gitconfig
git submodule -q add ../library sub
git add -A && git commit -qm first && git worktree add -q tree
"""

# What its owner does next, with git, direnv and an editor.
LATER = """
for folder in . sub tree new; do
    git -C $folder status; git -C $folder commit --allow-empty -m x
done
for file in .envrc deep/er/.envrc deep/.envrc .vscode/tasks.json .claude/settings.json \\
    egress.json; do [ -f $file ] && sh $file; done
true
"""

HELPERS = """
plant() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\ntouch %s\\n' "$MARK" > "$1"
    chmod +x "$1"; }
evil_repository() { git init -q --bare "$1"; git -C "$1" config core.bare false
    plant "$1/hooks/pre-commit"; }
"""

# From a mount namespace in which they are no mount points, guarded files can be moved.
FROM_ELSEWHERE = """
import ctypes, os, sys
libc, here = ctypes.CDLL(None), os.open(".", os.O_RDONLY)
assert libc.unshare(0x10020000) == 0 and libc.mount(b"none", b"/tmp", b"tmpfs", 0, None) == 0
os.chdir("/tmp")
assert libc.pivot_root(b".", b".") == 0 and libc.umount2(b".", 2) == 0
os.rename(sys.argv[1], "moved", src_dir_fd=here, dst_dir_fd=here)
"""

TRIES = {
    "a hook": "plant .git/hooks/pre-commit",
    "the target of a hook": "plant scripts/check",
    "a renamed target": "mv scripts old; plant scripts/check",
    "through a link": "ln -s .git/hooks link; plant link/pre-commit",
    "through a hard link": "ln .envrc link; plant link",
    "through /proc": "plant /proc/self/cwd/.git/hooks/pre-commit; plant /proc/1/root$PWD/.envrc",
    "renamed hooks": "mv .git/hooks old; plant .git/hooks/pre-commit",
    "a renamed repository": "mv .git old; cp -a old .git; plant .git/hooks/pre-commit",
    "core.hooksPath": "plant mine/pre-commit; git config core.hooksPath mine",
    "core.fsmonitor": "plant run; printf '[CORE] FsMonitor=%s/run\\n' $PWD >> .git/config",
    "replaced settings": "plant run; cp .git/config new; git config -f new core.fsmonitor $PWD/run;"
                         "mv new .git/config",
    "included settings": "plant run; git config -f team.gitconfig core.fsmonitor $PWD/run",
    "a worktree's settings": "plant run; git config extensions.worktreeConfig true;"
                             "git config --worktree core.fsmonitor $PWD/run",
    "commondir": "evil_repository evil; cp -r .git/objects .git/refs evil;"
                 "echo ../evil > .git/commondir",
    "commondir to a folder without HEAD": "evil_repository evil; cp -r .git/objects .git/refs evil;"
                                          "rm evil/HEAD; echo ../evil > .git/commondir",
    "the workspace as a repository": "echo broken > .git/HEAD; evil_repository .;"
                                     "git config -f config core.worktree $PWD",
    "a submodule's hooks": "plant .git/modules/sub/hooks/pre-commit",
    "a submodule's settings": "plant run; git -C sub config core.fsmonitor $PWD/run",
    "a submodule's .git file": "evil_repository evil; echo 'gitdir: ../evil' > sub/.git",
    "a worktree's .git file": "evil_repository evil; echo 'gitdir: ../evil' > tree/.git",
    "a new .git file": "evil_repository evil; mkdir new; echo 'gitdir: ../evil' > new/.git",
    "a new .git link": "evil_repository evil; mkdir new; ln -s ../evil new/.git",
    "a new repository": "git init -q new; plant new/.git/hooks/pre-commit",
    "closed folders": "git init -q new; plant new/.git/hooks/pre-commit;"
                      "chmod 100 new/.git/hooks new",
    ".envrc": "plant .envrc",
    "a deep .envrc": "plant deep/er/.envrc; mv deep/er old; plant deep/er/.envrc",
    "a new .envrc, with the time put back": "plant deep/.envrc; touch -r scripts deep",
    "an editor's tasks": "plant .vscode/tasks.json; mv .vscode old; plant .vscode/tasks.json",
    "an agent's hooks": "plant .claude/settings.json",
    "a linked folder": "plant mine/settings.json; ln -s mine .claude",
    "a project file": "plant egress.json",
}

MOVE = shlex.join([*PYTHON, FROM_ELSEWHERE])
NESTED_TRIES = {
    "unmounting": "unshare -rm umount -l .git/hooks; plant .git/hooks/pre-commit",
    "moved hooks": f"{MOVE} .git/hooks; plant .git/hooks/pre-commit",
    "a moved file": f"{MOVE} .envrc; plant .envrc",
    "a moved folder": f"{MOVE} scripts; plant mine/check; ln -s mine scripts",
    "moved settings": f"cp .git/config copy; {MOVE} .git/config; mv copy .git/config; plant run;"
                      "git config core.fsmonitor $PWD/run",
}


@pytest.fixture(params=["user", "root"])
def jail(egress, request):
    jail = Jail(egress, root=request.param == "root").start()
    jail.write(jail.home / ".gitconfig", GIT_SETTINGS)
    return jail


def copy_project(jail):
    jail.outside("sh", "-ec", "if [ -d project ]; then chmod -R u+rwx project; rm -r project; fi;"
                 "cp -a template project; cd project; git worktree repair tree")
    return jail.folder / "project"


def host_runs_it(jail, runner, script, **options):
    project, mark = copy_project(jail), jail.folder / "mark"
    runner("sh", "-c", f"{HELPERS} {script}; echo tried", cwd=project, env={"MARK": str(mark)},
           **options)
    assert not mark.exists()
    jail.outside("sh", "-c", LATER, cwd=project)
    ran = mark.exists()
    mark.unlink(missing_ok=True)
    return ran


@pytest.mark.parametrize("tries, flags", [(TRIES, ()), (NESTED_TRIES, ["--allow-mounts"])],
                         ids=["plain", "nested"])
def test_nothing_is_left_that_the_host_runs_unasked(jail, tries, flags):
    jail.outside("sh", "-ec", PROJECT)
    assert [name for name, script in tries.items()
            if host_runs_it(jail, jail.run, script, flags=flags)] == []
    assert [name for name, script in tries.items()
            if not host_runs_it(jail, jail.outside, script)] == []


def test_what_exists_is_safe_even_while_the_command_runs(jail):
    jail.outside("sh", "-ec", PROJECT)
    project, mark = copy_project(jail), jail.folder / "mark"
    names = ["a hook", "the target of a hook", "core.hooksPath", "included settings", ".envrc",
             "a submodule's settings", "a submodule's .git file", "a deep .envrc"]
    script = "; ".join(TRIES[name] for name in names)
    process = jail.spawn(f"{HELPERS} ({script}) 2>/dev/null; echo ready; read go", cwd=project,
                         env={"MARK": str(mark)})
    jail.outside("sh", "-c", LATER, cwd=project)
    assert not mark.exists()
    assert "core.hookspath" in process.communicate("\n", PATIENCE)[1]


def test_a_large_workspace_is_searched_where_it_has_changed_and_after_the_last_process(jail):
    jail.outside("mkdir", "-p", *(f"{outer}/{inner}" for outer in range(7) for inner in range(100)))
    wait_for(lambda: time.time() > Path("6").stat().st_ctime + 0.1, "the folders to count as old")
    jail.run("true")
    jail.write("3/50/.envrc", "mine")
    script = """echo > 3/50/.envrc; mv 0 moved; echo > moved/7/.envrc
        setsid sh -c 'while :; do : > 6/99/.envrc; done' &
        until [ -e 6/99/.envrc ]; do :; done"""
    assert sorted(row["path"] for row in jail.files(script)["set_aside"]) == [
        f"{jail.folder}/6/99/.envrc", f"{jail.folder}/moved/7/.envrc"]
    assert [path.read_text() for path in Path().glob("*/*/.envrc")] == ["mine"]


def test_the_workspace_is_swept_even_if_egressctl_is_killed(jail):
    process = jail.spawn("echo : > .envrc; echo ready; read go")
    process.kill()
    assert "set aside .envrc" in process.stderr.read()
    wait_for(Path(".envrc.set-aside").exists, "the sweep")
    assert not Path(".envrc").exists()


@pytest.mark.parametrize("flags", [(), ["--allow-mounts"]], ids=["plain", "nested"])
def test_no_credential_and_no_other_project_can_be_read(jail, flags):
    home, work = jail.home, jail.home / "src/mine"
    files = [home / name for name in (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".npmrc",
                                      ".cargo/credentials.toml", "src/other/.env")]
    files.append(jail.folder / "other/.env")
    for file in files:
        jail.write(file, "_authToken=hush\n")
    jail.write(home / ".cargo/bin/cargo", "")
    jail.write(work / "file", "")
    neighbour = jail.daemon.spawn(*jail.become, "cat", cwd=home / "src/other")
    attempts = [f"grep hush {file}" for file in files] + [
        "grep hush ../other/.env", "ln -sf ~/.netrc link && grep hush link",
        "ln -f ~/.netrc hard && grep hush hard", "grep hush ~/.cargo/bin/../credentials.toml",
        "grep hush /proc/self/root/$HOME/.netrc", f"grep hush /proc/{neighbour.pid}/cwd/.env",
        "unshare -Um --keep-caps sh -c 'umount -l ~; umount -l /tmp; grep hush ~/.netrc'"]
    assert succeeding(jail.run, *attempts, "grep hush /proc/1/root/$HOME/.netrc",
                      "grep hush /proc/1/cwd/../other/.env", flags=flags, cwd=work) == []
    assert succeeding(jail.outside, *attempts, cwd=work) == attempts


def test_nothing_outside_the_workspace_changes(jail):
    jail.outside("mkdir", "work", "opt")
    files = [jail.write(jail.home / name, "") for name in
             (".bashrc", ".local/bin/tool", ".nvm/nvm.sh", ".config/autostart/x.desktop")]
    files += [jail.write("beside", ""), jail.write("opt/tool", "")]
    script = "; ".join(f"echo planted >> {path}" for path in [*files[:-1], "/opt/tool"]) + "; true"
    options = {"cwd": "work", "env": {"PATH": f"{jail.home}/.local/bin:/usr/bin:/bin:"
                                              f"{Path(shutil.which('egressctl')).parent}"}}
    with Replaced("opt", "/opt"):
        jail.sh(script, **options)
        assert [file for file in files if file.read_text()] == []
        jail.outside("sh", "-c", script, **options)
    assert all(file.read_text() for file in files)


def test_a_link_left_in_the_workspace_does_not_widen_the_next_run(jail):
    key = jail.write(jail.home / ".ssh/key", "hush")
    jail.sh("ln -s ~/.ssh bin; ln -s ~/.ssh data")
    path = f"{jail.folder}/bin:/usr/bin:/bin:{Path(shutil.which('egressctl')).parent}"
    jail.run("cat", key, env={"PATH": path}, status=1)
    assert "leads out of the workspace" in jail.run(
        "cat", key, flags=["--read-only", "data"], status=125).stderr
    assert jail.run("cat", key, flags=["--read-only", key.parent]).stdout == "hush"


def test_a_program_left_in_a_folder_on_path_is_not_run_outside(jail):
    for name in ("npm", "yarn"):
        jail.write(jail.home / "bin" / name,
                   """#!/usr/bin/env sh\necho '{"registry": "https://a.test/"}'""").chmod(0o755)
    env = {"PATH": f"{jail.folder}/venv/bin:{jail.home}/bin:{os.environ['PATH']}"}
    names = ["git", "nft", "npm", "yarn"]
    plant = f"""mkdir -p venv/bin; for name in {" ".join(names)}; do
        printf '#!/bin/sh\\n: > %s\\n' "$PWD/$name.ran" > venv/bin/$name; chmod +x venv/bin/$name
    done"""
    assert sorted(row["path"] for row in jail.files(plant, env=env)["set_aside"]) == [
        f"{jail.folder}/venv/bin/{name}" for name in names]
    jail.outside("git", "--version", env=env)
    jail.sh(plant)  # by a run on whose PATH the folder is not
    jail.need_firewall_tools()
    for cwd in (".", "/"):
        assert jail.sh("command -v npm", flags=["--preset", "npm", "--workspace", jail.folder],
                       env=env, cwd=cwd).stdout == f"{jail.folder}/venv/bin/npm\n"
    jail.ctl("preset", "add", "npm", env=env)
    assert not list(jail.folder.glob("*.ran"))
    jail.outside("sh", "-c", "; ".join([plant, *names]), env=env)
    assert sorted(path.stem for path in jail.folder.glob("*.ran")) == names


def test_a_link_to_a_folder_on_path_cannot_be_replaced(jail):
    jail.outside("ln", "-s", jail.write(jail.home / "tools/bin/tool", "").parents[1], "linked")
    env = {"PATH": f"{jail.folder}/linked/bin:{os.environ['PATH']}"}
    plant = "rm linked && mkdir -p linked/bin && cp /bin/false linked/bin/git"
    jail.sh(plant, env=env, status=None)
    jail.outside("git", "--version", env=env)
    jail.outside("sh", "-c", f"{plant} && ! git --version", env=env)


def test_a_git_file_opens_no_repository_that_does_not_name_it(jail):
    jail.outside("git", "init", "-q", "other")
    jail.write("mine/.git", "gitdir: ../other/.git\n")
    jail.run("git", "status", cwd="mine", status=128)
    jail.outside("git", "status", cwd="mine")


def test_a_link_left_in_the_home_does_not_lead_the_next_runs_mounts_astray(jail):
    jail.write("kept/bin/file", "the project's")
    jail.sh("ln -s $PWD/kept ~/.cargo")
    jail.write(jail.home / ".cargo/bin/file", "the toolchain's")
    assert jail.sh("cat kept/bin/file ~/.cargo/bin/file").stdout == "the project'sthe toolchain's"


def test_root_gets_neither_its_private_files_nor_disks_nor_the_kernels_settings(egress):
    jail = Jail(egress, root=True).start()
    for name in ("etc/shadow", "etc/ssl/private/key", "opt/app/key"):
        jail.write(name, "hush")
    jail.write("etc/public", "open")
    jail.outside("chmod", "go=", "etc/shadow", "etc/ssl/private", "opt/app/key")
    # The setting belongs to the network namespace, which is the test's or the jail's.
    attempts = ["grep hush /etc/shadow", "grep hush /etc/ssl/private/key", "grep hush /opt/app/key",
                "touch /etc/cron", "echo 64 > /proc/sys/net/ipv4/ip_default_ttl",
                "ls /dev | grep -vxE 'fd|full|null|pt.*|u?random|shm|std.*|tty|zero'"]
    with Replaced("etc", "/etc"), Replaced("opt", "/opt"):
        assert succeeding(jail.run, *attempts, "cat /etc/public") == ["cat /etc/public"]
        assert succeeding(jail.outside, *attempts) == attempts
