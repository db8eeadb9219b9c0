"""A secret's hosts take no stranger's credentials, unless the operator says so."""

import shlex

import pytest

VALUE = "the-value-of-the-secret"
THEIRS = {"Authorization": "Bearer theirs"}
CURL_THEIRS = ("curl", "-sS", "-H", "Authorization: Bearer theirs", "https://a.test/")


@pytest.fixture
def key(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    return proxy.ctl_json("secret", "set", "KEY", "--host", "a.test", input=VALUE)["placeholder"]


def settings(proxy):
    return [(entry["require"], entry["other_credentials"])
            for entry in proxy.ctl_json("secret", "ls")]


def test_a_new_secret_keeps_strangers_out_until_its_fix_is_applied(proxy, origin, key):
    child = proxy.sandbox("child", "--extends", "default")
    for client in (proxy, child):
        for url, headers in [("https://a.test/", THEIRS), ("http://a.test/", THEIRS),
                             ("https://a.test/?api_key=theirs", {}),
                             ("https://a.test/", {"X-Api-Key": key, "Cookie": "id=theirs"})]:
            refusal = client.get(url, headers=headers)
            assert refusal.reason == "secret_required" and "--other-credentials" in refusal.text
    for flags in ([], ["--secret", "KEY"]):
        assert "secret_required" in proxy.ctl("run", *flags, "--", *CURL_THEIRS).stdout
    assert origin.saw_nothing()

    assert proxy.get("https://a.test/").status == child.get("https://a.test/").status == 200
    assert proxy.get("https://b.test/", headers=THEIRS).status == 200

    proxy.ctl(*shlex.split(refusal.json()["fix"])[1:], input="")
    assert child.get("https://a.test/", headers=THEIRS).status == 200
    proxy.get("https://a.test/", headers={"X-Api-Key": key})
    assert origin.requests[-1].headers["x-api-key"] == VALUE


def test_a_run_can_admit_other_credentials_but_not_past_require(proxy, origin, key):
    def answer(*flags):
        return proxy.ctl("run", *flags, "--", *CURL_THEIRS, env={"MINE": "another-value"}).stdout

    assert answer("--secret", "KEY", "--other-credentials") == "hello from a.test\n"
    proxy.ctl("secret", "set", "KEY", "--require", input=VALUE)
    assert "secret_required" in answer("--secret", "KEY", "--other-credentials")
    proxy.ctl("secret", "rm", "KEY")
    assert "--other-credentials" in answer("--secret", "MINE=a.test")
    assert len(origin.requests) == 1
    assert answer("--secret", "MINE=a.test", "--other-credentials") == "hello from a.test\n"


def test_a_secret_keeps_its_setting_when_it_is_set_again(egress):
    for flags, expected in [
        ("--host a.test", (False, False)), ("--other-credentials", (False, True)),
        ("", (False, True)), ("--host b.test", (False, True)), ("--require", (True, False)),
        ("", (True, False)), ("--host a.test", (False, False)),
        ("--other-credentials", (False, True)), ("--no-other-credentials", (False, False)),
    ]:
        egress.ctl("secret", "set", "KEY", *flags.split(), input=VALUE)
        assert settings(egress) == [expected], flags
    egress.ctl("secret", "set", "KEY", "--require", "--other-credentials", input=VALUE, status=2)
    egress.ctl("secret", "set", "NEW", "--other-credentials", input="", status=2)


def test_the_first_release_and_this_one_never_allow_more_than_was_stored(egress, first_release):
    with first_release():
        egress.ctl("secret", "set", "OLD", "--host", "a.test", input=VALUE)
    egress.ctl("secret", "set", "NEW", "--host", "b.test", input=VALUE)
    assert settings(egress) == [(False, True), (False, False)]
    with first_release():
        assert "NEW" in egress.ctl("secret", "ls", status=1).stderr


def test_check_knows_that_a_parents_secret_forbids_a_tunnel(proxy, origin, key):
    proxy.ctl("sandbox", "create", "child", "--extends", "default")
    proxy.ctl("-s", "child", "allow-tcp", "t.test:7000")
    proxy.ctl("-s", "child", "check", "t.test:7000")
    proxy.ctl("secret", "set", "T", "--host", "t.test:7000", input=VALUE)
    assert "a secret is bound" in proxy.ctl("-s", "child", "check", "t.test:7000", status=1).stdout


def test_what_pasting_adds_to_a_key_is_named(egress):
    for value, name in [(VALUE + "\u00a0", "U+00A0"), ("\u200b" + VALUE, "U+200B"),
                        (f"\u201c{VALUE}\u201d", "curly quote"), ("the\u2013value", "en dash")]:
        assert name in egress.ctl("secret", "set", "K", "--host", "a.test", input=value,
                                  status=2).stderr
    assert settings(egress) == []
    egress.ctl("secret", "set", "K", "--host", "a.test", input="pass-w\u00f6rd")
