"""What curl gets from a careless server directly, it gets through the proxy."""

import random
import re
from pathlib import Path

import pytest

from harness import ROOT, payload, run
from harness.http1 import read_request

STATUS_LINES = ["HTTP/1.0 200 OK", "HTTP/1.1 200", "HTTP/1.1 200 ", "HTTP/1.1  200  OK",
                "HTTP/1.1 200 \xe9\x01", "HTTP/1.2 200 OK", "HTTP/1.1 999 Odd", "HTTP/2 200"]
FIELDS = ["X-A: 1\r\n 2", "X-A:\r\n\t2\r\n \r\n 3", "X-A : 1", "X A: 1", "X-\xe9: 1", "X-A",
          "X-A: \x01\x7f", "X-A: 1\r2", ": 1", "X-A:", "Connection: keep-alive, close",
          "Host: a\r\nHost: b", "Upgrade: h2", "Transfer-Encoding: identity"]
LENGTHS = ["{0}, {0}", "000{0}", "  {0}\t", "{0}\r\nContent-Length: {0}", "\r\n {0}", "+{0}",
           "{0} bytes", "{0}\r\nContent-Length: 0"]
CODINGS = ["Chunked", "chunked\r\nContent-Length: 3", "chunked\r\nContent-Length: 99999",
           "chunked\r\nTransfer-Encoding: chunked", "identity, chunked", "gzip, chunked"]
CHUNK_SIZES = ["{:X}", "000{:x}", "{:x} ", "{:x}\t", "{:x} ;a=b", "{:x};a=\"", "{:x} B", "{:x}h"]
TRAILERS = ["X-Sum: 1", "X-Sum : 1", "X-Sum: 1\r\n 2", "nonsense"]


def sloppy_response(seed):
    """Its body, and its text."""
    dice = random.Random(seed)

    def sometimes(habits, usual):
        return dice.choice(habits) if dice.random() < 0.4 else usual

    body, end = payload(dice.randrange(1, 3000)).decode("latin-1"), sometimes(["\n"], "\r\n")
    lines = [sometimes(STATUS_LINES, "HTTP/1.1 200 OK"), *dice.sample(FIELDS, dice.randrange(3))]
    framing, rest = dice.choice(["length", "length", "chunks", "chunks", "close"]), body
    if framing == "length":
        lines.append("Content-Length: " + sometimes(LENGTHS, "{0}").format(len(body)))
    elif framing == "chunks":
        lines.append("Transfer-Encoding: " + sometimes(CODINGS, "chunked"))
        size, cut = sometimes(CHUNK_SIZES, "{:x}"), dice.randrange(len(body))
        rest = "".join(size.format(len(part)) + end + part + end
                       for part in (body[:cut], body[cut:]) if part)
        trailer = sometimes(TRAILERS, "")
        rest += size.format(0) + end + (trailer and trailer + end) + end
    early = sometimes(["HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"], "")
    return body.encode("latin-1"), early + end.join(lines) + end + end + rest


def fetch_all(scheme, count, folder, env):
    """For each seed, the body, or None if curl failed or got a 502."""
    lines = []
    while len(lines) < count:  # curl stops at a version of HTTP that it does not know
        more = run("curl", "-s", "--create-dirs", "-o", f"{folder}/#1", "-w",
                   "%{exitcode} %{http_code}\n", f"{scheme}://a.test/[{len(lines)}-{count - 1}]",
                   env=env, status=None).stdout.splitlines()
        assert more
        lines += more
    return [None if line not in ("0 200", "0 999") else
            path.read_bytes() if (path := Path(folder, str(seed))).exists() else b""
            for seed, line in enumerate(lines)]


@pytest.mark.parametrize("scheme, port, count", [("http", 80, 400), ("https", 443, 40)])
def test_the_bodies_agree_or_the_refusal_is_in_the_manual(proxy, serve, authority, scheme, port,
                                                          count):
    def server(wire):
        wire.send(sloppy_response(int(read_request(wire).path[1:]))[1]).finish()

    serve(server, port, tls=scheme == "https")
    proxy.ctl("allow-host", "a.test")
    manual = (ROOT / "docs/traffic.md").read_text()
    section = manual.split("## Careless servers")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `(.+?)` \|", section, re.MULTILINE)
    direct = fetch_all(scheme, count, "direct", {"CURL_CA_BUNDLE": str(authority.path)})
    proxied = fetch_all(scheme, count, "proxied", proxy.env())
    records = {record["path"]: record for record in proxy.wait_for_records(count, "request")}
    for seed in range(count):
        body, text = sloppy_response(seed)
        if proxied[seed] is not None:
            assert proxied[seed] == body, text[:200]
            assert direct[seed] in (None, body), text[:200]
        elif direct[seed] is not None:
            assert records[f"/{seed}"].get("detail", "").partition(": ")[2] in listed, text[:200]
    assert len(listed) <= 6 and proxied.count(None) < count / 4 and direct.count(None) < count / 2


@pytest.mark.egressd("--workers", 1)
def test_a_mended_response_is_framed_afresh_and_ends_its_connection(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    client = proxy.open("http://a.test")
    chunked = "Transfer-Encoding: chunked\r\n"
    for text, fields, is_reused in (
            ("Content-Length: 2\r\n\r\nok", [("Content-Length", "2")], True),
            ("X-A: 1\r\n\t 2\r\nContent-Length: 2\r\n\r\nok",
             [("X-A", "1 2"), ("Content-Length", "2")], False),
            ("Content-Length: 2, 2\r\n\r\nok", [("Content-Length", "2")], False),
            (f"Content-Length: 1\r\n{chunked}\r\n2\r\nok\r\n0\r\n\r\n", None, False),
            (f"{chunked}\r\n2\nok\n0\n\n", None, False),
            (f"{chunked}\r\n2 \r\nok\r\n0\r\n\r\n", None, False)):
        origin.routes["/raw"] = lambda request, reply: reply.wire.send("HTTP/1.1 200 OK\r\n" + text)
        response = client.get("/raw")
        assert response.text == "ok", text
        assert response.headers == (fields or [("Transfer-Encoding", "chunked")]), text
        assert client.get("/").status == 200
        assert (origin.requests[-1].connection is origin.requests[-2].connection) == is_reused, text
