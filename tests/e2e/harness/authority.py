"""The certificate authority that origins get their certificates from."""

import datetime
import ipaddress
import itertools
import ssl
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def distinguished(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def alternative(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def draft(subject, issuer, key, days_left=30):
    now = datetime.datetime.now(datetime.timezone.utc)
    return x509.CertificateBuilder(
        distinguished(issuer), distinguished(subject), key.public_key(),
        x509.random_serial_number(), now.replace(tzinfo=None) - datetime.timedelta(30),
        now.replace(tzinfo=None) + datetime.timedelta(days_left),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)


class Authority:
    """`path` is its own certificate. The first label of a name can ask for a faulty leaf:
    expired, self-signed, misnamed or subject-only."""

    def __init__(self, folder, name="Test Origins CA"):
        folder.mkdir()
        self.folder, self.name, self.path = folder, name, folder / "ca.pem"
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.numbers = itertools.count()
        self.contexts, self.lock = {}, threading.Lock()
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (draft(name, name, self.key)
                       .add_extension(x509.BasicConstraints(True, None), True)
                       .add_extension(usage, True).sign(self.key, hashes.SHA256()))
        self.path.write_bytes(certificate.public_bytes(PEM))

    def issue(self, name):
        """The path of a file with a certificate for that name or address, and its key."""
        fault = name.split(".")[0]
        key = ec.generate_private_key(ec.SECP256R1())
        issuer, signer = ("origin", key) if fault == "self-signed" else (self.name, self.key)
        named = alternative("someone-else.test" if fault == "misnamed" else name)
        if fault == "subject-only":
            leaf = draft(name, issuer, key)
        else:
            leaf = (draft("origin", issuer, key, -1 if fault == "expired" else 30)
                    .add_extension(x509.SubjectAlternativeName([named]), False))
        certificate = (
            leaf
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
                           False)
            .sign(signer, hashes.SHA256()))
        path = self.folder / f"{next(self.numbers)}.pem"
        path.write_bytes(certificate.public_bytes(PEM) + key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return path

    def server_context(self, name, protocols=()):
        with self.lock:
            key = name, tuple(protocols)
            if key not in self.contexts:
                context = self.contexts[key] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
                context.load_cert_chain(self.issue(name))
                context.set_alpn_protocols(protocols)
            return self.contexts[key]
