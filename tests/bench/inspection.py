#!/usr/bin/python3
"""What secrets and leak scanning cost the proxy, in its own CPU time. The goals: injection adds
at most 10% to a small request; the scan alone handles 1,500 MB per CPU-second, and the whole proxy
300 MB of scanned uploads, in constant memory."""

import argparse
import base64
import contextlib
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import ROOT, namespace  # noqa: E402
from harness.authority import Authority  # noqa: E402
from harness.http1 import Http1Stream  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.resolver import Resolver  # noqa: E402
from harness.server import Server  # noqa: E402

INJECTION_GOAL, SCAN_GOAL, UPLOAD_GOAL, GROWTH_GOAL_KIB = 1.10, 1500, 300, 2048
TURN = 20
BLOCK, BLOCKS_IN_TURN = 4_000_000, 3
NGINX = """
daemon off; master_process off; pid {port}.pid; events {{}}
http {{
    access_log off; keepalive_requests 10000000; client_max_body_size 0;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen {port} ssl; listen [::]:{port} ssl;
        ssl_certificate {pem}; ssl_certificate_key {pem};
        return 200 "{body}";
    }}
}}
"""
CORES = sorted(os.sched_getaffinity(0))
# As in the suite, a proxy has one core to itself, and the clients and origins share another.
ON_ITS_CORE = "taskset", "-c", CORES[0]


def start_origin(proxy, authority, body, port=443, wrapper=()):
    settings = proxy.folder / f"{port}.conf"
    settings.write_text(NGINX.format(pem=authority.issue("a.test"), body=body, port=port))
    proxy.spawn(*wrapper, "nginx", "-p", proxy.folder, "-c", settings, "-e", "stderr",
                stderr=subprocess.DEVNULL)


def start_proxy(proxy):
    """Returns the process that carries the traffic."""
    return proxy.start("--workers", "1", wrapper=ON_ITS_CORE).child("proxy")


def cpu_seconds(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def cost(process, work, *others):
    before = sum(map(cpu_seconds, [process, *others]))
    work()
    return sum(map(cpu_seconds, [process, *others])) - before


def sandbox(proxy, name, *commands):
    client = proxy.sandbox(name)
    for command in (["allow-host", "a.test:*"], *commands):
        value = "sk-ant-api03-" + random.randbytes(48).hex()
        proxy.ctl("-s", name, *command, input=value)
    return client


def measure_injection(proxy, process, rounds):
    """Microseconds for a kept-alive GET of 1 KiB. The two sandboxes take short turns, so that a
    change in the machine's load falls on both."""
    clients = [sandbox(proxy, "plain"),
               sandbox(proxy, "secret", ["secret", "set", "KEY", "--host", "a.test"])]
    headers = {"Authorization": f"Bearer {proxy.env('secret')['KEY']}"}
    connections = [client.open("https://a.test") for client in clients]

    def fetch(connection):
        for _ in range(TURN):
            assert connection.get("/", headers=headers).status == 200

    pairs = [[cost(process, lambda: fetch(connection)) / TURN * 1e6 for connection in connections]
             for _ in range(rounds + 1)][1:]
    return {"plain_us": statistics.median(without for without, _ in pairs),
            "secret_us": statistics.median(with_ for _, with_ in pairs),
            "ratio": statistics.median(with_ / without for without, with_ in pairs)}


def swallow(wire):
    stream = Http1Stream(wire)
    stream.next_request()
    while stream.read_some():
        pass
    stream.respond("taken")


def corpora():
    """Blocks to send. Each gives the scanner BLOCK bytes."""
    source = b"".join(path.read_bytes() for path in sorted(ROOT.glob("proxy/**/*.c")))
    source = (source * (BLOCK // len(source) + 1))[:BLOCK]
    noise = b"\0" + random.Random(0).randbytes(BLOCK - 1)
    return {"source code": source, "base64": base64.b64encode(noise)[:BLOCK], "binary": noise,
            "gzip of source": gzip.compress(source)}


def measure_scan(proxy, process, authority, rounds):
    """Megabytes per CPU-second of the whole proxy, TLS on both sides included, and of what
    the scan adds to that."""
    secrets = [["secret", "set", f"KEY{n}", "--host", "b.test"] for n in range(4)]
    clients = {mode: sandbox(proxy, mode, ["scan", mode], *secrets) for mode in ("off", "block")}
    sink = Server(authority, swallow, [8443], [8443])

    def upload(client, block):
        with client.open("https://a.test:8443") as connection:
            assert connection.post("/", [block] * BLOCKS_IN_TURN).text == "taken"

    def compare(block):
        turns = [{mode: cost(process, lambda: upload(client, block))
                  for mode, client in clients.items()} for _ in range(rounds)]
        for turn in turns:
            turn["alone"] = turn["block"] - turn["off"]
        return {key: BLOCKS_IN_TURN * BLOCK / 1e6 / statistics.median(turn[key] for turn in turns)
                for key in turns[0]}

    def peak_kib():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    samples = corpora()
    for block in samples.values():
        upload(clients["block"], block)
    before = peak_kib()
    speeds = {name: compare(block) for name, block in samples.items()}
    sink.close()
    return {"mb_per_cpu_second": speeds, "growth_kib": peak_kib() - before}


def measure(options):
    work = namespace.enter()
    authority = Authority(work / "authority")
    os.sched_setaffinity(0, CORES[-1:])
    with contextlib.closing(Resolver()), contextlib.closing(Proxy(work, authority)) as proxy:
        start_origin(proxy, authority, "x" * 1024)
        process = start_proxy(proxy)
        return {"injection": measure_injection(proxy, process, options.requests // TURN),
                "scan": measure_scan(proxy, process, authority, options.uploads)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=8000, help="for each sandbox")
    parser.add_argument("--uploads", type=int, default=9, help="of 12 MB, for each kind of body")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = measure(options)
    injection, scan = results["injection"], results["scan"]
    speeds = scan["mb_per_cpu_second"]
    # What inflating costs is zlib's, and is shown but not judged.
    fast_enough = all(speed["alone"] >= SCAN_GOAL and speed["block"] >= UPLOAD_GOAL
                      for name, speed in speeds.items() if "gzip" not in name)
    met = (injection["ratio"] <= INJECTION_GOAL and fast_enough
           and scan["growth_kib"] < GROWTH_GOAL_KIB)
    if options.json:
        print(json.dumps({**results, "met": met}))
        return not met
    print(f"small request: {injection['plain_us']:.1f} us, with a secret "
          f"{injection['secret_us']:.1f} us; median ratio {injection['ratio']:.3f}")
    print(f"{'MB per CPU-second':18} {'scan off':>10} {'scan block':>10} {'scan alone':>10}")
    for name, speed in speeds.items():
        print(f"{name:18} {speed['off']:10.0f} {speed['block']:10.0f} {speed['alone']:10.0f}")
    print(f"peak memory grew by {scan['growth_kib']} KiB; goals {'met' if met else 'MISSED'}")
    return not met


if __name__ == "__main__":
    sys.exit(main())
