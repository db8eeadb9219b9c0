"""What the operator does meanwhile. Each function checks that its change took hold, and undoes it.
They run one at a time."""

from traffic import expect, host, way


def open_stream(client, name, dice):
    response = client.stream(f"https://{name}/events", **way(dice))
    assert response.status == 200 and response.next_event() == "tick", response
    return response


def expect_cut(response):
    with response.connection:
        assert response.was_aborted()


def rule_comes_and_goes(proxy, dice):
    proxy.ctl("allow-host", "h2.b.test")
    response = open_stream(proxy, "h2.b.test", dice)
    proxy.ctl("remove", "h2.b.test")
    expect_cut(response)
    expect(proxy.get("https://h2.b.test/"), "not_allowed")


def cap_is_reached(proxy, dice):
    limit = ["limit", "--host", "capped.a.test"]
    proxy.ctl(*limit, "--download", "100kB", "--rate", "10MB/s")
    proxy.ctl("usage", "--reset")
    with proxy.open("https://capped.a.test", **way(dice)) as connection:
        assert connection.stream("/chunks/300000").was_aborted()
    expect(proxy.get("https://capped.a.test/bytes/300000"), "budget_exhausted")
    proxy.ctl(*limit, "--download", "none", "--rate", "none")


def sandbox_comes_and_goes(proxy, dice):
    name = f"guest-{dice.getrandbits(32):x}"
    client = proxy.sandbox(name, "--extends", "default", *dice.choice([[], ["--token"]]))
    response = open_stream(client, host(dice), dice)
    proxy.ctl("sandbox", "pause", name)
    expect_cut(response)
    proxy.ctl("sandbox", "resume", name)
    response = open_stream(client, host(dice), dice)
    proxy.ctl("sandbox", "rm", name)
    expect_cut(response)


def reload(proxy, dice):
    response = open_stream(proxy, host(dice), dice)
    proxy.ctl("reload")
    with response.connection:
        assert proxy.get("https://h1-0.a.test/").status == 200
        assert response.next_event() == "tick"


CHANGES = [rule_comes_and_goes, cap_is_reached, sandbox_comes_and_goes, reload]
