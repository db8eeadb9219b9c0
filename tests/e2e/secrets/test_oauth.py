"""--oauth: the proxy keeps a login's tokens, and the sandbox holds placeholders."""

import base64
import gzip
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlencode

import psutil
import pytest

from harness import in_parallel, wait_for

TOKEN_URL = "https://auth.test/oauth/token"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def jwt(**claims):
    parts = [b'{"alg":"RS256"}', json.dumps(claims).encode(), os.urandom(64)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def claims_of(token):
    header, claims, signature = token.split(".")
    assert header and signature
    return json.loads(base64.urlsafe_b64decode(claims + "=="))


class Provider:
    """Its refresh tokens work once, and each new access token ends the one before."""

    def __init__(self, origin):
        self.issued, self.reused, self.grants = [], [], []
        self.access = self.refresh = None
        self.gate = threading.Event()
        self.gate.set()
        origin.route("/oauth/token")(self.token)
        origin.route("/me")(self.me)

    def token(self, request, reply):
        is_json = "json" in request.headers["content-type"]
        grant = request.json() if is_json else dict(parse_qsl(request.text))
        self.grants.append(grant)
        self.gate.wait()
        if grant["grant_type"] == "refresh_token" and grant["refresh_token"] != self.refresh:
            self.reused.append(grant)
            return reply.respond('{"error": "invalid_grant"}', 400)
        user = grant.get("code", "ann")
        self.access = jwt(sub=user, serial=len(self.grants))
        self.refresh = "rt/+" + os.urandom(16).hex()
        answer = {"id_token": jwt(sub=user, email=f"{user}@a.test"), "expires_in": 3600,
                  "refresh_token": self.refresh, "access_token": self.access}
        self.issued += [self.refresh, self.access.split(".")[2], answer["id_token"].split(".")[2]]
        reply.respond(gzip.compress(json.dumps(answer).encode()), 200, {"Content-Encoding": "gzip"})

    def me(self, request, reply):
        known = request.headers.get("authorization") == f"Bearer {self.access}"
        reply.respond(f"{self.access} {self.refresh}", 200 if known else 401)

    def leaked_in(self, text):
        return [token for token in self.issued if token in text]


@pytest.fixture
def provider(proxy, origin):
    proxy.ctl("allow-host", "auth.test", "api.test", "b.test")
    proxy.ctl("secret", "set", "LOGIN", "--host", "api.test", "--oauth", TOKEN_URL)
    return Provider(origin)


def log_in(client, user="ann", **options):
    body = urlencode({"grant_type": "authorization_code", "code": user})
    return client.post(TOKEN_URL, body, headers=FORM, **options)


def refresh(client, token, **options):
    body = json.dumps({"grant_type": "refresh_token", "refresh_token": token})
    return client.post(TOKEN_URL, body, headers={"Content-Type": "application/json"}, **options)


def call(client, token, url="https://api.test/me"):
    return client.get(url, headers={"Authorization": f"Bearer {token}"})


def test_a_login_is_kept_through_refreshes_and_restarts(proxy, origin, provider):
    proxy.ctl("scan", "block")
    [listed] = proxy.ctl_json("secret", "ls")
    assert listed["login"] is None and "no login yet" in proxy.ctl("secret", "ls").stdout
    assert "no login yet" in call(proxy, listed["placeholder"]).text
    assert refresh(proxy, listed["refresh_placeholder"]).json()["error"] == "invalid_grant"
    assert origin.saw_nothing()

    first = log_in(proxy).json()
    assert claims_of(first["id_token"])["email"] == "ann@a.test"
    assert claims_of(first["access_token"])["serial"] == 1 and first["expires_in"] == 3600
    seen = json.dumps(first)
    for front in ("h1", "h2"):
        answer = refresh(proxy, first["refresh_token"], front=front)
        for token in (first["access_token"], answer.json()["access_token"], listed["placeholder"]):
            echo = call(proxy, token)
            assert echo.status == 200
            seen += answer.text + echo.text
        proxy.restart()
    proxy.ctl("secret", "set", "LOGIN", "--host", "api.test", "--oauth", TOKEN_URL)
    assert call(proxy, first["access_token"]).status == 200
    assert len(provider.grants) == 3 and not provider.reused

    [listed] = proxy.ctl_json("secret", "ls")
    assert listed["login"]["answer"] == answer.json()
    seen += json.dumps(listed) + proxy.ctl("env").stdout + proxy.ctl("log", "--json").stdout
    assert not provider.leaked_in(seen)
    assert proxy.post("https://b.test/", provider.refresh).reason == "leak_detected"

    proxy.ctl("secret", "rm", "LOGIN")
    for path in filter(lambda path: path.is_file(), proxy.state.rglob("*.json")):
        assert not provider.leaked_in(path.read_text()), path


def test_each_token_goes_only_where_it_belongs(proxy, origin, provider):
    tokens = log_in(proxy).json()
    grant = urlencode({"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]})
    before = len(origin.requests)
    for url, body, reason in [
        (TOKEN_URL, "grant_type=refresh_token&refresh_token=theirs", "secret_required"),
        (TOKEN_URL, "grant_type=urn:ietf:params:oauth:grant-type:token-exchange",
         "secret_required"),
        (TOKEN_URL, grant + "&refresh_token=theirs", "unreadable_request"),
        (TOKEN_URL, grant + "&padding=" + "x" * 70000, "unreadable_request"),
        (TOKEN_URL + "?refresh_token=theirs", grant, "secret_required"),
        (TOKEN_URL + "/", grant, "secret_required"),
        ("https://auth.test/OAuth/%74oken", grant, "secret_required"),
        ("http://auth.test/oauth/token", grant, "secret_required"),
    ]:
        assert proxy.post(url, body, headers=FORM).reason == reason, (url, body[:80])
    assert call(proxy, jwt(sub="eve")).reason == "secret_required"
    assert call(proxy, tokens["refresh_token"]).reason == "secret_required"
    assert len(origin.requests) == before

    for url in ("https://auth.test/other", "https://api.test/other", "https://b.test/oauth/other"):
        assert proxy.post(url, grant, headers=FORM).status == 200
        assert not provider.leaked_in(origin.requests[-1].text)
    for url in ("https://auth.test/me", "https://b.test/me"):
        assert call(proxy, tokens["access_token"], url).status == 401
    assert not provider.leaked_in(proxy.get("https://auth.test/me").text)
    assert proxy.post(TOKEN_URL, grant, headers=FORM).status == 200

    held = provider.access
    assert "another account" in log_in(proxy, "eve").text
    call(proxy, tokens["access_token"])
    assert origin.requests[-1].headers["authorization"] == f"Bearer {held}"
    assert log_in(proxy, "ann").status == call(proxy, tokens["access_token"]).status == 200


def test_an_answer_passes_only_if_its_tokens_can_be_taken_out(proxy, origin, provider):
    real = "real-token-0123456789"
    for answer, status in [
        (f'{{"access_token": "a\\/{real}", "copy": "a\\/{real}"}}', 200),
        (f"access_token={real}&scope=repo", 200),
        (f'{{"access_token": "{real}", "refresh_token": null, "copy": "is {real}"}}', 200),
        ('{"error": "authorization_pending"}', 200),
        (f'{{"data": {{"access_token": "{real}"}}}}', 502),
        (f'{{"access_token": "other-token", "access_token": "{real}"}}', 502),
        (f'{{"access_token": "{real}\\r\\n"}}', 502),
        (f"<token>{real}</token>", 502),
    ]:
        origin.serve("/oauth/token", answer)
        response = log_in(proxy)
        assert response.status == status and real not in response.text, answer
        assert real not in proxy.ctl("--json", "secret", "ls").stdout
    call(proxy, proxy.ctl_json("secret", "ls")[0]["placeholder"])
    assert origin.requests[-1].headers["authorization"] == f"Bearer {real}"


@pytest.mark.concurrency
def test_refreshes_take_turns(proxy, provider):
    tokens = log_in(proxy).json()
    answers = in_parallel(lambda _: refresh(proxy, tokens["refresh_token"]).status, range(12))
    assert set(answers) == {200} and not provider.reused

    # One that leaves while it waits for its turn holds up nobody.
    provider.gate.clear()
    count = len(provider.grants)
    body = urlencode({"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]})
    connections = [proxy.open("https://auth.test", "h2") for _ in range(3)]
    streams = []
    for connection in connections:
        streams.append(connection.start("POST", "/oauth/token", FORM))
        streams[-1].send(body)
        streams[-1].end()
        wait_for(lambda: len(provider.grants) > count, "the first refresh")
    streams[1].abort()
    provider.gate.set()
    assert streams[0].response().status == streams[2].response().status == 200
    assert call(proxy, tokens["access_token"]).status == 200 and not provider.reused


def test_a_refresh_that_is_under_way_outlasts_the_daemon(proxy, provider):
    tokens = log_in(proxy).json()

    def refresh_during(begin, has_begun):
        count = len(provider.grants)
        provider.gate.clear()
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(refresh, proxy, tokens["refresh_token"])
            wait_for(lambda: len(provider.grants) > count, "the refresh")
            ending = pool.submit(begin)
            wait_for(has_begun, "the change of daemons")
            provider.gate.set()
            assert answer.result().status == 200
            ending.result()

    def daemons():
        named = {process.pid for process in psutil.process_iter(["name"])
                 if process.info["name"] == "egressd"}
        return named & {child.pid for child in psutil.Process().children(recursive=True)}

    refresh_during(proxy.stop, lambda: not (proxy.state / "control.sock").exists())
    proxy.start()
    assert call(proxy, tokens["access_token"]).status == 200
    proxy.children_may_die = True
    before = daemons()
    refresh_during(lambda: proxy.ctl("restart"), lambda: daemons() - before)
    assert call(proxy, tokens["access_token"]).status == 200
    assert refresh(proxy, tokens["refresh_token"]).status == 200 and not provider.reused


def test_runs_store_into_the_sandbox_that_lent_the_secret(proxy, provider):
    def start(script):
        return proxy.spawn("egressctl", "run", "--secret", "LOGIN", "--", "sh", "-ec", script)

    curl = "curl -sS --fail"
    early = start(f'echo ready; read go; {curl} -H "Authorization: Bearer $LOGIN" '
                  "https://api.test/me")
    assert early.stdout.readline() == "ready\n"
    login = start(f"{curl} -d 'grant_type=authorization_code&code=ann' {TOKEN_URL}")
    seen = login.communicate()[0]
    grant = f"grant_type=refresh_token&refresh_token={json.loads(seen)['refresh_token']}"
    runs = [start(f"for i in 1 2 3 4; do {curl} -d '{grant}' {TOKEN_URL}; done; env")
            for _ in range(2)]
    for run in [*runs, early]:
        output, errors = run.communicate("go\n")
        assert run.returncode == 0, errors
        seen += output
    assert not provider.reused and not provider.leaked_in(seen)
    proxy.restart()
    assert proxy.post(TOKEN_URL, grant, headers=FORM).status == 200
