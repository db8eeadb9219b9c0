"""Sends mixed traffic through egressd in rounds, while rules, limits and sandboxes change. After
each round the daemon must come to rest with no live object. At the end it must hold no more
descriptors than at its start, but for spare pipes, and hardly more memory than when it was warm. It
runs in a network namespace of its own. EGRESS_BUILD names another build, such as build-asan."""

import argparse
import collections
import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import psutil

from changes import CHANGES
from harness import PATIENCE, in_parallel, namespace
from harness.authority import Authority
from harness.proxy import Proxy
from traffic import TRAFFIC
from environment import SETTINGS, Environment

ROUNDS, WARM_ROUNDS = 10, 3
CLIENTS, WORKERS = 6, 2
SPARE_PIPES = 4  # that a worker may keep: IO_SPARE_PIPES
CHANGE_SHARE = 0.02
GROWTH_LIMIT_KIB = 2048
MOST_FAULTS = 10


class Soak:
    def __init__(self, proxy, environment, options):
        self.proxy, self.environment, self.share = proxy, environment, options.cores
        self.dice = [random.Random(f"{options.seed} {n}") for n in range(CLIENTS)]
        self.processes = [psutil.Process(proxy.pid), *proxy.children()]
        self.changing = threading.Lock()
        self.done, self.faults = collections.Counter(), []

    def cpu_seconds(self):
        """Of the daemon, the clients, the origins and egressctl together."""
        return sum(os.times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in self.processes)

    def act(self, action, dice):
        try:
            action(self.proxy, dice)
        except Exception:
            self.faults.append(f"{action.__name__}, at {time.strftime('%T', time.gmtime())} UTC: "
                               f"{traceback.format_exc()}")
        return action.__name__

    def burst(self, dice):
        names = [self.act(dice.choice(TRAFFIC), dice) for _ in range(4)]
        if dice.random() < 4 * CHANGE_SHARE:
            with self.changing:
                names.append(self.act(dice.choice(CHANGES), dice))
        return names

    def run_until(self, deadline):
        """In bursts, so that the clients overlap however slow the pace is."""
        began, cpu = time.monotonic(), self.cpu_seconds()
        while True:
            for names in in_parallel(self.burst, self.dice):
                self.done.update(names)
            self.environment.forget()
            due = began + (self.cpu_seconds() - cpu) / self.share
            if max(due, time.monotonic()) >= deadline or len(self.faults) >= MOST_FAULTS:
                return
            time.sleep(max(due - time.monotonic(), 0))

    def rest(self):
        """Waits for the census to empty, and returns what the daemon then holds."""
        deadline = time.monotonic() + PATIENCE
        while any((census := self.proxy.ctl_json("status")["census"]).values()):
            if time.monotonic() > deadline:
                self.faults.append(f"objects outlive their connections: {census}")
                break
            time.sleep(0.25)
        # The fewest of a few looks, as the daemon may not yet have closed the socket of `status`.
        held = min((time.sleep(0.05) or descriptors(self.processes) for _ in range(3)), key=len)
        pipes = sum(target.startswith("pipe:") for target in held)
        return {"actions": self.done.total(), "objects": sum(census.values()),
                "descriptors": len(held) - pipes, "pipe_ends": pipes,
                "memory_kib": sum(map(heap_kib, self.processes))}


def descriptors(processes):
    targets = []
    for process in processes:
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(os.readlink(link))
    return targets


def heap_kib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0])


def judge(samples, sanitized):
    first, warm, last = samples[0], samples[WARM_ROUNDS], samples[-1]
    for kind, allowed in ("descriptors", 0), ("pipe_ends", 2 * SPARE_PIPES * WORKERS):
        if last[kind] > first[kind] + allowed:
            yield f"{kind} rose from {first[kind]} to {last[kind]}"
    # ASan holds freed memory back. It looks for leaks itself, when the daemon exits.
    if not sanitized and last["memory_kib"] > warm["memory_kib"] + GROWTH_LIMIT_KIB:
        yield f"memory rose from {warm['memory_kib']} to {last['memory_kib']} KiB"


def run_rounds(soak, seconds, output):
    samples, began = [], time.monotonic()
    print("round   actions   objects   descriptors   pipe ends   memory, KiB", file=output)
    for number in range(ROUNDS + 1):
        if number:
            soak.run_until(began + seconds * number / ROUNDS)
        samples.append(soak.rest())
        print("{:5} {actions:9} {objects:9} {descriptors:13} {pipe_ends:11} {memory_kib:13}"
              .format(number, **samples[-1]), file=output, flush=True)
        if soak.faults:
            break
    return samples


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="how long to run (600)")
    parser.add_argument("--cores", type=float, default=0.33, help="how much CPU to use (0.33)")
    parser.add_argument("--seed", type=int, default=0, help="of the choice of actions (0)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    options = parser.parse_args()
    if not (0 < options.seconds <= 86400 and options.cores > 0):
        parser.error("--seconds and --cores must be above 0, and --seconds at most 86400")
    return options


def main():
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    work = namespace.enter()
    if not (program := shutil.which("egressd", path=work / "bin")):
        sys.exit(f"soak: there is no egressd in {os.environ['EGRESS_BUILD']}")
    output = sys.stderr if options.json else sys.stdout
    with contextlib.closing(Proxy(work, Authority(work / "authority"))) as proxy:
        environment = Environment(proxy, work)
        soak = Soak(proxy.start("--workers", WORKERS, settings=SETTINGS), environment, options)
        samples = run_rounds(soak, options.seconds, output)
        faults = soak.faults or list(judge(samples, b"__asan_init" in Path(program).read_bytes()))
        for fault in faults:
            print(f"soak: {fault}", file=sys.stderr)
        if faults:
            kept = shutil.copytree(proxy.log_path.parent, tempfile.mkdtemp(prefix="soak-log-"),
                                   dirs_exist_ok=True)
            print(f"soak: the daemon's log is kept in {kept}", file=sys.stderr)
        proxy.ctl("log", "verify")
    if options.json:
        print(json.dumps({"rounds": samples, "actions": soak.done, "faults": faults}))
    print("soak: FAILED" if faults else
          f"soak: passed, with {soak.done.total()} actions of {len(soak.done)} kinds", file=output)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
