"""Traffic with our TLS 1.3 record layer off, as it is under FIPS."""

from harness import payload


def test_bodies_pass_both_ways(egress, origin, front):
    egress.start(env={"EGRESS_OPENSSL_RECORDS": "1"}).ctl("allow-host", "a.test")
    body = payload(300_000)
    with egress.open("https://a.test", front) as connection:
        assert connection.post("/", body).status == 200
        assert connection.get(f"/bytes/{len(body)}").body == body
    assert origin.requests[0].body == body
