"""Runs a command as a container runtime would: in the guest's network, with a root, processes, a
user and capabilities of its own."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from .network import GATEWAY
from .process import run
from .waiting import PATIENCE


class Image:
    """This machine's /usr and the programs under test. It trusts the origins' CA, and its name
    server is at the gateway."""

    def __init__(self, folder, authority):
        self.etc = folder / "image-etc"
        (self.etc / "ssl/certs").mkdir(parents=True)
        shutil.copy(authority.path, self.etc / "ssl/certs/ca-certificates.crt")
        for name in "passwd", "group", "nsswitch.conf", "protocols", "hosts":
            shutil.copy(Path("/etc", name), self.etc)
        (self.etc / "resolv.conf").write_text(f"nameserver {GATEWAY[0]}\n")
        self.started = []

    def command(self, words, uid, mounts=(), capabilities=(), network="guest"):
        """`mounts` are (source, target, read_only)."""
        programs = Path(shutil.which("egressd")).parent
        mounts = [("/usr", "/usr", True), (programs, "/opt/bin", True),
                  ((programs / "egressd-data").resolve(), "/opt/share/egressd", True),
                  *((path, f"/etc/{path.name}", True) for path in self.etc.iterdir()), *mounts]
        # The OpenSSL of the flavour `latest` looks for the system's roots in its own folder.
        if (own := Path(os.environ["EGRESS_BUILD"], "libraries/ssl/cert.pem")).exists():
            mounts.append((self.etc / "ssl/certs/ca-certificates.crt", own, True))
        root = ["--dev", "/dev", "--proc", "/proc"]
        for path in map(Path, ("/bin", "/sbin", "/lib", "/lib64")):
            root += ["--ro-bind-try", path, path]
        for source, target, read_only in mounts:
            root += ["--dir", Path(target).parent]
            root += ["--ro-bind" if read_only else "--bind", source, target]
        bounds = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities)])
        return [*(["nsenter", f"--net=/run/netns/{network}"] if network else []),
                "bwrap", "--unshare-pid", "--as-pid-1", *root, "--remount-ro", "/", "--chdir", "/",
                "--setenv", "PATH", "/opt/bin:/usr/sbin:/usr/bin",
                "--setenv", "EGRESS_STATE", "/var/lib/egress",
                "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs",
                "--inh-caps=-all", f"--bounding-set={bounds}", *words]

    def run(self, words, env=None, status=0, **container):
        return run(*self.command(words, **container), env=env, status=status)

    def start(self, words, **container):
        """Its standard output is a pipe of root's, as under a runtime."""
        self.started.append(subprocess.Popen(list(map(str, self.command(words, **container))),
                                             stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                             stderr=subprocess.PIPE, text=True))
        return self.started[-1]

    def stop(self, process):
        """Sends SIGTERM to its first process, and returns what it printed."""
        psutil.Process(process.pid).children()[0].terminate()
        output, errors = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, errors
        return output

    def close(self):
        for process in self.started:
            if process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(process.pid).children():
                        child.kill()
                process.communicate()


def volume(folder, owner=0, mode=0o777):
    """By default, a Kubernetes emptyDir."""
    folder.mkdir()
    folder.chmod(mode)
    os.chown(folder, owner, owner)
    return folder


def project(folder, files):
    """Writes or updates a ConfigMap's or a Secret's volume, by the kubelet's swap of a link."""
    version = folder / f"..{os.urandom(4).hex()}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    return folder
