"""Two more network namespaces around the tests' own, for firewalls to stand between.

    guest --- bridge0 [ this namespace ] uplink --- world
"""

import contextlib
import ipaddress
import os
import socket
import struct
from pathlib import Path

from .namespace import CLONE_NEWNET, check, libc
from .process import run
from .waiting import wait_for

WORLD = "192.0.2.66", "2001:db8:a::2"
GATEWAY = "192.0.2.129", "2001:db8:b::1"
GUEST = "192.0.2.130", "2001:db8:b::2"
NEIGHBOUR = "192.0.2.131", "2001:db8:b::3"  # more addresses of the guest's link
MARK_PORT = 9

LINKS = f"""
netns add world
netns add guest
link add uplink type veth peer name eth0 netns world
link add bridge0 type bridge mcast_snooping 0
link add port0 type veth peer name eth0 netns guest
link set port0 master bridge0 up
address add {GATEWAY[0]}/26 dev bridge0
address add {GATEWAY[1]}/64 dev bridge0 nodad
address add fe80::1/64 dev bridge0 nodad
link set bridge0 up
"""
PING_GROUPS = "ipv4/ping_group_range"
SETTINGS = {"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1",
            "ipv6/conf/default/accept_dad": "0", PING_GROUPS: "0 0"}


def ip(script, *flags):
    run("ip", *flags, "-batch", "-", input=script)


def attachment(link, own, router):
    return f"""
link set lo up
address add {own[0]}/26 dev {link}
address add {own[1]}/64 dev {link} nodad
link set {link} up
route add default via {router[0]}
route add default via {router[1]}
"""


def set_setting(name, value):
    """Returns the old value."""
    path = Path("/proc/sys/net", name)
    old = path.read_text()
    path.write_text(value)
    return old


@contextlib.contextmanager
def inside(name):
    """Sockets that this thread makes meanwhile belong to that namespace."""
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{name}") as away:
        check(libc.setns(away.fileno(), CLONE_NEWNET), "setns")
        try:
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET), "setns")


@contextlib.contextmanager
def as_owner(uid):
    """Sockets that this thread makes meanwhile belong to that user."""
    libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(0)


@contextlib.contextmanager
def in_cgroup(folder):
    (folder / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (folder.parent / "cgroup.procs").write_text(str(os.getpid()))


@contextlib.contextmanager
def network():
    uplink = "192.0.2.65", "2001:db8:a::1"
    old = {name: set_setting(name, value) for name, value in SETTINGS.items()}
    try:
        ip(LINKS + attachment("uplink", uplink, WORLD))
        for name in "world", "guest":
            with inside(name):
                set_setting("ipv6/conf/eth0/accept_dad", "0")
                set_setting(PING_GROUPS, SETTINGS[PING_GROUPS])
        ip(attachment("eth0", WORLD, uplink), "-n", "world")
        ip(attachment("eth0", GUEST, GATEWAY) + f"address add {NEIGHBOUR[0]}/26 dev eth0\n"
           f"address add {NEIGHBOUR[1]}/64 dev eth0 nodad preferred_lft 0\n", "-n", "guest")
        yield
    finally:
        ip("link del uplink\nlink del port0\nlink del bridge0\nnetns del world\nnetns del guest\n")
        del old[PING_GROUPS]  # a user namespace may have no name for those that it held
        for name, value in old.items():
            set_setting(name, value)


def forget_connections():
    """Empties conntrack, whose old redirections would catch a new socket with the same port."""
    netfilter, delete_all, request_and_acknowledge = 12, 0x102, 5
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netfilter) as sock:
        sock.send(struct.pack("IHH12x", 20, delete_all, request_and_acknowledge))
        assert struct.unpack_from("16xi", sock.recv(4096)) == (0,)


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Watcher:
    """Sees every packet that is addressed to the world."""

    def __init__(self):
        with inside("world"):
            self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
        self.socket.setblocking(False)
        self.seen = set()

    def note(self, packet):
        if packet[0] >> 4 == 4:
            protocol, address, rest = packet[9], packet[16:20], packet[20:]
        elif packet[0] >> 4 == 6:
            protocol, address, rest = packet[6], packet[24:40], packet[40:]
        else:
            return
        address = str(ipaddress.ip_address(address))
        if address not in WORLD:
            return
        if protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
            kind = "tcp" if protocol == socket.IPPROTO_TCP else "udp"
            self.seen.add((kind, address, struct.unpack_from("!H", rest, 2)[0]))
        elif rest[0] in (8, 128):
            self.seen.add(("ping", address, 0))

    def has_seen(self, packets):
        with contextlib.suppress(BlockingIOError):
            while True:
                self.note(self.socket.recv(2048))
        return self.seen >= set(packets)

    def take(self):
        """(kind, address, port) of all that was sent since the last call. The marks, sent last,
        show that nothing is still on its way."""
        marks = {("udp", address, MARK_PORT) for address in WORLD}
        for address in WORLD:
            with socket.socket(family_of(address), socket.SOCK_DGRAM) as sock:
                sock.sendto(b"mark", (address, MARK_PORT))
        wait_for(lambda: self.has_seen(marks), "the marks")
        seen, self.seen = self.seen - marks, set()
        return seen
