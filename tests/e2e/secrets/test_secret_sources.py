"""--from-command and --in-query, and what `secret set` makes of its flags."""

import json

import psutil
import pytest

from harness import BRIEF, in_parallel, wait_for

AWS_KEYS = {"AWS_ACCESS_KEY_ID": "made-up-key-id", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}


def set_command(proxy, command, *flags):
    proxy.ctl("allow-host", "a.test", "b.test")
    return proxy.ctl_json("secret", "set", "KEY", "--host", "a.test", "--from-command", command,
                          *flags)["placeholder"]


def call(proxy, key, url="https://a.test/echo"):
    return proxy.get(url, headers={"X-Api-Key": key})


@pytest.mark.concurrency
def test_a_command_runs_once_for_all_that_need_it(proxy, origin, scratch):
    runs = scratch / "runs"
    key = set_command(proxy, f"pwd >> {runs}; echo value-number-$(wc -l < {runs})")
    assert proxy.get("https://a.test/").status == call(proxy, key, "https://b.test/").status == 200
    assert call(proxy, key, "http://a.test/").status == 200 and not runs.exists()

    for echo in in_parallel(lambda _: call(proxy, key).text, range(8)):
        assert "*" * len("value-number-1") in echo
    proxy.ctl("run", "--secret", "KEY", "--", "sh", "-c",
              'curl -sS --fail -H "X-Api-Key: $KEY" https://a.test/')
    assert [request.headers["x-api-key"] for request in origin.requests[3:]] == [
        "value-number-1"] * 9
    assert runs.read_text() == "/\n"
    for path in filter(lambda path: path.is_file(), proxy.state.rglob("*.json*")):
        assert "value-number-1" not in path.read_text(), path

    proxy.restart()
    call(proxy, key)
    assert origin.requests[-1].headers["x-api-key"] == "value-number-2"
    assert "command every 5m" in proxy.ctl("secret", "ls").stdout


def test_an_expired_value_is_renewed_or_else_never_sent(proxy, origin, scratch):
    source = scratch / "value"
    source.write_text("the-first-value\n")
    key = set_command(proxy, f"cat {source}", "--ttl", "1s")

    def sent():
        assert call(proxy, key).status == 200
        return origin.requests[-1].headers["x-api-key"]

    assert sent() == "the-first-value"
    source.write_text("the-second-value\r\n")
    wait_for(lambda: sent() == "the-second-value", "the new value")
    source.unlink()
    wait_for(lambda: call(proxy, key).reason == "secret_unavailable", "the refusal")
    count = len(origin.requests)
    refusal = call(proxy, key)
    assert refusal.status == 503 and "KEY" in refusal.text and "status 1" in refusal.text
    assert len(origin.requests) == count
    source.write_text("the-third-value")
    assert sent() == "the-third-value"


@pytest.mark.egressd(settings={"timeouts": {"connect": BRIEF}})
def test_a_command_that_goes_wrong_is_explained(proxy, origin, scratch):
    proxy.ctl("allow-host", "a.test")
    cases = [("echo private-words; echo private-words >&2; exit 3", "status 3"),
             ("no-such-program", "full path"), ("true", "empty"),
             ("yes private-words", "more than"),
             ("printf 'private-words\\nmore\\n'", "line break"),
             (f"sleep 600 & echo $! > {scratch}/pid; wait", "did not finish")]
    keys = [proxy.ctl_json("secret", "set", f"KEY{number}", "--host", "a.test", "--from-command",
                           command)["placeholder"] for number, (command, _) in enumerate(cases)]
    for key, (_, words) in zip(keys, cases):
        refusal = call(proxy, key)
        assert refusal.reason == "secret_unavailable" and words in refusal.text
        assert "private-words" not in refusal.text
    assert origin.saw_nothing()
    proxy.wait_for_records(len(cases), "request")
    assert "private-words" not in proxy.ctl("log", "--json").stdout

    def has_ended():
        try:
            return psutil.Process(int((scratch / "pid").read_text())).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, "the end of the command")


@pytest.mark.egressd(settings={"log": {"queries": True}})
def test_a_key_goes_into_its_parameter_alone(proxy, origin):
    value = "a+real/key&0123456789"
    proxy.ctl("allow-host", "a.test", "b.test")
    key = proxy.ctl_json("secret", "set", "KEY", "--host", "a.test", "--in-query", "appid",
                         input=value)["placeholder"]
    for query in ("appid=theirs", f"appid={key}&appid=theirs", f"appid={key}x", f"key={key}"):
        assert proxy.get(f"https://a.test/?{query}").reason == "secret_required", query
    child = proxy.sandbox("child", "--extends", "default")
    proxy.ctl("-s", "child", "secret", "set", "OTHER", "--host", "a.test", input="another-value")
    assert child.get("https://a.test/?appid=theirs").reason == "secret_required"
    assert origin.saw_nothing()

    for front in ("h1", "h2"):
        echo = proxy.get(f"https://a.test/echo?q={key}&appid={key}&z=1", front=front)
        assert origin.requests[-1].query == {"q": key, "appid": value, "z": "1"}
        assert "0123456789" not in echo.text
    assert proxy.record("request", status=200)["path"] == f"/echo?q={key}&appid={key}&z=1"
    for url in ("https://b.test", "http://a.test"):
        proxy.get(f"{url}/?appid={key}")
        assert origin.requests[-1].query == {"appid": key}

    proxy.ctl("secret", "set", "KEY", "--require", input="the-next-value")
    assert proxy.get(f"https://a.test/?appid={key}").status == call(proxy, key).status == 200
    assert origin.requests[-2].query == {"appid": "the-next-value"}
    assert origin.requests[-1].headers["x-api-key"] == "the-next-value"


def test_flags_that_make_no_sense_store_nothing(egress):
    url = "https://auth.test/token"
    for flags, words in [
        (["--from-command", "true", "--oauth", url], "only one"),
        (["--aws", "--from-env", "HOME"], "only one"),
        (["--from-command", " "], "needs a command"),
        (["--from-command", "true", "--ttl", "10ms"], "from 1s"),
        (["--from-env", "HOME", "--ttl", "1m"], "--from-command"),
        (["--oauth", "http://auth.test/token"], "https"),
        (["--oauth", "https://auth.test"], "https"),
        (["--oauth", "https://*.auth.test/token"], "https"),
        (["--aws"], "AWS_ACCESS_KEY_ID is not set"),
        (["--aws", "--from-command", "true", "--in-query", "key"], "--in-query"),
        (["--from-env", "HOME", "--in-query", "key=value"], "name of a parameter"),
    ]:
        assert words in egress.ctl("secret", "set", "KEY", "--host", "a.test", *flags,
                                   status=2).stderr, flags
    assert egress.ctl_json("secret", "ls") == []
    egress.ctl("secret", "set", "KEY", "--host", "a.test", "--oauth", url)
    egress.ctl("secret", "set", "SECOND", "--host", "a.test", "--oauth", url, status=2)
    assert "KEY" in egress.ctl("bypass-host", "auth.test", status=1).stderr


def test_the_first_release_refuses_each_new_kind(egress, first_release):
    for flags in (["--from-command", "true"], ["--oauth", "https://auth.test/token"], ["--aws"],
                  ["--from-env", "HOME", "--in-query", "key"], ["--from-env", "HOME"]):
        egress.ctl("secret", "set", "KEY", "--host", "a.test", "--other-credentials", *flags,
                   env=AWS_KEYS)
        before = json.loads((egress.state / "secrets/default.json").read_text())
        egress.ctl("secret", "set", "KEY", "--other-credentials", input="")
        assert json.loads((egress.state / "secrets/default.json").read_text()) == before
        with first_release():
            egress.ctl("secret", "ls", status=0 if flags == ["--from-env", "HOME"] else 1)
