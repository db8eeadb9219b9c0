#!/usr/bin/python3
"""Whether commands stay linear as a job grows: importing path rules for one host, and creating
sandboxes. The goal: each item of the large job takes at most twice the CPU time of one of the
small."""

import argparse
import json
import resource
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import namespace  # noqa: E402
from harness.authority import Authority  # noqa: E402
from harness.proxy import Proxy  # noqa: E402

GOAL = 2


def import_path_rules(proxy, count):
    rules = [{"action": "allow", "host": "a.test", "paths": [f"/v1/item{number}/**"]}
             for number in range(count)]
    proxy.ctl("import", "-", input=json.dumps({"rules": rules}))


def create_sandboxes(proxy, count):
    for number in range(count):
        proxy.ctl("sandbox", "create", f"box{number}")


def cpu_seconds():
    """Of the processes that have ended, so of the daemon's too once it has stopped."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(folder, authority, job, count):
    folder.mkdir()
    before = cpu_seconds()
    proxy = Proxy(folder, authority).start()
    try:
        job(proxy, count)
    finally:
        proxy.close()
    return cpu_seconds() - before


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    work = namespace.enter()
    authority, missed = Authority(work / "authority"), False
    for job, few, many in (import_path_rules, 1000, 20_000), (create_sandboxes, 100, 1000):
        small, large = (cost(work / f"{job.__name__}{count}", authority, job, count)
                        for count in (few, many))
        ratio = large / many / (small / few)
        print(f"{job.__name__}: {small:.2f} CPU s for {few:,} and {large:.2f} for {many:,}; "
              f"each takes {ratio:.2f} times as long")
        missed |= ratio > GOAL
    return missed


if __name__ == "__main__":
    sys.exit(main())
