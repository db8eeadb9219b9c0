"""Alerts, their receivers, and the metrics."""

import base64
import re
import socket
import urllib.error
import urllib.request

import pytest

from harness import PATIENCE, PUBLIC_V4, keep_clear_of_midnight, run, wait_for

HOOK = "https://hooks.test/T0KEN"


def posts(origin):
    return [request for request in origin.requests if "T0KEN" in request.path and request.complete]


def details(proxy, count, kind):
    return [record["detail"] for record in proxy.wait_for_records(count, "alert", kind=kind)]


def test_alerts_are_added_once_listed_without_their_secret_and_removed(egress):
    for _ in range(2):
        egress.ctl("alert", "add", "denials", "--webhook", HOOK, "--syslog")
    egress.ctl("-s", "default", "alert", "add", "volume", "--upload", "5MB")
    assert egress.ctl_json("alert", "ls") == [
        {"id": 1, "on": "denials", "count": 20, "within": "1m", "syslog": True,
         "webhook": "https://hooks.test/..."},
        {"id": 2, "on": "volume", "sandbox": "default", "upload": 5_000_000, "within": "1h"}]
    listing = egress.ctl("alert", "ls").stdout
    assert "20 denials within 1m" in listing
    assert "T0KEN" not in listing + egress.log_path.read_text()
    assert "'7' is the id of no alert" in egress.ctl("alert", "remove", 1, 7, status=1).stderr
    egress.ctl("alert", "remove", 1)
    assert [alert["id"] for alert in egress.ctl_json("alert", "ls")] == [2]


@pytest.mark.parametrize("words, complaint", [
    ("rain", "is no kind of alert"), ("volume", "needs --bytes"), ("denials --count 0", "above 0"),
    ("budget --count 3", "no such setting"), ("denials --within 5", "within"),
    ("budget --webhook hooks.test", "starts with https://"),
    ("budget --webhook http://a.test/\r\nX:1", "percent-encoded"),
])
def test_a_bad_alert_is_explained_and_not_stored(egress, words, complaint):
    assert complaint in egress.ctl("alert", "add", *words.split(" "), status=2).stderr
    assert egress.ctl_json("alert", "ls") == []


def test_a_damaged_file_leaves_the_old_alerts_in_force(proxy):
    proxy.ctl("alert", "add", "new-host")
    for text, complaint in (('{"version": 2}', "version"), ("{,", "line 1, column 2")):
        (proxy.state / "alerts.json").write_text(text)
        assert complaint in proxy.ctl("reload", status=1).stderr
    proxy.get("http://evil.test/")
    assert details(proxy, 1, "new_host") == ["new host evil.test (blocked)"]


def test_a_host_is_new_only_once_even_across_a_restart(proxy, origin):
    proxy.ctl("allow-host", "*.ok.test")
    proxy.get("http://old.ok.test/")
    proxy.ctl("alert", "add", "new-host", "--webhook", "https://me:p%40ss@hooks.test/T0KEN")
    for host in ("old", "new", "new"):
        proxy.get(f"http://{host}.ok.test/")
    [post] = wait_for(lambda: posts(origin), "the webhook")
    assert post.json()["text"] == "egressd: sandbox default: new host new.ok.test (allowed)"
    assert post.json()["unfurl_links"] is False
    assert post.headers["content-type"] == "application/json"
    assert post.headers["authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    proxy.restart()
    for host in ("new", "last"):
        proxy.get(f"http://{host}.ok.test/")
    wait_for(lambda: len(posts(origin)) > 1, "the second message")
    proxy.stop()
    assert [record["host"] for record in proxy.records("alert")] == ["new.ok.test", "last.ok.test"]
    assert len(posts(origin)) == 2


def test_many_alerts_are_merged_into_few_messages(proxy, origin):
    proxy.ctl("alert", "add", "new-host", "--webhook", f"http://{PUBLIC_V4}/T0KEN")
    for number in range(150):
        proxy.get(f"http://n{number}.test/")
    wait_for(lambda: any(re.search(r"\nand \d+ more$", post.json()["text"])
                         for post in posts(origin)), "a merged message")
    proxy.stop()
    assert sum(record.get("count", 1) for record in proxy.records("alert")) == 150
    assert len(posts(origin)) <= 7


@pytest.mark.egressd("--workers", "1")  # the records of two may overtake each other
def test_a_burst_counts_each_denial_once_and_only_in_the_sandboxes_watched(proxy):
    proxy.ctl("sandbox", "create", "team")
    member = proxy.sandbox("member", "--extends", "team")
    proxy.ctl("-s", "team", "alert", "add", "denials", "--count", 3, "--within", "1h")
    for client in (proxy, member):
        for number in range(5):
            client.get(f"https://n{number}.test/")
    proxy.stop()
    assert [(r["sandbox"], r["detail"]) for r in proxy.records("alert")] == [
        ("member", "3 denials within 1h; the last: n2.test (not_allowed)")]


def test_volume_is_noticed_while_the_upload_goes_on(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    proxy.post("https://a.test/", bytes(200_000)).body
    proxy.ctl("alert", "add", "volume", "--upload", "50kB")
    upload = proxy.open("https://a.test/").start("POST", "/")
    upload.send(bytes(60_000))
    [detail] = details(proxy, 1, "volume")
    assert re.match(r"uploaded [56]\d.* kB within 1h; the threshold is 50", detail)


def test_a_budget_is_announced_at_80_and_at_100_percent(proxy, origin):
    keep_clear_of_midnight()
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("limit", "--host", "a.test", "--per", "day", "--requests", 5)
    proxy.ctl("alert", "add", "budget")
    for requests, alerts in ((4, 1), (3, 2)):
        for _ in range(requests):
            proxy.get("http://a.test/").body
        details(proxy, alerts, "budget")
    proxy.stop()
    assert details(proxy, 2, "budget") == [
        f"has used {percent}% of its requests limit of 5 per day for a.test"
        for percent in (80, 100)]


def test_a_refusal_by_a_budget_counts_as_100_percent(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("limit", "--upload", "10kB")
    proxy.ctl("alert", "add", "budget")
    assert proxy.post("https://a.test/", bytes(20_000)).reason == "budget_exhausted"
    assert "stopped by a limit" in details(proxy, 1, "budget")[0]


def test_the_budget_of_a_policy_file_is_watched_too(egress, origin, scratch):
    (scratch / "policy.json").write_text(
        '{"version": 1, "default": "allow", "limits": {"requests": 1}}', encoding="utf-8-sig")
    egress.ctl("alert", "add", "budget")
    egress.start("--policy-file", "policy.json")
    assert egress.get("http://a.test/").status == 200
    egress.stop()
    assert details(egress, 1, "budget") == ["has used 100% of its requests limit of 1"]


def test_a_pending_approval_is_announced_as_inert_text(proxy, origin):
    proxy.ctl("ask-host", "a.test")
    proxy.ctl("alert", "add", "approval", "--webhook", HOOK)
    proxy.open("https://a.test/").start("GET", "/<!channel>&").end()
    [post] = wait_for(lambda: posts(origin), "the webhook")
    assert "GET a.test/&lt;!channel&gt;&amp; waits for approval" in post.json()["text"]


@pytest.mark.parametrize("url, cause", [
    ("https://self-signed.test/T0KEN", "certificate refused"),
    ("https://misnamed.test/T0KEN", "certificate refused"),
    ("https://hooks.test/status/404", "it answered 404"),
])
def test_a_webhook_that_cannot_be_trusted_or_refuses_is_on_the_record(proxy, origin, url, cause):
    proxy.ctl("alert", "add", "new-host", "--webhook", url)
    proxy.get("http://evil.test/")
    assert cause in proxy.record(kind="webhook_failed")["detail"]
    assert not posts(origin) and "T0KEN" not in proxy.log_path.read_text()


def test_a_webhook_is_tried_again_at_its_next_address_and_after_a_failure(proxy, origin, resolver):
    @origin.route("/T0KEN")
    def flaky(request, reply):
        request.body
        reply.respond(status=503 if len(posts(origin)) == 1 else 200)

    resolver.set("hooks.test", "2001:db8:ffff::1", PUBLIC_V4)  # there is no route to the first
    proxy.ctl("alert", "add", "new-host", "--webhook", HOOK)
    proxy.get("http://evil.test/")
    wait_for(lambda: len(posts(origin)) == 2, "the second attempt")
    assert posts(origin)[0].body == posts(origin)[1].body


def test_a_webhook_that_hangs_holds_up_nothing(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("alert", "add", "new-host", "--webhook", "http://hooks.test/hang")
    proxy.get("http://evil.test/")
    wait_for(lambda: origin.requests, "the webhook")
    assert proxy.get("https://a.test/").status == 200
    proxy.stop()
    assert "ended first" in proxy.record(kind="webhook_failed")["detail"]


def test_a_webhook_goes_through_the_parent_proxy(egress, origin, scratch):
    run("egressctl", "--state", scratch / "parent", "allow-tcp", "hooks.test:443")
    parent = egress.spawn("egressd", "--workers", 1, "--state",
                          scratch / "parent", "--listen", "127.0.0.1:3129")
    assert "ready" in parent.stderr.readline()
    egress.start("--upstream-proxy", "http://127.0.0.1:3129")
    egress.ctl("alert", "add", "new-host", "--webhook", HOOK)
    egress.get("http://evil.test/")
    wait_for(lambda: posts(origin), "the webhook")
    assert "hooks.test" in (scratch / "parent/log/audit.jsonl").read_text()
    parent.terminate()
    assert parent.wait() == 0


def test_syslog(egress, scratch):
    """The daemon gets a /dev of its own, in which the log socket is the test's."""
    (scratch / "dev").mkdir()
    (scratch / "dev/null").touch()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind("dev/log")
        syslog.settimeout(PATIENCE)
        script = 'mount --bind /dev/null dev/null && mount --rbind dev /dev && exec "$@"'
        egress.start(wrapper=("unshare", "--mount", "sh", "-c", script, "sh"))
        egress.ctl("alert", "add", "new-host", "--syslog")
        egress.get("http://evil.test/")
        assert syslog.recv(1000).decode() == (
            f"<28>egressd[{egress.pid}]: sandbox default: new host evil.test (blocked)")


def fetch(path, method="GET"):
    try:
        request = urllib.request.Request(f"http://127.0.0.1:9100{path}", method=method)
        with urllib.request.urlopen(request, timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


@pytest.mark.egressd("--metrics", "127.0.0.1:9100")
def test_metrics_pass_promtool_and_take_no_label_from_a_sandbox(proxy, origin):
    idle = [socket.create_connection(("127.0.0.1", 9100)) for _ in range(20)]
    proxy.ctl("allow-host", "a.test", "127.0.0.1:9100")
    proxy.get("https://a.test/bytes/5000").body
    proxy.get("https://evil.test/")
    assert proxy.get("http://127.0.0.1:9100/metrics").status == 403
    requests = proxy.wait_for_records(3, "request")
    _, text = fetch("/metrics")
    run("promtool", "check", "metrics", input=text)
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    assert values['egressd_requests_total{sandbox="default",verdict="allow"}'] == "1"
    assert values['egressd_requests_total{sandbox="default",verdict="block"}'] == "2"
    assert values['egressd_reasons_total{event="request",reason="not_allowed"}'] == "1"
    assert int(values['egressd_bytes_total{sandbox="default",direction="down"}']) == sum(
        request["bytes_down"] for request in requests) > 5000
    assert values["egressd_request_duration_seconds_count"] == "3"
    assert ".test" not in text
    assert fetch("/healthz") == (200, "ok\n") and fetch("/healthz?x", "HEAD") == (200, "")
    assert (fetch("/")[0], fetch("/metrics", "POST")[0]) == (404, 405)
    for connection in idle:
        connection.close()
