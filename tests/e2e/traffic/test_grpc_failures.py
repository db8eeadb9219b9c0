"""What a real gRPC client makes of a call that breaks."""

import sys
import threading

from harness import PATIENCE

CLIENT = """
import sys, grpc
channel = grpc.secure_channel("a.test:443", grpc.ssl_channel_credentials())
for path in sys.argv[1:]:
    call = channel.unary_stream(path)(b"")
    try:
        for message in call:
            print(message.decode(), flush=True)
    except grpc.RpcError:
        pass
    print(call.code().name, flush=True)
"""
CANCEL, ENHANCE_YOUR_CALM = 8, 11


def test_a_lost_origin_is_unavailable_and_a_reset_keeps_its_code(proxy, origin, a_test_is_allowed):
    heard = threading.Semaphore(0)

    @origin.route("/")
    def call(request, reply):
        _, when, how = request.path.split("/")
        request.body
        if when == "late":
            reply.send_response(200, {"Content-Type": "application/grpc"})
            reply.send(b"\0\0\0\0\5first")
            heard.acquire(timeout=PATIENCE)
        if how == "lost":
            request.connection.wire.close()
        else:
            reply.abort(int(how))

    expected = {f"/{when}/{how}": code for when in ("late", "early") for how, code in (
        ("lost", "UNAVAILABLE"), (CANCEL, "CANCELLED"), (ENHANCE_YOUR_CALM, "RESOURCE_EXHAUSTED"))}
    client = proxy.spawn(sys.executable, "-c", CLIENT, *expected, env=proxy.env())
    for path, code in expected.items():
        if "late" in path:
            assert client.stdout.readline() == "first\n"
            heard.release()
        assert client.stdout.readline().strip() == code, path
