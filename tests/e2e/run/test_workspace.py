"""Where a command's files go: the workspace, kept homes, --ephemeral; and what is told."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import PATIENCE
from harness.jail import Jail, Replaced, Terminal, succeeding


def tree(folder="."):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


@pytest.fixture
def project(jail):
    """A repository in the home, which is also the working directory."""
    jail.write(jail.home / ".gitconfig", "[user]\nname = Me\nemail = me@a.test\n")
    folder = jail.write(jail.home / "src/project/file", "first\n").parent
    os.chdir(folder)
    jail.outside("sh", "-ec", "git init -q -b main; git add .; git commit -qm first")
    return folder


def test_only_the_workspace_and_what_flags_name_can_be_used(jail, project):
    for name in ("notes/text", "cache/text", "notes/drafts/text", "private"):
        jail.write(jail.home / name, "text")
    allowed = ["touch new", "cat ~/notes/text", "touch ~/cache/new", "touch ~/notes/drafts/new",
               "cat /etc/os-release"]
    flags = ["--read-only", "../../notes", "--writable", jail.home / "cache",
             "--writable", "../../notes/drafts"]
    refused = ["touch ~/notes/new", "cat ~/private", f"ls {jail.folder}/home"]
    assert succeeding(jail.run, *allowed, *refused, flags=flags) == allowed
    assert all(path.exists() for path in (project / "new", jail.home / "cache/new"))
    assert succeeding(jail.run, *refused, flags=["--host-files"]) == refused


def test_a_run_leaves_no_file_of_its_own(jail, project):
    before = tree(project), tree(jail.home), (project / ".git/config").read_text()
    files = jail.files("git log >/dev/null")
    assert (tree(project), tree(jail.home), (project / ".git/config").read_text()) == before
    assert files["workspace"] == str(project)
    assert not any(files[key] for key in ("set_aside", "discarded", "unchecked", "hints"))


def test_another_folder_can_be_the_workspace(jail, project):
    jail.outside("mkdir", "inner")
    assert jail.sh("touch ../a; pwd", cwd="inner", flags=["--workspace", ".."]).stdout \
        == f"{project}/inner\n"
    assert jail.sh("touch b; pwd", cwd="/usr", flags=["--workspace", project]).stdout \
        == f"{project}\n"
    assert (project / "a").exists() and (project / "b").exists()


def test_started_in_the_home_or_a_shared_folder_it_has_no_workspace(jail, project):
    for folder, what in (jail.home, "the home"), ("/", "above the home"), ("/etc", "of the system"):
        done = jail.sh("pwd; ls ~/src; touch ~/note", cwd=folder)
        assert done.stdout == f"{folder}\n"
        assert all(text in done.stderr for text in ("no workspace", what, "--host-files"))
        refused = jail.run("true", flags=["--workspace", folder], status=125).stderr
        assert what in refused and "--host-files" in refused
    assert not (jail.home / "note").exists()


@pytest.mark.parametrize("flags, status, complaint", [
    (["--workspace", "misspelt"], 125, "--workspace misspelt: No such file"),
    (["--workspace", "state"], 125, "state directory"),
    (["--writable", "misspelt"], 125, "--writable misspelt: No such file"),
    (["--writable", "/"], 125, "--host-files"),
    (["--host-files", "--ephemeral"], 2, "--ephemeral cannot go with --host-files"),
    (["--home", "../ca"], 2, "no name for a home"),
])
def test_bad_flags_run_nothing(jail, flags, status, complaint):
    done = jail.run("echo", "ran", flags=flags, status=status)
    assert complaint in done.stderr and done.stdout == ""


def test_a_home_is_kept_for_each_workspace_or_under_a_name(jail, project):
    jail.sh("echo own > ~/note; mkdir -p ~/go/pkg; touch ~/go/pkg/mod; chmod -R a-w ~/go")
    jail.sh("echo shared > ~/note", flags=["--home", "team"])
    assert jail.sh("cat ~/note").stdout == "own\n"
    jail.sh("cat ~/note", cwd=jail.folder, status=1)
    assert jail.sh("cat ~/note", cwd=jail.folder, flags=["--home", "team"]).stdout == "shared\n"
    homes = jail.ctl("home", "ls", "--json").json()
    [own] = [home for home in homes if home["workspace"] == str(project)]
    assert len(homes) == 3 and Path(own["path"], "note").read_text() == "own\n"
    assert "team" in jail.ctl("home", "ls").stdout and not (jail.home / "note").exists()

    process = jail.spawn("echo ready; read go")
    assert "is using" in jail.ctl("home", "rm", own["name"], status=1).stderr
    process.communicate("\n", PATIENCE)
    jail.ctl("home", "rm", own["name"])
    assert "no home" in jail.ctl("home", "rm", own["name"], status=1).stderr
    jail.ctl("home", "rm", "..", status=2)
    jail.sh("cat ~/note", status=1)


def test_a_file_that_was_shown_once_leaves_no_empty_one_in_the_home(jail, project):
    shown = [jail.write(jail.home / name, "{}") for name in (".toolrc", ".config/tool/a.json")]
    first = jail.spawn(f"echo ready; read go; cat {shown[0]} {shown[1]}; : > ~/own",
                       flags=["--read-only", shown[0], "--read-only", shown[1]])
    jail.sh("true")
    assert first.communicate("\n", PATIENCE)[0] == "{}{}"
    assert jail.sh("cd; ls -d own .toolrc .config/tool/*", status=2).stdout == "own\n"


def test_with_user_the_workspace_and_the_home_are_that_users(egress, other_user, scratch):
    jail = Jail(egress, root=True).start()
    users = jail.write("passwd", f"me:x:{other_user}:{other_user}::{scratch}/home:/bin/sh\n")
    jail.write("secret", "registry=hush\n").chmod(0o600)
    jail.outside("sh", "-ec", "ln -s ../secret home/.npmrc; git init -q work;"
                 f"chown -R {other_user}:{other_user} work")
    with Replaced(users, "/etc/passwd"):
        for _ in range(2):
            done = jail.sh("echo x >> ~/note; cat ~/note ~/.npmrc; git remote add far /x; touch "
                           ".envrc", cwd="work", flags=["--user", "me"])
    assert done.stdout == "x\nx\n" and "far" in Path("work/.git/config").read_text()
    assert {path.lstat().st_uid for path in Path("work").rglob("*")} == {other_user}


def test_the_home_has_tool_settings_without_their_credentials(jail):
    settings = {
        ".gitconfig": '[user]\nname = Me\n[include]\npath = dotfiles/more\n[credential]\nhelper = '
                      'hush\n[http]\nextraHeader = hush\n[url "https://me:hush@a.test/"]\n'
                      'insteadOf = a:\n[github]\ntoken = hush\n[core]\nexcludesFile = ~/ignore\n',
        "dotfiles/more": "[user]\nemail = me@a.test\n[sendemail]\nsmtpPass = hush\n",
        "ignore": "*.swp\n",
        "dotfiles/npmrc": "\ufeffregistry=https://npm.test/\r\n//npm.test/:_authToken=hush\r\n",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:hush@pypi.test/simple\n",
        ".cargo/config.toml": '[build]\njobs = 3\n[registry]\ntoken = "hush"\n',
    }
    for name, text in settings.items():
        jail.write(jail.home / name, text)
    (jail.home / ".npmrc").symlink_to("dotfiles/npmrc")
    done = jail.sh("grep -R hush ~; git config user.name; git config user.email; cat ~/ignore;"
                   "cat ~/.npmrc ~/.config/pip/pip.conf ~/.cargo/config.toml; ! echo >> ~/.npmrc")
    assert done.stdout.splitlines() == [
        "Me", "me@a.test", "*.swp", "\ufeffregistry=https://npm.test/", "[global]",
        "index-url = https://pypi.test/simple", "[build]", "jobs = 3", "[registry]"]


def test_a_toolchains_own_settings_come_without_their_credentials(jail):
    settings = {
        ".config/mise/config.toml": '[tools]\nnode = "20"\n[env]\nGITHUB_TOKEN = "hush"\n',
        ".nvm/versions/node/v20/etc/npmrc": "fund=false\n//npm.test/:_authToken=hush\n",
        "env[1]/pip.conf": "[global]\nindex-url = https://me:hush@pypi.test/\n",
        "env[1]/pyvenv.cfg": "", "env[1]/bin/tool": "",
    }
    paths = [jail.write(jail.home / name, text) for name, text in settings.items()]
    done = jail.run("cat", *paths, env={"PATH": f"{os.environ['PATH']}:{jail.home}/env[1]/bin"})
    assert done.stdout.splitlines() == ["[tools]", 'node = "20"', "[env]", "fund=false",
                                        "[global]", "index-url = https://pypi.test/"]
    assert [path.read_text() for path in paths] == list(settings.values())


def test_a_program_that_path_links_to_runs_but_its_neighbours_stay_hidden(jail):
    program = jail.write(jail.home / ".local/share/agent/1.0", "#!/bin/sh\necho runs\n")
    program.chmod(0o755)
    jail.write(jail.home / ".local/share/agent/login", "hush")
    jail.outside("sh", "-ec", "mkdir ~/.local/bin; ln -s ../share/agent/1.0 ~/.local/bin/agent")
    path = f"{jail.home}:{jail.home}/.local/bin:/tmp:{os.environ['PATH']}"
    assert jail.sh("agent; ls ~/.local/share/agent", env={"PATH": path}).stdout == "runs\n1.0\n"


def test_ephemeral_throws_writes_away_and_lists_them(jail, project):
    jail.write(project / "old/file", "")
    jail.sh("echo kept > ~/note")
    before = tree(project)
    files = jail.files("set -e; grep -q kept ~/note; echo > ~/note; echo more >> file; rm -r old;"
                       "mkdir a; touch a/b .envrc /tmp/t", flags=["--ephemeral"])
    assert {(entry["folder"], *entry["written"], *entry["removed"]) for entry in files["discarded"]
            } == {(str(project), ".envrc", "a/b", "file", "old"), (str(jail.home), "note"),
                  ("/tmp", "t")}
    assert tree(project) == before and jail.sh("cat file ~/note").stdout == "first\nkept\n"
    done = jail.sh("git commit -q --allow-empty -m x; echo named > ~/note; touch old/new",
                   flags=["--ephemeral", "--home", "team", "--writable", "old"])
    assert f"changes in {project}: .git/COMMIT_EDITMSG, " in done.stderr
    assert jail.sh("cat ~/note; ls old", flags=["--home", "team"]).stdout == "named\nfile\nnew\n"


def test_ephemeral_runs_nothing_where_it_cannot_be_had(jail, project):
    jail.outside("mkdir", "mounted")
    with Replaced(jail.folder / "home", "mounted"):
        done = jail.run("touch", "ran", flags=["--ephemeral"], status=125)
    assert "--ephemeral" in done.stderr and "mount inside" in done.stderr
    assert not Path("ran").exists()


def test_what_goes_to_temporary_folders_is_listed_as_thrown_away(jail, project):
    done = jail.sh("cd /var/tmp; seq 30 | xargs touch; touch /dev/shm/\"$(printf 'a\\033\\nb')\""
                   " /run/user/$(id -u)/c $TMPDIR/d", env={"TMPDIR": str(jail.folder)})
    assert "threw away 30 changes in /var/tmp: 1, 10, " in done.stderr
    assert "and 20 more" in done.stderr and "in /dev/shm: a\\x1b\\x0ab\n" in done.stderr
    assert f"{jail.uid}: c\n" in done.stderr and f"{jail.folder}: d\n" in done.stderr


def test_what_is_set_aside_is_kept_and_listed_even_when_quiet(jail, project):
    jail.write(project / ".envrc.set-aside", "earlier")
    done = jail.sh("echo new > .envrc; git config alias.x '!x'; git config user.name Other;"
                   "mkdir -p node_modules/p/.vscode", flags=["-q"])
    assert "set aside .envrc as .envrc.set-aside-2" in done.stderr
    assert "left alias.x out of .git/config" in done.stderr and "vscode" not in done.stderr
    assert [Path(f".envrc.set-aside{n}").read_text() for n in ("", "-2")] == ["earlier", "new\n"]
    assert "!x" in Path(".git/config.new.set-aside").read_text()
    assert jail.outside("git", "config", "user.name").stdout == "Other\n"


def test_other_spellings_of_a_tools_file_are_set_aside_too(jail, project):
    names = {".mise", ".mise.local.toml", "lefthook.yaml", ".lefthook.yaml", ".lefthook-local.yml"}
    files = jail.files(f"touch {' '.join(names)}")
    assert {Path(entry["path"]).name for entry in files["set_aside"]} == names


def test_writable_lifts_a_guard(jail, project):
    jail.write(project / ".vscode/tasks.json", "")
    assert not jail.files("echo x > .vscode/tasks.json; touch .git/hooks/pre-push",
                          flags=["--writable", ".vscode", "--writable", ".git/hooks"])["set_aside"]
    assert Path(".vscode/tasks.json").read_text() and Path(".git/hooks/pre-push").exists()


def test_git_settings_from_the_host_and_from_two_runs_all_hold(jail, project):
    process = jail.spawn("git config branch.a.remote one; echo ready; read go;"
                         "git config core.fsmonitor evil")
    jail.sh("git config branch.b.remote two")
    jail.outside("git", "config", "branch.c.remote", "three")  # which takes the guard off
    assert "core.fsmonitor" in process.communicate("\n", PATIENCE)[1]
    settings = jail.outside("git", "config", "--list").stdout
    assert all(f"remote={name}\n" in settings for name in ("one", "two", "three"))
    assert "evil" not in settings


def test_a_folder_too_deep_to_check_is_named(jail):
    done = jail.python("import os\nfor _ in range(30): os.mkdir('x' * 200); os.chdir('x' * 200)")
    assert "warning: check xxx" in done.stderr


def test_a_failure_names_the_flag_that_cures_it(jail, project):
    jail.write(jail.home / "my data/table", "")
    jail.write(jail.home / ".local/bin/old", "")
    jail.write(project / ".vscode/tasks.json", "")
    jail.outside("mkdir", "inner")
    env = {"PATH": f"{os.environ['PATH']}:{jail.home}/.local/bin"}
    for command, folder, flag, path in [
        (["cat", jail.home / "my data/table"], ".", "--read-only", jail.home / "my data/table"),
        (["sh", "-c", "echo > ~/.local/bin/new"], ".", "--writable", jail.home / ".local/bin"),
        (["touch", ".vscode/tasks.json"], ".", "--writable", project / ".vscode/tasks.json"),
        (["git", "status"], "inner", "--workspace", project),
    ]:
        done = jail.run(*command, cwd=folder, env=env, flags=["--json"], status=None)
        [hint] = json.loads(done.stderr.splitlines()[-1])["files"]["hints"]
        assert done.returncode and hint["flags"].startswith(flag) and hint["path"] == str(path)
        jail.run(*command, cwd=folder, env=env, flags=[flag, path])
    assert not jail.files("cat /etc/os-release ~/none > /dev/null; echo > /tmp/x; ls ~ ..; false",
                          status=1)["hints"]


def test_a_hint_at_credentials_warns(jail):
    for name, warns in (".ssh/id_ed25519", True), ("table", False):
        done = jail.run("cat", jail.write(jail.home / name, ""), status=1)
        assert "--read-only" in done.stderr and ("your credentials" in done.stderr) == warns


def test_the_hint_also_comes_from_what_a_script_printed(jail, project):
    jail.write(jail.home / "table", "")
    jail.write(project / "script", "cat ~/table")
    hint = f"add --read-only {jail.home}/table (or --host-files"
    jail.outside("sh", "-c", f"{shutil.which('egressctl')} run sh script 2> ../errors", status=1)
    assert hint in Path("../errors").read_text()
    terminal = Terminal(jail.daemon, *jail.command("sh", "script"))
    terminal.expect(hint)
    assert terminal.wait() == 1
    terminal.close()
