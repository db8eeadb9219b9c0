"""egressd narrows OpenSSL's algorithms. Those that origins use stay, and so does the system's
configuration."""

import ssl

from harness import run
from harness.http1 import read_request

RSA, P256 = "rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"
# The key, the digest that it signs its certificate with, the TLS 1.2 suite or else 1.3, the group.
ORIGINS = [
    (RSA, "-sha512", None, None),
    (RSA, "-sha3-256", "ECDHE-RSA-AES128-SHA", None),
    (RSA, "-sha256 -sigopt rsa_padding_mode:pss", "ECDHE-RSA-AES256-SHA384", "secp384r1"),
    ("rsa-pss -pkeyopt rsa_keygen_bits:2048", "-sha256", None, "prime256v1"),
    ("ec -pkeyopt ec_paramgen_curve:P-384", "-sha384", "ECDHE-ECDSA-CHACHA20-POLY1305", None),
    ("ec -pkeyopt ec_paramgen_curve:P-521", "-sha512", None, "secp521r1"),
    (P256, "-sha224", "ECDHE-ECDSA-AES128-SHA", None),
    ("ed25519", "", None, None),
    ("ed448", "", None, None),
    (RSA, "-sha256", "AES128-GCM-SHA256", None),
]


def make_chain(folder, key, digest):
    """The root and the leaf share a key, as RSA's are slow to make. Ed448 signs only the leaf."""
    folder.mkdir()
    root, leaf, secret = (folder / name for name in ("root.pem", "leaf.pem", "key.pem"))
    request = "openssl", "req", "-x509", *digest.split()
    run(*request, "-newkey", *key.split(), "-noenc", "-keyout", secret, "-out", root,
        "-subj", f"/CN=root {folder.name}")
    signing, own = secret, ("-key", secret)
    if key == "ed448":
        secret = folder / "leaf.key"
        own = "-newkey", *P256.split(), "-noenc", "-keyout", secret
    run(*request, *own, "-CA", root, "-CAkey", signing, "-out", leaf, "-subj", "/CN=leaf",
        "-addext", "subjectAltName=DNS:a.test", "-addext", "basicConstraints=CA:false")
    return root, leaf, secret


def answering(context):
    def script(wire):
        read_request(wire.start_tls(context)).stream.respond("welcome")
    return script


def test_origins_may_use_any_usual_key_suite_and_group(egress, serve, tmp_path):
    roots, hosts = "", []
    for number, (key, digest, suite, group) in enumerate(ORIGINS):
        root, leaf, secret = make_chain(tmp_path / str(number), key, digest)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(leaf, secret)
        if suite:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(suite)
        if group:
            context.set_ecdh_curve(group)
        roots += root.read_text()
        hosts.append(f"a.test:{serve(answering(context)).port}")
    (tmp_path / "roots.pem").write_text(roots)
    egress.start("--upstream-ca", tmp_path / "roots.pem")
    for host, kind in zip(hosts, ORIGINS):
        egress.ctl("allow-host", host)
        assert egress.get(f"https://{host}/").text == "welcome", kind


def configured(folder, providers, properties):
    path = folder / "openssl.cnf"
    path.write_text("openssl_conf = init\n[init]\nproviders = providers\nalg_section = algorithms\n"
                    f"[algorithms]\ndefault_properties = {properties}\n"
                    "[active]\nactivate = 1\n[providers]\n"
                    + "".join(f"{name} = active\n" for name in providers))
    return {"OPENSSL_CONF": str(path)}


def test_the_system_s_providers_and_properties_hold(egress, origin, tmp_path):
    egress.ctl("allow-host", "a.test")
    for providers in [], ["default"], ["base", "default", "legacy"]:
        egress.start(env=configured(tmp_path, providers, "provider=default"))
        assert egress.get("https://a.test/").status == 200, providers
        egress.stop()
    for providers, properties in (["base"], "?fips=yes"), ([], "provider=fips"):
        done = run(*egress.command(), status=None, env=configured(tmp_path, providers, properties))
        assert done.returncode != 0, providers
