"""The fixtures. Importing this file cuts the process off from the network."""

import os
import shutil
import signal
import tempfile
import zlib
from pathlib import Path

import pytest

from harness import PATIENCE, Wire, namespace, releases
from harness.authority import Authority
from harness.jail import Jail
from harness.origin import Origin
from harness.providers import Providers
from harness.proxy import Proxy
from harness.resolver import Resolver
from harness.server import Server

WORK = namespace.enter()
NOBODY = 65534


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")
    parser.addoption("--sample", action="store_true",
                     help="run one case each of half of the tests, and none that is marked heavy")
    parser.addoption("--record", action="store_true", help="save what the real agents send")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sample"):
        return
    cases = {}
    for item in items:
        if not item.get_closest_marker("heavy"):
            cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    # By the name, so that the choice is always the same, and a new test changes no other's.
    lots = {name: divmod(zlib.crc32(name.encode()), 2) for name in cases}
    items[:] = [cases[name][lot % len(cases[name])] for name, (lot, odd) in lots.items() if odd]


def forbid_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector):
    forbid_skip((yield).get_result(), collector.config)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    forbid_skip(report, item.config)
    daemon = getattr(item, "funcargs", {}).get("egress")
    if report.failed and daemon:
        log = daemon.log_path.read_text(errors="replace") if daemon.log_path.is_file() else ""
        report.sections += [("egressd", daemon.stderr[-6000:]), ("audit log", log[-3000:])]


@pytest.fixture(autouse=True)
def watchdog():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(6 * PATIENCE)
    yield
    signal.alarm(0)


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """The test's working directory, which any user can read. HOME and the state lie in it."""
    folder = Path(tempfile.mkdtemp(dir=WORK))
    folder.chmod(0o755)
    (folder / "home").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("EGRESS_STATE", str(folder / "state"))
    yield folder
    Wire.close_all()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def project(scratch, monkeypatch):
    """A working directory that can be a run's workspace, as it does not hold HOME."""
    (scratch / "project").mkdir()
    monkeypatch.chdir(scratch / "project")
    return scratch / "project"


@pytest.fixture
def other_user(scratch):
    """A uid that is not root's, for `user=`. It owns HOME."""
    if not namespace.has_many_users():
        pytest.skip("a second user needs real root")
    os.chown(scratch / "home", NOBODY, NOBODY)
    return NOBODY


@pytest.fixture(scope="session")
def authority():
    return Authority(WORK / "authority")


@pytest.fixture(scope="session")
def first_release():
    """Inside `with first_release():`, egressd and egressctl are those of 0.1.0."""
    programs = releases.install_commit(releases.FIRST_RELEASE, WORK / "first-release")
    return lambda: releases.first_on_path(programs)


@pytest.fixture
def resolver():
    server = Resolver()
    yield server
    server.close()


@pytest.fixture
def origin(authority, resolver, scratch):
    server = Origin(authority, scratch / "origin")
    yield server
    server.close()


@pytest.fixture
def providers(origin):
    return Providers(origin)


@pytest.fixture
def serve(authority, resolver):
    """serve(script, port=0, tls=False, alpn=()) starts a Server that runs script(wire)."""
    servers = []

    def start(script, port=0, tls=False, alpn=()):
        servers.append(Server(authority, script, [port], range(1 << 16) if tls else (), alpn))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def egress(scratch, authority, resolver):
    """A fresh state directory with no daemon, until egress.start()."""
    daemon = Proxy(scratch, authority)
    yield daemon
    Wire.close_all()
    daemon.close()


@pytest.fixture
def proxy(egress, request):
    """The same, with the daemon running."""
    mark = request.node.get_closest_marker("egressd", pytest.mark.egressd.mark)
    return egress.start(*mark.args, **mark.kwargs)


@pytest.fixture(params=["h1-h1", "h1-h2", "h2-h1", "h2-h2"])
def front(request, origin):
    """Repeats a test for each protocol pair: sets the origin's, and gives the client's."""
    near, far = request.param.split("-")
    origin.protocols = ["h2" if far == "h2" else "http/1.1"]
    return near


@pytest.fixture
def a_test_is_allowed(proxy, origin):
    proxy.ctl("allow-host", "a.test")


@pytest.fixture
def jail(egress):
    """`egressctl run` as an ordinary user, whose daemon is running."""
    return Jail(egress).start()
