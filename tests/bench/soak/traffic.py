"""What sandboxes do. Each function takes a client and a random.Random, and checks its outcome."""

from harness import client_hello, payload
from environment import CLOSED_PORT, ECHO_PORT, NAMES, RESET_PORT

DATA = payload(1_000_000)


def host(dice):
    return f"{dice.choice(['h1', 'h2'])}-{dice.randrange(NAMES)}.a.test"


def way(dice):
    return {"front": dice.choice(["h1", "h2"]), "via": dice.choice(["connect", "socks5"])}


def size(dice):
    """Mostly small."""
    return int(len(DATA) ** dice.random())


def leave(wire, dice):
    dice.choice([wire.close, wire.reset])()


def expect(response, *reasons):
    assert response.reason in reasons, f"{response} is not {' or '.join(reasons)}"


# Traffic that completes

def downloads(client, dice):
    with client.open(f"https://{host(dice)}", **way(dice)) as connection:
        for _ in range(dice.randint(1, 20)):
            length = size(dice) // 4
            response = connection.get(f"/{dice.choice(['bytes', 'chunks'])}/{length}")
            assert response.body == DATA[:length], response


def upload(client, dice):
    body = DATA[:size(dice) // 4]
    response = client.post(f"https://{host(dice)}/echo", dice.choice([body, [body]]), **way(dice))
    assert response.json()["body"] == body.decode("latin-1"), response


def parallel_streams(client, dice):
    with client.open(f"https://{host(dice)}", "h2") as connection:
        lengths = [size(dice) // 8 for _ in range(8)]
        streams = [connection.start("GET", f"/bytes/{length}", more=False) for length in lengths]
        for stream, length in zip(streams, lengths):
            assert stream.response().body == DATA[:length]


def cleartext(client, dice):
    name = host(dice)
    response = client.get(f"http://{name}/", via=dice.choice(["http", "connect", "socks5"]))
    assert response.text == f"hello from {name}\n", response


def websocket(client, dice):
    socket = client.websocket(f"wss://{host(dice)}/ws")
    for _ in range(dice.randint(1, 10)):
        message = DATA[:size(dice) // 16]
        socket.send(message)
        assert socket.receive() == message
    leave(socket.wire, dice)


def bypassed(client, dice):
    length = size(dice)
    assert client.get(f"https://pinned.test/bytes/{length}", **{
        **way(dice), "front": "h1"}).body == DATA[:length]


def tunnel(client, dice):
    message = b"echo " + DATA[:size(dice) // 16]
    with dice.choice([client.tunnel, client.socks])("echo.test", ECHO_PORT) as wire:
        wire.send(message).finish()
        assert wire.read_all() == message


# Refusals

def denied(client, dice):
    url, reason = dice.choice([
        (f"https://evil-{dice.randrange(NAMES)}.test/", "not_allowed"),
        ("http://evil.test/", "not_allowed"),
        ("https://evil.test:8443/", "not_allowed"),
        (f"https://{host(dice)}/admin/users", "blocked"),
        ("https://private.a.test/", "private_address")])
    expect(client.post(url, DATA[:size(dice) // 16]), reason)


def mismatched(client, dice):
    expect(client.get(f"https://{host(dice)}/", authority="evil.test", **way(dice)),
           "host_mismatch")


def malformed(client, dice):
    with client.raw() as wire:
        wire.send(f"GET http://{host(dice)}/ HTTP/1.1\r\nHost : a\r\n\r\n")
        assert wire.drain().startswith(b"HTTP/1.1 400 ")


# The origin fails, at each stage

def origin_unreachable(client, dice):
    url, *reasons = dice.choice([
        ("https://missing.a.test/", "dns_failed"),
        (f"https://a.test:{CLOSED_PORT}/", "connect_failed"),
        (f"https://a.test:{RESET_PORT}/", "connect_failed", "origin_closed"),
        ("https://expired.a.test/", "origin_certificate")])
    expect(client.get(url), *reasons)


def origin_leaves_before_answering(client, dice):
    expect(client.get(f"https://{host(dice)}/dies-at-once", **way(dice)), "origin_closed")


def origin_leaves_midway(client, dice):
    with client.open(f"https://{host(dice)}", **way(dice)) as connection:
        try:
            response = connection.stream("/dies-midway")
        except ConnectionError:  # the abort overtook the head
            return
        assert response.status == 502 or response.was_aborted(), response


# The client leaves, at each stage

def leaves_in_greeting(client, dice):
    greeting = dice.choice([b"CONNECT h1-0.a.test:443 HTTP/1.1\r\nHost: h1-0.a.test\r\n\r\n",
                            b"\x05\x01\x00\x05\x01\x00\x03\x0bh1-0.a.test\x01\xbb"])
    leave(client.raw().send(greeting[:dice.randint(0, len(greeting))]), dice)


def leaves_in_handshake(client, dice):
    name = host(dice)
    hello = client_hello(name)
    sent = dice.choice([hello, hello[:dice.randrange(len(hello))]])
    leave(client.tunnel(name).send(sent), dice)


def leaves_in_head(client, dice):
    wire = client.open(f"https://{host(dice)}").wire
    leave(wire.send("GET / HTTP/1.1\r\nHo"), dice)


def leaves_while_waiting(client, dice):
    """For the dial, or for the answer."""
    connection = client.open(f"https://{dice.choice(['silent.a.test', host(dice)])}", **way(dice))
    connection.start("GET", "/hang", more=False)
    # A plain close would pass for a half-close, whose answer the proxy rightly waits for.
    connection.wire.reset()


def leaves_in_upload(client, dice):
    connection = client.open(f"https://{host(dice)}", **way(dice))
    stream = connection.start("POST", "/mirror")
    stream.send(DATA[:1000])
    assert stream.response().read_some()
    leave(connection.wire, dice)


def leaves_in_download(client, dice):
    name, path = dice.choice([host(dice), "pinned.test"]), dice.choice(["events", "bytes/4000000"])
    options = {} if name == "pinned.test" else way(dice)
    response = client.stream(f"https://{name}/{path}", **options)
    assert response.status == 200 and response.read_some(), response
    leave(response.connection.wire, dice)


def resets_a_stream(client, dice):
    with client.open(f"https://{host(dice)}", "h2") as connection:
        stream = connection.start("GET", "/events", more=False)
        if dice.random() < 0.5:
            assert stream.response().next_event() == "tick"
        stream.abort()
        assert connection.get("/").status == 200


TRAFFIC = [
    downloads, upload, parallel_streams, cleartext, websocket, bypassed, tunnel, denied, mismatched,
    malformed, origin_unreachable, origin_leaves_before_answering, origin_leaves_midway,
    leaves_in_greeting, leaves_in_handshake, leaves_in_head, leaves_while_waiting, leaves_in_upload,
    leaves_in_download, resets_a_stream,
]
