"""The workload that counts instructions with callgrind. The machine's speed and load hardly move
its figures, so they can show a change of a percent or two."""

import dataclasses
import json
import re

import memory
from generators import Load, h2load, load
from harness import run
from testbed import FILES, Failure, redirected

REQUESTS, CONNECTIONS = 2000, 40
BULK_MIB = FILES["bulk"] >> 20
PATIENT = "-t 300 -T 300"


def under_callgrind(peer):
    def prepare(folder, workers):
        command = peer.prepare(folder, workers)
        # valgrind's own system calls and files are not among those that confinement allows.
        (folder / "state/egressd.json").write_text(json.dumps({"version": 1, "confine": False}))
        return ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/counts.%p",
                "--trace-children=yes", f"--vgdb-prefix={folder}/vgdb", *command]

    return dataclasses.replace(peer, prepare=prepare)


def count_since_last(program):
    """The instructions of all its processes. Each dump starts their counts afresh."""
    folder, total = program.output.parent, 0
    for process in program.family():
        run("vgdb", f"--vgdb-prefix={folder}/vgdb", f"--pid={process.pid}", "dump")
        dumps = list(folder.glob(f"counts.{process.pid}.*"))
        if not dumps:
            raise Failure(f"callgrind wrote no counts for the process {process.pid}")
        for dump in dumps:
            total += int(re.search(r"^summary: (\d+)", dump.read_text(), re.MULTILINE)[1])
            dump.unlink()
    return total


def each(program, work):
    """Instructions for each request of work()."""
    count_since_last(program)
    requests = work()["ok"]
    return count_since_last(program) / requests


def kept_alive(peer, program):
    with Load(peer.way, f"-b -c 16 -n {REQUESTS} {PATIENT}") as generator:
        generator.next_line()
        return each(program, lambda: generator.go_on() or generator.report())


def http2(peer, program):
    host = "h2.bench.test"
    with redirected(peer.captured_port):
        h2load("-m 16 -n 64", "small", host)  # fills the pool
        return each(program, lambda: h2load(f"-m 16 -n {REQUESTS}", "small", host))


def against_baseline(peer, seconds):
    with under_callgrind(peer).running() as program:
        counts = [
            kept_alive(peer, program), http2(peer, program),
            each(program, lambda: load(peer.way, f"-n 1 {PATIENT}", "bulk")) / BULK_MIB,
            each(program, lambda: load(peer.way, f"-1 -n {CONNECTIONS} {PATIENT}"))]
    return [*counts, memory.idle(peer, seconds)[0] * 1024]
