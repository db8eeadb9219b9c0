"""The proxies. Each start is a fresh one, with its log and origin verification on."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from generators import Way, load
from harness import RESOLVER, run
from harness.releases import first_on_path
from testbed import CONF, NGINX, ORIGIN_CA, PROXY_CA, PROXY_CORES, Program, fill_in, fresh_folder

TUNNELLED_HOST = "pinned.bench.test"
BASELINE_PROGRAMS = "baseline"  # the folder of another commit's


def ctl(folder, *words):
    return run("egressctl", "--state", folder / "state", *words)


def egressd(folder, workers):
    ctl(folder, "ca", "import", "--cert", PROXY_CA, "--key", "ca.key")
    ctl(folder, "proxy", "--allow-host", "*.bench.test", "--bypass-host", TUNNELLED_HOST,
        "--block-host", "denied.bench.test")
    ctl(folder, "limit", "--bytes", "1000GB")
    return [shutil.which("egressd"), "--state", folder / "state", "--workers", workers,
            "--resolver", RESOLVER, "--upstream-ca", ORIGIN_CA, "--transparent", "127.0.0.1:3130"]


def with_openssl_records(folder, workers):
    return ["env", "EGRESS_OPENSSL_RECORDS=1", *egressd(folder, workers)]


def baseline(folder, workers):
    with first_on_path(Path(BASELINE_PROGRAMS).resolve()):
        return egressd(folder, workers)


def nginx(folder, workers):
    return [*NGINX, fill_in("nginx.conf", folder, WORKERS=workers)]


def haproxy(folder, workers):
    return ["env", f"OPENSSL_CONF={CONF}/haproxy-openssl.cnf", "haproxy", "-db", "-f",
            fill_in("haproxy.conf", folder, WORKERS=workers)]


def nghttpx(folder, workers):
    return ["nghttpx", "--conf", fill_in("nghttpx.conf", folder, WORKERS=workers)]


@dataclass(frozen=True)
class Peer:
    name: str
    version_command: str
    prepare: Callable  # sets a folder up, and returns the command
    way: Way = Way(3128)
    tunnel: Way = Way(3129, ca=ORIGIN_CA)
    captured_port: int = 3128

    @contextlib.contextmanager
    def prepared(self, workers=1, configure=None):
        """Gives a function that starts it. configure(folder) may add to its state."""
        with fresh_folder() as folder, contextlib.ExitStack() as stack:
            command = self.prepare(folder, workers)
            if configure:
                configure(folder)
            yield lambda: stack.enter_context(
                contextlib.closing(Program(command, folder, PROXY_CORES[:workers])))

    @contextlib.contextmanager
    def running(self, **options):
        """Gives its Program, once that has served a request."""
        with self.prepared(**options) as start:
            program = start()
            load(self.way, "-w -n 1 -T 30")
            yield program


EGRESSD = Peer("egressd", "egressd --version", egressd, Way(3128, True), Way(3128, True, ORIGIN_CA),
               captured_port=3130)
PEERS = {peer.name: peer for peer in [
    EGRESSD,
    replace(EGRESSD, name="OpenSSL's records", version_command="", prepare=with_openssl_records),
    replace(EGRESSD, name="baseline", version_command="", prepare=baseline),
    Peer("nginx", "nginx -v", nginx),
    Peer("HAProxy", "haproxy -v", haproxy),
    Peer("nghttpx", "nghttpx --version", nghttpx),
]}
