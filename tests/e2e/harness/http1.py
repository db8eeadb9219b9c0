"""HTTP/1.1, for both ends. It corrects nothing that a test asks it to send."""

import http
import re

from .message import Headers, Request, Requester, Response, Stream, as_bytes
from .wire import Aborted

PHRASES = {status.value: status.phrase for status in http.HTTPStatus}


def format_fields(fields):
    return "".join(f"{name}: {value}\r\n" for name, value in fields) + "\r\n"


class Http1Stream(Stream):
    def __init__(self, wire, method="GET", prefix=""):
        self.wire, self.method, self.prefix = wire, method, prefix
        self.trailers = Headers()
        self.pieces = iter(())
        self.chunked, self.bodiless = False, False

    def send_head(self, line, headers, more):
        self.chunked = more and "content-length" not in headers
        if self.chunked and "transfer-encoding" not in headers:
            headers = headers + [("Transfer-Encoding", "chunked")]
        self.wire.send(f"{line}\r\n{format_fields(headers)}")

    def send_request(self, method, target, authority, headers, more):
        self.method = method
        if "host" not in headers:
            headers.insert(0, ("Host", authority))
        self.send_head(f"{method} {self.prefix}{target} HTTP/1.1", headers, more)

    def send_response(self, status=200, headers=()):
        self.bodiless = not self.has_body(status)
        self.send_head(f"HTTP/1.1 {status} {PHRASES.get(status, 'Other')}", Headers(headers),
                       not self.bodiless)

    def send(self, data):
        data = as_bytes(data)
        if data and not self.bodiless:
            self.wire.send(b"%x\r\n%s\r\n" % (len(data), data) if self.chunked else data)

    def end(self, trailers=()):
        if self.chunked:
            self.wire.send("0\r\n" + format_fields(Headers(trailers)))

    def abort(self):
        self.wire.close()

    def read_line(self):
        return self.wire.read_until(b"\r\n")[:-2].decode("latin-1")

    def read_fields(self):
        fields = (line.split(":", 1) for line in iter(self.read_line, ""))
        return Headers((name, value.strip()) for name, value in fields)

    def read_sized(self, size):
        while size:
            data = self.wire.read_some(size)
            if not data:
                raise Aborted(f"closed {size} bytes early")
            size -= len(data)
            yield data

    def read_chunked(self):
        while size := int(self.read_line().split(";")[0], 16):
            yield from self.read_sized(size)
            assert self.read_line() == "", "a chunk is longer than it says"
        self.trailers = self.read_fields()

    def expect_body(self, headers, otherwise):
        if "transfer-encoding" in headers:
            assert "content-length" not in headers, f"framed in two ways: {headers}"
            self.pieces = self.read_chunked()
        elif "content-length" in headers:
            self.pieces = self.read_sized(int(headers["content-length"]))
        else:
            self.pieces = otherwise

    def next_request(self):
        self.method, target, version = self.read_line().split(" ")
        headers = self.read_fields()
        self.expect_body(headers, iter(()))
        return Request(self, version, headers, self.method, target, headers.get("host", ""))

    def next_response(self):
        line = self.read_line()
        match = re.fullmatch(r"(HTTP/1\.[01]) (\d{3}) (.*)", line)
        assert match, f"not a status line: {line[:200]!r}"
        status, headers = int(match[2]), self.read_fields()
        if self.has_body(status) and not (self.method == "CONNECT" and status == 200):
            self.expect_body(headers, iter(self.wire.read_some, b""))
        return Response(self, match[1], headers, status, match[3])

    def read_some(self):
        try:
            return next(self.pieces, b"")
        except Aborted:
            self.pieces = self.read_aborted()
            raise

    def read_aborted(self):
        raise Aborted("the body was cut short")
        yield


class Http1Client(Requester):
    """`prefix` goes before each target, to make it absolute; `headers` go with each request."""

    def __init__(self, wire, authority="", prefix="", headers=()):
        self.wire, self.authority, self.prefix = wire, authority, prefix
        self.headers = Headers(headers)

    def new_stream(self):
        return Http1Stream(self.wire, prefix=self.prefix)

    def start(self, method, target, headers=(), authority=None, more=True):
        return super().start(method, target, Headers(headers) + self.headers, authority, more)


def read_request(wire):
    """The next request's head, for a scripted server."""
    return Http1Stream(wire).next_request()


def read_response(wire, method="GET"):
    """The whole response to a request that was written by hand."""
    response = Http1Stream(wire, method).response()
    while response.read_some():
        pass
    return response
