"""The ways into a proxy port."""

import base64
import contextlib
import ipaddress
import ssl
import struct
from urllib.parse import urlsplit

from .http1 import Http1Client, format_fields, read_response
from .http2 import Http2Client
from .message import Headers
from .websocket import HANDSHAKE, WebSocket
from .wire import Wire

ALPN = {"h1": ["http/1.1"], "h2": ["h2"]}


class Refused(Exception):
    """The CONNECT itself was refused (`response`), or the SOCKS5 request (`code`)."""

    def __init__(self, response=None, code=None):
        super().__init__(response or code)
        self.response, self.code = response, code


def tls_context(trusted, alpn=()):
    """Trusts the certificates in these files and no others."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    for path in trusted:
        context.load_verify_locations(path)
    context.set_alpn_protocols(alpn)
    return context


def client_hello(name):
    """The first flight of a TLS client; with None, without SNI."""
    context, outgoing = tls_context([]), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def socks_address(host):
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bytes([3, len(host)]) + host.encode()
    return bytes([1 if address.version == 4 else 4]) + address.packed


def split_url(url):
    """The URL without its target, and the target as written."""
    parts = urlsplit(url)
    base = f"{parts.scheme}://{parts.netloc}"
    return base, url[len(base):] or "/"


class Client:
    """trusted() lists the CA files. `credentials` is "user:password"; `source` an own address."""

    def __init__(self, trusted, port=3128, host="127.0.0.1", credentials=None, source=None):
        self.trusted, self.port, self.host = trusted, port, host
        self.credentials, self.source = credentials, source

    def proxy_headers(self):
        if not self.credentials:
            return []
        encoded = base64.b64encode(self.credentials.encode()).decode()
        return [("Proxy-Authorization", f"Basic {encoded}")]

    def raw(self):
        """A connection to the proxy port, on which nothing has been said."""
        return Wire.connect(self.host, self.port, self.source)

    def tunnel(self, host, port=443):
        """The connection after CONNECT."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        fields = format_fields([("Host", target), *self.proxy_headers()])
        wire = self.raw().send(f"CONNECT {target} HTTP/1.1\r\n{fields}")
        response = read_response(wire, "CONNECT")
        if response.status != 200:
            raise Refused(response)
        return wire

    def socks(self, host, port=443):
        """The connection after a SOCKS5 CONNECT."""
        method = 2 if self.credentials else 0
        wire = self.raw().send(bytes([5, 1, method]))
        if (chosen := wire.read(2)[1]) != method:
            raise Refused(code=chosen)
        if self.credentials:
            parts = self.credentials.encode().split(b":", 1)
            wire.send(b"\x01" + b"".join(bytes([len(part)]) + part for part in parts))
            if code := wire.read(2)[1]:
                raise Refused(code=code)
        wire.send(b"\x05\x01\x00" + socks_address(host) + struct.pack("!H", port))
        _, code, _, kind = wire.read(4)
        wire.read({1: 4, 4: 16}[kind] + 2)
        if code:
            raise Refused(code=code)
        return wire

    def secure(self, wire, name, alpn=(), trusted=None):
        """Starts TLS, and verifies the peer for `name`."""
        return wire.start_tls(tls_context(trusted or self.trusted(), alpn), name)

    def open(self, url, front="h1", via=None, sni=None, trusted=None, h2_settings=None):
        """A connection for requests to that URL's host. `via` is "connect", "socks5" or "http"
        (absolute URLs), and by default what curl would choose."""
        parts = urlsplit(url)
        tls = parts.scheme in ("https", "wss")
        via = via or ("http" if parts.scheme == "http" else "connect")
        if via == "http":
            return Http1Client(self.raw(), parts.netloc, split_url(url)[0], self.proxy_headers())
        if tls:
            trusted = trusted or self.trusted()  # first, since it may take a run of egressctl
        enter = {"connect": self.tunnel, "socks5": self.socks}[via]
        wire = enter(parts.hostname, parts.port or (443 if tls else 80))
        if tls:
            self.secure(wire, sni or parts.hostname, ALPN[front], trusted)
        if front == "h1":
            return Http1Client(wire, parts.netloc)
        assert not tls or wire.alpn == "h2", "the proxy did not agree to h2"
        return Http2Client(wire, parts.netloc, parts.scheme, h2_settings)

    def stream(self, url, method="GET", headers=(), body=None, authority=None, **options):
        """One request on a new connection. Returns at the head of the response, which is that to
        the CONNECT if it was refused."""
        try:
            connection = self.open(url, **options)
        except Refused as refusal:
            if refusal.response is None:
                raise
            return refusal.response
        response = connection.stream(split_url(url)[1], method, headers, body, authority)
        response.connection = connection
        return response

    def request(self, method, url, **options):
        """Likewise, but reads the whole response and closes the connection."""
        response = self.stream(url, method, **options)
        with getattr(response, "connection", None) or response.stream.wire:
            response.body
        return response

    def get(self, url, **options):
        return self.request("GET", url, **options)

    def post(self, url, body=b"", **options):
        return self.request("POST", url, body=body, **options)

    def websocket(self, url, headers=(), **options):
        return WebSocket(self.stream(url, headers=Headers(HANDSHAKE) + Headers(headers), **options))
