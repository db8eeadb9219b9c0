#!/usr/bin/python3
"""How long `egressctl run -- true` takes in a git repository, beside bubblewrap's `true`. The goals
are 4 times with a daemon running, whatever the workspace's size, and 10 times without."""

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
GOALS = {"small workspace": 4, "large workspace": 4, "daemon started": 10}
SMALL, BRANCHES = 1000, 32


class Caller:
    """A user with a home and a state directory in `folder`."""

    def __init__(self, folder):
        self.state = folder / "state"
        self.env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder / "home")}
        self.run = [BUILD / "egressctl", "--state", self.state, "run", "--"]
        (folder / "home").mkdir()

    def milliseconds(self, command, workspace):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True,
                       env=self.env, cwd=workspace)
        return (time.perf_counter() - start) * 1000


def make_workspace(folder, files, per_folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    for number in range(files):
        group = number // per_folder
        inner = folder / f"part{group % BRANCHES}/folder{group}"
        if number % per_folder == 0:
            inner.mkdir(parents=True)
        os.mknod(inner / f"file{number}.c")
    return folder


def save_a_file(workspace):
    """As an editor does."""
    file = next(workspace.glob("part0/*/*.c"))
    file.with_suffix(".tmp").touch()
    file.with_suffix(".tmp").replace(file)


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


def measure(folder, options):
    """The programs take turns, so that a change in the machine's load falls on all."""
    caller = Caller(folder)
    large = make_workspace(folder / "large", options.files, options.per_folder)
    small = make_workspace(folder / "small", SMALL, options.per_folder)
    true = [*caller.run, "true"]
    times = {"bwrap": [], **{name: [] for name in GOALS}, "large, after a new folder": [],
             "first use": [caller.milliseconds(true, small)]}
    for _ in range(max(options.rounds // 3, 1)):
        await_no_daemon(caller.state)
        times["daemon started"].append(caller.milliseconds(true, small))
    with subprocess.Popen([*caller.run, "sh", "-c", "echo; cat"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=caller.env,
                          cwd=small) as holder:
        holder.stdout.readline()
        for place in "first", "second":
            times[f"{place} in the large one"] = [caller.milliseconds(true, large)]
        for number in range(options.rounds):
            save_a_file(small), save_a_file(large)
            times["bwrap"].append(caller.milliseconds(BWRAP, small))
            times["small workspace"].append(caller.milliseconds(true, small))
            times["large workspace"].append(caller.milliseconds(true, large))
            (large / f"new{number}").mkdir()
            times["large, after a new folder"].append(caller.milliseconds(true, large))
    await_no_daemon(caller.state)
    return {name: statistics.median(values) for name, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--files", type=int, default=100_000, help="in the large workspace")
    parser.add_argument("--per-folder", type=int, default=10, help="files in each folder")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not shutil.which("bwrap"):
        sys.exit("bwrap is not installed: its package is bubblewrap")
    with tempfile.TemporaryDirectory() as folder:
        medians = measure(Path(folder), options)
    ratios = {name: value / medians["bwrap"] for name, value in medians.items()}
    missed = [name for name, goal in GOALS.items() if ratios[name] > goal]
    if options.json:
        print(json.dumps({"median_ms": medians, "ratios": ratios, "goals": GOALS}))
    else:
        for name, value in medians.items():
            verdict = "MISSED" if name in missed else "met"
            goal = f"   goal of {GOALS[name]} x: {verdict}" if name in GOALS else ""
            print(f"{name:28} {value:7.1f} ms {ratios[name]:5.1f} x{goal}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
