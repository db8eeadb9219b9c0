"""`scan log` and `scan block`."""

import base64
import gzip
import shutil
import zlib
from urllib.parse import quote

import brotli
import pytest
import zstandard

from harness import Aborted, payload, run, wait_for

# Made of pieces, so that no scanner of repositories takes them for leaks.
STORED = "stored/value+0123456789"
GITHUB = "ghp" + "_" + "a1B2" * 9
SAMPLES = {
    "private-key": "-----BEGIN OPENSSH " + "PRIVATE KEY-----", "putty-key": "PuTTY-User-Key-File-3",
    "age-key": "AGE-SECRET-" + "KEY-1" + "Q" * 58, "anthropic-key": "sk-ant-api03-" + "a" * 95,
    "openai-key": "sk-proj-" + "a" * 100, "openrouter-key": "sk-or-v1-" + "0" * 64,
    "huggingface-key": "hf_" + "a" * 34, "google-api-key": "AIza" + "a" * 35,
    "google-token": "ya29." + "a" * 100, "aws-access-key": "AKIA" + "B" * 16,
    "digitalocean-key": "dop_v1_" + "0" * 64, "github-token": GITHUB,
    "gitlab-token": "glpat-" + "a" * 20, "npm-token": "npm_" + "a" * 36,
    "pypi-token": "pypi-AgE" + "a" * 60, "slack-token": "xoxb-" + "1" * 12 + "-" + "2" * 12,
    "stripe-key": "sk_live_" + "a" * 24, "sendgrid-key": "SG." + "a" * 22 + "." + "b" * 43,
}


@pytest.fixture
def key(proxy, origin):
    """Blocks leaks, and gives the placeholder of a secret for own.test."""
    proxy.ctl("allow-host", "a.test", "own.test", "api.github.com")
    proxy.ctl("scan", "block")
    return proxy.ctl_json("secret", "set", "KEY", "--host", "own.test", input=STORED)["placeholder"]


def test_a_leak_in_the_head_stops_everything_and_stays_out_of_the_log(proxy, origin, resolver, key):
    encoded = base64.b64encode(f"me:{GITHUB}".encode()).decode()
    for target, headers in [
        (f"/{GITHUB}", {}), (f"/?q={quote(STORED, safe='')}", {}), (f"/%67{GITHUB[1:]}", {}),
        ("/", {"X-Note": STORED.encode().hex()}), ("/", {"Authorization": f"Basic {encoded}"}),
    ]:
        response = proxy.post(f"https://a.test{target}", headers=headers)
        assert (response.status, response.reason) == (403, "leak_detected")
    assert origin.saw_nothing() and resolver.saw_nothing()
    records = proxy.wait_for_records(5, "request", reason="leak_detected")
    assert sum("the pattern github-token in the URL" in record["detail"] for record in records) == 2
    assert GITHUB[4:] not in proxy.log_path.read_text()
    assert proxy.post("https://a.test/", headers={"X-Note": key}).status == 200


def test_a_body_is_stopped_before_the_match(proxy, origin, key, front):
    stream = proxy.open("https://a.test", front).start("POST", "/")
    stream.send("harmless " + GITHUB[:20])
    wait_for(lambda: origin.requests and origin.requests[0].received, "the body to stream")
    stream.send(GITHUB[20:])
    assert stream.response().reason == "leak_detected"
    wait_for(lambda: origin.connections[0].closed or origin.requests[0].version != "HTTP/1.1")
    assert origin.requests[0].received == b"harmless " and not origin.requests[0].complete


def test_a_trailer_is_scanned(proxy, origin, key):
    stream = proxy.open("https://a.test", "h2").start("POST", "/")
    stream.send("harmless")
    stream.end({"X-Note": GITHUB})
    assert stream.response().reason == "leak_detected"
    assert not any(request.complete for request in origin.requests)


def test_every_shipped_format_and_encoding_is_found(proxy, key):
    def finding(body, **headers):
        return proxy.post("https://a.test/", body, headers=headers).json()["error"]

    for name, sample in SAMPLES.items():
        assert f"the pattern {name} in the body" in finding(f'{{"note": "{sample}"}}')
    assert "private-key" in finding(run("openssl", "genpkey", "-algorithm", "ed25519").stdout)
    for lead in (b"", b"a", b"ab"):
        assert "secret KEY" in finding(base64.urlsafe_b64encode(lead + STORED.encode() + b"..."))
    assert "secret KEY" in finding(gzip.compress(payload(100_000) + STORED.encode()))


def test_a_token_in_any_coding_is_stopped_and_the_rest_arrives_as_sent(proxy, origin, key):
    filler = base64.b64encode(payload(300_000)) + b" "
    for coding, encode in [("zstd", zstandard.compress), ("", zstandard.compress),
                           ("br", lambda body: brotli.compress(body, quality=1)),
                           ("deflate", lambda body: zlib.compress(body)[2:-4]),
                           ("gzip", bytes), ("aws-chunked", bytes)]:
        headers = {"Content-Encoding": coding} if coding else {}
        leak = encode(filler + GITHUB.encode())
        assert proxy.post("https://a.test/leak", leak, headers=headers).reason == "leak_detected"
        assert proxy.post("https://a.test/", encode(filler), headers=headers).status == 200
        assert origin.requests[-1].body == encode(filler)
    assert not any(request.complete for request in origin.requests if request.path == "/leak")


def test_a_body_that_grows_past_the_bound_is_refused_or_noted(proxy, origin, key):
    bomb, headers = zstandard.compress(bytes(17 << 20)), {"Content-Encoding": "zstd"}
    response = proxy.post("https://a.test/", bomb, headers=headers)
    assert response.reason == "unreadable_request" and "100 times its size" in response.text
    assert not any(request.complete for request in origin.requests)
    proxy.ctl("scan", "log")
    assert proxy.post("https://a.test/noted", bomb, headers=headers).status == 200
    assert "more than it can decode" in proxy.record("request", path="/noted")["detail"]


def test_what_is_no_leak_arrives_whole(proxy, origin, key):
    large = base64.b64encode(payload(300_000)) + b" ghp_cut"
    for host, body in [("a.test", large), ("a.test", gzip.compress(large)),
                       ("a.test", key.encode()), ("own.test", STORED.encode()),
                       ("api.github.com", GITHUB.encode())]:
        assert proxy.post(f"https://{host}/", body).status == 200
        assert origin.requests[-1].body == body


def test_websocket_messages_are_scanned(proxy, key):
    socket = proxy.websocket("wss://a.test/ws")
    socket.send("ends like ghp_")
    assert socket.receive() == b"ends like ghp_"
    socket.send(f"here: {STORED}")
    with pytest.raises(Aborted):
        socket.receive()
    assert "WebSocket" in proxy.record("request", reason="leak_detected")["detail"]


@pytest.mark.usefixtures("a_test_is_allowed")
def test_log_only_notes_a_leak_and_off_is_the_default(proxy, origin):
    assert proxy.ctl_json("scan") == {"scan": "off"}
    proxy.post("https://a.test/unseen", GITHUB)
    assert "github" not in proxy.record("request", path="/unseen").get("detail", "")
    proxy.ctl("scan", "log")
    assert proxy.post("https://a.test/seen", [GITHUB, " and on"]).status == 200
    assert origin.requests[-1].text == f"{GITHUB} and on"
    assert "github-token" in proxy.record("request", path="/seen", verdict="allow")["detail"]
    assert proxy.post(f"https://a.test/{GITHUB}").status == 200
    proxy.wait_for_records(3, "request")
    assert GITHUB not in proxy.log_path.read_text()


def test_a_child_cannot_relax_the_scan_or_leak_its_parents_secret(proxy, key):
    child = proxy.sandbox("child", "--extends", "default")
    assert "binds it" in proxy.ctl("-s", "child", "scan", "off").stderr
    refusal = child.post("https://a.test/", STORED).json()
    assert "the secret KEY" in refusal["error"] and "fix" not in refusal
    exception = ["scan", "--except", "github-token=a.test"]
    assert "no effect" in proxy.ctl("-s", "child", *exception).stderr
    assert child.post("https://a.test/", GITHUB).json()["fix"] == (
        "egressctl scan --except 'github-token=a.test'")


def test_an_exception_is_for_one_pattern_and_one_host(proxy, key, first_release):
    def passing():
        return [proxy.post(f"https://{host}/", text).status == 200 for host, text in [
            ("a.test", GITHUB), ("own.test", GITHUB), ("a.test", f"{GITHUB} npm_{'a' * 36}"),
            ("a.test", f"{GITHUB} {STORED}")]]

    for bad, cause in [("github=a.test", "not the name"), ("KEY=a.test", "not the name"),
                       ("github-token", "PATTERN=HOST"), ("github-token=a b", "a b")]:
        assert cause in proxy.ctl("scan", "--except", bad, status=1).stderr
    before = proxy.ctl("export").stdout
    for _ in range(2):
        setting = proxy.ctl_json("scan", "--except", "github-token=A.test")
    assert setting == {"scan": "block", "except": ["github-token=a.test"]}
    proxy.ctl("import", "-", input='{"rules": [{"action": "allow", "host": "*.test"}]}')
    assert passing() == [True, False, False, False]
    with first_release():
        assert "scan_except" in proxy.ctl("rules", status=1).stderr
    proxy.ctl("import", "-", input=before)
    assert passing() == [False] * 4
    proxy.ctl("scan", "--except", "github-token=a.test")
    assert proxy.ctl_json("scan", "--no-exceptions") == {"scan": "block"}


def test_users_add_patterns_and_a_bad_one_changes_nothing(proxy, key):
    patterns = proxy.state / "leak-patterns.txt"
    assert proxy.post("https://a.test/", "ACME-1234").status == 200
    patterns.write_text("# Ours\r\nacme  own.test  ACME-[0-9]{4}\r\n", encoding="utf-16")
    proxy.ctl("reload")
    patterns.write_text("# Ours\nacme - ACME-(\n")
    assert "leak-patterns.txt: line 2" in proxy.ctl("reload", status=None).stderr
    assert "pattern acme" in proxy.post("https://a.test/", "ACME-1234").json()["error"]
    assert proxy.post("https://own.test/", "ACME-1234").status == 200


def test_a_daemon_copied_without_its_data_files_still_knows_the_patterns(egress, origin, scratch):
    alone = scratch / "elsewhere" / "bin"
    alone.mkdir(parents=True)
    shutil.copy(shutil.which("egressd"), alone)
    egress.ctl("allow-host", "a.test")
    egress.ctl("scan", "block")
    egress.start(wrapper=("env", f"PATH={alone}"))
    assert egress.get(f"https://a.test/{GITHUB}").reason == "leak_detected"
    assert origin.saw_nothing()
    assert egress.get("https://a.test/").status == 200
