#!/usr/bin/python3
"""Whether the daemon is worn by sandboxes that come and go. Each is created with a new name, makes
an allowed and a refused request, and is removed; every tenth gets a rule of its own. The goal:
afterwards the daemon's memory, its descriptors and the time to create one are within 1.1 of where
they began."""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import namespace, wait_for  # noqa: E402
from harness.authority import Authority  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.server import Server  # noqa: E402

GOAL = 1.1
WARM_UP = 200  # until buffers and caches have their size
TIMED = 100
AT_ONCE = 4


def answer(wire):
    wire.read(1)
    wire.send(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
    wire.drain()


def live_once(proxy, name, port):
    began = time.perf_counter()
    made = proxy.ctl_json("sandbox", "create", name, "--extends", "default", "--token",
                          "--label", f"job={name}", "--for", "1h")
    seconds = time.perf_counter() - began
    if name.endswith("0"):
        proxy.ctl("-s", name, "allow-host", f"www.{name}.test")
    client = proxy.client(int(made["listen"].rpartition(":")[2]),
                          credentials=f"{name}:{made['token']}")
    assert client.get(f"http://127.0.0.1:{port}/").status == 204
    assert client.get(f"http://{name}.test/").status == 403
    assert proxy.ctl_json("sandbox", "rm", name)["usage"]["requests"] == 1
    return seconds


def churn(proxy, prefix, count, port):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(lambda number: live_once(proxy, f"{prefix}{number}", port), range(count)))


def measure(proxy):
    wait_for(lambda: proxy.ctl_json("status")["census"]["sockets"] == 0, "the sockets to close")
    processes = [psutil.Process(proxy.pid), *proxy.children()]
    return {"memory, KiB": sum(each.memory_info().rss for each in processes) // 1024,
            "descriptors": sum(each.num_fds() for each in processes)}


def start(folder, authority, metrics_port, *flags):
    folder.mkdir()
    return Proxy(folder, authority).start("--metrics", f"127.0.0.1:{metrics_port}", *flags,
                                          settings={"confine": os.geteuid() == 0})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandboxes", type=int, default=10_000)
    count = parser.parse_args().sandboxes
    work = namespace.enter()
    authority = Authority(work / "authority")
    port = Server(authority, answer, [0]).port
    worn = start(work / "worn", authority, 9100)
    fresh = start(work / "fresh", authority, 9101, "--listen", "127.0.0.1:3129")
    try:
        for proxy in worn, fresh:
            proxy.ctl("allow-host", f"127.0.0.1:{port}", "--private")
            churn(proxy, "warm", WARM_UP, port)
        before = measure(worn)
        churn(worn, "job", count, port)
        after = measure(worn)
        # The two take turns, so that a change in the machine's load falls on both.
        turns = [[live_once(proxy, f"timed{number}", port) for proxy in (fresh, worn)]
                 for number in range(TIMED)]
        before["to create one, ms"], after["to create one, ms"] = (
            round(1000 * statistics.median(times), 2) for times in zip(*turns))
    finally:
        worn.close()
        fresh.close()
    for name in before:
        print(f"{name}: {before[name]} at first, {after[name]} after {count:,} sandboxes; "
              f"ratio {after[name] / before[name]:.3f}")
    return any(after[name] > GOAL * before[name] for name in before)


if __name__ == "__main__":
    sys.exit(main())
