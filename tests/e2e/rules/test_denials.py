"""What a refused client is told, and that nothing of its request leaves."""

import shlex
from urllib.parse import unquote

import pytest

from harness import OWN_V4, OWN_V6, PUBLIC_V4, Refused, payload, wait_for
from harness.http1 import Http1Client, read_response

WAYS_IN = [("http", {}), ("http", {"via": "connect"}), ("http", {"via": "socks5"}), ("https", {}),
           ("https", {"front": "h2"}), ("https", {"via": "socks5"}), ("https", {"via": "http"})]


def test_the_denial_has_one_form_on_every_way_in(proxy, origin, resolver):
    message = "Blocked by egress policy: evil.test is not allowed"
    for scheme, way in WAYS_IN:
        response = proxy.get(f"{scheme}://evil.test/", **way)
        assert response.status == 403, way
        assert response.phrase == message or response.version == "HTTP/2"
        assert response.headers["content-type"] == "text/plain; charset=utf-8"
        assert response.headers["proxy-status"] == (
            'egressd; error=http_request_denied; details="not_allowed"')
        assert "\n" not in response.text.strip()
        assert response.json() == {
            "error": message, "reason": "not_allowed", "host": "evil.test", "sandbox": "default",
            "port": 80 if scheme == "http" else 443, "fix": "egressctl allow-host evil.test"}
    assert origin.saw_nothing() and resolver.saw_nothing()
    proxy.record("request", host="evil.test", verdict="block", reason="not_allowed", status=403)

    proxy.ctl("allow-host", "evil.test")
    for scheme, way in WAYS_IN:
        assert proxy.get(f"{scheme}://evil.test/", **way).status == 200, way


def test_the_fix_works_and_allows_no_more(proxy, origin, resolver):
    resolver.set("inner.test", "127.0.0.1")
    proxy.ctl("allow-host", "inner.test", "read.test", "--method", "GET")
    other = proxy.sandbox("other")
    for client, method, url, still_denied in (
            (proxy, "GET", "https://a.test/", "https://b.a.test/"),
            (proxy, "GET", "https://port.test:8443/", "https://port.test/"),
            (proxy, "GET", f"http://{PUBLIC_V4}/", "http://203.0.113.11/"),
            (proxy, "GET", "https://inner.test/", "https://127.0.0.1/"),
            (proxy, "PUT", "https://read.test/", "https://read.test:8443/"),
            (other, "GET", "https://c.test/", "https://a.test/")):
        program, *words = shlex.split(client.request(method, url).json()["fix"])
        assert program == "egressctl"
        proxy.ctl(*words)
        assert client.request(method, url).status == 200, words
        assert client.request(method, still_denied).status == 403, words
    assert proxy.request("DELETE", "https://read.test/").status == 403
    assert proxy.get("https://c.test/").status == 403


def test_the_fix_is_safe_to_paste(proxy, scratch):
    proxy.ctl("allow-host", "a.test", "--path", "/pub/**")
    for path in ("/$(touch${IFS}x)", "/`touch${IFS}x`", "/';touch${IFS}x;'", "/a&touch${IFS}x"):
        fix = proxy.get(f"https://a.test{path}").json().get("fix", "")
        proxy.run("sh", "-c", f"egressctl() {{ :; }}; {fix}\nwait")
        assert not (scratch / "x").exists(), fix


def test_on_other_ports_the_connect_itself_is_refused(proxy, origin, resolver):
    with pytest.raises(Refused) as refusal:
        proxy.tunnel("evil.test", 8443)
    assert (refusal.value.response.status, refusal.value.response.reason) == (403, "not_allowed")
    assert origin.saw_nothing() and resolver.saw_nothing()


def test_deny_at_connect_refuses_it_on_every_port(proxy, origin, resolver, scratch):
    (scratch / "policy.json").write_text(
        '{"version": 1, "deny_at": "connect", "rules": [{"action": "allow", "host": "a.test"}]}')
    proxy.ctl("import", "policy.json")
    with pytest.raises(Refused, match="403 Blocked by egress policy"):
        proxy.tunnel("evil.test", 443)
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert proxy.get("https://a.test/").status == 200


def test_a_denied_host_prefers_the_version_that_has_a_reason_phrase(proxy):
    wire = proxy.secure(proxy.tunnel("evil.test"), "evil.test", ["h2", "http/1.1"])
    assert wire.alpn == "http/1.1"


def test_grpc_gets_permission_denied(proxy):
    response = proxy.post("https://evil.test/pkg.Service/Call", bytes(5), front="h2",
                          headers={"Content-Type": "application/grpc", "TE": "trailers"})
    fields = dict(response.headers + response.trailers)
    assert fields["grpc-status"] == "7"
    assert "evil.test is not allowed" in unquote(fields["grpc-message"])


def test_grpc_gets_its_status_in_the_frame_that_ends_the_stream(proxy):
    with proxy.open("https://evil.test", "h2") as client:
        call = client.start("POST", "/pkg.Service/Call",
                            {"Content-Type": "application/grpc", "Content-Length": 5})
        assert call.next_response().headers["grpc-status"] == "7"
        assert call.ended


def test_a_denied_head_request_gets_no_body(proxy):
    wire = proxy.raw().send("HEAD http://evil.test/ HTTP/1.1\r\nHost: evil.test\r\n"
                            "Connection: close\r\n\r\n")
    assert read_response(wire, "HEAD").status == 403
    assert wire.drain() == b""


def test_a_client_that_sends_30_mb_before_it_reads_gets_the_denial(proxy, origin):
    body = payload(30_000_000)
    upload = proxy.open("https://evil.test").start("POST", "/", {"Content-Length": len(body)})
    upload.send(body)
    assert upload.response().reason == "not_allowed"
    assert origin.saw_nothing()


def test_a_client_that_expects_100_is_denied_before_it_sends(proxy):
    upload = proxy.open("https://evil.test").start(
        "POST", "/", {"Expect": "100-continue", "Content-Length": 1000})
    assert upload.next_response().status == 403


def test_a_block_beats_the_default_policy(proxy, origin, resolver):
    proxy.ctl("proxy", "--policy", "allow", "--block-host", "*.denied.test")
    for scheme, way in WAYS_IN:
        assert proxy.get(f"{scheme}://marker.denied.test/", **way).reason == "blocked", way
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert proxy.get("https://denied.test/").status == 200


def test_names_match_in_any_spelling(proxy, origin):
    proxy.ctl("allow-host", "api.example.test", "WWW.Example.Test.", "bücher.test")
    for host in ("API.Example.Test.", "www.example.test", "xn--bcher-kva.test"):
        assert proxy.get(f"http://{host}/").status == 200, host
        wire = proxy.secure(proxy.tunnel(host), host.rstrip("."))
        assert Http1Client(wire, host).get("/").status == 200, host


def test_a_wildcard_covers_subdomains_alone(proxy, resolver, origin):
    proxy.ctl("allow-host", "*.example.test")
    assert [proxy.get(f"https://{host}/").status for host in (
        "example.test", "a.b.example.test", "badexample.test")] == [403, 200, 403]
    assert resolver.names == {"a.b.example.test"}


def test_no_spelling_of_loopback_gets_past_its_block(proxy, origin, resolver):
    proxy.ctl("policy", "allow")
    for host in ("127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "[64:ff9b::7f00:1]", "[2002:7f00:1::]",
                 "0.0.0.0", "[::]", OWN_V4, f"[{OWN_V6}]"):
        assert proxy.get(f"http://{host}/").reason == "private_address", host
    for host in ("127.1", "2130706433", "0x7f000001", "0177.0.0.1"):
        assert proxy.get(f"http://{host}/").status in (400, 403), host
    assert origin.saw_nothing() and resolver.saw_nothing()
    assert proxy.get(f"http://{PUBLIC_V4}/").status == 200


def test_a_name_that_turns_private_is_refused(proxy, origin, resolver):
    proxy.ctl("allow-host", "a.test")
    resolver.set("a.test", PUBLIC_V4, ttl=0)
    assert proxy.get("http://a.test/").status == 200
    resolver.set("a.test", "127.0.0.1", ttl=0)

    def refusal():
        for connection in origin.connections:
            connection.wire.close()
        response = proxy.get("http://a.test/")
        return response.reason and response.json()

    denial = wait_for(refusal, "the first answer to expire")
    assert denial["reason"] == "private_address"
    assert "127.0.0.1" in denial["error"] and "--private" in denial["fix"]
    assert {connection.address for connection in origin.connections} == {PUBLIC_V4}


def test_of_mixed_addresses_only_the_public_ones_are_dialled(proxy, origin, resolver):
    proxy.ctl("allow-host", "a.test")
    resolver.set("a.test", "::1", "127.0.0.1", PUBLIC_V4)
    assert proxy.get("https://a.test/").status == 200
    assert [connection.address for connection in origin.connections] == [PUBLIC_V4]


@pytest.mark.egressd("--listen", "127.0.0.1:3128", "--listen", "[::1]:3128")
def test_the_proxys_own_port_is_out_of_reach(proxy, origin, resolver):
    resolver.set("self.test", "127.0.0.1")
    proxy.ctl("allow-host", "localhost:*", "self.test:*", "127.0.0.1:*", "--private")
    for host in ("127.0.0.1", "localhost", "self.test", "[::ffff:127.0.0.1]"):
        assert proxy.get(f"http://{host}:3128/").status == 403, host
    assert len({record["conn"] for record in proxy.wait_for_records(4, "close")}) == 4
    assert proxy.get("http://localhost:8080/").status == 200


@pytest.mark.parametrize("front", ["h1", "h2"])
def test_connect_sni_and_host_must_agree(proxy, origin, resolver, front):
    proxy.ctl("allow-host", "ok.test", "other.test")
    for wrong in ({"sni": "other.test"}, {"authority": "other.test"},
                  {"sni": "other.test", "authority": "other.test"}):
        try:
            assert proxy.get("https://ok.test/", front=front, **wrong).reason == "host_mismatch"
        except OSError:
            assert "sni" in wrong  # refusing the handshake is as good
    assert not origin.requests
    proxy.wait_for_records(3, reason="host_mismatch")

    client = proxy.open("https://ok.test", front)
    assert client.get("/first", authority="OK.test:443").status == 200
    assert client.get("/second", authority="other.test").reason == "host_mismatch"
    assert [request.path for request in origin.requests] == ["/first"]
    assert resolver.names == {"ok.test"}


def test_a_url_and_its_host_field_cannot_name_different_hosts(proxy, origin):
    proxy.ctl("allow-host", "ok.test")
    inside = Http1Client(proxy.tunnel("ok.test", 80), "ok.test", prefix="http://other.test")
    assert inside.get("/").reason == "host_mismatch"
    assert proxy.get("http://other.test/", authority="ok.test").status == 403
    assert proxy.get("http://ok.test@other.test/").status in (400, 403)
    proxy.get("http://ok.test/", authority="other.test")  # RFC 9112, 3.2.2 lets the URL win
    assert {request.host for request in origin.requests} <= {"ok.test"}


@pytest.mark.parametrize("front", ["h1", "h2"])
def test_every_reading_of_a_path_must_be_allowed(proxy, origin, front):
    proxy.ctl("proxy", "--allow-host", "a.test", "--path", "/pub/**", "--allow-host", "b.test",
              "--block-host", "b.test", "--path", "/admin/**")
    for path in ("/pub/../x", "/pub/%2e%2e/x", "/pub/..;a/x", "/pub/..%2fx", "/public"):
        assert proxy.get(f"https://a.test{path}", front=front).reason == "not_allowed", path
    for path in ("/admin", "/ADMIN/x", "/%61dmin/x", "//admin", "/x/../admin?y"):
        assert proxy.get(f"https://b.test{path}", front=front).reason == "blocked", path
    assert not origin.requests
    for url in ("https://a.test/pub/x?y=../..", "https://b.test/administer"):
        assert proxy.get(url, front=front).status == 200


@pytest.mark.parametrize("front", ["h1", "h2"])
def test_a_read_only_rule_admits_no_way_to_write(proxy, origin, front):
    proxy.ctl("allow-host", "a.test", "--method", "GET,HEAD")
    for options in ({"body": "data"}, {"body": [b"data"]},
                    {"headers": {"X-HTTP-Method-Override": "DELETE"}}):
        assert proxy.get("https://a.test/", front=front, **options).status == 403, options
    assert not origin.requests
    assert proxy.get("https://a.test/", front=front).status == 200
