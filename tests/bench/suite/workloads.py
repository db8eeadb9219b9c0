"""The list of workloads: who runs each, and the figures that it returns, in their order."""

from collections.abc import Callable
from dataclasses import dataclass

import costs
import instructions
import memory
import programs
import sandboxes
from generators import Load
from testbed import Failure

ALONE, TWO = ("egressd",), ("egressd", "nginx")
THREE, H2 = (*TWO, "HAProxy"), (*TWO, "nghttpx")
CPU_US, CPU_PER_GIB = "CPU µs", "CPU s per GiB"


@dataclass(frozen=True)
class Workload:
    function: Callable
    peers: tuple
    figures: dict  # label: unit
    once: bool = False  # it does not vary, or it repeats itself
    charted: bool = False
    by_default: bool = True


def guards(peer, seconds):
    """Are origin verification and the allowlist really on?"""
    for host, status in ("untrusted.bench.test", "status 50"), ("denied.bench.test", "status 403"):
        # A fresh start, as nginx would reuse a connection that it had verified for another name.
        with peer.prepared() as start, Load(peer.way, "-w -n 1", host=host) as generator:
            start()
            if not (error := generator.next_line()["first_error"]).startswith(status):
                raise Failure(f"{host} was not refused: {error or 'it was served'}")
    return []


def record_layer(peer, seconds):
    return [figure for workload in (costs.kept_alive, costs.download, costs.upload, memory.idle)
            for figure in workload(peer, seconds)]


WORKLOADS = {
    "guards": Workload(guards, THREE, {}, once=True),
    "W1": Workload(costs.kept_alive, THREE, {"Kept-alive request": CPU_US}, charted=True),
    "W2": Workload(costs.new_connections, THREE, {"New connection": CPU_US}, charted=True),
    "W3": Workload(costs.new_hosts, ("egressd", "HAProxy"),
                   {"First connection to a host": CPU_US}, charted=True),
    "W4": Workload(costs.download, THREE, {"Decrypted download": CPU_PER_GIB}, charted=True),
    "W5": Workload(costs.tunnel, THREE, {"Tunnelled download": CPU_PER_GIB}, charted=True),
    "W6": Workload(memory.idle, THREE, {"Idle connection": "KiB"}, once=True, charted=True),
    "W7": Workload(costs.start_and_latency, THREE,
                   {"Start to first response": "ms", "Added median latency": "µs"}, charted=True),
    "slow": Workload(memory.slow_reader, THREE, {"Growth under a slow reader": "KiB"}, once=True),
    "h2": Workload(costs.h2_requests, H2, {"HTTP/2 request": CPU_US}, charted=True),
    "h2-both": Workload(costs.h2_on_both_sides, ("egressd", "nghttpx"),
                        {"HTTP/2 request to an HTTP/2 origin": CPU_US}),
    "h2-bulk": Workload(costs.h2_download, H2, {"HTTP/2 download": CPU_PER_GIB}),
    "h2-stalled": Workload(memory.stalled_streams, H2, {"Stalled HTTP/2 stream": "KiB"}, once=True),
    "upload": Workload(costs.upload, THREE, {"Decrypted upload": CPU_PER_GIB}, charted=True),
    "captured": Workload(costs.captured, TWO, {"New connection, redirected": CPU_US}),
    "workers": Workload(costs.two_workers, THREE, {"Kept-alive request, two workers": CPU_US}),
    "busy": Workload(costs.many_busy, ALONE, {
        "Request, 64 busy connections": CPU_US,
        "Request, 640 busy connections": CPU_US,
        "640 against 64": "times"}),
    "idle": Workload(memory.many_idle, TWO, {"All memory, 9,000 idle connections": "MiB"},
                     once=True),
    "neighbours": Workload(sandboxes.neighbours, ALONE, {
        "p99 of small requests, alone": "µs",
        "p99 beside another sandbox's download": "µs",
        "That download": "MB/s",
        "p99 beside its flood of new names": "µs",
        "That flood": "names/s"}),
    "rules": Workload(sandboxes.many_rules, ALONE, {
        "Request, 10 rules": CPU_US,
        "Request, 100,000 host rules and 10,000 ranges": CPU_US,
        "Many rules against few": "times",
        "Start to first response with them": "s"}),
    "sandboxes": Workload(sandboxes.many_sandboxes, ALONE,
                          {"All memory, 1,000 idle sandboxes": "MiB"}, once=True),
    "inspection": Workload(programs.inspection, ALONE, {
        "Request with a secret against one without": "times",
        "Scanned upload of source code, TLS included": "MB per CPU s",
        "The scan alone, on source code": "MB per CPU s",
        "The scan alone, on base64": "MB per CPU s",
        "The scan alone, on random bytes": "MB per CPU s",
        "The scan alone, on gzip, as inflated": "MB per CPU s",
        "Growth while scanning": "KiB"}, once=True),
    "jail": Workload(programs.jail, ALONE, {
        "`true` under bubblewrap, for comparison": "ms",
        "`run -- true`, daemon running, 1,000 files": "ms",
        "The same with 100,000 files in 10,000 folders": "ms",
        "`run -- true`, starting the daemon": "ms",
        "The first `run -- true` of all, which makes the CA": "ms"}, once=True),
    "log": Workload(programs.log_review, ALONE, {
        "`log summary`, a million records": "CPU s",
        "`jq empty` on them, for comparison": "CPU s",
        "Memory of `log summary`, at most": "MiB",
        "`log verify`, a million records": "CPU s",
        "`log --limit 20`": "CPU ms"}, once=True),
    "records": Workload(record_layer, ("egressd", "OpenSSL's records"), {
        "Kept-alive request": CPU_US,
        "Decrypted download": CPU_PER_GIB,
        "Decrypted upload": CPU_PER_GIB,
        "Idle connection": "KiB"}, by_default=False),
    "instructions": Workload(instructions.against_baseline, ("egressd", "baseline"), {
        "Kept-alive HTTP/1.1 request": "instructions",
        "HTTP/2 request": "instructions",
        "Decrypted download": "instructions per MiB",
        "New connection": "instructions",
        "Idle connection": "bytes"}, once=True, by_default=False),
}
