"""The load generators: our own for HTTP/1.1, and h2load for HTTP/2."""

import json
import re
import subprocess
from dataclasses import dataclass

from harness import run
from testbed import CAPTURED, FILES, ORIGIN, ORIGIN_CA, PROXY_CA, Failure


@dataclass(frozen=True)
class Way:
    """Where a client connects, whether it sends CONNECT, and whom it trusts."""
    port: int
    connect: bool = False
    ca: str = PROXY_CA
    address: str = "127.0.0.1"


DIRECT = Way(443, ca=ORIGIN_CA, address=ORIGIN)
REDIRECTED = Way(443, address=CAPTURED)


class Load:
    """`flags` are those in load/options.c."""

    def __init__(self, way, flags, file="small", host="www.bench.test", wrapper=()):
        length = FILES.get(file, FILES["small"])
        self.process = subprocess.Popen(
            [*wrapper, *f"./load -a {way.address} -p {way.port} -C {way.ca} {'-x' * way.connect} "
             f"-H {host} -u /{file} -l {length} {flags}".split()],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()

    def next_line(self):
        if not (line := self.process.stdout.readline()):
            raise Failure("the load generator ended without a report")
        return json.loads(line)

    def go_on(self):
        self.process.stdin.close()

    def report(self):
        """Fails unless every request succeeded."""
        report = self.next_line()
        if report["errors"] or not report["ok"]:
            raise Failure(f"{report['ok']} requests succeeded and {report['errors']} failed: "
                          f"{report['first_error']}")
        return report


def load(*arguments, **options):
    with Load(*arguments, **options) as generator:
        return generator.report()


def h2load(flags, file, host):
    """It cannot CONNECT, so it goes through the redirect. Returns a report like Load's."""
    output = run("h2load", f"--connect-to={CAPTURED}:443", "--tls13-ciphers=TLS_AES_128_GCM_SHA256",
                 *flags.split(), f"https://{host}/{file}").stdout
    found = re.search(r"protocol: h2\n.* (\d+) succeeded, 0 failed, 0 errored, 0 timeout\n"
                      r"status codes: \d+ 2xx, 0 3xx, 0 4xx, 0 5xx\n.*\((\d+)\) data", output, re.S)
    if not found or not 0 < int(found[1]) * FILES[file] <= int(found[2]):
        raise Failure(f"h2load says: {output[-900:]}")
    return {"ok": int(found[1]), "bytes": int(found[2])}
