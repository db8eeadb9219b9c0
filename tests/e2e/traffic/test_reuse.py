"""Origin connections and trusted roots, which serve one request after another."""

import ctypes
from pathlib import Path

import pytest

from harness import RESOLVER
from harness.tools import library


@pytest.mark.egressd("--workers", 1)
def test_a_request_gets_the_connection_of_one_that_ended_in_the_same_read(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    origin.protocols = ["http/1.1"]
    client = proxy.open("https://a.test", "h2")
    first = client.start("POST", "/", {"Content-Length": 2})
    first.send("up")
    assert first.response().text == "hello from a.test\n"
    with client.changed:
        client.state.end_stream(first.number)  # leaves with the next head
        second = client.start("GET", "/", more=False)
    assert second.response().status == 200
    assert len(origin.connections) == 1


def test_a_root_in_the_system_bundle_alone_is_trusted(egress, origin, authority):
    default_file = library("libcrypto").X509_get_default_cert_file
    default_file.restype = ctypes.c_char_p
    bundle = Path("bundle.pem")
    bundle.write_text(egress.ctl("ca", "bundle").stdout)
    in_its_place = ("unshare", "--mount", "sh", "-c", 'mount --bind bundle.pem "$0" && exec "$@"',
                    default_file().decode())
    egress.start("--resolver", RESOLVER, bare=True, wrapper=in_its_place)
    egress.ctl("allow-host", "a.test")
    assert egress.get("https://a.test/").reason == "origin_certificate" and not origin.requests
    bundle.write_text(bundle.read_text() + authority.path.read_text())
    egress.restart()
    assert egress.get("https://a.test/").status == 200
