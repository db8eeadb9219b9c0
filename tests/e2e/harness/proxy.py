"""A state directory, the egressd that runs on it, and egressctl."""

import contextlib
import json
import os
import signal
import subprocess

import psutil

from .client import Client
from .namespace import RESOLVER
from .process import SANITIZER_REPORT, Process, as_user, run
from .waiting import PATIENCE, wait_for


def is_alive(process):
    """A zombie's other threads may still be ending, and keep its descriptors open till then."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE
                                         or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


class Proxy(Client):
    """It is also a client of the default port, and trusts both its own CA and the origins'."""

    def __init__(self, folder, authority):
        super().__init__(lambda: [self.ca_path(), authority.path])
        self.folder, self.authority = folder, authority
        self.state = folder / "state"
        self.process = None
        self.flags, self.options = (), {}
        self.first_children = []
        self.children_may_die = False
        self.stderr_path = folder / "egressd.stderr"
        self.spawned = []
        self.ca_is_known = False

    # egressctl

    def ctl(self, *words, **options):
        """Runs egressctl; takes the options of harness.run, such as status=1."""
        if "ca" in words:
            self.ca_is_known = False
        return run("egressctl", "--state", self.state, *words, **options)

    def ctl_json(self, *words, **options):
        return self.ctl(*words, "--json", **options).json()

    def spawn(self, *command, env=None, user=None, **options):
        """Starts any program, with pipes unless told otherwise. It ends with the test."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = Process(
            list(map(str, command)), **{"text": True, **pipes, **options}, **as_user(user),
            env={**os.environ, "EGRESS_STATE": str(self.state), **(env or {})})
        self.spawned.append(process)
        return process

    def ca_path(self):
        path = self.folder / "proxy-ca.pem"
        if not self.ca_is_known:
            draft = path.with_suffix(f".{os.urandom(4).hex()}")  # threads may race here
            draft.write_text(self.ctl("ca", "cert").stdout)
            draft.replace(path)
            self.ca_is_known = True
        return path

    def env(self, sandbox="default"):
        return self.ctl("-s", sandbox, "env", "--format", "json").json()

    def run(self, *command, sandbox="default", env=None, **options):
        """Runs a real client with the variables of `egressctl env`."""
        return run(*command, env={**self.env(sandbox), **(env or {})}, **options)

    def client(self, port, **options):
        """A client of another port."""
        return Client(self.trusted, port, **options)

    def sandbox(self, name, *flags, **options):
        """Creates a sandbox, and returns a client of its port."""
        self.ctl("sandbox", "create", name, *flags)
        credentials, _, address = self.env(name)["http_proxy"].split("/")[2].rpartition("@")
        return self.client(int(address.rsplit(":", 1)[1]), credentials=credentials, **options)

    # egressd

    def command(self, *flags):
        defaults = {"--workers": 2, "--resolver": RESOLVER, "--upstream-ca": self.authority.path}
        added = [word for flag in defaults.items() if flag[0] not in flags for word in flag]
        return ["egressd", "--state", self.state, *added, *flags]

    def write_settings(self, settings):
        self.state.mkdir(mode=0o700, exist_ok=True)
        (self.state / "egressd.json").write_text(json.dumps({"version": 1, **settings}))

    def start(self, *flags, settings=None, wrapper=(), bare=False, **options):
        """`wrapper` goes before the command, as ("prlimit", "--nofile=64"). `bare` leaves out the
        flags that tests usually need. `options` are those of spawn()."""
        assert self.process is None, "egressd is running"
        self.flags, self.options = flags, {"wrapper": wrapper, "bare": bare, **options}
        if settings is not None:
            self.write_settings(settings)
        command = ["egressd", "--state", self.state, *flags] if bare else self.command(*flags)
        with open(self.stderr_path, "ab") as stderr:
            starts = self.stderr.count("egressd: ready")
            self.process = self.spawn(*wrapper, *command, start_new_session=True, **{
                "stdin": subprocess.DEVNULL, "stdout": stderr, "stderr": stderr, **options})
        wait_for(lambda: self.stderr.count("egressd: ready") > starts
                 or self.process.poll() is not None, "egressd to be ready")
        assert self.process.poll() is None, f"egressd did not start:\n{self.stderr}"
        self.first_children = self.children()
        return self

    @property
    def stderr(self):
        return self.stderr_path.read_text(errors="replace") if self.stderr_path.exists() else ""

    @property
    def pid(self):
        return self.process.pid

    def children(self):
        """The supervisor's, as psutil.Process."""
        return list(filter(is_alive, psutil.Process(self.pid).children()))

    @contextlib.contextmanager
    def without_descriptors(self):
        """The proxy process can open no more, though its table of shares has room."""
        process = self.child("proxy")
        limits = process.rlimit(psutil.RLIMIT_NOFILE)
        process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
        yield
        process.rlimit(psutil.RLIMIT_NOFILE, limits)

    def child(self, role):
        """The "proxy" or the "signer" process."""
        return psutil.Process(self.ctl_json("status")["pids"][role])

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        """SIGTERM. Fails unless all of its processes were alive, and it exits with 0."""
        process, self.process = self.process, None
        died = [child for child in self.first_children if not is_alive(child)]
        process.terminate()
        status = process.wait(PATIENCE)
        assert status == 0, f"egressd exited with {status}:\n{self.stderr}"
        assert not died or self.children_may_die, f"{died} died:\n{self.stderr}"

    def wait(self):
        """For an exit that the test has caused. Returns the status."""
        process, self.process = self.process, None
        return process.wait(PATIENCE)

    def kill(self):
        """SIGKILL to all of its processes."""
        children = self.children()
        os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        wait_for(lambda: not any(map(is_alive, children)), "egressd's children to end")

    def restart(self, *flags, **options):
        """With the flags and options of the last start, unless others are given."""
        if self.process:
            self.stop()
        return self.start(*(flags or self.flags), **{**self.options, **options})

    def close(self):
        try:
            if self.process:
                self.stop()
        finally:
            for process in self.spawned:
                process.kill()
                with contextlib.suppress(OSError), process:
                    pass
        assert not SANITIZER_REPORT.search(self.stderr), self.stderr

    # The log

    @property
    def log_path(self):
        return self.state / "log" / "audit.jsonl"

    def records(self, event=None, **fields):
        """Those that are in the log now and have these values."""
        lines = self.log_path.read_bytes().split(b"\n")[:-1] if self.log_path.exists() else []
        wanted = {**fields, "event": event} if event else fields
        return [record for record in map(json.loads, lines)
                if all(record.get(name) == value for name, value in wanted.items())]

    def wait_for_records(self, count, event=None, **fields):
        wait_for(lambda: len(self.records(event, **fields)) >= count,
                 f"{count} of the record {event} {fields}")
        return self.records(event, **fields)

    def record(self, event=None, **fields):
        """Waits for one that has these values."""
        return self.wait_for_records(1, event, **fields)[0]
