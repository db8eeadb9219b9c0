"""An origin echoes a secret in every way that we know, and the sandbox reads no part of it."""

import base64
import gzip
import html
import json
import random
import re
import threading
import zlib
from urllib.parse import quote, quote_plus

import brotli
import pytest
import zstandard

from harness import PATIENCE, Aborted, payload
from harness.websocket import acceptance, frame

VALUE = "Zq7/Xk+Wv9=Jm4&Yt2_Hb8/Rn5+Gd3Lp6"
RAW = VALUE.encode()

CODINGS = {
    "identity": lambda body: body, "gzip": gzip.compress, "deflate": zlib.compress,
    "Deflate": lambda body: zlib.compress(body)[2:-4], "zstd": zstandard.compress,
    "br": lambda body: brotli.compress(body, quality=1),
    "x-gzip": lambda body: gzip.compress(body[:len(body) // 2]) + gzip.compress(
        body[len(body) // 2:]),
}


def inner_base64(lead, encode=base64.b64encode):
    """The digits that come from the value alone."""
    digits = encode(b"." * lead + RAW)
    return digits[(lead * 8 + 5) // 6:(lead + len(RAW)) * 8 // 6]


SPELLINGS = [RAW, RAW.lower(), RAW.hex().encode(), RAW.hex().upper().encode(),
             VALUE.encode("utf-16-le")[:-1],
             *(inner_base64(lead, encode) for lead in range(3)
               for encode in (base64.b64encode, base64.urlsafe_b64encode)),
             *(text.encode() for text in (
                 quote(VALUE), quote(VALUE, safe=""), quote_plus(VALUE), html.escape(VALUE),
                 "".join(f"%{byte:02x}" for byte in RAW), VALUE.replace("/", "\\/"),
                 VALUE.replace("&", "\\u0026"),
                 VALUE.replace("&", "\\u0026").replace("+", "\\u002B")))]


@pytest.fixture
def key(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    return {"X-Api-Key": proxy.ctl_json(
        "secret", "set", "KEY", "--host", "a.test", input=VALUE)["placeholder"]}


def pieces(dice, data):
    cuts = sorted(dice.sample(range(len(data) + 1), min(len(data), dice.choice([0, 1, 3, 12]))))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)]) if start < end]


def echo_case(dice):
    """A body with a spelling in it, and the same as the sandbox may see it."""
    spelling = dice.choice(SPELLINGS)
    before, after = (b"." * dice.choice([0, 1, 50, 70_000]) for _ in range(2))
    return before + spelling + after, before + b"*" * len(spelling) + after


def serve_ranges(origin, state):
    @origin.route("/file")
    def file(request, reply):
        body = state["body"]
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))
        if not asked:
            return reply.respond(body, headers={"ETag": '"one"'})
        first = int(asked[1]) if asked[1] else max(0, len(body) - int(asked[2]))
        part = body[first:int(asked[2]) + 1 if asked[1] and asked[2] else None]
        reply.respond(part, 206, {
            "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(body)}"})


def test_every_coding_split_and_spelling_is_masked(proxy, origin, key, front):
    dice, case = random.Random(front), {}

    @origin.route("/echoes")
    def echoes(request, reply):
        length = {"Content-Length": len(case["wire"])} if case["has_length"] else {}
        reply.send_response(200, {"Content-Encoding": case["coding"], **length})
        for piece in case["pieces"]:
            reply.send(piece)
        reply.end()

    connection = proxy.open("https://a.test", front)
    for coding in [*CODINGS] * 12:
        body, masked = echo_case(dice)
        wire = CODINGS[coding](body)
        case.update(coding=coding, wire=wire, pieces=pieces(dice, wire),
                    has_length=dice.random() < 0.5)
        response = connection.get("/echoes", headers=key)
        assert response.body == masked, (coding, body.strip(b"."))
        assert response.headers.get("content-encoding", "identity") == "identity"


def test_no_first_byte_passes_while_the_rest_may_follow(proxy, origin, key):
    turn = threading.Semaphore(0)

    @origin.route("/slow")
    def slow(request, reply):
        reply.send_response()
        for split in range(1, 6):
            reply.send(b"|" + RAW[:split])
            assert turn.acquire(timeout=PATIENCE)
            reply.send(RAW[split:])
        reply.end()

    response = proxy.stream("https://a.test/slow", headers=key)
    for _ in range(5):
        response.read_until(b"|")
        turn.release()
    assert response.body == (b"|" + b"*" * len(RAW)) * 5


def test_every_spelling_is_masked_across_websocket_fragments(proxy, origin, key):
    dice = random.Random(1)

    @origin.route("/talk")
    def talk(request, reply):
        reply.send_response(101, acceptance(request))
        for spelling in SPELLINGS:
            parts = pieces(dice, spelling)
            for index, part in enumerate(parts):
                first_byte = (0 if index else 2) | (0x80 if index == len(parts) - 1 else 0)
                reply.wire.send(bytes([first_byte]) + frame(part)[1:])
        reply.wire.send(frame(RAW, 9))
        reply.wire.drain()

    socket = proxy.websocket("wss://a.test/talk", headers=key)
    for spelling in [*SPELLINGS, RAW]:
        assert socket.receive() == b"*" * len(spelling)


@pytest.mark.parametrize("carries_secret", [True, False])
def test_any_range_is_that_of_the_masked_body(proxy, origin, key, front, carries_secret):
    dice, state = random.Random(f"{front}{carries_secret}"), {}
    serve_ranges(origin, state)
    connection = proxy.open("https://a.test", front)
    for _ in range(25):
        state["body"], masked = echo_case(dice)
        first = masked.index(b"*") + dice.randrange(masked.count(b"*"))
        last = first + dice.choice([0, 2, 9, 100_000])
        text, expected = dice.choice([
            (f"{first}-{last}", masked[first:last + 1]), (f"{first}-", masked[first:]),
            (f"-{len(masked) - first}", masked[first:])])
        response = connection.get(
            "/file", headers={"Range": f"bytes={text}", **(key if carries_secret else {})})
        assert (response.status, response.body) == (206, expected), text
        assert response.headers["content-range"] == (
            f"bytes {first}-{first + len(expected) - 1}/{len(masked)}")
    assert ["range" in request.headers for request in origin.requests] == [not carries_secret] * 25


def test_ranges_that_cannot_be_cut_get_the_whole_body_or_a_refusal(proxy, origin, key, scratch):
    state = {"body": payload(1_000_000)}
    serve_ranges(origin, state)
    for headers, status in [({"Range": "bytes=0-2,4-6"}, 200), ({"Range": "bytes=1000000-"}, 416),
                            ({"Range": "bytes=0-2", "If-Range": '"other"'}, 200),
                            ({"Range": "bytes=0-2", "If-Range": '"one"'}, 206)]:
        assert proxy.get("https://a.test/file", headers={**key, **headers}).status == status

    (scratch / "file").write_bytes(state["body"][:400_000])
    proxy.run("curl", "-sSC-", "-o", "file", "-H", f"X-Api-Key: {key['X-Api-Key']}",
              "https://a.test/file")
    assert (scratch / "file").read_bytes() == state["body"]

    origin.serve("/own-way", RAW[3:6], 206, {"Content-Range": f"bytes 3-5/{len(RAW)}"})
    response = proxy.get("https://a.test/own-way", headers={**key, "X-Range": "3-5"})
    assert response.reason == "bad_response" and "masked" in response.text


def test_a_body_that_cannot_be_read_is_refused(proxy, origin, key):
    for coding, body, words in [
        ("compress", RAW, "not one of gzip"),
        ("gzip, br", brotli.compress(gzip.compress(RAW)), "not one of gzip"),
        ("gzip", RAW, "not in the coding"),
        ("zstd", zstandard.compress(bytes(20 << 20) + RAW), "100 times its size"),
    ]:
        path = f"/{len(origin.requests)}"
        origin.serve(path, body, headers={"Content-Encoding": coding})
        response = proxy.stream(f"https://a.test{path}", headers=key)
        assert response.status == 502 or response.was_aborted()
        assert RAW[:4] not in response.received
        assert words in proxy.record("request", path=path, reason="bad_response")["detail"]

    message = gzip.compress(RAW)
    origin.serve("/grpc", b"\1" + len(message).to_bytes(4, "big") + message,
                 headers={"Content-Type": "application/grpc"})
    with pytest.raises(Aborted):
        proxy.get("https://a.test/grpc", headers=key)


def test_a_child_cannot_read_its_parents_secret_back(proxy, origin, key):
    origin.serve("/history", f"key={VALUE}")
    child = proxy.sandbox("child", "--extends", "default")
    assert child.get("https://a.test/history").text == "key=" + "*" * len(VALUE)


def test_a_value_that_a_sandbox_sends_is_in_no_record(proxy, origin):
    value = "Plain0123456789Value"
    proxy.ctl("secret", "set", "KEY", "--host", "own.test", input=value)
    proxy.ctl("proxy", "--allow-host", "a.test", "--path", "/open/**", "--ask-host", "held.test")
    proxy.ctl("alert", "add", "denials", "--count", "1")
    child = proxy.sandbox("child", "--extends", "default")
    for client in (proxy, child):
        for url in (f"http://evil.test/{value}", f"https://a.test/closed/{value}",
                    f"https://a.test/{'x' * 60}{value}", f"https://a.test/open/%50{value[1:]}",
                    f"https://{value}.evil.test/"):
            client.get(url)
        client.request(value, "https://a.test/open/")
    proxy.open("https://held.test").start("GET", f"/{value}", more=False)
    assert proxy.record("approval", kind="pending")["path"] == "/" + "*" * len(value)
    proxy.wait_for_records(2, "request", method="*" * len(value))
    proxy.record("alert", kind="denials")
    shown = json.dumps(proxy.ctl_json("pending"))
    proxy.stop()
    assert not re.search("plain0|89value", proxy.log_path.read_text() + shown, re.IGNORECASE)
