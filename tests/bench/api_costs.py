#!/usr/bin/python3
"""What reading requests costs: rules on git, GraphQL and MCP, the metering of models, and an
agent's request with every guard on. Sandboxes with and without take turns, on one worker."""

import argparse
import contextlib
import json
import os
import queue
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from inspection import CORES, ON_ITS_CORE, cost, start_origin, start_proxy

from harness import ROOT, namespace, tools, wait_for
from harness.authority import Authority
from harness.client import Client
from harness.http1 import Http1Stream
from harness.proxy import Proxy
from harness.resolver import Resolver
from harness.server import Server

KIB, MIB = 1 << 10, 1 << 20
# For each figure, the most and the least that is wanted.
MOST = {"push: times": 1.1, "push: growth in MiB": 2, "graphql: times": 1.25, "mcp: times": 1.25,
        "event: added µs": 50, "1 MiB: growth in sizes": 2, "32 MiB: growth in sizes": 2,
        "32 MiB: times 1 MiB's cost a byte": 1.5, "agent: times": 2, "agent: of mitmproxy": 0.1,
        "neighbour: p99 ms": 3}
LEAST = {"1 MiB: read at MB per CPU s": 500}
JSON = {"Content-Type": "application/json"}
SCRIPTED = "https://a.test:8443"
MODEL_RULE = ["allow-host", "a.test:*", "--api", "anthropic"], ["limit", "--cost", "1000000"]
START = '{"type":"message_start","message":{"usage":{"input_tokens":9,"output_tokens":1}}}'
DELTA = '{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" word"}}'
END = ['{"type":"message_delta","usage":{"output_tokens":9}}', '{"type":"message_stop"}']
ANSWER_EVENTS = 100
NICE = "chrt", "--idle", 0


def event(data):
    return f"event: {json.loads(data)['type']}\ndata: {data}\n\n".encode()


def model_request(size):
    """A conversation of tool results that hold source code."""
    source = "".join(path.read_text() for path in sorted(ROOT.glob("proxy/core/*.c")))
    messages, length = [], 0
    while length < size - 6 * KIB:
        start = len(messages) * 4 * KIB % (len(source) - 4 * KIB)
        messages.append({"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "t", "content": source[start:start + 4 * KIB]}]})
        length += len(json.dumps(messages[-1])) + 2
    return json.dumps({"model": "claude-haiku-4-5", "max_tokens": 1000, "stream": True,
                       "messages": messages}).encode()


class Bench:
    def __init__(self, proxy, authority, scale):
        self.proxy, self.authority, self.scale = proxy, authority, scale
        self.process = start_proxy(proxy)
        self.plain = self.sandbox("plain", ["allow-host", "a.test:*"])
        self.paused = queue.Queue()

    def sandbox(self, name, *commands):
        client = self.proxy.sandbox(name)
        for command in commands:
            self.proxy.ctl("-s", name, *command, input="sk-ant-api03-" + "0123456789abcdef" * 6)
        return client

    def serve(self, wire):
        """X-Events asks for an answer of that many events, or for one that the caller writes."""
        wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            stream = Http1Stream(wire)
            events = stream.next_request().headers.get("x-events", "0")
            while stream.read_some():
                pass
            stream.send_response(200, {"Content-Type": "text/event-stream"})
            stream.send(event(START))
            if events == "caller":
                self.paused.put((stream, done := queue.Queue()))
                done.get()
            for data in [DELTA] * (int(events) if events.isdigit() else 0) + END:
                stream.send(event(data))
            stream.end()

    def rounds(self, count):
        return range(max(int(count * self.scale), 1))

    def compare(self, connections, work, count):
        """The median CPU seconds of each, and the median of the rounds' ratios. As in the suite,
        they include the supervisor's, which writes the log."""
        supervisor = self.process.parent()
        pairs = [[cost(self.process, lambda: work(one), supervisor) for one in connections]
                 for _ in [0, *self.rounds(count)]][1:]
        return (*map(statistics.median, zip(*pairs)),
                statistics.median(with_ / without for without, with_ in pairs))

    def growth(self, work):
        def size(name):
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            return int(status.split(f"{name}:")[1].split()[0]) * KIB

        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        before = size("VmRSS")
        work()
        return size("VmHWM") - before

    def push(self):
        ruled = self.sandbox("git", ["allow-repo", "a.test:8443/acme/app", "--push", "agent/*"])
        line = f"{'0' * 40} {'1' * 40} refs/heads/agent/x\0 report-status\n"
        pack = [b"x" * MIB] * len(self.rounds(1024))
        body = [f"{len(line) + 4:04x}{line}0000PACK", *pack]

        def send(connection):
            assert connection.post("/acme/app.git/git-receive-pack", body, headers={
                "Content-Type": "application/x-git-receive-pack-request"}).status == 200

        connections = [client.open(SCRIPTED) for client in (self.plain, ruled)]
        return {"push: growth in MiB": self.growth(lambda: send(connections[1])) / MIB,
                "push: times": self.compare(connections, send, 3)[2]}

    def small_requests(self):
        fields = " ".join(f"f{n}: issue(number: {n}) {{ title author {{ login }} }}"
                          for n in range(38))
        bodies = {
            "graphql": ("op=query",
                        {"query": f'query Q {{ repository(name: "app") {{ {fields} }} }}'}),
            "mcp": ("tool=get_*", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {
                "name": "get_file", "arguments": {"path": "a/b.c", "text": fields}}})}
        figures = {}
        for api, (where, body) in bodies.items():
            ruled = self.sandbox(api, ["allow-host", "a.test", "--api", api, "--where", where])
            text = json.dumps(body).ljust(2 * KIB)

            def send(connection):
                for _ in range(20):
                    assert connection.post("/", text, headers=JSON).text == "{}"

            connections = [client.open("https://a.test") for client in (self.plain, ruled)]
            figures[f"{api}: times"] = self.compare(connections, send, 200)[2]
        return figures

    def event_delay(self, metered):
        """From the origin's write to the client's read, in one thread."""
        streams, delta = [], event(DELTA)
        for client in self.plain, metered:
            response = client.stream(f"{SCRIPTED}/v1/messages", "POST",
                                     {**JSON, "X-Events": "caller"},
                                     model_request(0))
            response.read_until(b"\n\n")
            streams.append((response, *self.paused.get()))

        def delay(response, origin, _):
            start = time.perf_counter()
            origin.send(delta)
            assert response.stream.read_some() == delta
            return (time.perf_counter() - start) * 1e6

        pairs = [[delay(*stream) for stream in streams] for _ in self.rounds(5000)]
        for *_, done in streams:
            done.put(None)
        return {"event: added µs": statistics.median(with_ - without for without, with_ in pairs)}

    def large_requests(self, metered):
        figures, added = {}, {}
        for size, count in (1, 40), (32, 5):
            body = model_request(size * MIB)

            def send(connection):
                assert connection.post("/v1/messages", body, headers=JSON).status == 200

            connections = [client.open(SCRIPTED) for client in (self.plain, metered)]
            figures[f"{size} MiB: growth in sizes"] = self.growth(
                lambda: send(connections[1])) / len(body)
            without, with_, _ = self.compare(connections, send, count)
            added[size] = (with_ - without) / len(body), with_ / len(body)
        return {**figures, "1 MiB: read at MB per CPU s": 1 / added[1][0] / 1e6,
                "32 MiB: times 1 MiB's cost a byte": added[32][1] / added[1][1]}

    def mitmproxy(self):
        home = self.proxy.folder / "mitmproxy"
        process = self.proxy.spawn(
            *ON_ITS_CORE, tools.installed("mitmproxy") / "bin/mitmdump", "-q", "-p", "8080",
            "--set", f"confdir={home}", "--set", "stream_large_bodies=1",
            "--set", f"ssl_verify_upstream_trusted_ca={self.authority.path}")
        wait_for(lambda: not socket.socket().connect_ex(("127.0.0.1", 8080)), "mitmproxy")
        return process, Client(lambda: [home / "mitmproxy-ca-cert.pem"], 8080).open(SCRIPTED)

    def agent(self):
        guarded = self.sandbox("agent", *MODEL_RULE, ["scan", "block"],
                               ["secret", "set", "KEY", "--host", "a.test:*"])
        headers = {**JSON, "X-Api-Key": self.proxy.env("agent")["KEY"]}
        body = model_request(200 * KIB)

        def paced(connection):
            """As from a model, which is slower than any proxy: each event travels alone."""
            response = connection.stream("/v1/messages", "POST", {**headers, "X-Events": "caller"},
                                         body)
            response.read_until(b"\n\n")
            origin, done = self.paused.get()
            for _ in range(ANSWER_EVENTS):
                origin.send(delta)
                assert response.stream.read_some() == delta
            done.put(None)
            assert "message_stop" in response.text

        def in_a_burst(connection):
            """A slow proxy finds many events waiting, and so wakes less often."""
            response = connection.post("/v1/messages", body,
                                       headers={**headers, "X-Events": ANSWER_EVENTS})
            assert response.text.count("\n\n") > ANSWER_EVENTS

        connections = [client.open(SCRIPTED) for client in (self.plain, guarded)]
        (peer, through_peer), delta, figures = self.mitmproxy(), event(DELTA), {}
        for name, send in ("agent", paced), ("burst", in_a_burst):
            without, with_, ratio = self.compare(connections, send, 200)
            theirs = statistics.median(cost(peer, lambda: send(through_peer))
                                       for _ in self.rounds(40))
            figures |= {f"{name}: CPU µs with no guard": without * 1e6,
                        f"{name}: CPU µs": with_ * 1e6, f"{name}: times": ratio,
                        f"{name}: of mitmproxy": with_ / theirs}
        return figures

    def neighbour(self):
        """Small requests, while another sandbox on the same worker sends those of 32 MiB. Its
        client and origin yield their core, so that the delay is the proxy's."""
        start_origin(self.proxy, self.authority, "{}", 444, NICE)
        self.sandbox("loud", *MODEL_RULE)
        (self.proxy.folder / "large.json").write_bytes(model_request(32 * MIB))
        urls = ["https://a.test:444/v1/messages"] * len(self.rounds(20))
        curl = self.proxy.spawn(
            *NICE, "curl", "-sSf", "--data-binary", f"@{self.proxy.folder}/large.json",
            "-H", "Content-Type: application/json", *urls, env=self.proxy.env("loud"),
            stdout=subprocess.DEVNULL)
        connection, delays = self.plain.open("https://a.test"), []
        while curl.poll() is None:
            start = time.perf_counter()
            assert connection.get("/").status == 200
            delays.append((time.perf_counter() - start) * 1000)
            time.sleep(0.0005)
        assert curl.returncode == 0
        return {"neighbour: p99 ms": statistics.quantiles(delays, n=100)[-1]}

    def models(self):
        metered = self.sandbox("metered", *MODEL_RULE)
        figures = {**self.event_delay(metered), **self.large_requests(metered)}
        assert self.proxy.ctl_json("-s", "metered", "usage")["tokens"]
        return figures


def measure(options):
    work = namespace.enter()
    authority = Authority(work / "authority")
    os.sched_setaffinity(0, CORES[-1:])
    with contextlib.closing(Resolver()), contextlib.closing(Proxy(work, authority)) as proxy:
        start_origin(proxy, authority, "{}")
        bench = Bench(proxy, authority, options.scale)
        with contextlib.closing(Server(authority, bench.serve, [8443], [8443])):
            return {name: value for part in options.only
                    for name, value in getattr(bench, part)().items()}


def main():
    parts = ["models", "small_requests", "agent", "neighbour", "push"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scale", type=float, default=1, help="of the rounds, and of the push")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    figures = measure(options)
    missed = [name for name, value in figures.items()
              if not LEAST.get(name, value) <= value <= MOST.get(name, value)]
    if options.json:
        print(json.dumps({**figures, "missed": missed}))
    for name, value in {} if options.json else figures.items():
        goal = MOST.get(name) or LEAST.get(name)
        verdict = f"   goal {goal}: {'MISSED' if name in missed else 'met'}" if goal else ""
        print(f"{name:36} {value:9.3f}{verdict}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
