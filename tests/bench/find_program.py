#!/usr/bin/python3
"""What finding the program adds to a new TLS connection under `egressctl run`, beside the same run
with --no-programs. The goal is 10%, with 10 processes in the jail and with 500."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent / "suite"))
import testbed  # noqa: E402
from harness import RESOLVER, run, wait_for  # noqa: E402

GOAL = 0.10
BATCH = 20
WAYS = "same", "new", "random"

# For each line of input, makes a batch of connections one after another, and prints their times.
CLIENT = """
import os, random, socket, sys, time
os.environ["OPENSSL_CONF"] = os.devnull  # some systems put P-384 first, whose cost would hide ours
import ssl
count, way, batch = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
context = ssl.create_default_context(cafile=sys.argv[4])
def connect():
    began = time.perf_counter()
    with socket.create_connection(("127.0.0.1", 61080)) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.sendall(b"CONNECT www.bench.test:443 HTTP/1.1\\r\\n\\r\\n")
        plain.recv(1000)
        with context.wrap_socket(plain, server_hostname="www.bench.test") as secure:
            secure.sendall(b"GET /small HTTP/1.1\\r\\nHost: www.bench.test\\r\\n\\r\\n")
            assert (answer := secure.recv(9000)).startswith(b"HTTP/1.1 200"), answer
    return b"%12.0f" % ((time.perf_counter() - began) * 1e6)
connect()
results, report = os.pipe()
children = []
for _ in range(count - 1):
    wait, go = os.pipe()
    if not os.fork():
        os.dup2(wait, 0), os.dup2(report, 1), os.closerange(3, 1024)
        while os.read(0, 1):
            os.write(1, connect())
        os._exit(0)
    os.close(wait)
    children.append(go)
def ask():
    if way != "new":
        os.write(random.choice(children) if way == "random" else children[0], b".")
    elif os.fork():
        os.wait()
    else:
        os.dup2(report, 1), os.closerange(3, 1024)
        os.write(1, connect())
        os._exit(0)
    return os.read(results, 12)
for _ in sys.stdin:
    print(*(float(ask()) for _ in range(batch)), flush=True)
"""


class Run:
    def __init__(self, stack, daemon, count, way, flags):
        self.process = stack.enter_context(subprocess.Popen(
            ["egressctl", "--state", "state", "run", "-q", "--workspace", "workspace", *flags,
             "--allow-host", "www.bench.test", "--", "/usr/bin/python3", "-IS", "-c", CLIENT,
             str(count), way, str(BATCH), str(Path("workspace/ca.pem").resolve())],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        self.daemon, self.times, self.cpus = daemon, [], []
        self.connect()
        [self.init] = filter(psutil.Process.children, psutil.Process(self.process.pid).children())

    def connect(self):
        print(file=self.process.stdin, flush=True)
        return [float(word) for word in self.process.stdout.readline().split()]

    def cpu_seconds(self):
        """The daemon's, and that of the jail's first process, which does the finding."""
        finding = int(Path(f"/proc/{self.init.pid}/schedstat").read_text().split()[0]) / 1e9
        return self.daemon.cpu_seconds() + finding

    def measure(self):
        before = self.cpu_seconds()
        self.times += self.connect()
        time.sleep(0.01)  # for the last records
        self.cpus.append((self.cpu_seconds() - before) / BATCH * 1e6)


def compare(daemon, count, way, rounds):
    """The two runs take turns, so that a change in the machine's load falls on both."""
    with contextlib.ExitStack() as stack:
        runs = [Run(stack, daemon, count, way, flags) for flags in (["--no-programs"], [])]
        for _ in range(rounds):
            for each in runs:
                each.measure()
    return {"processes": count, "connecting": way,
            "time_us": [statistics.median(each.times) for each in runs],
            "cpu_us": [statistics.median(each.cpus) for each in runs]}


def report(row, as_json):
    """Returns whether the goal was missed."""
    text, missed = f"{row['processes']:3} processes, {row['connecting']:6}", False
    for label, (without, found) in ("time", row["time_us"]), ("CPU", row["cpu_us"]):
        text += f"   {label} {without:5.0f} -> {found:5.0f} µs {found / without - 1:+6.1%}"
        missed |= found / without - 1 > GOAL
    print(json.dumps(row) if as_json else text, flush=True)
    return missed


def count_named():
    records = run("egressctl", "--state", "state", "log", "--json", "--event", "request").stdout
    named = [("pid" in json.loads(line)) for line in records.splitlines()]
    return sum(named), len(named)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help=f"of {BATCH} connections each")
    parser.add_argument("--connecting", choices=WAYS, help="which process (each in turn)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with testbed.entered():
        os.sched_setaffinity(0, testbed.PROXY_CORES)
        os.mkdir("workspace")
        command = ["egressd", "--state", "state", "--workers", 1, "--resolver", RESOLVER,
                   "--upstream-ca", testbed.ORIGIN_CA]
        with contextlib.closing(testbed.Program(command, Path(), testbed.PROXY_CORES)) as daemon:
            wait_for(lambda: "ready" in daemon.output.read_text(), "egressd to be ready")
            Path("workspace/ca.pem").write_text(
                run("egressctl", "--state", "state", "ca", "cert").stdout)
            missed = [report(compare(daemon, count, way, options.rounds), options.json)
                      for way in WAYS if options.connecting in (None, way) for count in (10, 500)]
            named, requests = count_named()
    if named * 2 != requests:
        sys.exit(f"bench: {named} of {requests // 2} requests name their program")
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
