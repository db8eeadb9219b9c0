"""WebSocket (RFC 6455), for both ends: whole binary messages, no extensions."""

import base64
import hashlib
import struct

from .message import as_bytes

HANDSHAKE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
             "Sec-WebSocket-Key": base64.b64encode(b"sixteen bytes ..").decode()}
BINARY, CLOSE, PING, PONG = 2, 8, 9, 10
MASK = b"\x01\x02\x03\x04"


def acceptance(request):
    """The header fields of the 101."""
    key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    return {"Connection": "Upgrade", "Upgrade": "websocket",
            "Sec-WebSocket-Accept": base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()}


def masked(data, mask):
    pad = (mask * (len(data) // 4 + 1))[:len(data)]
    return (int.from_bytes(data, "big") ^ int.from_bytes(pad, "big")).to_bytes(len(data), "big")


def frame(data, opcode=BINARY, mask=b""):
    flag = 0x80 if mask else 0
    if len(data) < 126:
        head = struct.pack("!BB", 0x80 | opcode, flag | len(data))
    elif len(data) < 1 << 16:
        head = struct.pack("!BBH", 0x80 | opcode, flag | 126, len(data))
    else:
        head = struct.pack("!BBQ", 0x80 | opcode, flag | 127, len(data))
    return head + mask + (masked(data, mask) if mask else data)


def read_frame(wire):
    first, second = wire.read(2)
    size = second & 0x7f
    if size >= 126:
        size = int.from_bytes(wire.read(2 if size == 126 else 8), "big")
    mask = wire.read(4) if second & 0x80 else b""
    data = wire.read(size)
    return first & 0x0f, masked(data, mask) if mask else data


def echo(request, reply):
    reply.send_response(101, acceptance(request))
    opcode = None
    while opcode != CLOSE:
        opcode, data = read_frame(reply.wire)
        reply.wire.send(frame(data, PONG if opcode == PING else opcode))
    reply.wire.finish()


class WebSocket:
    """The client's end. `response` is the answer to the handshake, whatever that was."""

    def __init__(self, response):
        self.response, self.wire = response, response.stream.wire

    def send(self, data):
        self.wire.send(frame(as_bytes(data), mask=MASK))

    def receive(self):
        return read_frame(self.wire)[1]
