#!/usr/bin/python3
"""How long `egressctl run -- true` takes, beside bubblewrap's `true`. The goal is 10 times."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("EGRESS_BUILD", ROOT / "build")).resolve()
BWRAP = ["bwrap", "--unshare-all", "--dev-bind", "/", "/", "true"]
GOAL = 10


def milliseconds(command, home):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True,
                   env={"PATH": os.environ["PATH"], "HOME": str(home)})
    return (time.perf_counter() - start) * 1000


def await_no_daemon(state):
    """So that the next run has to start one."""
    running = [process for process in psutil.process_iter(["cmdline"])
               if str(state) in (process.info["cmdline"] or ())]
    deadline = time.monotonic() + 30
    while any(map(is_alive, running)):
        if time.monotonic() > deadline:
            sys.exit("the on-demand daemon did not exit")
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def measure(home, rounds):
    """The two programs take turns, so that a change in the machine's load falls on both."""
    state = home / "state"
    run = [BUILD / "egressctl", "--state", state, "run", "--"]
    times = {"first use": [milliseconds([*run, "true"], home)],
             "bwrap": [], "daemon started": [], "daemon running": []}
    for _ in range(rounds):
        await_no_daemon(state)
        times["bwrap"].append(milliseconds(BWRAP, home))
        times["daemon started"].append(milliseconds([*run, "true"], home))
    with subprocess.Popen([*run, "sh", "-c", "echo; cat"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                          env={"PATH": os.environ["PATH"], "HOME": str(home)}) as holder:
        holder.stdout.readline()
        times["daemon running"] = [milliseconds([*run, "true"], home) for _ in range(rounds)]
    await_no_daemon(state)
    return {name: statistics.median(values) for name, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not shutil.which("bwrap"):
        sys.exit("bwrap is not installed: its package is bubblewrap")
    with tempfile.TemporaryDirectory() as home:
        medians = measure(Path(home), options.rounds)
    ratio = medians["daemon started"] / medians["bwrap"]
    if options.json:
        print(json.dumps({"median_ms": medians, "ratio": ratio, "goal": GOAL}))
    else:
        for name, value in medians.items():
            print(f"{name:15} {value:7.1f} ms {value / medians['bwrap']:5.1f} x")
        print(f"goal of {GOAL} x with the daemon's start: {'met' if ratio <= GOAL else 'MISSED'}")
    return ratio > GOAL


if __name__ == "__main__":
    sys.exit(main())
