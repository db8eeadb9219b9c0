"""Workloads for egressd alone: large policies, many sandboxes, and noisy neighbours."""

import json
import statistics
import time

from costs import keep_busy, per_request, time_to_start
from generators import Load, Way, load

FIRST_PORT = 20000
SANDBOXES = 1000
TURNS = 4


def policy(hosts, ranges=0):
    """Every fourth host is a wildcard, and the ranges have nine lengths."""
    return {"version": 1, "limits": {"bytes": "1000GB"}, "rules": [
        {"action": "allow", "host": "*.bench.test"},
        *({"action": "allow", "host": f"{'*.' * (n % 4 == 0)}h{n}.test"} for n in range(1, hosts)),
        *({"action": "block", "cidr": f"11.{n // 256}.{n % 256}.0/{24 + n % 9}"}
          for n in range(ranges))]}


def way_into(number):
    return Way(FIRST_PORT + number, connect=True)


def with_sandboxes(*policies):
    def configure(folder):
        for number, rules in enumerate(policies):
            home = folder / f"state/sandboxes/s{number}"
            home.mkdir(mode=0o700)
            (home / "policy.json").write_text(json.dumps(rules))
            (home / "sandbox.json").write_text(json.dumps(
                {"version": 1, "listen": [f"127.0.0.1:{way_into(number).port}"]}))
    return configure


def many_rules(peer, seconds):
    """The two sandboxes take turns, so that a change in the machine's load falls on both."""
    configure = with_sandboxes(policy(10), policy(100_000, 10_000))
    with peer.running(configure=configure) as program:
        turns = [[per_request(keep_busy(program, way_into(number), seconds / TURNS))
                  for number in (0, 1)] for _ in range(TURNS)]
    return [*map(statistics.median, zip(*turns)),
            statistics.median(many / few for few, many in turns),
            time_to_start(peer, way_into(1), configure)]


def many_sandboxes(peer, seconds):
    with peer.running(configure=with_sandboxes(*[policy(10)] * SANDBOXES)) as program:
        load(way_into(SANDBOXES - 1), "-n 1")
        return [program.memory_kib() / 1024]


def neighbours(peer, seconds):
    """The noisy sandbox's client and origin yield their core, so that the delay is the proxy's."""
    def quiet():
        return load(way_into(0), f"-g 500 -t {seconds}")["p99_us"]

    def beside(flags, file, host):
        with Load(way_into(1), f"{flags} -t {seconds + 0.4}", file, f"{host}.noisy.bench.test",
                  wrapper=["nice", "-n", "19"]) as noise:
            time.sleep(0.2)
            return quiet(), noise.report()

    with peer.running(configure=with_sandboxes(policy(10), policy(10))):
        alone = quiet()
        with_bulk, bulk = beside("", "bulk", "www")
        with_flood, flood = beside("-1 -c 16", "small", "#")
    return [alone, with_bulk, bulk["bytes"] / bulk["seconds"] / 1e6,
            with_flood, flood["ok"] / flood["seconds"]]
