#!/usr/bin/python3
"""Times `egressctl log summary` against jq, and `log --limit 20` on a small and a large log.

Exits with 1 if the summary takes a third of jq's time or 100 MiB, or if the size of the log shows
in the time of --limit. Times are CPU seconds, so that a busy machine changes little.
"""

import argparse
import hashlib
import json
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("EGRESS_BUILD", ROOT / "build"))
HOSTS = 2000
FILE_RECORDS = 200_000


def connections():
    """The members of a connection's four records, for ever. One in ten is refused."""
    for conn in range(1, sys.maxsize):
        verdict = ('"block","reason":"not_allowed"' if conn % 10 == 0
                   else '"allow","rule":"7e1zq0ka"')
        shared = (f'"sandbox":"default","conn":{conn},"client":"127.0.0.1:{30000 + conn % 9999}",'
                  f'"via":"connect","host":"api-{conn % HOSTS}.example.test","port":443,'
                  f'"address":"203.0.113.7","mode":"intercept","verdict":{verdict}')
        totals = f'"bytes_up":{conn % 900},"bytes_down":{conn % 70000},"ms":{conn % 300}'
        request = f'"method":"GET","path":"/v1/items/{conn}","status":200,{totals}'
        yield f'"event":"connect",{shared}'
        yield f'"event":"request",{shared},{request}'
        yield f'"event":"request",{shared},{request}'
        yield f'"event":"close",{shared},{totals}'


def write_log(state, count):
    """Returns its files, rotated as the daemon would."""
    (state / "log").mkdir(parents=True, mode=0o700)
    source, head, files = connections(), "0" * 64, []
    for start in range(0, count, FILE_RECORDS):
        end = min(start + FILE_RECORDS, count)
        files.append(state / "log" / ("audit.jsonl" + (f".{end:012}" if end < count else "")))
        with open(files[-1], "wb") as file:
            for seq in range(start + 1, end + 1):
                time = f"{seq // 60000 % 60:02}:{seq // 1000 % 60:02}.{seq % 1000:03}"
                line = (f'{{"v":1,"seq":{seq},"time":"2024-01-01T00:{time}Z",{next(source)},'
                        f'"prev":"{head}"}}').encode()
                head = hashlib.sha256(line).hexdigest()
                file.write(line + b"\n")
    return files


def measure(*command, runs=1):
    """Returns the least CPU time of some runs, and the output."""
    times = []
    for _ in range(runs):
        before = getrusage(RUSAGE_CHILDREN)
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        after = getrusage(RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times), output


def shows_progress(*command):
    near, far = pty.openpty()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=far) as process:
        os.close(far)
        try:
            return b"%" in os.read(near, 4096)
        except OSError:  # it ended without a word
            return False
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--egressctl", default=BUILD / "egressctl")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        write_log(small, 100)
        files = write_log(large, options.records)

        def log(state, *words, runs=1):
            return measure(options.egressctl, "--state", state, "log", *words, runs=runs)

        summary, output = log(large, "summary", "--json", runs=3)
        # The peak of all children so far; it is never below this script's own size.
        mebibytes = getrusage(RUSAGE_CHILDREN).ru_maxrss / 1024
        assert json.loads(output)["records"] == options.records
        progress = shows_progress(options.egressctl, "--state", large, "log", "summary")
        jq, _ = measure("jq", "empty", *files)
        verify, _ = log(large, "verify")
        tails = [log(state, "--limit", "20", runs=20)[0] * 1000 for state in (small, large)]

    met = summary < jq / 3 and mebibytes < 100 and progress and tails[1] < 1.5 * tails[0]
    if options.json:
        print(json.dumps({"records": options.records, "summary_s": summary, "jq_s": jq,
                          "summary_mib": mebibytes, "verify_s": verify, "tail_ms": tails[1],
                          "met": met}))
        return 0 if met else 1
    print(f"log summary     {summary:.2f} s, at most {mebibytes:.0f} MiB, "
          f"{'with' if progress else 'WITHOUT'} a progress line")
    print(f"jq empty        {jq:.2f} s, {jq / summary:.1f} times as long")
    print(f"log verify      {verify:.2f} s")
    print(f"log --limit 20  {tails[0]:.1f} ms on 100 records, "
          f"{tails[1]:.1f} ms on {options.records:,}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
