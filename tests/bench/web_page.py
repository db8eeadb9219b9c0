#!/usr/bin/python3
"""Times the web page in headless Chromium, with a million recent records. The goal: a held request
shows within a second, even while the log is being read and searched."""

import argparse
import json
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import psutil  # noqa: E402

from harness import namespace, wait_for  # noqa: E402
from harness.authority import Authority  # noqa: E402
from harness.page import Browser, PageServer, append_requests  # noqa: E402
from harness.proxy import Proxy  # noqa: E402

GOAL_SECONDS = 1
FILE_RECORDS = 200_000
IDLE_SECONDS = 5


def seconds(work, since=None):
    began = since or time.monotonic()
    work()
    return time.monotonic() - began


def measure(proxy, server, page, records):
    process = psutil.Process(server.process.pid)
    connection = proxy.open("https://b.test", "h2")

    def held(path):
        return seconds(lambda: (connection.start("POST", path).send("x"),
                                page.sees("#pending", path)))

    began = time.monotonic()
    page.open(server.url)
    found = {"first_rows_s": seconds(lambda: page.find("#log a"), began),
             "held_while_reading_s": held("/reading"),
             "totals_s": seconds(lambda: page.sees("#totals", f"{records:,}"), began)}
    wait_for(lambda: not page.texts("[aria-busy=true]"))

    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    found["idle_share_of_a_core"] = (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
    found["detail_s"] = seconds(lambda: (page.press("#log tr:last-child a"),
                                         page.find("#detail .facts")))
    page.press("#detail-close")

    began = time.monotonic()
    page.keys("/", "nowhere")
    page.find("#log-section[aria-busy=true]")
    found["held_while_searching_s"] = held("/searching")
    wait_for(lambda: page.texts("#log tr") == ["No record matches"])
    return {**found, "search_s": time.monotonic() - began,
            "server_mib": process.memory_info().rss / 2**20}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=5, help=f"of {FILE_RECORDS} records each")
    options = parser.parse_args()
    work = namespace.enter()
    proxy = Proxy(work, Authority(work / "authority"))
    for last in range(FILE_RECORDS, (options.files + 1) * FILE_RECORDS, FILE_RECORDS):
        append_requests(proxy.state, FILE_RECORDS, first=last - FILE_RECORDS + 1)
        proxy.log_path.rename(f"{proxy.log_path}.{last:012}")
    proxy.start().ctl("ask-host", "b.test")
    page = Browser()
    try:
        with PageServer(["env", f"EGRESS_STATE={proxy.state}"]) as server:
            found = measure(proxy, server, page, options.files * FILE_RECORDS)
    finally:
        page.close()
        proxy.close()
    print(json.dumps({name: round(value, 3) for name, value in found.items()}, indent=1))
    return max(found["held_while_reading_s"], found["held_while_searching_s"]) > GOAL_SECONDS


if __name__ == "__main__":
    sys.exit(main())
