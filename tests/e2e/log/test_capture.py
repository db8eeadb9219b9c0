"""Captures: what they hold, where they end, `log show`, `log har` and `log verify`."""

import base64
import gzip
import json
import os
import random
import re
import signal
import stat
from pathlib import Path
from urllib.parse import quote

import brotli
import jsonschema
import pytest
import zstandard

from harness import payload, run, wait_for
from harness.tools import installed
from harness.websocket import CLOSE, MASK, frame

BINARY = random.Random(1).randbytes(700)
TEXT = "naïve text\n" * 20
HAR_SCHEMA = Path("/usr/share/nodejs/har-schema/lib")


def detail(proxy, **fields):
    """Waits for the request's record, and for its capture."""
    seq = proxy.record("request", **fields)["seq"]
    wait_for(lambda: "captured" in proxy.ctl_json("log", "show", seq), "the capture")
    return proxy.ctl_json("log", "show", seq)


def kept(body):
    return base64.b64decode(body["base64"]) if "base64" in body else body["text"].encode()


def files(proxy, sandbox="*"):
    return sorted(proxy.state.glob(f"captures/{sandbox}/" + "?" * 64))


def test_capture_is_off_until_asked_for_and_then_private(a_test_is_allowed, proxy, first_release):
    proxy.ctl("allow-host", "b.test")
    child = proxy.sandbox("child", "--extends", "default")
    proxy.post("https://a.test/before", "x")
    assert proxy.ctl("capture").stdout == "capture off\n"
    for bad in "on --body-bytes 1GB", "on --host a..b", "off --host a.test", "yes":
        proxy.ctl("capture", *bad.split(), status=2)
    proxy.ctl("capture", "on", "--host", "a.test")
    assert "as set for the sandbox default" in proxy.ctl("-s", "child", "capture", "off").stdout
    proxy.post("https://b.test/other", "x")
    child.post("https://a.test/during", "x")
    with first_release():
        assert "capture" in proxy.ctl("check", "a.test", status=None).stderr
    proxy.ctl("capture", "off")
    proxy.post("https://a.test/after", "x")
    records = proxy.wait_for_records(4, "request")
    assert [record["path"] for record in records if "capture" in record] == ["/during"]
    [file] = files(proxy)
    assert file == proxy.state / "captures/child" / detail(proxy, path="/during")["capture"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert "no record 999" in proxy.ctl("log", "show", "999", status=1).stderr


def send_every_kind_of_body(proxy, origin):
    proxy.ctl("capture", "on", "--body-bytes", "1000")
    for coding, body in (("gzip", gzip.compress(TEXT.encode())), ("odd", b"abc"),
                         ("br", brotli.compress(TEXT.encode())),
                         ("zstd", zstandard.compress(TEXT.encode()))):
        origin.serve(f"/{coding}", body, headers={"Content-Encoding": coding})
        assert proxy.post(f"https://a.test/{coding}", body,
                          headers={"Content-Encoding": coding}).body == body
        assert origin.requests[-1].body == body
    origin.serve("/accents", "a" + "é" * 900, headers={"Set-Cookie": "id=7; Secure"})
    proxy.get("http://a.test/accents?q=a%20b&odd=[|]", headers={"Cookie": "x=1; y=2"})
    assert proxy.post("https://a.test/mirror", BINARY, front="h2").body == BINARY
    assert proxy.get("https://a.test/chunks/300000").body == payload(300000)
    events = proxy.stream("https://a.test/events")
    events.next_event()
    events.stream.wire.reset()
    socket = proxy.websocket("https://a.test/ws")
    for data, opcode in (b"hello", 1), (b"hello", 2), (b"x" * 2000, 1), (b"\x03\xe8", CLOSE):
        socket.wire.send(frame(data, opcode, MASK))
        assert socket.receive() == data
    socket.wire.finish()
    return {record["path"]: detail(proxy, seq=record["seq"])["captured"]
            for record in proxy.wait_for_records(9, "request")}


def check_schema(har):
    schemas = {path.name: json.loads(path.read_text()) for path in HAR_SCHEMA.glob("*.json")}
    resolver = jsonschema.RefResolver("", schemas["har.json"], store=schemas)
    jsonschema.Draft6Validator(schemas["har.json"], resolver=resolver,
                               format_checker=jsonschema.FormatChecker()).validate(har)


def read_with_mitmproxy(path):
    """Its HAR reader, without the proxy round it."""
    script = """
import json, sys
from mitmproxy.io import FlowReader
print(json.dumps({flow.request.path.split("?")[0]: [flow.response.status_code,
                  flow.request.get_text(False), flow.response.get_content(False).hex()]
                  for flow in FlowReader(open(sys.argv[1], "rb")).stream()}))"""
    return run(installed("mitmproxy") / "bin/python", "-c", script, path).json()


def test_each_kind_of_body_is_right_or_marked(a_test_is_allowed, proxy, origin, scratch):
    captured = send_every_kind_of_body(proxy, origin)
    for side in "request", "response":
        for path in "/gzip", "/br", "/zstd":
            assert captured[path][side]["body"] == {"size": len(TEXT.encode()), "text": TEXT}
        assert "unreadable" in captured["/odd"][side]["body"]
        assert kept(captured["/mirror"][side]["body"]) == BINARY
    assert captured["/accents"]["response"]["body"] == {
        "size": 1801, "text": "a" + "é" * 499, "truncated": True}
    long = captured["/chunks/300000"]["response"]["body"]
    assert (kept(long), long["size"], long["truncated"]) == (payload(300000)[:1000], 300000, True)
    assert captured["/events"]["response"]["body"]["incomplete"]
    assert [(m["from"], m["opcode"], kept(m), m["size"]) for m in captured["/ws"]["messages"]] == [
        (side, *rest) for rest in ((1, b"hello", 5), (2, b"hello", 5), (1, b"x" * 990, 2000),
                                   (CLOSE, b"", 2)) for side in ("sandbox", "origin")]

    (scratch / "all.har").write_text(proxy.ctl("log", "har").stdout)
    har = json.loads((scratch / "all.har").read_text())
    check_schema(har)
    with pytest.raises(jsonschema.ValidationError):
        check_schema({"log": {**har["log"], "entries": [{**har["log"]["entries"][0], "time": ""}]}})
    entries = {entry["request"]["url"].split("/")[3]: entry for entry in har["log"]["entries"]}
    accents = entries["accents?q=a%20b&odd=%5B%7C%5D"]
    assert accents["request"]["queryString"][0] == {"name": "q", "value": "a b"}
    assert [cookie["name"] for side in ("request", "response")
            for cookie in accents[side]["cookies"]] == ["x", "y", "id"]
    for entry, word in ((accents, "truncated"), (entries["odd"], "unreadable"),
                        (entries["events"], "incomplete")):
        assert entry["response"]["content"]["comment"].startswith(word)
    posted = entries["mirror"]["request"]["postData"]
    assert posted["_encoding"] == "base64" and base64.b64decode(posted["text"]) == BINARY
    assert [message["data"] for message in entries["ws"]["_webSocketMessages"][:3]] == [
        "hello", "hello", "aGVsbG8="]

    flows = read_with_mitmproxy(scratch / "all.har")
    assert set(flows) == set(captured) and flows["/mirror"][2] == BINARY.hex()
    for path in "/gzip", "/br", "/zstd":
        assert flows[path] == [200, TEXT, TEXT.encode().hex()]
    check_schema(proxy.ctl("log", "har", "--host", "none.test").json())


def test_a_client_may_leave_with_the_declared_length(a_test_is_allowed, proxy, origin):
    proxy.ctl("capture", "on")
    for path, body, coding, missing in (("/plain", b"done", "identity", 0),
                                        ("/zipped", gzip.compress(b"done"), "gzip", 0),
                                        ("/short", b"done", "identity", 1)):
        @origin.route(path)
        def never_ends(request, reply):
            reply.send_response(200, {"Content-Length": len(body) + missing,
                                      "Content-Encoding": coding})
            reply.send(body)

        response = proxy.stream(f"https://a.test{path}", front="h2")
        assert response.read_some() == body
        response.connection.close()
        assert detail(proxy, path=path)["captured"]["response"]["body"] == {
            "size": 4, "text": "done", **({"incomplete": True} if missing else {})}


def test_no_capture_holds_a_secret(proxy, origin):
    value = "Zq7/Xk+Wv9=Jm4Yt2Hb8Rn5Gd3Lp6"
    proxy.ctl("allow-host", "a.test", "b.test")
    proxy.ctl("secret", "set", "KEY", "--host", "a.test", input=value)
    proxy.ctl("capture", "on", "--body-bytes", "1000")
    placeholder = proxy.env()["KEY"]
    proxy.get("https://a.test/echo", headers={"Authorization": f"Bearer {placeholder}"})
    assert origin.requests[0].headers["authorization"] == f"Bearer {value}"
    # A sandbox that has come upon the value sends it to a host that is not the secret's.
    every_byte = "".join(f"%{byte:02X}" for byte in value.encode())
    proxy.get(f"https://b.test/url?k={quote(value)}&l={every_byte}", headers={"X-Key": value})
    proxy.post("https://b.test/mirror/cut", "." * 980 + value)
    proxy.post("https://b.test/mirror/binary", b"\0" + value.encode())
    proxy.post("https://b.test/zipped", gzip.compress(value.encode()),
               headers={"Content-Encoding": "gzip"})
    socket = proxy.websocket("https://b.test/ws")
    socket.send(value)
    assert socket.receive() == value.encode()
    socket.wire.reset()
    proxy.ctl("scan", "block")
    assert proxy.post("https://b.test/blocked", value).reason == "leak_detected"

    for record in proxy.wait_for_records(7, "request"):
        capture = detail(proxy, seq=record["seq"])["captured"]
        bodies = [capture[side]["body"] for side in ("request", "response") if side in capture]
        everything = json.dumps(capture).encode() + b"".join(
            map(kept, bodies + capture.get("messages", [])))
        for spelling in value[:12], quote(value)[:12], every_byte[:24]:
            assert spelling.encode() not in everything, record["path"]
        assert b"*" * len(value) in everything or record["path"] == "/mirror/cut"
    assert f"Bearer {placeholder}" in dict(
        detail(proxy, path="/echo")["captured"]["request"]["headers"]).values()


def test_hostile_text_stays_text(a_test_is_allowed, proxy):
    proxy.ctl("capture", "on")
    proxy.post("https://a.test/mirror", "\x1b[2J\rx\nverdict      block\n\u009b\u202e",
               headers={"X-Odd": "\x9b2J"})
    seq = detail(proxy)["seq"]
    shown = proxy.ctl("log", "show", seq).stdout
    assert "  | \\x1b[2J\\x0dx\n  | verdict      block\n" in shown and "X-Odd" in shown
    for text in shown, *(proxy.ctl("log", *words).stdout
                         for words in (["show", seq, "--json"], ["har"])):
        assert text.isascii() and text.replace("\n", "").isprintable()


@pytest.mark.egressd(settings={"log": {"capture_size": "100kB"}})
def test_the_sandbox_with_most_gives_way_and_verify_knows(a_test_is_allowed, proxy):
    proxy.ctl("capture", "on")
    proxy.sandbox("quiet", "--extends", "default").get("https://a.test/quiet")
    quiet = detail(proxy, path="/quiet")
    connection = proxy.open("https://a.test/", "h1")
    for size in [10000] * 20 + [200000]:
        connection.get(f"/bytes/{size}")
    proxy.record("daemon", kind="captures_lost")
    proxy.wait_for_records(22, "request")
    assert 80_000 < sum(file.stat().st_size for file in files(proxy)) <= 100_000
    done = proxy.ctl("log", "verify", "--json")
    assert done.stderr == "" and done.json()["captures"] == {
        "intact": len(files(proxy)), "removed": 22 - len(files(proxy)), "dropped": 0, "missing": 0,
        "unreadable": 0}

    [file] = files(proxy, "quiet")
    file.write_text(file.read_text().replace("/quiet", "/other"))
    problem = proxy.ctl("log", "verify", "--json", status=1).json()
    assert (problem["problem"], problem["seq"]) == ("capture_edited", quiet["seq"])
    assert "edited" in proxy.ctl_json("log", "show", quiet["seq"])["capture_missing"]
    assert "/other" not in proxy.ctl("log", "har", status=1).stdout
    file.unlink()
    assert "not egressd that removed them: 1" in proxy.ctl("log", "verify").stderr

    os.utime(old := files(proxy)[0], (0, 0))
    before = files(proxy)
    proxy.restart()
    assert files(proxy) == [file for file in before if file != old]
    proxy.record("daemon", kind="captures_pruned", detail=old.name[:16])


@pytest.mark.egressd("--workers", "1")
def test_falling_behind_drops_captures_and_no_record(a_test_is_allowed, proxy, origin):
    size = 4_000_000
    proxy.ctl("capture", "on", "--body-bytes", size)
    origin.protocols = ["http/1.1"]  # so that an exchange ends with its last byte
    connection = proxy.open("https://a.test/", "h1")
    connection.get("/")
    proxy.signal(signal.SIGSTOP)
    try:
        for _ in range(10):
            assert len(connection.get(f"/bytes/{size}").body) == size
    finally:
        proxy.signal(signal.SIGCONT)
    named = [record["capture"] for record in proxy.wait_for_records(11, "request")]
    assert named[1] != "dropped" == named[-1]
    wait_for(lambda: len(files(proxy)) == 11 - named.count("dropped"), "the queued captures")
    share = proxy.ctl_json("status")["shares"]["captures"]
    assert share["shortages"] == named.count("dropped") and share["used"] == 0
    assert re.search(r"^  captures +0 B +[\d.]+ MB ", proxy.ctl("status").stdout, re.MULTILINE)
    dropped = proxy.record("request", capture="dropped")["seq"]
    assert "was dropped" in proxy.ctl("log", "show", dropped).stdout
