"""The daemon's wall clock jumps, through libfaketime. The clients keep the true time."""

import datetime
import os
import ssl
import time
from pathlib import Path

import pytest
from cryptography import x509

from harness import wait_for

HOUR, DAY = 3600, 86400


class Clock:
    def __init__(self, folder):
        self.path = folder / "clock"
        self.set(0)

    def set(self, seconds_ahead):
        self.path.with_suffix(".next").write_text(f"{int(seconds_ahead):+}\n")
        self.path.with_suffix(".next").replace(self.path)

    def variables(self):
        library, = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        return {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(self.path),
                "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_DISABLE_SHM": "1", "NO_FAKE_STAT": "1",
                "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}


@pytest.fixture
def clock(egress, origin, scratch):
    """Starts the daemon, unconfined so that its children can read the clock's file."""
    clock = Clock(scratch)
    egress.ctl("allow-host", "a.test")
    egress.start("--workers", 1, settings={"confine": False}, env=clock.variables())
    return clock


def leaf_of(proxy):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with proxy.tunnel("a.test").start_tls(context, "a.test") as wire:
        return x509.load_der_x509_certificate(wire.certificate)


def test_a_jump_renews_the_leaves_and_disturbs_no_stream(egress, clock):
    events = egress.stream("https://a.test/events")
    assert leaf_of(egress) == leaf_of(egress)
    for days in (40, 0, -20):
        clock.set(days * DAY)
        leaf, then = leaf_of(egress), datetime.datetime.utcnow() + datetime.timedelta(days)
        assert leaf.not_valid_before < then < leaf.not_valid_after, days
        assert egress.get("http://a.test/").status == 200
    assert events.next_event() == "tick"
    egress.ctl("sandbox", "pause", "default")  # so that its one record says what ended it
    assert "paused" in egress.record("request", path="/events")["detail"]
    egress.wait_for_records(4, "request")
    assert all(record["ms"] < HOUR * 1000 for record in egress.records("request"))
    egress.ctl("log", "verify")


@pytest.mark.parametrize("days", [-365, 20 * 365])
def test_a_clock_outside_the_cas_life_is_explained_and_recovered_from(egress, origin, clock, days):
    clock.set(days * DAY)
    with pytest.raises(OSError):
        leaf_of(egress)
    assert "no certificate" in egress.record(reason="signer_unavailable")["detail"]
    assert not origin.requests
    clock.set(0)
    assert egress.get("https://a.test/").status == 200


def test_a_rule_expires_whenever_the_clock_passes_its_time(egress, clock):
    egress.ctl("allow-host", "b.test", "--for", "1h")
    for _ in range(2):
        events = egress.stream("http://b.test/events")
        assert events.next_event() == "tick"
        clock.set(2 * HOUR)
        assert events.was_aborted()
        assert egress.get("http://b.test/").reason == "not_allowed"
        clock.set(0)
        # The proxy looks at the clock each second, and between any two questions.
        egress.ctl("status")
        egress.ctl("status")


@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_a_clock_that_goes_back_lengthens_no_rule(egress, clock, daemon):
    def reasons():
        return [egress.get(f"http://{host}.test/").reason for host in ("short", "long", "new")]

    policy = egress.state / "sandboxes/default/policy.json"
    egress.ctl("allow-host", "short.test", "--for", "1h")
    egress.ctl("allow-host", "long.test", "--for", "3h")
    if daemon == "stopped":
        egress.stop()
    clock.set(-DAY)
    egress.ctl("allow-host", "new.test", "--for", "3h", env=clock.variables())
    if daemon == "stopped":
        egress.restart()
    assert reasons() == [None] * 3

    clock.set(-DAY + 2 * HOUR)
    assert reasons() == ["not_allowed", None, None]
    stored = policy.read_text()
    clock.set(-3 * DAY)  # only the daemon is there to notice this
    wait_for(lambda: policy.read_text() != stored, "the rules to follow")
    egress.ctl("reload")  # lest the daemon's own cut a request below
    clock.set(-3 * DAY + 4 * HOUR)
    wait_for(lambda: reasons() == ["not_allowed"] * 3, "every rule to have expired")


def test_a_clock_that_goes_back_refills_no_budget(egress, clock):
    def is_served():
        return egress.get("http://a.test/").reason != "budget_exhausted"

    noon = 36 * HOUR - time.time() % DAY
    clock.set(noon)
    egress.ctl("limit", "--requests", 1, "--per", "day")
    assert is_served() and not is_served()
    for ahead in (noon - DAY, noon):
        clock.set(ahead)
        assert not is_served()
    clock.set(noon + DAY)
    assert is_served() and not is_served()

    egress.ctl("limit", "--requests", "none", "--per", "day")
    egress.ctl("limit", "--duration", "1h")
    assert is_served()
    for ahead in (noon + DAY + 2 * HOUR, 0):
        clock.set(ahead)
        assert not is_served()


def test_old_records_are_found_after_the_clock_went_back(egress, clock):
    for host, ahead in (("one.test", 0), ("two.test", -DAY), ("three.test", 0)):
        clock.set(ahead)
        egress.get(f"http://{host}/")
        egress.record("close", host=host)
    found = egress.ctl("log", "--since", "1h", "--event", "request", "--json").json_lines()
    assert [record["host"] for record in found] == ["one.test", "three.test"]
