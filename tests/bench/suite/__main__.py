"""Measures egressd beside nginx, HAProxy and nghttpx, in a network namespace of its own, and prints
Markdown tables. It exits with 1 if a workload fails. EGRESS_BUILD names another build to measure.
docs/performance.md has the method."""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

import report
import testbed
from generators import DIRECT, load
from harness import ROOT, releases, run
from peers import BASELINE_PROGRAMS, PEERS
from programs import FULL_SECONDS
from workloads import WORKLOADS

FAULTS = testbed.Failure, AssertionError, OSError, psutil.Error, subprocess.TimeoutExpired
PROGRAMS = {path.name if path.stem in WORKLOADS else path.stem: path
            for path in sorted(ROOT.glob("tests/bench/*.py"))}


def first_match(pattern, text):
    found = re.search(pattern, text, re.M)
    return found[1] if found else "unknown"


def version(command):
    done = run(*command.split())
    return first_match(r"(\d+\.\d+(\.\d+)?)", done.stdout + done.stderr)


def needs_baseline(options):
    return any("baseline" in WORKLOADS[name].peers for name in options.workloads)


def describe_setting(options):
    makefile = Path(os.environ["EGRESS_BUILD"], "Makefile")
    return {
        "cpu": first_match(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text()),
        "cores": len(testbed.CORES),
        "system": platform.freedesktop_os_release()["PRETTY_NAME"],
        "kernel": first_match(r"(\d+\.\d+)", platform.release()),
        "cflags": first_match(r"^CFLAGS = (.*)", makefile.read_text() if makefile.exists() else ""),
        "versions": {**{name: version(peer.version_command) for name, peer in PEERS.items()
                        if peer.version_command},
                     "OpenSSL": version("openssl version")},
        "baseline": options.against if needs_baseline(options) else None,
        "runs": options.runs, "seconds": options.seconds}


def measure(options):
    """Runs are the outer loop, so that a burst of noise spoils one run of each, and not all."""
    rows, failures = {}, []
    for number in range(options.runs):
        for name in options.workloads:
            workload = WORKLOADS[name]
            for peer in () if workload.once and number else workload.peers:
                if peer not in options.peers:
                    continue
                began = time.monotonic()
                try:
                    values = workload.function(PEERS[peer], options.seconds)
                    outcome = " ".join(map(report.number, values)) or "ok"
                except FAULTS as fault:
                    values, outcome = [None] * len(workload.figures), f"FAILED: {fault}"
                    failures.append(f"{name}, {peer}: {fault}")
                for (label, unit), value in zip(workload.figures.items(), values, strict=True):
                    row = rows.setdefault((name, label), {
                        "workload": name, "label": label, "unit": unit, "values": {},
                        "charted": workload.charted})
                    row["values"].setdefault(peer, []).append(value)
                print(f"run {number + 1}, {name}, {peer}: {outcome} "
                      f"({time.monotonic() - began:.1f} s)", file=sys.stderr)
    return {"rows": list(rows.values()), "failures": failures}


def parse_arguments():
    usual = [name for name, workload in WORKLOADS.items() if workload.by_default]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, epilog=(
        "`scripts/bench NAME [ARGUMENT...]` runs the program tests/bench/NAME.py instead, with the "
        f"same build: {' '.join(PROGRAMS)}"))
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD",
                        help=f"of {' '.join(WORKLOADS)}; by default all but "
                             f"{', '.join(name for name in WORKLOADS if name not in usual)}")
    parser.add_argument("--against", default=releases.FIRST_RELEASE, metavar="COMMIT",
                        help="what `instructions` compares this tree with (%(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts (3)")
    parser.add_argument("--seconds", type=float, default=FULL_SECONDS,
                        help=f"of load in each measurement ({FULL_SECONDS})")
    parser.add_argument("--peer", action="append", choices=PEERS, dest="peers",
                        help="measure only this proxy; may be repeated")
    parser.add_argument("--json", type=Path, metavar="FILE",
                        help="also save the results, for scripts/bench-report")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; there are: {' '.join(WORKLOADS)}; "
                     f"and, one at a time: {' '.join(PROGRAMS)}")
    if options.runs < 1 or not 0 < options.seconds <= 30:
        parser.error("--runs must be at least 1, and --seconds above 0 and at most 30")
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"cannot write {options.json}")
    options.workloads = list(dict.fromkeys(options.workloads or usual))
    options.peers = options.peers or list(PEERS)
    return options


def main():
    if len(sys.argv) > 1 and sys.argv[1] in PROGRAMS:
        os.execv(sys.executable, [sys.executable, PROGRAMS[sys.argv[1]], *sys.argv[2:]])
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if len(testbed.CORES) < 2:
        sys.exit("bench: it needs two cores, one for the proxy and one for the load")
    # Before the namespaces, so that the build has every core and the user's own environment.
    if needs_baseline(options) and subprocess.run(
            [ROOT / "scripts/build-commit", options.against, "strict"],
            stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"bench: cannot build {options.against}")
    try:
        with testbed.entered():
            if needs_baseline(options):
                releases.install_commit(options.against, Path(BASELINE_PROGRAMS), "strict")
            load(DIRECT, "-w -n 1", "bulk")
            results = {"version": report.VERSION, "setting": describe_setting(options),
                       **measure(options)}
    except testbed.Failure as failure:
        sys.exit(f"bench: {failure}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(report.markdown(results))
    for failure in results["failures"]:
        print(f"bench: {failure}", file=sys.stderr)
    return bool(results["failures"])


if __name__ == "__main__":
    sys.exit(main())
