"""The namespace's name server, which records what it is asked."""

import socket

import dnslib

from .namespace import PUBLIC_V4, RESOLVER
from .server import Service


class Resolver(Service):
    """Every name has the address PUBLIC_V4, until a test says otherwise."""

    def __init__(self, address=RESOLVER, port=53):
        self.records = {}
        self.zone = []  # further records, as dnslib.RR
        self.asked = {}  # by packet, so that a second try is no new question
        self.silent = False  # records questions, and answers none
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sock.bind((address, port))
        super().__init__([sock])

    def set(self, name, *addresses, ttl=60):
        """With no address, the name does not exist."""
        self.records[name] = addresses, ttl

    @property
    def queries(self):
        """(name, type) pairs, such as ("a.test", "AAAA")."""
        self.catch_up()
        return list(self.asked.copy().values())

    @property
    def names(self):
        return {name for name, _ in self.queries}

    def saw_nothing(self):
        return not self.queries

    def take(self, sock):
        packet, peer = sock.recvfrom(4096)
        query = dnslib.DNSRecord.parse(packet)
        name, kind = str(query.q.qname).lower().rstrip("."), dnslib.QTYPE[query.q.qtype]
        self.asked[packet] = name, kind
        addresses, ttl = self.records.get(name, ([PUBLIC_V4], 60))
        reply = query.reply()
        if not addresses:
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        for address in addresses:
            if kind == ("AAAA" if ":" in address else "A"):
                reply.add_answer(dnslib.RR(query.q.qname, query.q.qtype, ttl=ttl,
                                           rdata=getattr(dnslib, kind)(address)))
        reply.add_answer(*(record for record in self.zone
                           if (record.rname, record.rtype) == (query.q.qname, query.q.qtype)))
        if not self.silent:
            sock.sendto(reply.pack(), peer)
