"""Real clients, set up with nothing but `egressctl env`."""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpbin
import pytest
from werkzeug.serving import make_server

from harness import PUBLIC_V4, Wire, payload, run
from harness.client import Client

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("a_test_is_allowed")]

HELLO = "hello from a.test\n"
DENIAL = "Blocked by egress policy: evil.test is not allowed"
FIX = "egressctl allow-host evil.test"


def python(proxy, program):
    return proxy.run(sys.executable, "-c", program).stdout


def test_the_first_steps_of_the_readme(proxy, origin, resolver):
    output = run("sh", "-ec", """
        egressctl allow-host example.com
        eval "$(egressctl env)"
        curl -sS https://example.com/
        curl -sS https://evil.test/
    """).stdout
    assert "hello from example.com" in output and FIX in output
    assert resolver.names == {"example.com"}
    proxy.record("request", host="evil.test")
    log = proxy.ctl("log").stdout
    assert "example.com" in log and "evil.test" in log


def test_curl_speaks_h2(proxy, scratch):
    (scratch / "upload").write_bytes(payload(3_000_000))
    assert proxy.run("curl", "-sS", "--http2", "-T", "upload", "-o", "download",
                     "-w", "%{http_version}", "https://a.test/").stdout == "2"
    proxy.run("curl", "-sS", "--parallel", "-o", "got#1", "https://a.test/chunks/[100000-100009]")
    for size in range(100_000, 100_010):
        assert (scratch / f"got{size}").read_bytes() == payload(size)


def test_wget(proxy):
    assert proxy.run("wget", "-qO-", "https://a.test/", "http://a.test/").stdout == HELLO * 2
    assert DENIAL in proxy.run("wget", "https://evil.test/", status=8).stderr
    proxy.wait_for_records(2, "request", host="a.test")


def test_git_clones_and_pushes(proxy, origin, scratch):
    bare = origin.git()
    proxy.run("git", "clone", "https://a.test/repo.git")
    (scratch / "repo/large").write_bytes(hashlib.shake_128().digest(2 << 20))
    run("git", "-C", "repo", "add", "large")
    run("git", "-C", "repo", "-c", "user.name=Test", "-c", "user.email=test@a.test",
        "commit", "-m", "Add a large file")
    for version, branch in (("HTTP/1.1", "one"), ("HTTP/2", "two")):
        proxy.run("git", "-C", "repo", "-c", f"http.version={version}", "push", "origin",
                  f"main:{branch}")
        assert run("git", "-C", bare, "cat-file", "-s", f"{branch}:large").stdout == "2097152\n"
    assert any(len(request.received) > 2 << 20 and "content-length" not in request.headers
               for request in origin.requests)
    assert DENIAL in proxy.run("git", "clone", "https://evil.test/x.git", status=128).stderr


def test_pip(proxy, origin, scratch):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42\n")
        for name, text in (("METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"),
                           ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
                           ("RECORD", "")):
            archive.writestr(f"tiny-1.0.dist-info/{name}", text)
    origin.serve("/simple/tiny/", '<a href="/tiny-1.0-py3-none-any.whl">tiny</a>',
                 headers={"Content-Type": "text/html"})
    origin.serve("/tiny-", wheel.getvalue())

    proxy.run(sys.executable, "-m", "pip", "install", "--target", "site", "--index-url",
              "https://a.test/simple", "--disable-pip-version-check", "tiny",
              env={"PIP_CONFIG_FILE": "/dev/null"})
    assert (scratch / "site/tiny.py").read_text() == "ANSWER = 42\n"
    proxy.record("request", path="/tiny-1.0-py3-none-any.whl")


def test_npm(proxy, origin, scratch):
    manifest = {"name": "@scope/tiny", "version": "1.0.0"}
    (scratch / "package.json").write_text(json.dumps(manifest))
    with tarfile.open("tiny.tgz", "w:gz") as archive:
        archive.add("package.json", "package/package.json")
    (scratch / "package.json").write_text("{}")
    origin.serve("/tiny.tgz", (scratch / "tiny.tgz").read_bytes())
    origin.serve("/@scope%2ftiny", json.dumps({
        "name": "@scope/tiny", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": {"tarball": "https://a.test/tiny.tgz"}}}}))

    install = ["npm", "install", "--no-audit", "--no-update-notifier", "--globalconfig=none"]
    proxy.run(*install, "--registry=https://a.test", "@scope/tiny")
    assert json.loads((scratch / "node_modules/@scope/tiny/package.json").read_text()) == manifest
    proxy.record("request", path="/tiny.tgz")
    assert DENIAL in proxy.run(*install, "--registry=https://evil.test", "other", status=1).stderr


def test_pythons_http_libraries(proxy):
    assert python(proxy, """if True:
        import asyncio, urllib.request, aiohttp, requests

        async def fetch(url):
            async with aiohttp.ClientSession(trust_env=True) as session:
                return await (await session.get(url)).text()

        for url in ("https://a.test/", "http://a.test/"):
            print(requests.get(url).text, urllib.request.urlopen(url).read().decode(),
                  asyncio.run(fetch(url)), sep="", end="")
        print(requests.post("https://evil.test/", bytes(30_000_000)).reason)
    """) == f"{HELLO * 6}{DENIAL}\n"
    proxy.wait_for_records(6, "request", host="a.test")


def test_httplib2(proxy):
    program = "import httplib2; print(httplib2.Http().request('https://a.test/')[1].decode())"
    assert HELLO in python(proxy, program)
    proxy.record("request", host="a.test", status=200)


def test_websockets(proxy):
    # Debian 12's websockets predates its support for proxies, so it is handed the tunnel.
    assert python(proxy, """if True:
        import asyncio, http.client, os, aiohttp, websockets

        async def main():
            tunnel = http.client.HTTPConnection(os.environ["https_proxy"].split("/")[2])
            tunnel.set_tunnel("a.test", 443)
            tunnel.connect()
            async with websockets.connect("wss://a.test/ws", sock=tunnel.sock,
                                          server_hostname="a.test") as socket:
                await socket.send("one")
                print(await socket.recv())
            async with aiohttp.ClientSession(trust_env=True) as session:
                async with session.ws_connect("https://a.test/ws") as socket:
                    await socket.send_str("two")
                    print(await socket.receive_str())

        asyncio.run(main())
    """) == "one\ntwo\n"
    proxy.wait_for_records(2, "request", status=101)


@pytest.fixture
def grpc_server(authority):
    def fail(request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

    pem = authority.issue("a.test").read_bytes()
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Test", {
        "Upper": grpc.unary_unary_rpc_method_handler(lambda request, _: request.upper()),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    })])
    server.add_secure_port("[::]:50051", grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    yield
    server.stop(0).wait()


def test_grpc(proxy, grpc_server):
    proxy.ctl("allow-host", "a.test:50051")
    assert python(proxy, """if True:
        import queue, grpc

        def connect(target):
            return grpc.secure_channel(target, grpc.ssl_channel_credentials())

        channel = connect("a.test:50051")
        print(channel.unary_unary("/Test/Upper")(b"a" * 1_000_000).count(b"A"))
        said = queue.Queue()
        replies = channel.stream_stream("/Test/Chat")(iter(said.get, None))
        for word in (b"one", b"two"):
            said.put(word)
            print(next(replies).decode())
        said.put(None)
        print(list(replies), replies.code().name)
        for failing in (channel, connect("evil.test:443")):
            error = failing.unary_unary("/Test/Fail").future(b"").exception()
            print(error.code().name, error.details())
    """).splitlines() == ["1000000", "one", "two", "[] OK", "NOT_FOUND no such thing",
                          f"PERMISSION_DENIED {DENIAL}; to allow it: {FIX}"]
    proxy.record("request", path="/Test/Chat")


def test_java(proxy, scratch):
    (scratch / "Fetch.java").write_text("""
        import java.net.URI;
        import java.net.http.*;

        class Fetch {
            public static void main(String[] arguments) throws Exception {
                var url = URI.create("https://a.test/");
                url.toURL().openStream().transferTo(System.out);
                var response = HttpClient.newHttpClient().send(
                    HttpRequest.newBuilder(url).build(), HttpResponse.BodyHandlers.ofString());
                System.out.print(response.body() + response.version());
            }
        }""")
    assert proxy.run("java", "-XX:TieredStopAtLevel=1", "Fetch.java").stdout == HELLO * 2 + "HTTP_2"
    proxy.wait_for_records(2, "request", host="a.test")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_apt(proxy, origin, scratch, scheme):
    package = payload(200_000)
    origin.serve("/", "", 404)
    origin.serve("/tiny.deb", package)
    origin.routes["/./Packages."] = origin.routes["/"]
    origin.serve("/./Packages", (
        "Package: tiny\nVersion: 1\nArchitecture: all\nFilename: tiny.deb\n"
        f"Size: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"))
    (scratch / "sources.list").write_text(f"deb [trusted=yes] {scheme}://a.test/ ./\n")
    (scratch / "lists/partial").mkdir(parents=True)
    # The machine's own configuration may name a proxy or a mirror.
    (scratch / "apt.conf").write_text(f"""
        Dir "{scratch}"; Dir::Etc "."; Dir::State "."; Dir::Cache "."; Dir::Etc::main "none";
        Dir::State::status "/dev/null"; APT::Sandbox::User "root";
        #include "{proxy.env()["APT_CONFIG"]}";""")

    for command in (["update"], ["download", "tiny"]):
        proxy.run("apt-get", *command, env={"APT_CONFIG": str(scratch / "apt.conf")})
    assert (scratch / "tiny_1_all.deb").read_bytes() == package
    proxy.record("request", path="/tiny.deb")


@pytest.fixture
def ssh_server(serve, scratch):
    """It runs as an ordinary user of a namespace of its own, whom the key `key` logs in."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    (scratch / "passwd").write_text(f"guest:*:1000:1000::{scratch}:/bin/sh\n")
    command = ("mount --bind passwd /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "
               f"/usr/sbin/sshd -i -e -f /dev/null -h {scratch}/key -o StrictModes=no "
               "-o AuthorizedKeysFile=key.pub")
    return serve(lambda wire: subprocess.run(["unshare", "--mount", "sh", "-c", command],
                                             stdin=wire.socket, stdout=wire.socket), 22)


def test_ssh(proxy, ssh_server):
    ssh = ["ssh", "-F", "/dev/null", "-i", "key", "-o", "ProxyCommand=egressctl connect %h %p",
           "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
           "-o", "BatchMode=yes", "guest@git.test", "wc -c"]
    assert "git.test" in proxy.run(*ssh, status=255).stderr
    assert ssh_server.saw_nothing()
    proxy.ctl("allow-tcp", "git.test:22")
    assert proxy.run(*ssh, input="x" * 1_000_000).stdout == "1000000\n"
    proxy.record("close", host="git.test", mode="tcp")


def test_chromium(proxy, origin, scratch):
    origin.serve("/page", headers={"Content-Type": "text/html"}, body="""
        <script src="/script.js"></script><script src="https://evil.test/script.js"></script>""")
    origin.serve("/script.js", headers={"Content-Type": "text/javascript"}, body="""
        document.title = "over " + performance.getEntriesByType("navigation")[0].nextHopProtocol""")
    database = scratch / "home/.pki/nssdb"
    database.mkdir(parents=True)
    run("certutil", "-A", "-d", f"sql:{database}", "-n", "egressd", "-t", "C,,",
        "-i", proxy.ca_path())

    # The tests run as root, if only of their namespace, and its sandbox refuses root.
    page = proxy.run("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
                     "--disable-background-networking", "--disable-component-update",
                     f"--user-data-dir={scratch}/profile", "--dump-dom", "https://a.test/page")
    assert "<title>over h2</title>" in page.stdout
    proxy.record("request", host="evil.test", verdict="block")
    assert {connection.sni for connection in origin.connections} - {None} == {"a.test"}


@pytest.fixture
def httpbin_server(authority):
    server = make_server(PUBLIC_V4, 4443, httpbin.app, threaded=True,
                         ssl_context=authority.server_context("a.test"))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield
    server.shutdown()
    server.server_close()


def test_httpbin_answers_as_it_does_directly(proxy, httpbin_server):
    direct = Client(proxy.trusted)
    direct.tunnel = Wire.connect
    proxy.ctl("allow-host", "a.test:4443")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    requests = [("GET", target, {}) for target in (
        "/get?a=1&a=%20", "/headers", "/ip", "/html", "/encoding/utf8", "/image/png", "/stream/5",
        "/bytes/50000?seed=1", "/stream-bytes/50000?seed=1", "/deflate", "/brotli", "/status/418",
        "/status/204", "/redirect/2", "/cookies/set?a=1&b=2", "/response-headers?x=1&x=2",
        "/basic-auth/me/secret", "/drip?duration=0&delay=0&numbytes=5")]
    requests += [
        ("GET", "/basic-auth/me/secret", {"headers": {"Authorization": "Basic bWU6c2VjcmV0"}}),
        ("GET", "/range/1000", {"headers": {"Range": "bytes=10-99"}}),
        ("GET", "/etag/abc", {"headers": {"If-None-Match": "abc"}}),
        ("GET", "/cookies", {"headers": {"Cookie": "a=1; b=2"}}),
        ("HEAD", "/html", {}), ("DELETE", "/delete", {}),
        ("POST", "/post", {"body": "a=1&b=2", "headers": form}),
        ("PUT", "/put", {"body": payload(100_000)}), ("PATCH", "/patch", {"body": "{}"}),
    ]

    def answer(client, method, target, **options):
        response = client.request(method, f"https://a.test:4443{target}", **options)
        return response.status, response.body, [
            (name.lower(), value) for name, value in response.headers
            if name.lower() not in ("date", "connection", "transfer-encoding")]

    for method, target, options in requests:
        expected = answer(direct, method, target, **options)
        assert expected[0] < 500, target
        for front in ("h1", "h2"):
            assert answer(proxy, method, target, front=front, **options) == expected, target
