#!/usr/bin/python3
"""What a request costs with 100,000 host rules and 10,000 ranges, beside 10 rules. The goal is 1.1
times. It runs on the end-to-end harness, so in a network namespace of its own."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import namespace  # noqa: E402
from harness.authority import Authority  # noqa: E402
from harness.origin import Origin  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.resolver import Resolver  # noqa: E402

GOAL = 1.1
ROUNDS, REQUESTS = 15, 200


def policy(hosts, ranges):
    """Every fourth host is a wildcard, and the ranges have nine lengths."""
    return json.dumps({"rules": [
        *({"action": "allow", "host": f"{'*.' * (n % 4 == 3)}h{n}.test"} for n in range(hosts)),
        *({"action": "block", "cidr": f"11.{n // 256}.{n % 256}.0/{24 + n % 9}"}
          for n in range(ranges))]})


def cpu_seconds(pid):
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def microseconds_a_request(pid, connection):
    start = cpu_seconds(pid)
    for _ in range(REQUESTS):
        if connection.get("/").status != 200:
            sys.exit("a request was refused")
    return (cpu_seconds(pid) - start) * 1e6 / REQUESTS


def measure(proxy):
    """The two sandboxes take turns, so that a change in the machine's load falls on both."""
    clients = {name: proxy.sandbox(name) for name in ("few", "many")}
    proxy.ctl("-s", "few", "import", "-", input=policy(10, 0))
    proxy.ctl("-s", "many", "import", "-", input=policy(100_000, 10_000))

    start = time.perf_counter()
    proxy.restart()
    result = {"restart_s": time.perf_counter() - start}
    pid = proxy.child("proxy").pid
    result["load_cpu_s"] = cpu_seconds(pid)

    connections = {name: client.open("https://h4.test/") for name, client in clients.items()}
    rounds = [{name: microseconds_a_request(pid, connection)
               for name, connection in connections.items()} for _ in range(ROUNDS)]
    for name in clients:
        result[f"{name}_us"] = statistics.median(costs[name] for costs in rounds)
    result["ratio"] = statistics.median(costs["many"] / costs["few"] for costs in rounds)
    return {name: round(value, 2) for name, value in result.items()}


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    work = Path(namespace.enter())
    authority = Authority(work / "authority")
    servers = [Resolver(), Origin(authority, work / "origin")]
    proxy = Proxy(work, authority)
    try:
        result = measure(proxy.start("--workers", 1))
    finally:
        proxy.kill()
        for server in servers:
            server.close()
    print(json.dumps(result))
    return result["ratio"] > GOAL


if __name__ == "__main__":
    sys.exit(main())
