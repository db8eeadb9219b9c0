"""`egressctl run` as an ordinary user, and the same user outside it for the controls."""

import fcntl
import json
import os
import select
import struct
import termios
from pathlib import Path

from . import namespace
from .process import run
from .waiting import PATIENCE

USER = 4321  # in no user database
PYTHON = ("/usr/bin/python3", "-IS", "-c")

# Refuses the socket by which a run loads its rules itself. The tools ask for SOCK_RAW.
WITHOUT_OWN_NETLINK = """
import ctypes, os, sys
from socket import AF_NETLINK, SOCK_CLOEXEC, SOCK_DGRAM
ALLOW, FAIL, EQUAL, NETLINK_NETFILTER = 0x7fff0000, 0x50001, 4, 12
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
class Test(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("how", ctypes.c_int), ("values", ctypes.c_uint64 * 2)]
tests = (Test * 3)(*((place, EQUAL, (value, 0)) for place, value in
                     enumerate([AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_NETFILTER])))
call = seccomp.seccomp_syscall_resolve_name(b"socket")
assert seccomp.seccomp_rule_add_array(rules, FAIL, call, 3, tests) == 0
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Jail:
    """The user owns the test's folder, which is the workspace, and the state directory. HOME moves
    to `.home` beside it, since no workspace may hold the home. No daemon runs until start()."""

    def __init__(self, daemon, root=False):
        self.daemon, self.folder = daemon, daemon.folder
        daemon.write_settings({"workers": 2, "resolvers": [namespace.RESOLVER],
                               "upstream_ca": [str(daemon.authority.path)]})
        self.flags = ()  # for every run
        self.uid = 0 if root else USER
        if root:
            self.become = []
        elif namespace.has_many_users():
            self.become = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
        else:
            self.become = ["unshare", f"--map-user={USER}", f"--map-group={USER}"]
        self.home = self.folder.with_name(f"{self.folder.name}-home")
        self.home.mkdir(exist_ok=True)
        os.environ["HOME"] = str(self.home)
        self.give(self.folder, self.folder / "home", self.home, daemon.state,
                  daemon.state / "egressd.json")

    def give(self, *paths):
        if namespace.has_many_users():
            for path in paths:
                os.chown(path, self.uid, self.uid, follow_symlinks=False)

    def write(self, name, text):
        """A file of the user's, with its folders."""
        path = self.folder / name
        self.outside("sh", "-c", 'mkdir -p "${0%/*}" && cat > "$0"', path, input=text)
        return path

    def start(self):
        self.daemon.start(wrapper=self.become, bare=True)
        return self

    def need_firewall_tools(self):
        self.become = [*self.become, *PYTHON, WITHOUT_OWN_NETLINK]

    def outside(self, *command, **options):
        return run(*self.become, *command, **options)

    def ctl(self, *words, **options):
        return self.outside("egressctl", *words, **options)

    def command(self, *command, flags=()):
        return [*self.become, "egressctl", "run", *self.flags, *flags, "--", *command]

    def run(self, *command, flags=(), **options):
        return run(*self.command(*command, flags=flags), **options)

    def sh(self, script, **options):
        return self.run("sh", "-c", script, **options)

    def python(self, script, **options):
        return self.run(*PYTHON, script, **options)

    def files(self, script, flags=(), **options):
        """What the summary of a shell script says about files."""
        done = self.sh(script, flags=["--json", *flags], **options)
        return json.loads(done.stderr.splitlines()[-1])["files"]

    def spawn(self, script, flags=(), **options):
        """Starts a shell script, and waits for the line `ready` from it."""
        process = self.daemon.spawn(*self.command("sh", "-c", script, flags=flags), **options)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        return process


def succeeding(runner, *attempts, **options):
    """Those of the shell commands that exit with 0."""
    script = "".join(f"({attempt}) >/dev/null 2>&1 && echo {number}\n"
                     for number, attempt in enumerate(attempts))
    done = runner("sh", "-c", script + "true", **options)
    return [attempts[int(number)] for number in done.stdout.split()]


class Replaced:
    """Shows other contents at a system file's path, within this process's mount namespace."""

    def __init__(self, replacement, path):
        self.replacement, self.path = replacement, Path(path).resolve()

    def __enter__(self):
        namespace.mount(self.replacement, self.path, flags=namespace.MS_BIND)

    def __exit__(self, *_):
        namespace.libc.umount2(bytes(self.path), namespace.MNT_DETACH)


class Terminal:
    """A pseudo-terminal on which a command leads the session."""

    def __init__(self, daemon, *command):
        self.master, self.slave = os.openpty()
        self.screen, self.position = b"", 0
        self.resize(24, 80)
        self.first_modes = self.modes()
        self.process = daemon.spawn("setsid", "--ctty", *command, stdin=self.slave,
                                    stdout=self.slave, stderr=self.slave,
                                    env={"TERM": "xterm", "PS1": "prompt> "})

    def modes(self):
        return termios.tcgetattr(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Waits for text that comes after what was last expected."""
        while (at := self.screen.find(text.encode(), self.position)) < 0:
            assert select.select([self.master], [], [], PATIENCE)[0], f"no {text!r}: {self.screen}"
            self.screen += os.read(self.master, 65536)
        self.position = at + len(text.encode())

    def wait(self):
        return self.process.wait(PATIENCE)

    def close(self):
        if self.master is not None:
            os.close(self.slave)
            os.close(self.master)
            self.master = None
