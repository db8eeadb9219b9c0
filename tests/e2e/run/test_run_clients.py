"""Real clients under `egressctl run`, with no set-up of their own."""

import os
import socket
from pathlib import Path

import pytest

from harness import PATIENCE, namespace, run, tools
from harness.jail import USER, Replaced
from harness.waiting import in_background

pytestmark = pytest.mark.heavy

HELLO = "hello from a.test"

AIOHTTP = """
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get("https://a.test/") as response:
        print(await response.text())
asyncio.run(main())
"""

JAVA = """
public class Get {
    public static void main(String[] arguments) throws Exception {
        java.net.URI.create("https://a.test/").toURL().openStream().transferTo(System.out);
    }
}
"""


@pytest.fixture(params=[(), ("--no-proxy-env",)], ids=["variables", "captured"])
def flags(request):
    return [*request.param, "--allow-host", "a.test"]


@pytest.fixture(scope="module")
def java_classes():
    folder = Path(os.environ["HOME"], "java")
    folder.mkdir()
    (folder / "Get.java").write_text(JAVA)
    run("javac", "-J-XX:TieredStopAtLevel=1", folder / "Get.java")
    return folder


def test_node_fetch(jail, origin, flags):
    script = "fetch('https://a.test/').then(r => r.text()).then(console.log)"
    assert HELLO in jail.run("node", "-e", script, flags=flags).stdout


def test_deno(jail, origin, flags):
    deno = tools.installed("deno")
    script = "console.log(await (await fetch('https://a.test/')).text())"
    assert HELLO in jail.run(deno / "bin/deno", "eval", script, flags=[*flags, "--read-only", deno],
                             env={"DENO_NO_UPDATE_CHECK": "1"}).stdout


def test_aiohttp(jail, origin, flags):
    assert HELLO in jail.run("/usr/bin/python3", "-c", AIOHTTP, flags=flags).stdout


def test_java(jail, origin, flags, java_classes):
    done = jail.run("java", "-XX:TieredStopAtLevel=1", "-cp", java_classes, "Get",
                    flags=[*flags, "--read-only", java_classes])
    assert HELLO in done.stdout


def test_chromium_with_its_own_sandbox(jail, origin, flags):
    done = jail.run("chromium", "--headless", "--disable-gpu", "--no-first-run",
                    "--disable-background-networking", "--disable-component-update", "--dump-dom",
                    "https://a.test/", flags=flags)
    assert HELLO in done.stdout
    assert {request.host for request in origin.requests} == {"a.test"}


def test_git(jail, origin, flags):
    origin.git()
    jail.run("git", "clone", "https://a.test/repo.git", flags=flags)
    assert jail.outside("git", "-C", "repo", "log", "--oneline").stdout


def test_ssh_by_name(jail, resolver, flags, scratch):
    for name in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name)
        jail.give(name)
    users = jail.write("passwd", f"me:*:{USER}:{USER}::/:/bin/sh\n")
    # ssh refuses to include a file that seems to be another user's, as root's do in the jail.
    (scratch / "ssh/ssh_config.d").mkdir(parents=True)
    (scratch / "ssh/ssh_config").write_text("Include /etc/ssh/ssh_config.d/*.conf\n")
    (scratch / "ssh/ssh_config.d/site.conf").write_text(
        f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nIdentityFile {scratch}/user\n"
        "KexAlgorithms curve25519-sha256\n")

    def serve_once(listener):
        with listener.accept()[0] as connection:
            jail.daemon.spawn(*jail.become, "/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h",
                              scratch / "host", "-o", "StrictModes no", "-o",
                              f"AuthorizedKeysFile {scratch}/user.pub",
                              stdin=connection, stdout=connection)

    with socket.create_server(("", 22)) as listener, Replaced(users, "/etc/passwd"), \
            Replaced("ssh", "/etc/ssh"):
        denied = jail.run("ssh", "a.test", "true", flags=flags, status=255)
        assert "--allow-tcp a.test:22" in denied.stderr and resolver.saw_nothing()
        listener.settimeout(PATIENCE)
        in_background(serve_once, listener)
        done = jail.run("ssh", "a.test", "echo $SSH_CONNECTION",
                        flags=[*flags, "--allow-tcp", "a.test:22"])
    assert done.stdout.split()[2:] == [namespace.PUBLIC_V4, "22"]
