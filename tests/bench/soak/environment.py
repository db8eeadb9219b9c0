"""The origins, the resolver and the policy that the soak's traffic meets."""

from harness import SILENT_V4
from harness.origin import Origin
from harness.resolver import Resolver
from harness.server import Server, echo

ECHO_PORT, CLOSED_PORT, RESET_PORT = 7000, 7001, 7002
# Names come from a small set, so that the caches of leaves and sessions are full early.
NAMES = 8
SETTINGS = {"timeouts": {"pool_idle": "1s"}}


class Origins(Origin):
    """Only the hosts whose names start with h2 speak it."""

    def choose_certificate(self, tls, name, context):
        protocols = self.protocols if name.startswith("h2") else ["http/1.1"]
        tls.context = self.authority.server_context(name, protocols)


def dies_at_once(request, reply):
    reply.abort()


def dies_midway(request, reply):
    reply.send_response()
    reply.send("the first part")
    reply.abort()


class Environment:
    def __init__(self, proxy, folder):
        self.resolver = Resolver()
        self.resolver.set("missing.a.test")
        self.resolver.set("private.a.test", "10.0.0.1")
        self.resolver.set("silent.a.test", SILENT_V4)
        self.origin = Origins(proxy.authority, folder / "origin")
        self.origin.routes.update({"/dies-at-once": dies_at_once, "/dies-midway": dies_midway})
        self.servers = [self.origin, Server(proxy.authority, echo, [ECHO_PORT]),
                        Server(proxy.authority, lambda wire: wire.reset(), [RESET_PORT])]
        proxy.ctl("allow-host", "*.a.test", f"a.test:{CLOSED_PORT}", f"a.test:{RESET_PORT}")
        proxy.ctl("block-host", "*.a.test", "--path", "/admin/**")
        proxy.ctl("bypass-host", "pinned.test")
        proxy.ctl("allow-tcp", f"echo.test:{ECHO_PORT}")
        proxy.ctl("limit", "--bytes", "1000GB")

    def forget(self):
        """The servers record all that they see, which would fill the memory."""
        self.resolver.asked.clear()
        self.origin.requests.clear()
        for server in self.servers:
            server.accepted.clear()
