"""The web server behind every name: HTTP/1.1 and HTTP/2, with the same handlers."""

import contextlib
import json
import subprocess
import time

from . import websocket
from .http1 import Http1Stream
from .http2 import Http2Session
from .message import Headers, payload
from .process import run
from .server import Server
from .waiting import in_background


def hello(request, reply):
    request.body
    reply.respond(f"hello from {request.host}\n", headers={"Content-Type": "text/plain"})


def describe(request, reply):
    reply.respond(json.dumps({"method": request.method, "target": request.target,
                              "headers": request.headers, "body": request.body.decode("latin-1")}),
                  headers={"Content-Type": "application/json"})


def mirror(request, reply):
    reply.send_response()
    while data := request.read_some():
        reply.send(data)
    reply.end(request.trailers)


def last_number(request):
    return int(request.path.rsplit("/", 1)[1])


def sized(request, reply):
    reply.respond(payload(last_number(request)))


def unsized(request, reply):
    body = payload(last_number(request))
    reply.send_response()
    for start in range(0, len(body), 50_000):
        reply.send(body[start:start + 50_000])
    reply.end()


def status(request, reply):
    reply.respond(status=last_number(request))


def redirect(request, reply):
    reply.respond(status=302, headers={"Location": request.query["to"]})


def events(request, reply):
    reply.send_response(200, {"Content-Type": "text/event-stream"})
    while True:
        reply.send("data: tick\n\n")
        time.sleep(0.02)


def hang(request, reply):
    """Never answers."""


ROUTES = {"/": hello, "/echo": describe, "/mirror": mirror, "/bytes/": sized, "/chunks/": unsized,
          "/status/": status, "/redirect": redirect, "/events": events, "/hang": hang,
          "/ws": websocket.echo}


def git_backend(folder):
    def handler(request, reply):
        output = subprocess.run(["git", "http-backend"], input=request.body, check=True, env={
            "GIT_PROJECT_ROOT": folder, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method, "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }, stdout=subprocess.PIPE).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        reply.respond(body, int(fields.pop("Status", "200")[:3]), Headers(fields))
    return handler


class Origin(Server):
    """Cleartext on ports 80 and 8080, TLS on 443 and 8443."""

    def __init__(self, authority, folder):
        self.folder = folder
        self.routes = dict(ROUTES)
        self.requests = []  # each is entered as soon as its head is there
        self.h2_settings = {}
        super().__init__(authority, self.converse, (80, 443, 8080, 8443), (443, 8443),
                         ["h2", "http/1.1"])

    def route(self, prefix):
        """Decorates handler(request, reply). The longest prefix of a path wins."""
        def register(handler):
            self.routes[prefix] = handler
            return handler
        return register

    def serve(self, prefix, body, status=200, headers=()):
        """A route with a fixed answer."""
        def handler(request, reply):
            request.body
            reply.respond(body, status, headers)
        self.routes[prefix] = handler

    def git(self, path="/repo.git"):
        """Serves a repository with a README, for fetch and push. Returns its folder."""
        bare = self.folder / path.lstrip("/")
        run("git", "init", "--quiet", "--bare", "--template=", "--initial-branch=main", bare)
        run("git", "-C", bare, "fast-import", "--quiet", input=(
            "commit refs/heads/main\ncommitter Test <test@a.test> 0 +0000\ndata 6\nStart\n"
            "M 644 inline README\ndata 6\nhello\n"))
        self.routes[path] = git_backend(self.folder)
        return bare

    def answer(self, stream, connection):
        request = stream.next_request()
        request.connection = connection
        self.requests.append(request)
        prefix = max(filter(request.path.startswith, list(self.routes)), key=len, default="/")
        self.routes[prefix](request, stream)
        return request

    def answer_h2(self, stream, connection):
        with contextlib.suppress(OSError):
            self.answer(stream, connection)

    def converse(self, wire):
        connection = self.current.connection
        if wire.alpn == "h2":
            Http2Session(wire, lambda stream: in_background(self.answer_h2, stream, connection),
                         self.h2_settings).receive()
            return
        while True:
            request = self.answer(Http1Stream(wire), connection)
            if request.was_aborted():
                return
            if request.headers.get("connection", "").lower() == "close":
                wire.finish()
                return
