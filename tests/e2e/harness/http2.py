"""HTTP/2, for both ends. A stream gets credit only as its body is read, so a test can stall one."""

import collections
import contextlib
import threading

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings

from .message import Headers, Request, Requester, Response, Stream, as_bytes
from .waiting import PATIENCE, in_background
from .wire import Aborted

NO_ERROR, INTERNAL_ERROR = 0, 2


def split_head(fields):
    return dict(fields), Headers(field for field in fields if not field[0].startswith(":"))


class Http2Stream(Stream):
    def __init__(self, session, number=None):
        self.session, self.number = session, number
        self.method, self.bodiless = None, False
        self.heads, self.pieces = collections.deque(), collections.deque()
        self.trailers = Headers()
        self.ended = False
        self.reset_code = None

    def wait(self, condition):
        """With the session's lock held."""
        def broken():
            return self.reset_code is not None or self.session.closed

        if not self.session.changed.wait_for(lambda: condition() or broken(), self.session.timeout):
            raise TimeoutError(f"nothing happens on stream {self.number}")
        if not condition():
            raise Aborted(f"stream {self.number} ended; reset code {self.reset_code}")

    @contextlib.contextmanager
    def unless_answered(self):
        """After a whole response, a server may decline the rest of the request (RFC 9113, 8.1)."""
        try:
            yield
        except Aborted:
            if not (self.ended and self.reset_code == NO_ERROR):
                raise

    def send_head(self, fields, end=False):
        with self.session.sending() as state:
            if self.number is None:
                self.number = state.get_next_available_stream_id()
                self.session.streams[self.number] = self
            fields = [(name.lower().encode("latin-1"), value.encode("latin-1"))
                      for name, value in fields]
            state.send_headers(self.number, fields, end_stream=end)

    def send_request(self, method, target, authority, headers, more):
        self.method = method
        self.send_head([(":method", method), (":scheme", self.session.scheme),
                        (":authority", authority), (":path", target), *headers], not more)

    def send_response(self, status=200, headers=()):
        self.bodiless = not self.has_body(status)
        self.send_head([(":status", str(status)), *Headers(headers)])

    def send(self, data):
        data = memoryview(b"" if self.bodiless else as_bytes(data))
        with self.unless_answered():
            while data:
                with self.session.sending() as state:
                    self.wait(lambda: state.local_flow_control_window(self.number) > 0)
                    size = min(state.local_flow_control_window(self.number),
                               state.max_outbound_frame_size)
                    state.send_data(self.number, bytes(data[:size]))
                data = data[size:]

    def end(self, trailers=()):
        if trailers:
            self.send_head(Headers(trailers), end=True)
        else:
            with self.unless_answered(), self.session.sending() as state:
                state.end_stream(self.number)

    def abort(self, code=INTERNAL_ERROR):
        with self.session.sending() as state:
            state.reset_stream(self.number, code)

    def next_head(self):
        with self.session.changed:
            self.wait(lambda: self.heads)
            return split_head(self.heads.popleft())

    def next_request(self):
        pseudo, headers = self.next_head()
        self.method = pseudo[":method"]
        return Request(self, "HTTP/2", headers, self.method, pseudo[":path"],
                       pseudo.get(":authority") or headers["host"])

    def next_response(self):
        pseudo, headers = self.next_head()
        return Response(self, "HTTP/2", headers, int(pseudo[":status"]))

    def read_some(self):
        with self.session.changed:
            self.wait(lambda: self.pieces or self.ended)
            data = b"".join(self.pieces)
            self.pieces.clear()
            if data and not self.ended:
                with contextlib.suppress(OSError), self.session.sending() as state:
                    state.increment_flow_control_window(len(data), self.number)
            return data

    def note(self, event):
        if isinstance(event, h2.events.DataReceived):
            if event.data:
                self.pieces.append(event.data)
        elif isinstance(event, h2.events.TrailersReceived):
            self.trailers = Headers(event.headers)
        elif isinstance(event, h2.events.StreamEnded):
            self.ended = True
        elif isinstance(event, h2.events.StreamReset):
            self.reset_code = event.error_code
        elif hasattr(event, "headers"):
            self.heads.append(event.headers)


class Http2Session:
    """A server passes `on_stream`. `settings` are named as in h2.settings.SettingCodes."""

    def __init__(self, wire, on_stream=None, settings=None):
        self.wire, self.on_stream = wire, on_stream
        self.timeout = None if on_stream else PATIENCE
        self.changed = threading.Condition()
        self.streams = {}
        self.closed = False
        self.goaway_code = None
        self.state = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=not on_stream, header_encoding="latin-1", validate_outbound_headers=False,
            normalize_outbound_headers=False, normalize_inbound_headers=False))
        self.state.local_settings = h2.settings.Settings(not on_stream, {
            h2.settings.SettingCodes[name]: value for name, value in (settings or {}).items()})
        self.state.decoder.max_header_list_size = 1 << 20
        wire.socket.settimeout(None)
        with self.sending() as state:
            state.initiate_connection()
            state.increment_flow_control_window(1 << 30)

    @contextlib.contextmanager
    def sending(self):
        """Gives the h2 state machine, and then sends what was asked of it."""
        with self.changed:
            try:
                yield self.state
            # Some of python-h2's calls report a stream that the peer has reset as a KeyError.
            except (h2.exceptions.ProtocolError, KeyError) as error:
                raise Aborted(repr(error)) from error
            if data := self.state.data_to_send():
                self.wire.send(data)

    def note(self, event):
        if isinstance(event, h2.events.RequestReceived):
            self.streams[event.stream_id] = Http2Stream(self, event.stream_id)
            self.on_stream(self.streams[event.stream_id])
        if isinstance(event, h2.events.ConnectionTerminated):
            # python-h2 takes any GOAWAY for the end, but open streams may finish (RFC 9113, 6.8).
            self.goaway_code = event.error_code
        elif stream := self.streams.get(getattr(event, "stream_id", None)):
            stream.note(event)

    def receive_frame(self):
        head = self.wire.read(9)
        frame = head + self.wire.read(int.from_bytes(head[:3], "big"))
        with self.changed:
            before = self.state.state_machine.state
            for event in self.state.receive_data(frame):
                self.note(event)
                if isinstance(event, h2.events.ConnectionTerminated):
                    self.state.state_machine.state = before
            self.changed.notify_all()
            with contextlib.suppress(OSError), self.sending():
                pass

    def receive(self):
        """Until the connection ends."""
        try:
            if self.on_stream:
                preface = self.wire.read(24)
                with self.changed:
                    self.state.receive_data(preface)
            while True:
                self.receive_frame()
        except OSError:
            pass
        finally:
            with self.changed:
                self.closed = True
                self.changed.notify_all()


class Http2Client(Http2Session, Requester):
    def __init__(self, wire, authority, scheme="https", settings=None):
        super().__init__(wire, settings=settings)
        self.authority, self.scheme = authority, scheme
        in_background(self.receive)

    def new_stream(self):
        return Http2Stream(self)
