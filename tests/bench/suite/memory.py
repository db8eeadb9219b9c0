"""Workloads that measure memory. Each takes a Peer and the seconds for which to load it."""

import contextlib
import time

from generators import Load
from harness import Client
from harness.http2 import Http2Client
from testbed import PROXY_CA, Failure

STALLED_STREAMS = 50


def hold_idle(peer, count):
    """Returns the KiB that each takes, and the MiB of the whole proxy."""
    with peer.running() as program:
        before = program.memory_kib()
        with Load(peer.way, f"-i -c 16 -n {count} -t 500 -T 500") as generator:
            generator.report()
            time.sleep(0.5)
            after = program.memory_kib()
            generator.go_on()
            if (alive := generator.next_line()["alive"]) != count:
                raise Failure(f"only {alive} of {count} connections were held")
    return [(after - before) / count, after / 1024]


def idle(peer, seconds):
    return hold_idle(peer, 2000)[:1]


def many_idle(peer, seconds):
    return hold_idle(peer, 9000)[1:]


def peak_kib(program, seconds):
    return max(time.sleep(seconds / 10) or program.memory_kib() for _ in range(10))


def slow_reader(peer, seconds):
    with peer.running() as program:
        before = program.memory_kib()
        with Load(peer.way, f"-n 1 -r 1000000 -T {seconds + 0.5}", "huge") as generator:
            peak = peak_kib(program, seconds)
            report = generator.next_line()
    if report["first_error"] != "timed out" or not report["bytes"]:
        raise Failure(f"the download ended after {report['bytes']} bytes: {report['first_error']}")
    return [peak - before]


def open_h2(peer):
    client, host = Client(lambda: [PROXY_CA], peer.way.port), "www.bench.test"
    wire = client.tunnel(host) if peer.way.connect else client.raw()
    return Http2Client(client.secure(wire, host, ["h2"]), host)


def stalled_streams(peer, seconds):
    """The harness gives a stream credit only as its body is read, and these are never read."""
    with peer.running() as program, contextlib.closing(open_h2(peer)) as connection:
        connection.get("/small")
        before = program.memory_kib()
        responses = [connection.stream("/huge") for _ in range(STALLED_STREAMS)]
        peak = peak_kib(program, seconds)
        responses.append(connection.get("/small"))
        if any(each.status != 200 or each.stream.reset_code is not None for each in responses):
            raise Failure("a stream was refused or reset")
    return [(peak - before) / STALLED_STREAMS]
