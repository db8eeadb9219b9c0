"""Requests and responses, the same for every HTTP version.

Both travel on a stream, of http1 or http2, which has: send_request, send_response, send, end and
abort; next_request, next_response, read_some and trailers.
"""

import json
import random
import time
from urllib.parse import parse_qsl

from .waiting import PATIENCE
from .wire import Aborted


def payload(size):
    """Always the same bytes. Their period is prime, so that a lost or repeated block shows."""
    period = random.Random(0).randbytes(65521)
    return (period * (size // len(period) + 1))[:size]


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


class Headers(list):
    """(name, value) pairs as on the wire. Lookup by name ignores case."""

    def __init__(self, fields=()):
        fields = fields.items() if isinstance(fields, dict) else fields or ()
        super().__init__((name, str(value)) for name, value in fields)

    def all(self, name):
        return [value for key, value in self if key.lower() == name.lower()]

    def get(self, name, default=None):
        return next(iter(self.all(name)), default)

    def __getitem__(self, key):
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self:
            raise KeyError(f"no {key} in {self}")
        return self.get(key)

    def __contains__(self, key):
        return bool(self.all(key)) if isinstance(key, str) else super().__contains__(key)


class Message:
    """A received head, and a body that is read on demand."""

    def __init__(self, stream, version, headers):
        self.stream, self.version, self.headers = stream, version, headers
        self.received = bytearray()  # as much of the body as has been read
        self.complete = False
        self.position = 0

    def read_some(self):
        """The next piece of the body, or b"" at its end. Raises Aborted if it is cut short."""
        data = b"" if self.complete else self.stream.read_some()
        self.received += data
        self.complete = not data
        return data

    def read_until(self, mark):
        while (found := self.received.find(mark, self.position)) < 0:
            assert self.read_some(), f"the body ended before {mark!r}: {self.received[-300:]}"
        start, self.position = self.position, found + len(mark)
        return bytes(self.received[start:self.position])

    @property
    def body(self):
        while self.read_some():
            pass
        return bytes(self.received)

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)

    @property
    def trailers(self):
        while self.read_some():
            pass
        return self.stream.trailers

    def was_aborted(self):
        """Reads to the end, and tells whether that was unclean."""
        deadline = time.monotonic() + PATIENCE
        try:
            while self.read_some():
                assert time.monotonic() < deadline, "the body neither ends nor is aborted"
        except Aborted:
            return True
        return False


class Request(Message):
    def __init__(self, stream, version, headers, method, target, authority):
        super().__init__(stream, version, headers)
        self.method, self.target, self.authority = method, target, authority
        self.path, _, query = target.partition("?")
        self.query = dict(parse_qsl(query))
        self.host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
        self.connection = None  # the server's record of it

    def __repr__(self):
        return f"<{self.method} {self.authority} {self.target} {self.version}>"


class Response(Message):
    def __init__(self, stream, version, headers, status, phrase=""):
        super().__init__(stream, version, headers)
        self.status, self.phrase = status, phrase
        self.interim = []  # the 1xx responses before this one

    @property
    def reason(self):
        """Why the proxy answered in the origin's place, or None if it did not."""
        status = self.headers.get("proxy-status")
        return status and status.partition('details="')[2].partition('"')[0]

    def next_event(self):
        """The data of the next server-sent event."""
        return self.read_until(b"\n\n").decode().removeprefix("data: ").strip()

    def __repr__(self):
        return f"<{self.status} {self.phrase} {self.version} {bytes(self.received[:400])}>"


class Stream:
    def response(self):
        """The head of the final response."""
        interim = []
        while (response := self.next_response()).status < 200 and response.status != 101:
            interim.append(response)
        response.interim = interim
        return response

    def respond(self, body=b"", status=200, headers=()):
        """Sends a whole response."""
        body, headers = as_bytes(body), Headers(headers)
        if status not in (204, 304):
            headers.append(("Content-Length", str(len(body))))
        self.send_response(status, headers)
        self.send(body)
        self.end()

    def has_body(self, status):
        return self.method != "HEAD" and status >= 200 and status not in (204, 304)


class Requester:
    """The client's end of a connection. `scheme` and `authority` are what its requests name."""

    def start(self, method, target, headers=(), authority=None, more=True):
        """Sends a head, and returns the stream: send(), end(), response()."""
        stream = self.new_stream()
        stream.send_request(method, target, authority or self.authority, Headers(headers), more)
        return stream

    def stream(self, target, method="GET", headers=(), body=None, authority=None):
        """Returns once the head of the response is there. A list as `body` goes without length."""
        headers = Headers(headers)
        if isinstance(body, (str, bytes)):
            body = [as_bytes(body)]
            headers.append(("Content-Length", str(len(body[0]))))
        stream = self.start(method, target, headers, authority, more=body is not None)
        if body is not None:
            try:
                for piece in body:
                    stream.send(piece)
                stream.end()
            except ConnectionError:
                pass  # an early answer may be waiting
        return stream.response()

    def request(self, method, target, **options):
        """Returns once the whole response is there."""
        response = self.stream(target, method, **options)
        while response.read_some():
            pass
        return response

    def get(self, target, **options):
        return self.request("GET", target, **options)

    def post(self, target, body=b"", **options):
        return self.request("POST", target, body=body, **options)

    def close(self):
        self.wire.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
