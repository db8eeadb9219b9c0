#!/usr/bin/python3
"""What --min-age costs. The goals: installing 300 packages with npm takes at most 1.3 times as long
as without it, and a 60 MiB index is filtered in at most twice its size in memory."""

import argparse
import contextlib
import json
import shutil
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import namespace  # noqa: E402
from harness.authority import Authority  # noqa: E402
from harness.origin import Origin  # noqa: E402
from harness.proxy import Proxy  # noqa: E402
from harness.registries import Npm  # noqa: E402
from harness.resolver import Resolver  # noqa: E402

TIME_GOAL, MEMORY_GOAL = 1.3, 2
PACKAGES, VERSIONS, LARGE = 300, 30, 60 << 20
RULES = {"plain": [], "aged": ["--api", "npm", "--min-age", "7d"]}


def publish(npm, name, versions, padding):
    """The newest version is too new. Only it and the one before are real."""
    npm.publish(name, "1.0.0", 30)
    package = npm.packages[name]
    for number in range(versions):
        package["versions"][f"0.{number}.0"] = {
            **package["versions"]["1.0.0"], "version": f"0.{number}.0",
            "devDependencies": {f"tool-{tool:03}": "^1.2.3" for tool in range(padding // 22)}}
        package["time"][f"0.{number}.0"] = package["time"]["1.0.0"]
    npm.publish(name, "1.1.0", 1)


def install(proxy, project, sandbox, command):
    """Seconds on the clock, from empty caches: the sandbox is new, and so are the proxy's."""
    for folder in "node_modules", "cache":
        shutil.rmtree(project / folder, ignore_errors=True)
    if command == "install":
        (project / "package-lock.json").unlink(missing_ok=True)
    proxy.sandbox(sandbox)
    proxy.ctl("-s", sandbox, "allow-host", "npm.test", *RULES[sandbox.split("-")[0]])
    began = time.monotonic()
    proxy.run("npm", command, "--globalconfig=none", "--registry=https://npm.test", "--no-audit",
              "--no-update-notifier", "--cache=cache", sandbox=sandbox, cwd=project, timeout=300)
    seconds = time.monotonic() - began
    assert len(list(project.glob("node_modules/p*"))) == PACKAGES
    return seconds


def measure_installs(proxy, npm, project, rounds):
    for number in range(PACKAGES):
        publish(npm, f"p{number}", VERSIONS, 1000)
    project.mkdir()
    (project / "package.json").write_text(json.dumps(
        {"dependencies": {f"p{number}": "1" for number in range(PACKAGES)}}))
    results = {}
    for command in "install", "ci":  # which uses the lock file of the last install
        turns = [{kind: install(proxy, project, f"{kind}-{command}{turn}", command)
                  for kind in RULES} for turn in range(rounds)]
        results[command] = {kind: statistics.median(turn[kind] for turn in turns) for kind in RULES}
        results[command]["ratio"] = results[command]["aged"] / results[command]["plain"]
    return results


def measure_memory(proxy, npm):
    publish(npm, "large", LARGE // 4300, 4000)
    size = len(json.dumps(npm.packages["large"]))
    process = proxy.child("proxy")

    def bytes_of(field):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    proxy.ctl("allow-host", "npm.test", *RULES["aged"])
    before, cpu = bytes_of("VmRSS"), sum(process.cpu_times()[:2])
    for coding in "identity", "gzip":
        answer = proxy.get(f"{npm.url}/large", headers={"Accept-Encoding": coding})
        assert len(answer.body) > size - 1000 and b'"latest": "1.0.0"' in answer.body[:100]
    return {"index_mib": size / 2**20, "ratio": (bytes_of("VmHWM") - before) / size,
            "cpu_seconds": (sum(process.cpu_times()[:2]) - cpu) / 2}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of each install; the median counts")
    options = parser.parse_args()
    work = namespace.enter()
    authority = Authority(work / "authority")
    with (contextlib.closing(Resolver()), contextlib.closing(Origin(authority, work)) as origin,
          contextlib.closing(Proxy(work, authority)) as proxy):
        npm = Npm(origin)
        proxy.start()
        memory = measure_memory(proxy, npm)
        installs = measure_installs(proxy, npm, work / "project", options.rounds)
    for command, seconds in installs.items():
        print(f"npm {command}: {seconds['plain']:.2f} s, under --min-age {seconds['aged']:.2f} s; "
              f"ratio {seconds['ratio']:.2f}")
    met = (memory["ratio"] <= MEMORY_GOAL
           and all(seconds["ratio"] <= TIME_GOAL for seconds in installs.values()))
    print(f"an index of {memory['index_mib']:.1f} MiB: {memory['ratio']:.2f} times that in memory, "
          f"{memory['cpu_seconds']:.2f} CPU-seconds; goals {'met' if met else 'MISSED'}")
    return not met


if __name__ == "__main__":
    sys.exit(main())
