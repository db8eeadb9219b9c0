"""How webhooks are delivered, and the helper program that delivers them."""

import base64
import shutil
import socket
import ssl
import time
from pathlib import Path

import psutil
import pytest

from harness import PATIENCE, PUBLIC_V4, wait_for
from harness.http1 import read_request


def raise_alert(proxy, *urls):
    for url in urls:
        proxy.ctl("alert", "add", "new-host", "--webhook", url)
    proxy.get("http://evil.test/")


def launcher(proxy):
    [found] = [child for child in proxy.children() if child.name() == "egressd-launch"]
    return found


def test_a_receiver_is_answered_as_its_status_asks(proxy, serve):
    ok = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    answers = {"/early": ["HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok],
               "/timeout": ["HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n", ok],
               "/busy": ["HTTP/1.1 429 Wait\r\nRetry-After: 2\r\nContent-Length: 0\r\n\r\n", ok],
               "/moved": ["HTTP/1.1 307 Moved\r\nLocation: /early\r\nContent-Length: 0\r\n\r\n"]}
    calls = {path: [] for path in answers}

    def receiver(wire):
        request = read_request(wire)
        request.body
        calls[request.path].append(time.monotonic())
        wire.send(answers[request.path].pop(0))

    serve(receiver, 81)
    raise_alert(proxy, *(f"http://hooks.test:81{path}" for path in answers))
    wait_for(lambda: not any(answers.values()), "every answer to be given")
    proxy.record(kind="webhook_failed")
    proxy.stop()
    [failure] = proxy.records(kind="webhook_failed")
    assert "answered 307" in failure["detail"] and len(calls["/early"]) == 1
    assert calls["/busy"][1] - calls["/busy"][0] > 1.9


def test_each_chat_service_gets_its_own_form(proxy, origin):
    """All of these names lead to the test's origin."""
    proxy.ctl("ask-host", "a.test")
    for url in ("discord.com/api/webhooks/1/T", "discord.com/api/webhooks/1/T/slack",
                "chat.googleapis.com/v1/spaces/S/messages?key=K"):
        proxy.ctl("alert", "add", "approval", "--webhook", f"https://{url}")
    proxy.open("https://a.test/").start("GET", "/```<users/all>").end()
    wait_for(lambda: sum(request.complete for request in origin.requests) == 3, "the webhooks")
    bodies = {request.path.rsplit("/", 1)[1]: request.json() for request in origin.requests}
    text = (r"```egressd: sandbox default: GET a.test/\x60\x60\x60\x3cusers/all> waits for "
            r"approval; see \x60egressctl pending\x60```")
    assert bodies["T"] == {"content": text, "allowed_mentions": {"parse": []}, "flags": 4}
    assert bodies["messages"] == {"text": text}
    assert "&lt;users/all&gt;" in bodies["slack"]["text"]


def test_traffic_and_webhooks_trust_the_same_certificates(egress, origin, authority):
    """Here what is trusted is no root, but the origin's own certificate."""
    issued = authority.issue("hooks.test")
    context = authority.contexts["hooks.test", ("h2", "http/1.1")] = ssl.SSLContext(
        ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(issued)
    egress.start("--upstream-ca", issued).ctl("allow-host", "hooks.test", "other.test")
    assert egress.get("https://hooks.test/").status == 200
    assert egress.get("https://other.test/").reason == "origin_certificate"
    raise_alert(egress, "https://hooks.test/T0KEN", "https://other.test/T0KEN")
    assert "other.test: certificate refused" in egress.record(kind="webhook_failed")["detail"]
    wait_for(lambda: len(origin.requests) == 2, "the webhook")
    assert {request.host for request in origin.requests} == {"hooks.test"}


def test_a_name_in_the_subject_alone_is_refused(proxy, origin):
    proxy.ctl("allow-host", "subject-only.test", "misnamed.test", "a.test")
    refusal = proxy.get("https://subject-only.test/")
    assert refusal.reason == "origin_certificate" and "reissue it" in refusal.text
    assert "reissue it" not in proxy.get("https://misnamed.test/").json()["error"]
    raise_alert(proxy, "https://subject-only.test/T0KEN")
    assert "certificate refused" in proxy.record(kind="webhook_failed")["detail"]
    assert not origin.requests
    assert proxy.get("https://a.test/").status == 200


def test_a_parent_is_reached_over_tls_with_its_password_whatever_the_environment(
        egress, serve, resolver):
    seen = []

    def parent(wire):
        seen.append(read_request(wire))
        seen[-1].stream.respond("", 407 if seen[-1].method == "CONNECT" else 200)

    serve(parent, 3129, tls=True)
    egress.start("--upstream-proxy", "https://me:pw@parent.test:3129", env={"no_proxy": "*"})
    raise_alert(egress, "http://hooks.test/T0KEN", "https://hooks.test/T0KEN")
    assert "the parent proxy answered 407" in egress.record(kind="webhook_failed")["detail"]
    wait_for(lambda: len(seen) == 2, "both calls")
    assert {request.target for request in seen} == {"http://hooks.test/T0KEN", "hooks.test:443"}
    assert {request.headers["proxy-authorization"] for request in seen} == {
        "Basic " + base64.b64encode(b"me:pw").decode()}
    assert set(resolver.names) == {"parent.test"}


def test_libcurl_is_loaded_only_by_a_helper_that_has_a_job(egress, serve):
    silent = serve(lambda wire: wire.read_all())
    proxy = egress.start(env={"http_proxy": "http://127.0.0.1:1"})
    assert launcher(proxy).children() == []
    raise_alert(proxy, f"http://{PUBLIC_V4}:{silent.port}/")
    wait_for(lambda: silent.connections, "the webhook")
    [helper] = launcher(proxy).children()
    for process in (helper, psutil.Process(proxy.pid), *proxy.children()):
        assert ("libcurl" in Path(f"/proc/{process.pid}/maps").read_text()) == (process == helper)
    assert "CapPrm:\t0000000000000000" in Path(f"/proc/{helper.pid}/status").read_text()

    helper.kill()
    wait_for(lambda: len(silent.connections) == 2, "the second attempt")
    [helper] = launcher(proxy).children()
    proxy.ctl("alert", "remove", 1)
    helper.wait(5)  # sooner than its own timeout


@pytest.mark.parametrize("lost", ["program", "launcher"])
def test_traffic_goes_on_without_a_helper_and_the_log_says_why(egress, origin, scratch, lost):
    (scratch / "bin").mkdir()
    shutil.copy(shutil.which("egressd"), "bin")
    proxy = egress.start(wrapper=("sh", "-c", 'exec bin/"$@"', "sh") if lost == "program" else ())
    if lost == "launcher":
        proxy.children_may_die = True
        launcher(proxy).kill()
        assert "launcher" in proxy.record(kind="crash")["detail"]
    raise_alert(proxy, "http://hooks.test/T0KEN")
    assert "egressd-helper" in proxy.record(kind="webhook_failed")["detail"]
    proxy.ctl("allow-host", "a.test")
    assert proxy.get("https://a.test/").status == 200


@pytest.mark.egressd("--metrics", "127.0.0.1:9100")
def test_the_metrics_port_bounds_its_clients_and_their_requests(proxy):
    def ask(request):
        with socket.create_connection(("127.0.0.1", 9100), PATIENCE) as client:
            client.sendall(request)
            return client.recv(100)

    idle = [socket.create_connection(("127.0.0.1", 9100), 5) for _ in range(20)]
    assert ask(b"GET /healthz HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert [client.recv(1) for client in idle[:5]] == [b""] * 5
    idle[5].sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    assert b" 200 " in idle[5].recv(100)
    assert b" 400 " in ask(b"GET /" + b"a" * 9000)
    for client in idle:
        client.close()
