"""`egressctl doctor` finds each fault that a test makes, and gives its cure."""

import shutil

import pytest

from harness import RESOLVER, run


def troubles(*wrapper, status=0, program="egressctl", **options):
    """The warnings and faults, as {check: "result: detail; cure"}."""
    report = run(*wrapper, program, "doctor", "--json", status=status, **options).json()
    assert report["ok"] == (status == 0)
    return {found["check"]: "{result}: {detail}; {cure}".format(**found)
            for found in report["findings"] if found["result"] != "ok"}


def after(script):
    """A wrapper that first changes a mount namespace of its own."""
    return "unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"


def test_a_sound_machine_passes_and_only_the_root_zone_is_asked_for(proxy, resolver):
    lines = [line.split()[:2] for line in proxy.ctl("doctor").stdout.splitlines()]
    assert lines == [["ok", check] for check in (
        "state policies ca daemon data roots resolver namespaces firewall".split())]
    assert resolver.queries == [("", "NS")]


def test_warnings_do_not_fail_it(egress):
    egress.ctl("policy", "audit")
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-days", 3, "-subj", "/CN=Brief", "-keyout", "key", "-out", "cert")
    egress.ctl("ca", "import", "--cert", "cert", "--key", "key")
    found = troubles()
    assert found.keys() == {"policies", "ca", "daemon"}
    assert "policy deny" in found["policies"] and "expires" in found["ca"]
    assert "no daemon" in found["daemon"]
    assert "upstream_proxy" in troubles(env={"https_proxy": "http://proxy.test:8080"})["daemon"]


def test_damaged_files_are_named_and_the_cure_works(egress):
    egress.ctl("allow-host", "a.test")
    (egress.state / "sandboxes/default/policy.json").write_text('{"rules": \x1b')
    next(egress.state.glob("ca/key-*")).unlink()
    found = troubles(status=1)
    assert found["policies"].startswith("fault") and "policy.json" in found["policies"]
    assert found["ca"].startswith("fault") and "ca rotate" in found["ca"]

    egress.ctl("ca", "rotate")
    (egress.state / "egressd.json").write_text('{"version": 2}')
    text = egress.ctl("doctor", status=1).stdout
    assert "ok       ca" in text and "egressd.json" in text and "\x1b" not in text


def test_it_goes_on_without_a_state_directory(resolver):
    assert troubles(status=1, env={"EGRESS_STATE": "/dev/null/state"}).keys() == {"state"}


def test_it_passes_on_the_daemons_faults(egress, origin):
    egress.ctl("sandbox", "create", "box", "--listen", "127.0.0.1:8080")
    egress.start()
    assert "8080" in troubles(status=1)["daemon"]


@pytest.mark.parametrize("others, result", [([], "fault"), ([RESOLVER], "warning")])
def test_a_dead_name_server_is_a_fault_unless_another_answers(egress, others, result):
    egress.start(*(word for server in ["127.0.0.1:54", *others] for word in ("--resolver", server)))
    assert troubles(status=0 if others else 1)["resolver"].startswith(f"{result}: 127.0.0.1:54 ")


def test_a_silent_name_server(egress, resolver):
    resolver.silent = True
    assert "does not answer" in troubles(status=1)["resolver"]


def test_refused_namespaces(egress):
    found = troubles("unshare", "--map-root-user", "sh", "-ec",
                     'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh", status=1)
    assert "sysctl user.max_user_namespaces" in found["namespaces"]
    assert found["firewall"].startswith("warning")


@pytest.mark.parametrize("cover, detail", [("/dev/null", "neither"), ("/bin/false", "cannot load")])
def test_missing_or_broken_firewall_tools(egress, cover, detail):
    script = "; ".join(f"mount --bind {cover} {shutil.which(tool)}"
                       for tool in ("nft", "iptables-restore"))
    found = troubles(*after(script), status=1)
    assert detail in found["firewall"] and "nftables" in found["firewall"]


def test_a_machine_without_data_roots_or_name_servers(egress, scratch):
    alone = shutil.copy(shutil.which("egressctl"), scratch)
    found = troubles(*after("for d in /etc/ssl/certs /usr/local; do mount -t tmpfs none $d; done; "
                            "mount --bind /dev/null /etc/resolv.conf"), program=alone, status=1)
    assert "presets" in found["data"] and "ca-certificates" in found["roots"]
    assert "names no server" in found["resolver"]
