"""How clients get in, and how the proxy gets out: CONNECT, TLS, dialling and the pool."""

import ssl

import pytest

from harness import BRIEF, PUBLIC_V4, PUBLIC_V6, SILENT_V6, Aborted, client_hello, wait_for
from harness.client import tls_context
from harness.http1 import Http1Client, read_response

pytestmark = pytest.mark.usefixtures("a_test_is_allowed")

CONNECT = b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n"


class EagerClient:
    """A layer under TLS that sends CONNECT and the hello together, as `split` cuts them."""

    def __init__(self, below, split):
        self.below, self.split, self.answer = below, split, b""

    def send(self, data):
        pieces, self.split = self.split(data), lambda data: [data]
        for piece in pieces:
            self.below.send(piece)

    def receive(self):
        while self.answer is not None and b"\r\n\r\n" not in self.answer:
            data = self.below.receive()
            assert data, "the proxy closed the connection"
            self.answer += data
        rest, self.answer = self.answer and self.answer.partition(b"\r\n\r\n")[2], None
        return rest or self.below.receive()


def in_two_records(hello):
    return [CONNECT, *(hello[:3] + len(part).to_bytes(2, "big") + part
                       for part in (hello[5:50], hello[50:]))]


@pytest.mark.parametrize("split", [
    lambda hello: [CONNECT + hello],
    lambda hello: [bytes([byte]) for byte in CONNECT + hello],
    in_two_records,
], ids=["one write", "a byte at a time", "two records"])
def test_connect_and_hello_may_be_split_in_any_way(proxy, split):
    wire = proxy.raw()
    wire.layer = EagerClient(wire.layer, split)
    assert Http1Client(proxy.secure(wire, "a.test"), "a.test").get("/").status == 200


def test_connect_is_taken_as_real_clients_write_it(proxy):
    for head in ("CONNECT a.test:443 HTTP/1.0\r\n\r\n",
                 "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
                 "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\nConnection: close\r\n\r\n",
                 "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\nContent-Length: 0\r\n\r\n"):
        wire = proxy.raw().send(head)
        assert read_response(wire, "CONNECT").status == 200, head
        client = Http1Client(proxy.secure(wire, "a.test"), "a.test")
        assert [client.get("/").status for _ in range(2)] == [200, 200]


def test_the_client_is_shown_the_sandboxs_ca(proxy, authority):
    assert proxy.get("https://a.test/", trusted=[proxy.ca_path()]).status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        proxy.get("https://a.test/", trusted=[authority.path])
    record = proxy.record(reason="client_rejected_ca", host="a.test")
    assert "egressctl" in record.get("fix", "") + record.get("detail", "")


def test_alpn_and_tls_versions(proxy):
    for offered, chosen in (([], None), (["h2"], "h2"), (["http/1.1"], "http/1.1"),
                            (["h2", "http/1.1"], "h2")):
        assert proxy.secure(proxy.tunnel("a.test"), "a.test", offered).alpn == chosen
    context = tls_context([proxy.ca_path()])
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    wire = proxy.tunnel("a.test").start_tls(context, "a.test")
    assert Http1Client(wire, "a.test").get("/").status == 200


def test_a_malformed_hello_ends_only_its_connection(proxy, origin):
    neighbour = proxy.open("https://a.test")
    hello = client_hello("a.test")
    for broken in (hello[:5] + b"\x02" + hello[6:], hello[:43] + b"\xff" * (len(hello) - 43)):
        proxy.tunnel("a.test").send(broken).drain()
    assert all(record.get("reason") for record in proxy.wait_for_records(2, "close"))
    assert neighbour.get("/").status == 200
    assert len(origin.requests) == 1


def test_cleartext_http_inside_connect_is_served(proxy):
    assert proxy.get("http://a.test/", via="connect").text == "hello from a.test\n"
    assert proxy.record("request", via="connect", port=80)["mode"] == "plain"


def test_an_absolute_https_url_gets_the_same_policy_and_verified_tls(proxy, origin):
    proxy.ctl("allow-host", "misnamed.test")
    assert proxy.get("https://evil.test/", via="http").reason == "not_allowed"
    assert proxy.get("https://misnamed.test/", via="http").reason == "origin_certificate"
    assert proxy.get("https://a.test/", via="http").status == 200
    assert [(request.connection.port, request.connection.sni) for request in origin.requests] == [
        (443, "a.test")]


@pytest.mark.egressd(settings={"timeouts": {"head": BRIEF}})
def test_a_connection_made_ahead_of_need_stays_open(proxy):
    spare = proxy.open("https://a.test")
    proxy.raw().drain()  # lasts as long as the timeout
    assert spare.get("/").status == 200


def test_a_faulty_origin_certificate_gives_502_and_its_cause(proxy, origin):
    proxy.ctl("allow-host", "*.bad.test")
    for fault, cause in (("expired", "expired"), ("self-signed", "signed"), ("misnamed", "match")):
        response = proxy.get(f"https://{fault}.bad.test/")
        assert (response.status, response.reason) == (502, "origin_certificate")
        assert cause in response.json()["error"].replace(f"{fault}.bad.test", "")
    assert not origin.requests
    assert proxy.get("https://good.bad.test/").status == 200


@pytest.mark.egressd("--listen", "127.0.0.1:3128", "--listen", "[::1]:3128")
def test_ipv6_works_on_both_sides(proxy, origin, resolver):
    resolver.set("a.test", PUBLIC_V6)
    proxy.ctl("allow-host", PUBLIC_V6)
    client = proxy.client(3128, host="::1")
    for url in ("https://a.test/", f"https://[{PUBLIC_V6}]/", f"http://[{PUBLIC_V6}]/"):
        assert client.get(url).status == 200, url
    assert {connection.address for connection in origin.connections} == {PUBLIC_V6}
    assert origin.requests[1].authority == f"[{PUBLIC_V6}]"
    assert origin.requests[1].connection.sni is None


@pytest.mark.egressd(settings={"timeouts": {"connect": "10m"}})
def test_a_dead_address_does_not_hold_up_a_live_one(proxy, resolver):
    resolver.set("a.test", SILENT_V6, PUBLIC_V4)
    assert proxy.get("https://a.test/").status == 200
    assert proxy.record("request")["address"] == PUBLIC_V4


def test_failures_to_resolve_and_to_connect_give_502(proxy, resolver):
    resolver.set("gone.test")
    proxy.ctl("allow-host", "gone.test", "a.test:81")
    for url, reason in (("https://gone.test/", "dns_failed"),
                        ("http://a.test:81/", "connect_failed")):
        response = proxy.get(url)
        assert (response.status, response.reason) == (502, reason)
        proxy.record("request", reason=reason)


def test_the_daemon_ignores_its_own_proxy_variables(proxy, serve):
    other = serve(lambda wire: None)
    proxy.restart(env=dict.fromkeys(("http_proxy", "https_proxy", "HTTPS_PROXY", "ALL_PROXY"),
                                    f"http://127.0.0.1:{other.port}"))
    assert proxy.get("https://a.test/").status == proxy.get("http://a.test/").status == 200
    assert other.saw_nothing()


def test_curl_can_negotiate_its_credentials_on_one_connection(proxy):
    sandbox = proxy.sandbox("guarded", "--token")
    proxy.ctl("-s", "guarded", "allow-host", "a.test")

    wire = sandbox.raw().send(CONNECT)
    challenge = read_response(wire, "CONNECT")
    assert challenge.status == 407 and "content-length" in challenge.headers
    assert challenge.headers["proxy-authenticate"].startswith("Basic ")
    wire.send(CONNECT[:-2] + "{}: {}\r\n\r\n".format(*sandbox.proxy_headers()[0]).encode())
    assert read_response(wire, "CONNECT").status == 200

    assert proxy.run("curl", "-sS", "--proxy-anyauth", "https://a.test/", "http://a.test/",
                     sandbox="guarded").stdout == "hello from a.test\n" * 2


@pytest.mark.egressd("--workers", "1")
class TestPool:
    def test_clients_of_a_sandbox_share_connections_and_lookups(self, proxy, origin, resolver,
                                                                front):
        for _ in range(3):
            assert proxy.get("https://a.test/", front=front).status == 200
        assert len(origin.connections) == 1
        assert resolver.queries.count(("a.test", "A")) == 1

    def test_sandboxes_and_hosts_share_none(self, proxy, origin):
        other = proxy.sandbox("other", "--extends", "default")
        proxy.ctl("allow-host", "b.test")
        for client, host in ((proxy, "a.test"), (proxy, "b.test"), (other, "a.test")):
            assert client.get(f"https://{host}/").status == 200
        assert len(origin.connections) == 3

    def test_a_connection_closed_while_idle_is_replaced(self, proxy, origin, front):
        client = proxy.open("https://a.test", front)
        assert client.get("/").status == 200
        proxy.record("request")
        origin.connections[0].wire.close()
        assert client.get("/").status == 200
        assert origin.connections[1].wire.tls.session_reused

    @pytest.mark.parametrize("method, status, copies", [("GET", 200, 2), ("POST", 502, 1)])
    def test_only_an_idempotent_request_is_replayed(self, proxy, origin, method, status, copies):
        @origin.route("/race")
        def race(request, reply):
            if request.connection is origin.connections[0]:
                reply.abort()
            else:
                reply.respond()

        client = proxy.open("http://a.test")
        assert client.get("/").status == 200
        assert client.request(method, "/race").status == status
        assert [request.path for request in origin.requests].count("/race") == copies

    @pytest.mark.parametrize("scheme", ["NTLM", "Negotiate"])
    def test_an_authenticated_connection_stays_with_its_client(self, proxy, origin, scheme):
        with proxy.open("http://a.test") as client:
            for _ in range(2):
                client.get("/", headers={"Authorization": f"{scheme} TlRMTVNTUAAB"})
        proxy.get("http://a.test/")
        first, second, stranger = (request.connection for request in origin.requests)
        assert first is second and stranger is not first

    def test_a_pooled_address_is_judged_again(self, proxy, origin):
        assert proxy.get("https://a.test/").status == 200
        proxy.ctl("block-cidr", "203.0.113.0/24")
        assert proxy.get("https://a.test/").status == 403
        assert len(origin.requests) == 1


@pytest.mark.egressd(settings={"timeouts": {"pool_idle": "100ms", "client_idle": BRIEF}})
def test_idle_connections_are_closed_in_the_end(proxy, origin):
    client = proxy.open("http://a.test")
    assert client.get("/").status == 200
    wait_for(lambda: origin.connections[0].closed, "the origin's connection to close")
    with pytest.raises(Aborted):
        client.wire.read(1)
