"""A byte stream, with any number of TLS layers, that one thread may read while others write."""

import contextlib
import socket
import ssl
import struct
import threading

from .waiting import PATIENCE

CHUNK = 256 * 1024


class Aborted(ConnectionError):
    """The peer ended a stream or a message in a way that does not look complete."""


class TcpLayer:
    def __init__(self, sock):
        self.socket = sock

    def send(self, data):
        self.socket.sendall(data)

    def receive(self):
        return self.socket.recv(CHUNK)

    def finish(self):
        self.socket.shutdown(socket.SHUT_WR)


class TlsLayer:
    def __init__(self, below, context, received, **options):
        self.below = below
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.incoming.write(received)
        self.tls = context.wrap_bio(self.incoming, self.outgoing, **options)
        self.state_lock, self.send_lock = threading.Lock(), threading.Lock()

    def flush(self):
        with self.send_lock:
            with self.state_lock:
                data = self.outgoing.read()
            if data:
                self.below.send(data)

    def fill(self):
        data = self.below.receive()
        if not data:
            raise Aborted("TLS ended without close_notify")
        with self.state_lock:
            self.incoming.write(data)

    def handshake(self):
        while True:
            try:
                return self.tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self.flush()
            self.fill()

    def send(self, data):
        with self.state_lock:
            self.tls.write(data)
        self.flush()

    def receive(self):
        while True:
            try:
                with self.state_lock:
                    return self.tls.read(CHUNK)
            except ssl.SSLWantReadError:
                self.fill()
            except ssl.SSLZeroReturnError:
                return b""

    def finish(self):
        with self.state_lock:
            # unwrap() also reads, and would take data that is still to be read for an error.
            unread = self.incoming.read()
            with contextlib.suppress(ssl.SSLWantReadError):
                self.tls.unwrap()
            self.incoming.write(unread)
        self.flush()
        self.below.finish()


class Wire:
    """Whatever a test leaves open is closed after it."""

    open_wires = set()

    def __init__(self, sock, timeout=PATIENCE):
        sock.settimeout(timeout)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self.layer = TcpLayer(sock)
        self.tls = None  # the ssl.SSLObject of the innermost layer
        self.unread = bytearray()
        self.bytes_received = 0  # after decryption
        Wire.open_wires.add(self)

    @classmethod
    def connect(cls, host, port, source=None):
        return cls(socket.create_connection((host, port), PATIENCE, source and (source, 0)))

    @classmethod
    def close_all(cls):
        for wire in cls.open_wires.copy():
            wire.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def start_tls(self, context, name=None, **options):
        layer = TlsLayer(self.layer, context, self.take(len(self.unread)), server_hostname=name,
                         server_side=context.protocol == ssl.PROTOCOL_TLS_SERVER, **options)
        layer.handshake()
        self.layer, self.tls, self.bytes_received = layer, layer.tls, 0
        return self

    @property
    def alpn(self):
        return self.tls and self.tls.selected_alpn_protocol()

    @property
    def certificate(self):
        """The peer's, in DER."""
        return self.tls.getpeercert(binary_form=True)

    def send(self, data):
        self.layer.send(data.encode("latin-1") if isinstance(data, str) else data)
        return self

    def take(self, count):
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def fill(self):
        try:
            data = self.layer.receive()
        except (ConnectionResetError, ssl.SSLError) as error:
            raise Aborted(str(error)) from error
        self.unread += data
        self.bytes_received += len(data)
        return bool(data)

    def read_some(self, most=CHUNK):
        """b"" at a clean end. A reset, or TLS cut short, raises Aborted."""
        if not self.unread:
            self.fill()
        return self.take(most)

    def read(self, count):
        while len(self.unread) < count:
            if not self.fill():
                raise Aborted(f"closed after {len(self.unread)} of {count} bytes")
        return self.take(count)

    def read_until(self, mark):
        while mark not in self.unread:
            if not self.fill():
                raise Aborted(f"closed before {mark!r}, after {bytes(self.unread[-200:])!r}")
        return self.take(self.unread.index(mark) + len(mark))

    def read_all(self):
        """Up to a clean end."""
        return b"".join(iter(self.read_some, b""))

    def drain(self):
        """Up to the end, clean or not."""
        with contextlib.suppress(Aborted):
            while self.fill():
                pass
        return self.take(len(self.unread))

    def finish(self):
        """Says that no more will be sent, with close_notify if this is TLS. Reading goes on."""
        self.layer.finish()

    def close(self, how=socket.SHUT_RDWR):
        """Without close_notify."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(how)  # wakes a thread that is reading
        self.socket.close()
        Wire.open_wires.discard(self)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close(socket.SHUT_RD)
