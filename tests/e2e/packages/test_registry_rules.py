"""What reaches a registry, and how release times are learnt."""

import base64
import json
import shlex
import threading
from pathlib import Path

import pytest

from harness import in_parallel, run, wait_for
from harness.registries import Crates, Npm, Pypi, stamp

WEEK = ["--min-age", "7d"]
NPM = ["allow-host", "npm.test", "--api", "npm"]
MARKER = "smuggled"


@pytest.fixture
def npm(origin):
    registry = Npm(origin)
    registry.old = registry.publish("leaf", "1.0.0", 30)
    registry.new = registry.publish("leaf", "1.1.0", 1)
    return registry


def targets(origin):
    return [request.target for request in origin.requests]


def test_a_marker_never_reaches_the_registry(proxy, origin, front):
    npm, pypi, crates = Npm(origin, folder="/n"), Pypi(origin, "/p"), Crates(origin, "/c")
    tarball, wheel = npm.publish("@a/b", "1.0.0", 30), pypi.publish("leaf", "1.0+cpu", 30)
    crates.publish("leaf", "1.0.0", 30)
    for api in "npm", "pypi", "crates":
        proxy.ctl("allow-host", "npm.test", "--api", api, "--path", f"/{api[0]}/**")
    wheel = wheel.replace("pypi.test", "npm.test")
    good = [tarball, wheel, *(f"https://npm.test/{path}" for path in [
        "n/%40a%2Fb", "p/simple/Leaf/", "c/le/af/leaf", "c/config.json",
        "c/crates/leaf/1.0.0/download"])]
    headers = dict.fromkeys(["User-Agent", "Accept", "Accept-Encoding", "Authorization", "Cookie",
                             "Range", "If-None-Match", "Referer", "npm-command"], MARKER)
    for url in good:
        assert proxy.get(url, headers={**headers, MARKER: "1"}, front=front).status == 200
        assert proxy.get(f"{url}?{MARKER}", front=front).reason == "unreadable_request"
        assert proxy.request("GET", url, body=MARKER, front=front).reason == "unreadable_request"
        assert proxy.request("PUT", url, body=MARKER, front=front).reason == "not_allowed"
    for path in ["M/n/leaf", "n/M/leaf", "n/leaf/M", "n/leaf;M", "n/M/../leaf", "n/-/v1/M",
                 "n/leaf/-/M-1.0.0.tgz", "n/leaf/-/leaf-M.tgz", "p/simple/leaf/M", "p/M/", "c/M",
                 "n/%2fM",
                 "c/xx/yy/M", "c/M/crates/leaf/1.0.0/download", "c/crates/leaf/M/download",
                 "p/packages/M/leaf-1.0-py3-none-any.whl", "p/packages/leaf-1.0-M-none-any.whl"]:
        url = "https://npm.test/" + path.replace("M", MARKER)
        assert proxy.get(url, front=front).status == 403, path
    assert "/n/@a%2fb" in targets(origin) and "/p/simple/leaf/" in targets(origin)
    for request in origin.requests:
        assert MARKER not in f"{request.target} {request.headers} {request.body}"
        assert {name.lower() for name, _ in request.headers} <= {
            "host", "user-agent", "accept", "accept-encoding"}


def test_options_hold_beside_a_wider_rule_and_in_a_child(proxy, npm):
    proxy.ctl("allow-host", "*.test", "--api", "npm", "--method", "GET", *WEEK)
    proxy.ctl("allow-host", "npm.test")
    child = proxy.sandbox("child", "--extends", "default")
    proxy.ctl("-s", "child", *NPM, "--min-age", "1h")
    for client in proxy, child:
        assert client.get(npm.new).reason == "package_too_new"
        for method, url, body, headers in [
            ("GET", npm.new + "?", None, {}), ("GET", npm.new + "?a", None, {}),
            ("GET", npm.new, "x", {}), ("POST", npm.new, "x", {}),
            ("GET", npm.new, None, {"X-HTTP-Method-Override": "GET"}),
            ("GET", npm.new.replace("/-/", "//-/"), None, {}),
            ("GET", npm.new.replace("1.1.0", "1.1.%30"), None, {}),
        ]:
            assert client.request(method, url, body=body, headers=headers).status == 403, url
        assert client.get(npm.new, via="socks5").reason == "package_too_new"
        assert client.get(npm.new.replace("https", "http")).reason == "package_too_new"
        assert client.get(npm.old).status == 200
    assert proxy.post("https://npm.test/-/npm/v1/security/audits", "{}").status == 404
    assert npm.downloads() == ["leaf-1.0.0.tgz"]
    assert proxy.record("request", sandbox="default", reason="package_too_new")["api"] == "npm"


def test_a_suggested_policy_keeps_the_age(proxy, npm):
    proxy.ctl(*NPM, *WEEK)
    assert proxy.get(npm.old).status == 200
    proxy.record("request", path=f"/leaf/-/{Path(npm.old).name}")
    Path("suggested.json").write_text(proxy.ctl("log", "suggest").stdout)
    proxy.ctl("import", "suggested.json")
    assert proxy.get(npm.new).reason == "package_too_new" and proxy.get(npm.old).status == 200
    assert set(npm.downloads()) == {"leaf-1.0.0.tgz"}


def test_the_fix_spares_one_package(proxy, npm):
    other = npm.publish("other", "1.0.0", 1)
    proxy.ctl(*NPM, *WEEK)
    assert " npm --min-age 7d\n" in proxy.ctl("rules").stdout
    refused = proxy.get(npm.new)
    assert f"leaf 1.1.0 is too new until {stamp(-6)} (--min-age 7d)" in refused.json()["error"]
    record = proxy.record("request", reason="package_too_new")
    assert record["actions"] == [{"package": "leaf", "version": "1.1.0"}]
    assert "allowed only if the release is at least 7d old" in proxy.ctl("check", npm.new).stdout
    run(*shlex.split(refused.json()["fix"]))
    assert ["only_if" in proxy.ctl_json("check", url) for url in (npm.new, other)] == [False, True]
    assert proxy.get(npm.new).status == 200 and proxy.get(other).reason == "package_too_new"
    assert "every version of other is withheld" in proxy.get(f"{npm.url}/other").json()["error"]

    proxy.wait_for_records(3, "request", reason="package_too_new")
    proxy.record("request", verdict="allow", status=200)
    for form, row in [([], "npm leaf 1.1.0 downloaded"), (["--csv"], "npm,other,1.0.0,refused,"),
                      (["--markdown"], "| `leaf` | `1.1.0` | `refused` |")]:
        assert row in " ".join(proxy.ctl("log", "summary", "--packages", *form).stdout.split())


def test_the_fixes_for_two_packages_add_up_as_flags(proxy, npm):
    urls = [npm.new, npm.publish("second", "1.0.0", 1), npm.publish("third", "1.0.0", 1)]
    proxy.ctl(*NPM, *WEEK)
    flags = [proxy.get(url).json()["fix"].replace("egressctl ", "--") for url in urls[:2]]
    proxy.ctl("proxy", *shlex.split(" ".join(flags)))
    assert [proxy.get(url).status for url in urls] == [200, 200, 403]


def test_an_age_that_only_seems_to_cover_two_presets_is_pointed_out(egress):
    both = "proxy --preset pypi --preset crates --min-age 7d"
    assert "pypi allows packages of any age" in egress.ctl(*both.split()).stderr
    assert "any age" not in egress.ctl("proxy", "--preset", "pypi,crates", *WEEK).stderr


def test_no_fix_reads_a_lock_file_again(proxy, npm, resolver):
    Path("yarn.lock").write_text('leaf@1:\n  version "1.1.0"\n')
    resolver.set("inside.test", "127.0.0.1")
    proxy.ctl(*NPM, "inside.test", *WEEK, "--lockfile", "yarn.lock")
    for url, option in [(npm.new, "--min-age-except leaf"),
                        (f"{npm.url}/leaf", "--min-age-except leaf"),
                        ("https://inside.test/leaf", "--private")]:
        refusal = proxy.get(url).json()
        assert "fix" not in refusal and refusal["error"].endswith(f"again with {option}")


def test_an_index_loses_what_would_be_refused(proxy, npm):
    for version, days_old, tag in [("0.9.0", 9, "old"), ("1.0.1", 9, "latest"),
                                   ("2.0.0", 9, "next"), ("1.0.10-rc.1", 9, "rc"),
                                   ("1.0.2", 9, "bad"), ("1.0.3", None, "undated"),
                                   ("1.2.0", 2, "latest")]:
        npm.publish("leaf", version, days_old, tag=tag)
    proxy.ctl(*NPM, *WEEK)
    proxy.ctl("block-host", "npm.test", "--api", "npm", "--where", "version=1.0.2")
    for coding in "identity", "gzip":
        answer = proxy.get(f"{npm.url}/leaf", headers={"Accept-Encoding": coding,
                                                       "Accept": Npm.ABBREVIATED})
        assert list(answer.json()["versions"]) == ["1.0.0", "0.9.0", "1.0.1", "2.0.0",
                                                   "1.0.10-rc.1"]
        assert answer.json()["dist-tags"] == {"latest": "1.0.1", "old": "0.9.0", "next": "2.0.0",
                                              "rc": "1.0.10-rc.1"}
        assert "etag" not in answer.headers and answer.headers["cache-control"] == "no-store"
    assert "1.0.3 (of unknown age" in proxy.record("request", kind="withheld")["detail"]
    npm.publish("calm", "1.0.0", 30)
    assert "etag" in proxy.get(f"{npm.url}/calm").headers


def test_mirrors_with_html_and_with_files_elsewhere(proxy, origin):
    pypi, crates = Pypi(origin, "/pypi"), Crates(origin, "/store")
    old, new = pypi.publish("leaf", "1.0", 30), pypi.publish("leaf", "2.0", 1)
    proxy.ctl("allow-host", "pypi.test", "--api", "pypi", "--path", "/pypi/**", *WEEK)
    lines = proxy.get("https://pypi.test/pypi/simple/leaf/").text.splitlines()
    assert ["data-yanked" in line for line in lines[:2]] == [False, True]
    assert proxy.get(old).status == 200 and proxy.get(new + ".metadata").reason == "package_too_new"
    pypi.has_json = False
    assert "gives no time" in proxy.get(pypi.publish("undated", "1.0", 30)).json()["error"]

    crates.publish("Leaf", "1.0.0", 30)
    crates.packages["leaf"] = crates.packages["Leaf"]
    url = "https://files.test/store/crates/Leaf/1.0.0/download"
    rule = ["allow-host", "files.test", "--api", "crates", "--path", "/store/crates/**", *WEEK]
    origin.serve("/store/crates/le/", "", 404)
    proxy.ctl(*rule)
    assert "--package-index" in proxy.get(url).json()["error"]
    proxy.ctl(*rule, "--package-index", "sparse+https://index.test/store/")
    assert "index.test is not allowed" in proxy.get(url).json()["error"]
    proxy.ctl("allow-host", "index.test", "--api", "crates", "--path", "/store/**")
    assert proxy.get(url).status == 200


def test_the_paths_of_corepack_and_of_github_packages(proxy, npm, origin):
    files = []
    for version, days_old in ("1.0.0", 30), ("1.1.0", 1):
        npm.publish("@a/b", version, days_old)
        dist = npm.packages["@a/b"]["versions"][version]["dist"]
        path = f"/download/@a/b/{version}/{dist['shasum']}"
        npm.files[path], dist["tarball"] = version, npm.url + path
        files.append(npm.url + path)
    npm.files["/leaf/1.0.0"] = "details"
    for options in [], WEEK:
        proxy.ctl(*NPM, *options)
        assert proxy.get(f"{npm.url}/leaf/1.0.0").text == "details"
        assert proxy.get(files[0]).text == "1.0.0"
        for url in (files[0] + MARKER, f"{files[0]}/{MARKER}", f"{npm.url}/leaf/1.0.0/{MARKER}",
                    files[1].replace("1.1.0", "1.0.0")):
            assert proxy.get(url).status == 403, url
    assert proxy.get(files[1]).reason == "package_too_new"
    assert set(targets(origin)) == {"/leaf/1.0.0", "/@a%2fb", files[0].removeprefix(npm.url)}


@pytest.mark.concurrency
def test_one_fetch_serves_all_who_wait(proxy, npm, origin):
    proxy.ctl(*NPM, *WEEK)
    opened = threading.Event()

    @origin.route("/leaf")
    def slow(request, reply):
        opened.wait(60)
        npm.answer(request, reply)

    def get(number):
        if number:
            return proxy.get(npm.old if number % 2 else npm.new).status
        proxy.wait_for_records(8, "connect")
        opened.set()

    assert in_parallel(get, range(9))[1:] == [200, 403] * 4
    assert targets(origin).count("/leaf") == 1
    # A release that the cache has not heard of is looked up again.
    assert proxy.get(npm.publish("leaf", "0.1.0", 90)).status == 200
    assert targets(origin).count("/leaf") == 2


def test_a_client_that_leaves_hands_the_fetch_on(proxy, npm, origin):
    proxy.ctl(*NPM, *WEEK)
    origin.route("/leaf")(lambda request, reply: None)
    with proxy.raw() as wire:
        wire.send(f"GET {npm.old} HTTP/1.1\r\nHost: npm.test\r\n\r\n")
        wait_for(lambda: origin.requests, "the fetch")
        del origin.routes["/leaf"]
    assert proxy.get(npm.old).status == 200


def test_an_age_that_cannot_be_learnt_is_refused_with_the_cause(proxy, npm, origin):
    proxy.ctl(*NPM, *WEEK)
    origin.route("/leaf/")(npm.answer)
    for body, status, cause in [("", 503, "the answer was 503"),
                                ('{"time": {', 200, "not valid JSON"),
                                ('{"time": {"1.0.0": "0001-01-01T00:00:00Z"}}', 200, "no time")]:
        origin.serve("/leaf", body, status)
        refused = proxy.get(npm.old)
        assert refused.reason == "package_too_new" and cause in refused.json()["error"]
    assert not npm.downloads()
    del origin.routes["/leaf"]
    proxy.get(f"{npm.url}/leaf")
    assert proxy.get(npm.old).status == 200


def test_only_a_placeholder_is_sent_as_a_credential(proxy, npm, origin):
    key = "npm-made-up-key"

    @origin.route("/")
    def private(request, reply):
        if request.headers.get("authorization") in (f"Bearer {key}", basic(f"__token__:{key}")):
            npm.answer(request, reply)
        else:
            reply.respond(status=401)

    def basic(text):
        return "Basic " + base64.b64encode(text.encode()).decode()

    proxy.ctl(*NPM, *WEEK)
    proxy.ctl("secret", "set", "KEY", "--host", "npm.test", input=key)
    own = proxy.env()["KEY"]
    for value in f"bearer {own}", basic(f"__token__:{own}"):
        assert proxy.get(npm.old, headers={"Authorization": value}).status == 200
    assert list(proxy.get(f"{npm.url}/leaf", headers={"Authorization": f"Bearer {own}"})
                .json()["versions"]) == ["1.0.0"]
    origin.requests.clear()
    for value in f"{MARKER} {own}", f"Bearer {own}{MARKER}", basic(f"{MARKER}:{own}"):
        assert proxy.get(npm.old, headers={"Authorization": value}).reason == "secret_required"
    assert [request.headers.get("authorization") for request in origin.requests] == [None] * 3


def test_a_lock_file_binds_names_versions_and_open_downloads(proxy, npm, origin):
    Path("package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": {
        "node_modules/leaf": {"version": "1.0.0"}}}))
    origin.routes["/leaf/-/leaf-1.1.0.tgz"] = origin.routes["/events"]
    proxy.ctl(*NPM)
    download = proxy.stream(npm.new)
    proxy.ctl(*NPM, "--lockfile", "package-lock.json")
    assert download.was_aborted()

    Path("package-lock.json").unlink()
    origin.requests.clear()
    for url in npm.new, f"{npm.url}/{MARKER}", f"{npm.url}/leaf/1.0.0-{MARKER}":
        assert proxy.get(url).reason == "package_not_locked"
        assert proxy.ctl("check", url, "--json", status=1).json()["reason"] == "package_not_locked"
    proxy.ctl("check", npm.old)
    assert proxy.get(npm.old).status == 200
    assert targets(origin) == ["/leaf/-/leaf-1.0.0.tgz"]
