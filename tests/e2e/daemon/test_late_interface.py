"""A sandbox's port may be on a bridge or a tap device that comes up after the daemon."""

from harness import run

ADDRESS = "172.17.0.1"


def test_a_port_waits_for_its_address(egress, origin):
    created = egress.ctl("sandbox", "create", "docker", "--listen", f"{ADDRESS}:3200")
    assert f"no interface has the address of {ADDRESS}:3200" in created.stderr
    egress.ctl("-s", "docker", "allow-host", "a.test")
    refused = run(*egress.command("--listen", f"{ADDRESS}:3128"), status=1)
    assert "no interface of this machine has that address" in refused.stderr
    egress.start()
    assert egress.ctl_json("status")["faults"] == []
    run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
    try:
        answer = run("curl", "-fsS", "--proxy", f"{ADDRESS}:3200", "http://a.test/")
    finally:
        run("ip", "address", "del", f"{ADDRESS}/32", "dev", "lo")
    assert answer.stdout == "hello from a.test\n"
