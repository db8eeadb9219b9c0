"""What all workloads share: the namespaces, the certificates, the name server and the origins."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from cryptography.hazmat.primitives import serialization

from harness import PUBLIC_V4, RESOLVER, ROOT, namespace, run
from harness.authority import PEM, Authority

CONF = Path(__file__).resolve().parent / "conf"
# The harness routes these to loopback. Hosts under noisy.bench.test have an origin to themselves.
ORIGIN, H2_ORIGIN, NOISY_ORIGIN, CAPTURED = PUBLIC_V4, *(f"203.0.113.{n}" for n in (11, 12, 13))
FILES = {"small": 1024, "bulk": 64 << 20, "huge": 1 << 30}
NEW_HOSTS = 600
ORIGIN_CA, PROXY_CA = "origins/ca.pem", "proxy/ca.pem"
NGINX = ["nginx", "-e", "stderr", "-c"]

CORES = sorted(os.sched_getaffinity(0))
PROXY_CORES, LOAD_CORE = CORES[:2], CORES[-1]


class Failure(Exception):
    """A workload did not do what it was to measure."""


class Program:
    """A running program, with its children."""

    def __init__(self, command, folder, cores):
        self.output = folder / "output"
        with open(self.output, "w") as output:
            self.began = time.monotonic()
            self.process = subprocess.Popen(
                ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)],
                stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def cpu_seconds(self):
        """User and system time of all threads, to the nanosecond."""
        return sum(int(path.read_text().split()[0]) for member in self.family()
                   for path in Path(f"/proc/{member.pid}/task").glob("*/schedstat")) / 1e9

    def memory_kib(self):
        """The proportional set size, less files: their share varies with what else runs."""
        lines = (line.split() for member in self.family() for line in
                 Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines())
        return sum(int(words[1]) for words in lines if words[0] in ("Pss_Anon:", "Pss_Shmem:"))

    def close(self):
        if self.process.poll() is not None:
            print(f"bench: a server exited: {self.output.read_text()[-500:]}", file=sys.stderr)
            return
        family = self.family()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        for member in family[1:]:
            # A process has closed its ports only when its last thread is a zombie.
            with contextlib.suppress(psutil.NoSuchProcess):
                while member.status() != psutil.STATUS_ZOMBIE or member.num_threads() > 1:
                    time.sleep(0.005)


@contextlib.contextmanager
def fresh_folder():
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        yield Path(folder)


def fill_in(template, folder, **values):
    """Writes a file of conf/ into the folder, with values for its @NAMES@."""
    text = (CONF / template).read_text()
    for name, value in {"WORK": Path.cwd(), "RUN": folder, "ORIGIN": ORIGIN, "H2_ORIGIN": H2_ORIGIN,
                        "ORIGIN_CA": Path(ORIGIN_CA).resolve(), **values}.items():
        text = text.replace(f"@{name}@", str(value))
    (folder / template).write_text(text)
    return folder / template


def make_certificates():
    """Returns the origins' authority."""
    origins, proxy, stranger = (Authority(Path(name).resolve(), name)
                                for name in ("origins", "proxy", "stranger"))
    key = proxy.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8,
                                  serialization.NoEncryption())
    Path("ca.key").write_bytes(key)
    Path("ca-and-key.pem").write_bytes(proxy.path.read_bytes() + key)
    shutil.move(proxy.issue("*.bench.test"), "fixed.pem")
    shutil.move(proxy.issue("fallback.test"), "fallback.pem")
    os.mkdir("hosts.d")
    shutil.move(stranger.issue("untrusted.bench.test"), "hosts.d/untrusted.bench.test.pem")
    for name in (f"h{n}.new.bench.test" for n in range(NEW_HOSTS)):
        shutil.move(origins.issue(name), f"hosts.d/{name}.pem")
    return origins


def make_files():
    os.mkdir("www")
    for name, size in FILES.items():
        with open(f"www/{name}", "wb") as file:
            file.truncate(size)
    run("cc", "-O2", "-D_GNU_SOURCE", f"-I{ROOT}", "-o", "load",
        *ROOT.glob("tests/bench/load/*.c"), "-lssl", "-lcrypto")


def start_servers(stack, authority):
    def start(command):
        folder = stack.enter_context(fresh_folder())
        stack.callback(Program(command(folder), folder, [LOAD_CORE]).close)

    def origin(address, name, http2="", wrapper=()):
        start(lambda folder: [*wrapper, *NGINX, fill_in(
            "origin.conf", folder, ADDRESS=address, CERTIFICATE=authority.issue(name),
            HTTP2=http2)])

    start(lambda folder: [
        "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
        "--bind-interfaces", f"--listen-address={RESOLVER}", "--local=/#/", "--local-ttl=300",
        f"--address=/test/{ORIGIN}", f"--address=/h2.bench.test/{H2_ORIGIN}",
        f"--address=/noisy.bench.test/{NOISY_ORIGIN}"])
    origin(ORIGIN, "*.bench.test")
    origin(H2_ORIGIN, "h2.bench.test", http2="http2")
    origin(NOISY_ORIGIN, "*.noisy.bench.test", wrapper=["nice", "-n", "19"])


@contextlib.contextmanager
def entered():
    """Inside, the current folder is a fresh one in memory, and nothing leads out of the machine."""
    work = namespace.enter()
    if not (work / "bin/egressd").exists():
        raise Failure(f"there is no egressd in {os.environ['EGRESS_BUILD']}")
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(work))
        make_files()
        start_servers(stack, make_certificates())
        os.sched_setaffinity(0, [LOAD_CORE])
        yield


@contextlib.contextmanager
def redirected(port):
    """Sends what is addressed to CAPTURED to that port. Connection tracking costs every packet
    something, so it is on only meanwhile."""
    run("nft", "-f", "-", input=f"""table ip bench {{ chain output {{
        type nat hook output priority -100; ip daddr {CAPTURED} tcp dport 443 redirect to {port}
    }}; }}""")
    try:
        yield
    finally:
        run("nft", "delete table ip bench")
