"""egressctl env, and egressctl connect."""

from pathlib import Path

import pytest

from harness import PATIENCE, payload, run, wait_for
from harness.server import echo

AWKWARD = "/a b/it's $HOME `id` \\"


def test_env_names_the_proxy_and_files_that_exist(proxy):
    env = proxy.env()
    for name in "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY":
        assert env[name] == "http://127.0.0.1:3128"
    assert env["no_proxy"] == env["NO_PROXY"] == "localhost,127.0.0.1,::1"
    assert env["NODE_USE_ENV_PROXY"] == "1"
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO",
                 "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        assert proxy.ca_path().read_text() in Path(env[name]).read_text()
    assert "-Dhttps.proxyPort=3128" in env["JAVA_TOOL_OPTIONS"].split()
    assert env["SSL_CERT_FILE"] in run("apt-config", "dump", "Acquire::https", env=env).stdout


@pytest.mark.parametrize("client", [("curl", "-s"), ("wget", "-qO-")])
def test_evaluating_env_is_all_that_a_client_needs(proxy, origin, client):
    proxy.ctl("allow-host", "a.test")
    done = run("sh", "-c", 'eval "$(egressctl env)"; "$@" https://a.test/', "sh", *client)
    assert done.stdout == "hello from a.test\n"
    assert proxy.record("request", host="a.test")["mode"] == "intercept"


def test_every_format_carries_awkward_values(egress):
    def show(form):
        return egress.ctl("env", "--format", form, "--ca-dir", AWKWARD).stdout

    wanted = egress.ctl_json("env", "--ca-dir", AWKWARD)
    assert wanted["WGETRC"] == f"{AWKWARD}/wgetrc"
    for lines in (show("docker"), run("sh", "-c", show("sh") + "env").stdout,
                  run("sh", "-ac", show("dotenv") + "env").stdout,
                  run("fish", "--no-config", "-c", show("fish") + "env").stdout):
        assert wanted.items() <= dict(line.split("=", 1) for line in lines.splitlines()).items()


def test_env_for_a_container_has_its_view_and_none_of_the_callers_settings(egress):
    done = egress.ctl("env", "--json", "--proxy-host", "2001:db8::1", "--ca-dir", "/etc/egress/",
                      env={"JAVA_TOOL_OPTIONS": "-Dsecret=1"})
    assert done.json()["https_proxy"] == "http://[2001:db8::1]:3128"
    assert done.json()["SSL_CERT_FILE"] == "/etc/egress/ca-bundle.crt"
    assert "secret" not in done.stdout
    assert "only this machine reaches" in done.stderr and "start egressd" in done.stderr
    assert egress.ctl_json("env", "--proxy-host", "gate:80")["http_proxy"] == "http://gate:80"


def test_the_callers_settings_are_kept_and_a_second_eval_changes_nothing(egress, scratch):
    (scratch / "home" / ".wgetrc").write_text("tries = 7")
    Path("apt.conf").write_text('Acquire::Retries "7";\n')
    own = {"JAVA_TOOL_OPTIONS": "-Dx='a -Dhttp.proxyHost=b' -Dhttp.proxyHost=old",
           "APT_CONFIG": "apt.conf", "PIP_CERT": "/old", "ALL_PROXY": "socks5://old"}

    def evaluate(before):
        env = egress.ctl_json("env", env=before)
        return env, [Path(env[name]).read_text()
                     for name in ("WGETRC", "APT_CONFIG", "SSL_CERT_FILE")]

    env, files = evaluate(own)
    assert env["JAVA_TOOL_OPTIONS"].startswith("-Dx='a -Dhttp.proxyHost=b' -Dhttp.proxyHost=127")
    assert (env["PIP_CERT"], env["ALL_PROXY"]) == (env["SSL_CERT_FILE"], env["http_proxy"])
    assert files[0].startswith("tries = 7\n") and files[1].startswith('Acquire::Retries "7";\n')
    assert evaluate(env) == (env, files)


def test_a_setting_that_would_outrank_ours_is_replaced_in_any_case(proxy, origin):
    old = "http://127.0.0.1:1"
    own = {"NPM_CONFIG_HTTPS_PROXY": old, "Npm_Config_Proxy": old, "NPM_CONFIG_NOPROXY": "a.test",
           "yarn_http_proxy": old, "MAVEN_OPTS": "-Xmx1g -Dhttps.proxyHost=old", "SBT_OPTS": "-Dx"}
    env = {**own, **proxy.ctl_json("env", env=own)}
    assert env["yarn_http_proxy"] == env["http_proxy"]
    assert (env["MAVEN_OPTS"].split(), env["SBT_OPTS"]) == (["-Xmx1g"], "-Dx")
    assert "-Daether.connector.http.useSystemProperties=true" in env["JAVA_TOOL_OPTIONS"].split()
    proxy.ctl("allow-host", "a.test")
    origin.serve("/-/ping", "{}")
    run("npm", "ping", "--registry=https://a.test", "--fetch-retries=0", "--globalconfig=none",
        env=env)
    proxy.record("request", path="/-/ping", status=200)


@pytest.mark.parametrize("flags, cause", [
    (["--format", "yaml"], "dotenv"), (["--format", "sh", "--json"], "contradicts"),
    (["--ca-dir", "trust"], "absolute"), (["--ca-dir", '/a"b'], "quotes"),
    (["--proxy-host", "a b"], "--proxy-host")])
def test_env_explains_bad_usage(egress, flags, cause):
    done = egress.ctl("env", *flags, status=2)
    assert cause in done.stderr
    assert "error" in done.json() if "--json" in flags else done.stdout == ""


def test_connect_relays_both_ways_at_once_and_passes_on_the_end_of_input(proxy, serve):
    port, data = serve(echo).port, payload(3 << 20)
    proxy.ctl("allow-tcp", f"a.test:{port}")
    assert proxy.ctl("connect", "a.test", port, input=data, text=False).stdout == data


def test_connect_goes_on_sending_after_the_host_has_finished(proxy, serve):
    heard = []

    def script(wire):
        wire.send("banner").finish()
        heard.append(wire.read_all())

    server = serve(script)
    proxy.ctl("allow-tcp", f"a.test:{server.port}")
    client = proxy.spawn("egressctl", "connect", "a.test", server.port)
    assert client.stdout.read() == "banner"
    client.stdin.write("late")
    client.stdin.close()
    assert client.wait(PATIENCE) == 0
    assert wait_for(lambda: heard) == [b"late"]


def test_connect_ends_when_its_reader_leaves(proxy, serve):
    port = serve(echo).port
    proxy.ctl("allow-tcp", f"a.test:{port}")
    client = proxy.spawn("egressctl", "connect", "a.test", port)
    client.stdout.close()
    assert client.wait(PATIENCE) == 0


@pytest.mark.parametrize("port", [22, 443])
def test_connect_shows_the_denial(proxy, serve, resolver, port):
    server = serve(echo, port)
    denied = proxy.ctl("connect", "evil.test", port, input="SSH-2.0-x\r\n", status=1)
    assert "evil.test" in denied.stderr and "egressctl allow-" in denied.stderr
    assert denied.stdout == "" and server.saw_nothing() and resolver.saw_nothing()
    proxy.ctl("allow-tcp", f"evil.test:{port}")
    assert proxy.ctl("connect", "evil.test", port, input="SSH-2.0-x\n").stdout == "SSH-2.0-x\n"


def test_connect_fails_when_its_tunnel_is_cut(proxy, serve):
    port = serve(lambda wire: wire.send("x").drain()).port
    proxy.ctl("allow-tcp", f"a.test:{port}")
    client = proxy.spawn("egressctl", "connect", "a.test", port)
    assert client.stdout.read(1) == "x"
    proxy.ctl("remove", f"a.test:{port}")
    assert client.wait(PATIENCE) == 1 and "was cut" in client.stderr.read()


def test_connect_presents_the_token_also_without_the_state_directory(proxy, serve):
    port = serve(echo).port
    proxy.ctl("sandbox", "create", "agent", "--token")
    proxy.ctl("-s", "agent", "allow-tcp", f"a.test:{port}")
    assert proxy.ctl("-s", "agent", "connect", "a.test", port, input="one").stdout == "one"
    assert proxy.run("egressctl", "connect", "a.test", port, input="two", sandbox="agent",
                     env={"EGRESS_STATE": "/dev/null/none"}).stdout == "two"


def test_connect_explains_what_is_missing(egress):
    assert "start egressd" in egress.ctl("connect", "a.test", "22", status=1).stderr
    assert "no port" in egress.ctl("connect", "a.test", "ssh", status=2).stderr
    assert "cannot reach the proxy" in run("egressctl", "connect", "a.test", "22", status=1,
                                           env={"EGRESS_PROXY": "http://127.0.0.1:1"}).stderr
