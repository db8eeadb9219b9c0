"""A user's commands on a machine where another user's daemon holds the usual port."""

import os

from harness import run


def test_a_user_is_told_whose_daemon_holds_the_port(proxy, scratch, other_user):
    (scratch / "theirs").mkdir()
    os.chown(scratch / "theirs", other_user, other_user)

    def as_other(program, *words, **options):
        done = run(program, "--state", scratch / "theirs", *words, user=other_user, **options)
        return done.stdout + done.stderr

    for output in (as_other("egressctl", "env", status=1), as_other("egressd", status=1),
                   as_other("egressctl", "doctor", status=None)):
        assert "127.0.0.1:3128" in output and "the user root" in output
        assert "https_proxy" not in output and "enable --now" not in output
    proxy.stop()
    assert "https_proxy" in as_other("egressctl", "env")


def test_anyone_can_read_the_ca_of_a_service(egress, scratch, other_user):
    (scratch / "run").mkdir(mode=0o755)
    egress.start(env={"RUNTIME_DIRECTORY": str(scratch / "run")})
    egress.children_may_die = True

    def is_published():
        text = run("cat", scratch / "run/ca.crt", user=other_user).stdout
        return egress.ctl("ca", "cert").stdout in text and "PRIVATE" not in text

    assert is_published()
    egress.ctl("ca", "rotate")
    assert is_published()
