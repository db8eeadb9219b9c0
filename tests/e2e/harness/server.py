"""A TCP server that records its connections and runs a script on each, in a thread."""

import contextlib
import selectors
import socket
import ssl
import threading

from .waiting import in_background
from .wire import Wire


def plain_address(address):
    return address.removeprefix("::ffff:")


class Service:
    """Calls self.take(socket) until it would block, whenever one of its sockets is readable."""

    def __init__(self, sockets):
        self.sockets, self.lock = sockets, threading.Lock()
        for sock in sockets:
            sock.setblocking(False)
        self.stop_signal, self.stopper = socket.socketpair()
        self.thread = in_background(self.watch)

    def watch(self):
        with selectors.DefaultSelector() as selector, self.stop_signal:
            for sock in (*self.sockets, self.stop_signal):
                selector.register(sock, selectors.EVENT_READ)
            while all(key.fileobj is not self.stop_signal for key, _ in selector.select()):
                self.catch_up()

    def catch_up(self):
        """Takes in all that the kernel holds, so that an empty record means that nothing came."""
        with self.lock:
            for sock in self.sockets:
                with contextlib.suppress(BlockingIOError):
                    while True:
                        self.take(sock)

    def close(self):
        self.stopper.close()
        self.thread.join()
        while self.sockets:
            self.sockets.pop().close()


class Connection:
    def __init__(self, sock, peer):
        self.wire = Wire(sock, timeout=None)
        self.address, self.port = plain_address(sock.getsockname()[0]), sock.getsockname()[1]
        self.peer = plain_address(peer[0]), peer[1]
        self.sni = None
        self.closed = False

    def __repr__(self):
        return f"<connection to {self.address} port {self.port}, SNI {self.sni}>"


class Server(Service):
    """Listens on every address of both families. When script(wire) returns, the connection is
    closed, without close_notify unless it called wire.finish()."""

    def __init__(self, authority, script, ports, tls_ports=(), protocols=()):
        self.authority, self.script = authority, script
        self.tls_ports, self.protocols = tls_ports, protocols
        self.accepted = []
        listeners = [socket.create_server(("::", port), family=socket.AF_INET6, backlog=1024,
                                          dualstack_ipv6=True) for port in ports]
        self.port = listeners[0].getsockname()[1]
        self.greeting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.greeting.sni_callback = self.choose_certificate
        self.current = threading.local()
        super().__init__(listeners)

    @property
    def connections(self):
        self.catch_up()
        return list(self.accepted)

    def saw_nothing(self):
        """Not even a TCP connection."""
        return not self.connections

    def take(self, listener):
        connection = Connection(*listener.accept())
        self.accepted.append(connection)
        in_background(self.attend, connection)

    def choose_certificate(self, tls, name, context):
        self.current.connection.sni = name
        tls.context = self.authority.server_context(name or self.current.connection.address,
                                                    self.protocols)

    def start_tls(self, wire):
        """For a script that turns to TLS midway."""
        return wire.start_tls(self.greeting)

    def attend(self, connection):
        self.current.connection = connection
        try:
            with contextlib.suppress(OSError), connection.wire as wire:
                if connection.port in self.tls_ports:
                    self.start_tls(wire)
                self.script(wire)
        finally:
            connection.closed = True


def echo(wire):
    """A script that returns what it gets."""
    while data := wire.read_some():
        wire.send(data)
    wire.finish()
