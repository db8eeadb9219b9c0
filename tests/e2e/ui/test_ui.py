"""The server of `egressctl ui`: who may ask it, and how it reads the log."""
import json
from urllib.parse import urlsplit

import pytest

from harness.page import PageServer, append_requests


@pytest.fixture
def page(proxy):
    with PageServer() as server:
        yield server


def test_it_answers_only_the_token_from_its_own_page(proxy, page):
    allow = {"sandbox": "default", "words": ["allow-host", "evil.test"]}
    for path, body in [("/", None), ("/api/log", None), ("/api/rule", allow), ("/other", None)]:
        assert page.fetch(path, body, token=False).status == 403
        assert page.fetch(path, body, Authorization="Bearer " + "0" * 48).status == 403
        assert page.fetch(path, body, Host="rebound.test").status == 403
        assert page.fetch(path, body, Origin="http://evil.test").status == 403
        assert page.fetch(path, body, Origin="null").status == 403
    proxy.ctl("check", "evil.test", status=1)

    index = page.fetch("/?" + urlsplit(page.url).query, token=False)
    assert index.status == 200
    assert "default-src 'none'" in index.headers["Content-Security-Policy"]
    assert "unsafe" not in index.headers["Content-Security-Policy"]
    own = "http://" + urlsplit(page.url).netloc
    assert page.fetch("/api/rule", allow, Origin=own).status == 200
    proxy.ctl("check", "evil.test")


def test_it_changes_nothing_but_single_rules(proxy, page):
    for words in [["policy", "allow"], ["allow-host", "--from", "/etc/hosts"], ["allow-host"],
                  ["allow-host", 7], ["allow-host", "not a host"]]:
        response = page.fetch("/api/rule", {"words": words})
        assert response.status == 400 and json.loads(response.text)["error"]
    assert page.fetch("/api/rule").status == 405
    assert page.fetch("/api/decision", {"id": "1", "decision": "maybe"}).status == 400
    for path in "log?since=soon", "log?before=x", "overview?sort=x", "record?seq=0":
        assert page.fetch("/api/" + path).status == 400
    assert proxy.ctl_json("export")["rules"] == []


def test_it_listens_only_on_loopback(egress):
    assert "loopback" in egress.ctl("ui", "--listen", "0.0.0.0:8642", status=2).stderr


def test_a_long_log_is_read_once_and_a_slice_at_a_time(egress):
    append_requests(egress.state, 40_000)
    with PageServer() as page:
        for path in "/api/overview", "/api/runs", "/api/log?search=/items/7+GET+x0":
            assert page.json(path)["partial"]
            assert page.json("/api/status")["pending"] == []
            assert not page.whole(path).get("partial")
        assert page.json("/api/overview")["total"]["allowed"] == 40_000

        append_requests(egress.state, 5, first=40_001, method="x0GET", path="/items/7")
        assert page.json("/api/overview")["total"]["allowed"] == 40_005
        found = page.json("/api/log?search=/items/7+GET+x0")
        assert not found["partial"] and len(found["rows"]) == 5


def test_paging_and_following_miss_no_record_across_files(egress):
    def rotate(last):
        egress.log_path.rename(f"{egress.log_path}.{last:012}")

    def numbers(path):
        return [row["record"]["seq"] for row in page.whole(path)["rows"]]

    for first in 1, 301:
        append_requests(egress.state, 300, first=first)
        rotate(first + 299)
    append_requests(egress.state, 50, first=601)
    with PageServer() as page:
        for before in 1, 2, 200, 300, 301, 302, 600, 601, 602, 650, 651, 999:
            assert numbers(f"/api/log?before={before}") == [
                *range(min(before, 651) - 1, 0, -1)][:200]
        assert numbers("/api/log")[0] == 650
        append_requests(egress.state, 10, first=651)
        rotate(660)
        append_requests(egress.state, 10, first=661)
        assert numbers("/api/log") == [*range(670, 470, -1)]

        egress.log_path.write_text(egress.log_path.read_text() + '{"v":99,"seq":671}\n')
        for path in "/api/log", "/api/overview", "/api/runs":
            assert "newer egressd" in page.json(path)["error"]


def test_a_flood_of_denied_names_leaves_room_for_a_host_that_got_data(egress):
    append_requests(egress.state, 1)
    sent = json.loads(egress.log_path.read_text())
    denied = {**sent, "verdict": "block", "bytes_up": 0}
    records = [{**denied, "host": f"n{number}.test"} for number in range(25_010)]
    records.append({**sent, "host": "2001:db8::1", "port": 8443})
    egress.log_path.write_text("".join(json.dumps({**record, "seq": seq}) + "\n"
                                       for seq, record in enumerate(records, 1)))
    with PageServer() as page:
        overview = page.whole("/api/overview")
    assert [row["destination"] for row in overview["destinations"][:2]] == [
        "[2001:db8::1]:8443", "(others)"]
    assert overview["total"]["blocked"] == 25_010


def test_the_last_runs_are_listed_and_a_search_finds_earlier_ones(egress):
    append_requests(egress.state, 1)
    start = {"v": 1, "time": "2024-01-01T00:00:00.000Z", "event": "change", "detail": "run",
             "prev": "0" * 64}
    egress.log_path.write_text("".join(
        json.dumps({**start, "seq": seq, "sandbox": f"r{seq}", "command": f"job-{seq}."}) + "\n"
        for seq in range(1, 151)))
    with PageServer() as page:
        for query, count, numbers in [("", 150, range(51, 151)), ("search=JOB-7.", 1, [7]),
                                      ("sandbox=r9", 1, [9]), ("seq=3", 1, [3])]:
            found = page.whole(f"/api/runs?{query}")
            assert (found["count"], [run["seq"] for run in found["runs"]]) == (count, [*numbers])
