"""What the daemon hands on: its state directory to --user, and a new signer to the workers."""

import psutil

from harness import wait_for


def test_user_is_given_the_folders_that_env_and_run_have_made(egress, other_user):
    egress.ctl("env")
    (egress.state / "nssdb").mkdir()
    egress.start("--user", other_user)
    assert (egress.state / "trust").stat().st_uid == other_user


def test_rotating_the_ca_fails_if_the_workers_cannot_take_the_new_signer(proxy, a_test_is_allowed):
    proxy.children_may_die = True
    process = proxy.child("proxy")
    limits = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    try:
        assert "out of descriptors" in proxy.ctl("ca", "rotate", status=1).stderr
    finally:
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
    wait_for(lambda: not proxy.ctl_json("status")["faults"], "a signer that the workers take")
    assert proxy.get("https://a.test/", trusted=[proxy.ca_path()]).status == 200
