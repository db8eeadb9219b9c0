"""The CA: its life in the state directory, the bundle, and the leaves that clients meet."""

import json
import re
import ssl
from pathlib import Path

import pytest

from harness import PUBLIC_V4, in_parallel, run, wait_for
from harness.container import project

KEYS = {"p256": ["ec", "-pkeyopt", "group:P-256"], "p384": ["ec", "-pkeyopt", "group:P-384"],
        "rsa": ["rsa:2048"], "weak": ["rsa:1024"], "ed25519": ["ed25519"],
        "k1": ["ec", "-pkeyopt", "group:secp256k1"],
        "explicit": ["ec", "-pkeyopt", "group:P-256", "-pkeyopt", "ec_param_enc:explicit"]}
FIT = ("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")


@pytest.fixture
def proxy(proxy):
    proxy.children_may_die = True  # a new CA brings a new signer
    return proxy


def make_ca(name, key="p256", issuer=None, extensions=FIT):
    """Writes NAME.crt and NAME.key, and returns the certificate."""
    run("openssl", "req", "-x509", "-config", "/dev/null", "-noenc", "-newkey", *KEYS[key],
        "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt",
        *(["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"] if issuer else []),
        *(word for extension in extensions for word in ("-addext", extension)))
    return Path(f"{name}.crt").read_text()


def import_ca(egress, name, **options):
    return egress.ctl("ca", "import", "--cert", f"{name}.crt", "--key", f"{name}.key", **options)


def certificates(text):
    return re.findall(r"-----BEGIN CERTIFICATE-----\n.*?-----END CERTIFICATE-----\n", text, re.S)


def current(egress):
    return egress.ctl("ca", "cert").stdout


def bundle(egress, roots):
    return egress.ctl("ca", "bundle", env={"SSL_CERT_FILE": str(roots)}).stdout


def accepts(proxy, anchors, host="a.test"):
    """Whether a strict client that trusts only these certificates completes a handshake."""
    context = ssl.create_default_context(cadata=anchors)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        with proxy.tunnel(host) as wire:
            wire.start_tls(context, host)
    except ssl.SSLCertVerificationError:
        return False
    return True


def keys_in(egress):
    return [path for path in egress.state.rglob("*")
            if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]


def test_first_uses_at_once_make_one_ca(egress):
    assert len(set(in_parallel(lambda _: current(egress), range(8)))) == 1
    key, = keys_in(egress)
    assert key.stat().st_mode & 0o777 == 0o600


def test_a_restart_keeps_the_ca_and_mints_afresh(proxy):
    ca, context = current(proxy), ssl.create_default_context(cafile=proxy.ca_path())
    before = proxy.tunnel("a.test").start_tls(context, "a.test")
    before.close()
    proxy.restart()
    after = proxy.tunnel("a.test").start_tls(context, "a.test")
    assert current(proxy) == ca
    assert before.tls.getpeercert()["serialNumber"] != after.tls.getpeercert()["serialNumber"]


def test_long_names_and_addresses_get_leaves(proxy):
    assert accepts(proxy, current(proxy), "x" * 60 + ".long.test")
    assert accepts(proxy, current(proxy), PUBLIC_V4)
    assert not accepts(proxy, make_ca("stranger"))


def test_cert_describes_itself_in_json(egress):
    described = egress.ctl_json("ca", "cert")
    shown = run("openssl", "x509", "-noout", "-fingerprint", "-sha256", input=described["pem"])
    assert described["sha256"] == shown.stdout.strip().split("=")[1].replace(":", "").lower()
    assert (described["source"], described["retired"]) == ("generated", 0)


@pytest.mark.parametrize("key", ["p256", "p384", "rsa"])
def test_an_imported_root_signs_at_once(proxy, key):
    old = current(proxy)
    assert accepts(proxy, old)
    root = make_ca("root", key)
    assert import_ca(proxy, "root").stderr == ""
    assert accepts(proxy, root) and not accepts(proxy, old)
    assert current(proxy) == root and [
        key.name for key in keys_in(proxy) if key.parent.name != "ca"] == ["key.pem"]
    assert len(keys_in(proxy)) == 2
    assert old not in proxy.ctl("ca", "bundle").stdout


def test_an_intermediate_sends_its_chain_whatever_the_order_in_the_file(proxy):
    root, upper = make_ca("root"), make_ca("upper", issuer="root")
    lower, stranger = make_ca("lower", issuer="upper"), make_ca("stranger")
    Path("lower.crt").write_text(root + stranger + lower + upper)
    import_ca(proxy, "lower")
    assert accepts(proxy, root)
    assert current(proxy) == lower
    assert certificates(bundle(proxy, "/dev/null")) == [lower, upper, root]


def test_an_intermediate_without_its_chain_is_taken_with_a_warning(proxy):
    root = make_ca("root")
    make_ca("lower", issuer="root")
    assert "its root is not in the file" in import_ca(proxy, "lower").stderr
    assert accepts(proxy, root)


@pytest.mark.parametrize("saved", [
    lambda text: text.encode("utf-8-sig").replace(b"\n", b"\r\n"),
    lambda text: text.encode("utf-16"),
    lambda text: ("Bag Attributes\n" + text).replace("\n", " \n    ").encode(),
    lambda text: ssl.PEM_cert_to_DER_cert(text.replace("PRIVATE KEY", "CERTIFICATE")),
], ids=["windows", "utf-16", "indented", "der"])
def test_import_reads_files_as_people_save_them(egress, saved):
    root = make_ca("root")
    for path in Path("root.crt"), Path("root.key"):
        path.write_bytes(saved(path.read_text()))
    import_ca(egress, "root")
    assert current(egress) == root


def test_import_takes_both_from_standard_input(egress):
    root = make_ca("root")
    egress.ctl("ca", "import", "--cert", "-", "--key", "-",
               input=root + Path("root.key").read_text())
    assert current(egress) == root


def test_an_unfit_ca_is_refused_and_nothing_changes(egress):
    old, good = current(egress), make_ca("good")
    make_ca("leaf", extensions=["basicConstraints=CA:FALSE"])
    make_ca("signs-no-certs", extensions=[FIT[0], "keyUsage=digitalSignature"])
    make_ca("mail", extensions=[*FIT, "extendedKeyUsage=emailProtection"])
    make_ca("weak", "weak")
    make_ca("edwards", "ed25519")
    last = make_ca("last", extensions=["basicConstraints=CA:TRUE,pathlen:0"])
    Path("deep.crt").write_text(make_ca("deep", issuer="last") + last)
    Path("cut.crt").write_text(good[:200])
    run("openssl", "pkey", "-in", "good.key", "-aes128", "-passout", "pass:word", "-out", "shut")
    run("openssl", "x509", "-in", "good.crt", "-key", "good.key", "-days", "-1", "-out", "past.crt")
    for certificate, key, cause in [
            ("leaf.crt", "leaf.key", "not a CA"),
            ("signs-no-certs.crt", "signs-no-certs.key", "keyCertSign"),
            ("mail.crt", "mail.key", "serverAuth"),
            ("weak.crt", "weak.key", "too weak"),
            ("edwards.crt", "edwards.key", "ED25519"),
            ("deep.crt", "deep.key", "path length"),
            ("past.crt", "good.key", "expired"),
            ("good.crt", "leaf.key", "matches the key"),
            ("cut.crt", "good.key", "cut.crt: certificate 1 is damaged"),
            ("good.crt", "shut", "passphrase"),
            ("good.key", "good.crt", "no private key"),
            ("good.key", "good.key", "no certificate"),
            ("missing", "good.key", "No such file")]:
        refused = egress.ctl("ca", "import", "--cert", certificate, "--key", key, status=1)
        assert cause in refused.stderr
    egress.ctl("ca", "import", "--cert", "good.crt", status=2)
    assert current(egress) == old


def test_a_ca_whose_leaves_clients_would_refuse_is_not_imported(egress, first_release):
    lax = make_ca("lax", extensions=["basicConstraints=CA:TRUE", FIT[1]])
    Path("lower.crt").write_text(make_ca("lower", issuer="lax") + lax)
    make_ca("any", extensions=[*FIT, "extendedKeyUsage=anyExtendedKeyUsage"])
    make_ca("explicit", "explicit")
    make_ca("k1", "k1")
    for name, cause in [("lax", "not critical"), ("lower", "CN=lax: its basic constraints"),
                        ("any", "lacks serverAuth"), ("explicit", "explicit curve parameters"),
                        ("k1", "secp256k1")]:
        assert cause in import_ca(egress, name, status=1).stderr
    make_ca("both", extensions=[*FIT, "extendedKeyUsage=anyExtendedKeyUsage,serverAuth"])
    import_ca(egress, "both")

    with first_release():
        import_ca(egress, "lax")
    assert not accepts(egress.start(), lax)  # it is still used, for the clients that are not strict
    egress.run("curl", "-sS", "https://a.test/")


def test_upstream_ca_reads_files_as_import_does(egress, origin, authority):
    pem = authority.path.read_text()
    forms = {"der": ssl.PEM_cert_to_DER_cert(pem), "utf16": pem.encode("utf-16"),
             "indented": "".join(f"  {line}\r\n" for line in pem.splitlines()).encode()}
    egress.ctl("allow-host", "a.test")
    for name, data in forms.items():
        Path(name).write_bytes(data)
        assert egress.restart("--upstream-ca", name).get("https://a.test/").status == 200, name
    egress.stop()
    for text, cause in ("", "no certificate"), (pem[:200], "damaged"):
        Path("bad").write_text(text)
        assert cause in run(*egress.command("--upstream-ca", "bad"), status=1).stderr
    egress.write_settings({"workers": None})
    assert '"workers" must be a number' in run("egressd", status=1).stderr


def test_a_renewed_secret_that_clients_do_not_trust_is_unhealthy(egress, scratch):
    def mount(name, **more):
        files = {f"tls.{end}": Path(f"{name}.{end}").read_text() for end in ("crt", "key")}
        project(egress.state / "ca", {**files, **more})

    def health():
        return run("curl", "-sS", "http://127.0.0.1:9100/healthz").stdout

    def export():
        egress.ctl("ca", "export", "trust", env={"SSL_CERT_FILE": "/dev/null"})
        return Path("trust/ca-bundle.crt").read_text()

    egress.children_may_die = True
    egress.state.mkdir(mode=0o700)
    root, other = make_ca("root"), make_ca("other")
    for name in "first", "second":
        make_ca(name, issuer="root")
    mount("first", **{"ca.crt": root})
    given = export()
    egress.start("--metrics", "127.0.0.1:9100")
    mount("second", **{"ca.crt": root})
    assert accepts(egress.restart(), given) and health() == "ok\n"

    mount("other", **{"ca.crt": other})
    wait_for(lambda: "no longer trust" in health(), "the daemon to notice")
    assert "no longer trust" in egress.ctl("status", status=None).stdout
    assert not accepts(egress.restart(), given) and "no longer trust" in health()
    given = export()
    wait_for(lambda: health() == "ok\n", "the daemon to notice")

    run("openssl", "x509", "-in", "other.crt", "-key", "other.key", "-days", "60", "-out", "longer")
    Path("other.crt").write_text(Path("longer").read_text())
    mount("other")
    assert accepts(egress.restart(), given) and health() == "ok\n"


def test_rotation_breaks_no_client_until_the_old_ca_is_dropped(proxy):
    published, first = Path(proxy.env()["SSL_CERT_FILE"]), current(proxy)
    proxy.ctl("ca", "rotate")
    second = current(proxy)
    proxy.ctl("ca", "rotate")
    third = current(proxy)
    assert certificates(published.read_text())[-3:] == [third, second, first]
    assert [accepts(proxy, ca) for ca in (first, second, third)] == [True, True, True]
    assert len(keys_in(proxy)) == 1

    proxy.ctl("ca", "rotate", "--drop-old")
    assert [accepts(proxy, ca) for ca in (first, second, third)] == [False, False, True]
    assert {first, second, third} & set(certificates(published.read_text())) == {third}
    assert len(proxy.wait_for_records(3, "change")) == 3


def test_an_imported_ca_is_not_made_to_vouch_for_its_successor(proxy):
    root = make_ca("root")
    import_ca(proxy, "root")
    assert "only the old CA" in proxy.ctl("ca", "rotate").stderr
    assert not accepts(proxy, root)
    assert certificates(bundle(proxy, "/dev/null")) == [current(proxy), root]


def test_retired_cas_are_limited(egress):
    assert [egress.ctl_json("ca", "rotate")["retired"] for _ in range(4)] == [1, 2, 3, 4]
    assert "--drop-old" in egress.ctl("ca", "rotate", status=1).stderr


def test_a_lost_key_stops_the_daemon_until_a_rotation(egress):
    old = current(egress)
    keys_in(egress)[0].unlink()
    assert "ca rotate" in run(*egress.command(), status=1).stderr
    assert current(egress) == old
    egress.ctl("ca", "rotate")
    assert accepts(egress.start(), current(egress))


@pytest.mark.parametrize("text, cause", [(json.dumps({"version": 2}), "newer"), ("{", "damaged")])
def test_an_index_that_cannot_be_read_is_never_replaced(egress, text, cause):
    current(egress)
    index = egress.state / "ca" / "ca.json"
    index.write_text(text)
    assert cause in egress.ctl("ca", "rotate", status=1).stderr
    assert cause in run(*egress.command(), status=1).stderr
    assert index.read_text() == text


def test_a_kubernetes_secret_serves_as_the_ca(egress):
    root, lower = make_ca("root"), make_ca("lower", issuer="root")
    folder = egress.state / "ca"
    (folder / "..data").mkdir(parents=True)
    for name, source in {"tls.crt": "lower.crt", "tls.key": "lower.key",
                         "ca.crt": "root.crt"}.items():
        Path(source).rename(folder / "..data" / name)
        (folder / name).symlink_to(f"..data/{name}")
    run("mount", "--bind", "-o", "ro", folder, folder)
    try:
        assert accepts(egress.start(), root)
        assert certificates(bundle(egress, "/dev/null")) == [lower, root]
        assert "tls.crt" in egress.ctl("ca", "rotate", status=1).stderr
    finally:
        run("umount", "--lazy", folder)


def test_the_bundle_holds_the_systems_roots(egress):
    system = certificates(Path("/etc/ssl/certs/ca-certificates.crt").read_text())
    assert system and certificates(egress.ctl("ca", "bundle").stdout) == system + [current(egress)]


def test_the_bundle_follows_its_roots_and_takes_no_key_from_them(egress):
    one, two = make_ca("one"), make_ca("two")
    assert certificates(bundle(egress, "one.crt")) == [one, current(egress)]
    kept = egress.state / "trust" / "ca-bundle.crt"
    before = kept.stat()
    bundle(egress, "one.crt")
    assert kept.stat().st_mtime_ns == before.st_mtime_ns

    Path("one.crt").write_text(one + Path("one.key").read_text() + two.strip())
    assert certificates(bundle(egress, "one.crt")) == [one, two, current(egress)]
    assert "PRIVATE KEY" not in bundle(egress, "one.crt")
    kept.write_text("")
    assert certificates(bundle(egress, "one.crt")) == [one, two, current(egress)]


def test_a_bundle_of_ours_gives_only_its_roots(egress):
    one = make_ca("one")
    Path("ours").write_text(bundle(egress, "one.crt"))
    egress.ctl("ca", "rotate")
    egress.ctl("ca", "rotate", "--drop-old")
    assert certificates(bundle(egress, "ours")) == [one, current(egress)]
    Path("one.crt").unlink()
    assert certificates(bundle(egress, "ours")) == [one, current(egress)]


def test_export_writes_public_files_that_java_trusts(egress):
    broken = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"
    Path("roots").write_text(make_ca("one") + broken + make_ca("two"))
    egress.ctl("ca", "export", "out/trust", "--ca-dir", "/etc/egress", umask=0o077,
               env={"SSL_CERT_FILE": "roots"})
    files = {path.name: path for path in Path("out/trust").iterdir()}
    assert set(files) == {"ca.crt", "ca-bundle.crt", "truststore.p12", "wgetrc", "apt.conf"}
    for path in files.values():
        assert path.stat().st_mode & 0o777 == 0o644 and b"PRIVATE KEY" not in path.read_bytes()
    assert Path("out/trust").stat().st_mode & 0o777 == 0o755
    assert files["ca.crt"].read_text() == current(egress)
    assert "/etc/egress/ca-bundle.crt" in files["wgetrc"].read_text()
    listed = run("keytool", "-J-XX:TieredStopAtLevel=1", "-list", "-storepass", "unused",
                 "-keystore", files["truststore.p12"]).stdout
    assert listed.count("trustedCertEntry") == 3
    assert egress.ctl_json("ca", "cert")["sha256"] in listed.replace(":", "").lower()


def test_export_refuses_a_folder_that_holds_the_key(egress):
    for folder in egress.state, egress.state / "ca":
        assert "holds the CA's key" in egress.ctl("ca", "export", folder, status=1).stderr
