"""The scan, placeholders and the variables of a run know the same shapes of credentials."""

import json
from urllib.parse import quote_plus

# Made of pieces, so that no scanner of repositories takes them for leaks.
GOOGLE = "AQ" + ".Ab8RN6" + "x_Y-3" * 9
GITHUB_APP = "ghs" + "_15368_" + "eyJhbGciOiJFUzI1NiJ9." + "eyJpc3Mi" * 40 + "." + "s-_9" * 21
AWS_SECRET = "wJal/rXU+n" * 4
AWS_LINE = "aws_secret" + "_access_key = " + AWS_SECRET
LEAKS = {
    "google-api-key": [GOOGLE, json.dumps(f"keys:\n{GOOGLE}"), f"my%20key%20{GOOGLE}"],
    "github-token": [GITHUB_APP, f"https://x-access-token:{GITHUB_APP}@github.com/"],
    "aws-secret-key": [
        f"[default]\n{AWS_LINE}\n", json.dumps(f"{AWS_LINE}\n"), quote_plus(AWS_LINE),
        f'export AWS_SECRET_ACCESS_KEY="{AWS_SECRET}"', f"secretAccessKey: '{AWS_SECRET}',",
        json.dumps(json.dumps({"SecretAccessKey": AWS_SECRET}))],
}
NEAR_MISSES = [
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTYAQ." + "s" * 43, "See the FAQ." + "x" * 20,
    "laughs_per_minute_of_the_whole_audience_last_night", "aws_secret_access_key = None",
    'aws_secret_access_key=os.environ["AWS_SECRET_ACCESS_KEY"]',
]


def test_the_scan_stops_each_but_on_the_way_to_its_service(proxy, origin):
    services = {"google-api-key": "generativelanguage.googleapis.com",
                "github-token": "api.github.com", "aws-secret-key": "sts.amazonaws.com"}
    proxy.ctl("allow-host", "a.test", *services.values())
    proxy.ctl("scan", "block")
    for name, bodies in LEAKS.items():
        for body in bodies:
            response = proxy.post("https://a.test/", body)
            assert response.reason == "leak_detected" and f"pattern {name}" in response.text, body
    assert not any(request.complete for request in origin.requests)
    for name, host in services.items():
        assert proxy.post(f"https://{host}/", LEAKS[name][0]).status == 200
    for body in NEAR_MISSES:
        assert proxy.post("https://a.test/", body).status == 200, body


def test_a_placeholder_keeps_the_prefix_and_is_no_leak(proxy, origin):
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("scan", "block")
    for number, (value, prefix) in enumerate([
        (GOOGLE, "AQ."), (GITHUB_APP, "ghs_"), (AWS_SECRET, ""),
        ("sk-ant-oat01-" + "a" * 90, "sk-ant-oat01-"), ("xoxb-" + "1" * 40, "xoxb-"),
    ]):
        placeholder = proxy.ctl_json("secret", "set", f"KEY{number}", "--host", "own.test",
                                     input=value)["placeholder"]
        assert placeholder.startswith(f"{prefix}EGRESS") and len(placeholder) == len(value)
        assert proxy.post("https://a.test/", f"aws_secret_access_key = {placeholder}").status == 200


def test_a_run_drops_a_variable_that_holds_one_under_any_name(jail):
    leaks = [text for texts in LEAKS.values() for text in texts] + ["npm_" + "a" * 36]
    harmless = [*NEAR_MISSES[1:], "-----BEGIN CERTIFICATE-----\nMIIB"]
    variables = {f"NOTE{number}": text for number, text in enumerate(leaks + harmless)}
    seen = jail.run("env", "-0", env=variables).stdout.split("\0")
    assert [text for name, text in variables.items() if f"{name}={text}" in seen] == harmless


def test_as_many_patterns_of_ones_own_as_ever_fit_beside_the_packages(proxy, origin):
    own = proxy.state / "leak-patterns.txt"
    own.write_text("".join(f"prefix - own{number}-[0-9]{{4}}\n" for number in range(256)))
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("scan", "block")
    proxy.ctl("reload")
    assert proxy.post("https://a.test/", "own255-1234").reason == "leak_detected"
    own.write_text("@prefix own-\n")
    assert "line 1: only the package's" in proxy.ctl("reload", status=None).stderr
