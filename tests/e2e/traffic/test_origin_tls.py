"""Origins whose TLS is unusual: they are served, or the cure is named."""

import shlex
import ssl

from harness import payload
from harness.http1 import read_request

RENEGOTIATING_SERVER = """
const pem = require("fs").readFileSync(process.argv[1]);
const options = {key: pem, cert: pem, maxVersion: "TLSv1.2"};
const server = require("tls").createServer(options, socket => socket.once("data", first => {
    const length = Number(/content-length: (\\d+)/i.exec(first)?.[1] ?? 0);
    let size = first.length - first.indexOf("\\r\\n\\r\\n") - 4, secured = false;
    const answer = () => secured && size == length &&
        socket.end(`HTTP/1.0 200 OK\\r\\n\\r\\n${size}`);
    socket.on("data", data => { size += data.length; answer(); });
    setImmediate(() => socket.renegotiate({requestCert: true, rejectUnauthorized: false},
                                          () => { secured = true; answer(); }));
}));
server.listen(443, () => console.log("ready"));
"""


def test_an_origin_may_renegotiate_for_an_optional_certificate(proxy, authority):
    server = proxy.spawn("node", "-e", RENEGOTIATING_SERVER, authority.issue("a.test"))
    assert server.stdout.readline() == "ready\n"
    proxy.ctl("allow-host", "a.test")
    assert proxy.get("https://a.test/").text == "0"
    assert proxy.post("https://a.test/", payload(8_000_000)).text == "8000000"


def answer_without_rfc_5746(wire):
    """A TLS 1.2 ServerHello with no extensions, at which OpenSSL 3 stops."""
    wire.read_some()
    hello = b"\3\3" + bytes(range(32)) + b"\0\xc0\x2b\0"
    wire.send(b"\x16\3\3\0\x2a\2\0\0\x26" + hello).drain()


def demand_a_certificate(authority, version, alpn):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.issue("a.test"))
    context.load_verify_locations(authority.path)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, version
    context.set_alpn_protocols([alpn])

    def script(wire):
        try:
            read_request(wire.start_tls(context)).stream.respond("welcome")
        except ssl.SSLError:
            wire.drain()  # a reset could overtake the alert
    return script


def test_tls_that_only_the_client_can_speak_comes_with_the_rule_for_it(proxy, serve, authority):
    scripts = [answer_without_rfc_5746,
               demand_a_certificate(authority, ssl.TLSVersion.TLSv1_2, "http/1.1"),
               demand_a_certificate(authority, ssl.TLSVersion.TLSv1_3, "h2"),
               demand_a_certificate(authority, ssl.TLSVersion.TLSv1_3, "http/1.1")]
    for script in scripts:
        host = f"a.test:{serve(script).port}"
        proxy.ctl("allow-host", host)
        response = proxy.get(f"https://{host}/")
        assert response.status == 502 and "bypass-host" in response.json()["error"]
        assert response.json()["fix"] == f"egressctl bypass-host {host}"
    proxy.ctl(*shlex.split(response.json()["fix"])[1:])
    assert proxy.run("curl", "-sS", "--cacert", authority.path, "--cert",
                     authority.issue("me.test"), f"https://{host}/").stdout == "welcome"


def test_a_wildcard_covers_one_label_that_has_an_underscore(proxy, serve, authority):
    def script(wire):
        wire.start_tls(authority.server_context(certified))
        read_request(wire).stream.respond("", headers={"Connection": "close"})

    serve(script, 443)
    proxy.ctl("allow-host", "*.test")
    for name, certified, reason in (("my_bucket.s3.test", "*.s3.test", None),
                                    ("www.my_zone.test", "*.my_zone.test", None),
                                    ("a_b.c.s3.test", "*.s3.test", "origin_certificate"),
                                    ("a_b.s3.test", "a-b.s3.test", "origin_certificate"),
                                    ("a_b.test", "*.test", "origin_certificate")):
        assert proxy.get(f"https://{name}/").reason == reason, name
