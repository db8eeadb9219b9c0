"""Workloads that are programs of their own in tests/bench, and that repeat their own work."""

import json
import os
import sys

from harness import ROOT, run
from testbed import CORES, Failure

FULL_SECONDS = 1.5


def results(name, *flags):
    """Their status says whether a goal was met, which the figures show too."""
    done = run("taskset", "-c", ",".join(map(str, CORES)), sys.executable,
               ROOT / "tests/bench" / name, "--json", *flags, status=None, timeout=600)
    try:
        return done.json()
    except json.JSONDecodeError:
        raise Failure(f"{name} says: {done.stderr[-900:]}") from None


def scaled(count, seconds, least=1):
    """A short trial run does less."""
    return max(int(count * min(seconds / FULL_SECONDS, 1)), least)


def inspection(peer, seconds):
    found = results("inspection.py", "--requests", scaled(8000, seconds, 20),
                    "--uploads", scaled(9, seconds))
    speeds = found["scan"]["mb_per_cpu_second"]
    return [found["injection"]["ratio"], speeds["source code"]["block"],
            *(speeds[body]["alone"] for body in ("source code", "base64", "binary",
                                                 "gzip of source")),
            found["scan"]["growth_kib"]]


def jail(peer, seconds):
    medians = results("run_start.py", "--rounds", scaled(30, seconds),
                      "--files", scaled(100_000, seconds))["median_ms"]
    return [medians[name] for name in ("bwrap", "small workspace", "large workspace",
                                       "daemon started", "first use")]


def log_review(peer, seconds):
    found = results("log_review.py", "--egressctl", f"{os.environ['EGRESS_BUILD']}/egressctl",
                    "--records", scaled(1_000_000, seconds, 1000))
    millions = found["records"] / 1e6
    return [found["summary_s"] / millions, found["jq_s"] / millions, found["summary_mib"],
            found["verify_s"] / millions, found["tail_ms"]]
