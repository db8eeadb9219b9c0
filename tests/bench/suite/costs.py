"""Workloads that measure time. Each takes a Peer and the seconds for which to load it."""

import contextlib
import signal
import time

from generators import DIRECT, REDIRECTED, Load, h2load, load
from peers import TUNNELLED_HOST
from testbed import FILES, NEW_HOSTS, redirected


def with_cpu(program, work):
    """The report of work(), with the CPU time that the program took meanwhile."""
    before = program.cpu_seconds()
    report = work()
    return {**report, "cpu": program.cpu_seconds() - before}


def per_request(report):
    return report["cpu"] / report["ok"] * 1e6


def per_gib(report):
    return report["cpu"] / report["bytes"] * 2**30


def keep_busy(program, way, seconds, connections=64, **options):
    """Small requests on kept-alive connections, whose handshakes are left out."""
    with Load(way, f"-b -c {connections} -t {seconds}", **options) as generator:
        generator.next_line()
        return with_cpu(program, lambda: generator.go_on() or generator.report())


def measure(peer, *arguments, **options):
    with peer.running() as program:
        return with_cpu(program, lambda: load(*arguments, **options))


def kept_alive(peer, seconds):
    with peer.running() as program:
        return [per_request(keep_busy(program, peer.way, seconds))]


def new_connections(peer, seconds):
    return [per_request(measure(peer, peer.way, f"-1 -c 16 -t {seconds}"))]


def new_hosts(peer, seconds):
    flags = f"-1 -c 16 -n {NEW_HOSTS} -t {seconds}"
    return [per_request(measure(peer, peer.way, flags, host="#.new.bench.test"))]


def download(peer, seconds):
    return [per_gib(measure(peer, peer.way, f"-t {seconds}", "bulk"))]


def tunnel(peer, seconds):
    return [per_gib(measure(peer, peer.tunnel, f"-t {seconds}", "bulk", TUNNELLED_HOST))]


def upload(peer, seconds):
    return [per_gib(measure(peer, peer.way, f"-U {FILES['bulk']} -t {seconds}", "sink"))]


def captured(peer, seconds):
    with redirected(peer.captured_port):
        return [per_request(measure(peer, REDIRECTED, f"-1 -c 16 -t {seconds}"))]


def time_to_start(peer, way, configure=None, **options):
    """Seconds from its start to the end of a first response."""
    with peer.prepared(configure=configure) as start, Load(way, "-w -n 1", **options) as first:
        time.sleep(0.1)  # for the generator to start knocking
        began = start().began
        return first.report()["first_ok_at"] - began


def start_and_latency(peer, seconds):
    start = time_to_start(peer, peer.way)
    with peer.running():
        direct, proxied = (load(way, f"-t {seconds / 3}") for way in (DIRECT, peer.way))
    return [start * 1e3, proxied["p50_us"] - direct["p50_us"]]


def measure_h2(peer, flags, file, host):
    with redirected(peer.captured_port), peer.running() as program:
        h2load("-c 4 -m 16 -n 256", "small", host)  # fills the pool
        return with_cpu(program, lambda: h2load(flags, file, host))


def h2_requests(peer, seconds, host="www.bench.test"):
    # A count, since h2load's own timer abandons requests whose cost has been paid.
    return [per_request(measure_h2(peer, f"-c 4 -m 16 -n {64 + int(15000 * seconds)}", "small",
                                   host))]


def h2_on_both_sides(peer, seconds):
    return h2_requests(peer, seconds, "h2.bench.test")


def h2_download(peer, seconds):
    return [per_gib(measure_h2(peer, f"-n {1 + int(4 * seconds)}", "bulk", "www.bench.test"))]


def two_workers(peer, seconds):
    with peer.running(workers=2) as program:
        return [per_request(keep_busy(program, peer.way, seconds))]


def take_turn(program, generator):
    """The CPU time of a tenth of a second of its requests, and of those then still under way."""
    before = spent = program.cpu_seconds()
    generator.process.send_signal(signal.SIGCONT)
    time.sleep(0.1)
    generator.process.send_signal(signal.SIGSTOP)
    for _ in range(100):
        time.sleep(0.01)
        earlier, spent = spent, program.cpu_seconds()
        if spent - earlier < 1e-4:
            break
    return spent - before


def many_busy(peer, seconds):
    """The two crowds take turns, so that a change in the machine's speed falls on both."""
    with peer.running() as program, contextlib.ExitStack() as stack:
        spent = {stack.enter_context(Load(peer.way, f"-b -c {count} -t {5 * seconds}")): 0
                 for count in (64, 640)}
        for crowd in spent:
            crowd.next_line()
            crowd.process.send_signal(signal.SIGSTOP)
            crowd.go_on()
        while running := [crowd for crowd in spent if crowd.process.poll() is None]:
            for crowd in running:
                spent[crowd] += take_turn(program, crowd)
        few, many = (per_request({**crowd.report(), "cpu": cpu}) for crowd, cpu in spent.items())
    return [few, many, many / few]
