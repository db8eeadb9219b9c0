"""--aws: the sandbox signs with placeholders, and the proxy signs again."""

import base64
import gzip
import hashlib
import hmac
import io
import json
import re
import zlib
from urllib.parse import parse_qsl, quote, unquote

import pytest

from harness.tools import installed

KEYS = {"AWS_ACCESS_KEY_ID": "MADEUPKEYID000000001",
        "AWS_SECRET_ACCESS_KEY": "made/up+secret/0123456789abcdefghijklmno",
        "AWS_SESSION_TOKEN": "made-up-session-token/0123456789=="}
AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), "
                           r"Signature=(\w+)")


def is_signed(request, keys=KEYS):
    """Checks a request as AWS documents it."""
    key_id, scope, names, signature = AUTHORIZATION.fullmatch(
        request.headers["authorization"]).groups()
    fields = {name: ",".join(" ".join(value.split()) for value in request.headers.all(name))
              for name in names.split(";")} | {"host": request.authority}
    query = sorted((quote(name, ""), quote(value, "")) for name, value in
                   parse_qsl(request.target.partition("?")[2], keep_blank_values=True))
    canonical = "\n".join([
        request.method, request.path if "/s3/" in scope else quote(request.path),
        "&".join(map("=".join, query)), *(f"{name}:{fields[name]}" for name in sorted(fields)), "",
        names,
        request.headers.get("x-amz-content-sha256") or hashlib.sha256(request.body).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope,
                      hashlib.sha256(canonical.encode()).hexdigest()])
    key = b"AWS4" + keys["AWS_SECRET_ACCESS_KEY"].encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return (key.hex() == signature and key_id == keys["AWS_ACCESS_KEY_ID"]
            and request.headers.get("x-amz-security-token") == keys.get("AWS_SESSION_TOKEN")
            and all(name.lower() in fields for name, _ in request.headers
                    if name.lower().startswith("x-amz-")))


def content_of(request):
    if request.headers.get("content-encoding") != "aws-chunked":
        return request.body
    stream, chunks = io.BytesIO(request.body), []
    while size := int(stream.readline(), 16):
        chunks.append(stream.read(size))
        stream.readline()
    return b"".join(chunks)


@pytest.fixture
def bucket(origin):
    """Enough of S3 for the command line, and its objects by path."""
    objects, parts = {}, {}

    @origin.route("/bucket")
    def s3(request, reply):
        content, path = content_of(request), unquote(request.path)
        stored, tag = objects.get(path, b""), {"ETag": '"tag"'}
        if not is_signed(request):
            reply.respond("<Error><Code>SignatureDoesNotMatch</Code></Error>", 403)
        elif "list-type" in request.query:
            reply.respond("<ListBucketResult>" + "".join(
                f"<Contents><Key>{key.removeprefix('/bucket/')}</Key><Size>{len(data)}</Size>"
                "<LastModified>2030-01-31T12:00:00Z</LastModified></Contents>"
                for key, data in objects.items()) + "</ListBucketResult>")
        elif request.method == "PUT":
            parts[int(request.query["partNumber"])] = content
            reply.respond("", 200, tag)
        elif request.method == "POST":
            objects[path] = b"".join(parts[number] for number in sorted(parts))
            reply.respond("<Result><UploadId>an/id+1</UploadId></Result>")
        elif request.method == "HEAD":
            reply.send_response(200, {"Content-Length": str(len(stored)), **tag,
                                      "Last-Modified": "Thu, 31 Jan 2030 12:00:00 GMT"})
            reply.end()
        else:
            first, last = request.headers["range"].removeprefix("bytes=").split("-")
            part = stored[int(first):int(last or len(stored)) + 1]
            checksum = base64.b64encode(zlib.crc32(part).to_bytes(4, "big")).decode()
            reply.respond(part, 206, {
                "Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(stored)}",
                "x-amz-checksum-crc32": checksum, **tag})

    return objects


@pytest.mark.heavy
def test_the_aws_cli_lists_uploads_and_downloads(proxy, origin, bucket, project):
    data = hashlib.shake_128().digest(1_000_003) * 100
    (project / "up").write_bytes(data)
    tool = installed("awscli")
    aws = f"{tool}/bin/python {tool}/bin/aws --region eu-west-1 --endpoint-url https://s3.test s3"
    proxy.ctl("allow-host", "s3.test")
    proxy.ctl("scan", "block")
    proxy.ctl("secret", "set", "AWS", "--host", "s3.test", "--aws", env=KEYS)
    done = proxy.ctl("run", "--secret", "AWS", "--read-only", tool, "--", "sh", "-ec", f"""
        export AWS_EC2_METADATA_DISABLED=true
        {aws} cp --only-show-errors up 's3://bucket/a b+é'
        {aws} ls s3://bucket
        {aws} cp --only-show-errors 's3://bucket/a b+é' down
        env""", env=KEYS)
    assert list(bucket.values()) == [data] == [(project / "down").read_bytes()]
    assert f"{len(data)} a b" in done.stdout and "dropped" not in done.stderr
    assert "STREAMING-UNSIGNED-PAYLOAD-TRAILER" in {
        request.headers["x-amz-content-sha256"] for request in origin.requests}
    for value in KEYS.values():
        assert value not in done.stdout + proxy.ctl("log", "--json").stdout


def signed_as(key_id, service, **more):
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={key_id}/20300131/eu-west-1/{service}/"
                             "aws4_request, SignedHeaders=host;x-amz-date;x-one, Signature=00",
            "X-Amz-Date": "20300131T120000Z", "X-One": "a   b", **more}


def test_what_is_signed_again_and_what_is_not(proxy, origin):
    proxy.ctl("allow-host", "a.test", "b.test")
    proxy.ctl("secret", "set", "AWS", "--host", "a.test", "--aws", "--require", env=KEYS)
    key_id = proxy.ctl_json("env")["AWS_ACCESS_KEY_ID"]
    chunks = {"x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}
    for url, headers, reason in [
        ("https://a.test/", signed_as("THEIRKEYID0000000001", "s3"), "secret_required"),
        ("https://a.test/", {"X-Anything": key_id}, "secret_required"),
        ("http://a.test/", signed_as(key_id, "s3"), "secret_required"),
        ("https://a.test/", signed_as(key_id, "s3", **chunks), "unreadable_request"),
    ]:
        assert proxy.post(url, "body", headers=headers).reason == reason
    assert origin.saw_nothing()
    proxy.get("https://b.test/", headers=signed_as(key_id, "s3"))
    assert key_id in origin.requests[-1].headers["authorization"]

    for front in ("h1", "h2"):
        for body, more in [("{}", {}), (gzip.compress(b"{}"), {"Content-Encoding": "gzip"})]:
            proxy.post("https://a.test:443/model/a%3Ab/?z=1&a=%2f&a=+&empty", body, front=front,
                       headers=signed_as(key_id, "bedrock", **more))
            assert is_signed(origin.requests[-1])
            assert origin.requests[-1].headers.get("content-encoding") == more.get(
                "Content-Encoding")
    echo = proxy.get("https://a.test/echo", headers=signed_as(key_id, "sts"))
    assert echo.status == 200 and not [value for value in KEYS.values() if value in echo.text]

    # An upload streams, and a change of policy leaves it alone.
    count = len(origin.requests)
    headers = signed_as(key_id, "s3", **{"x-amz-content-sha256": "UNSIGNED-PAYLOAD"})
    stream = proxy.open("https://a.test").start("PUT", "/mirror", headers)
    stream.send("first ")
    response = stream.response()
    proxy.ctl("allow-host", "c.test")
    stream.send("second")
    stream.end()
    assert response.text == "first second" and is_signed(origin.requests[count])


def test_keys_from_a_command_last_no_longer_than_they_say(proxy, origin, scratch):
    keys = {name: KEYS[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    printed = {"Version": 1, "AccessKeyId": keys["AWS_ACCESS_KEY_ID"],
               "SecretAccessKey": keys["AWS_SECRET_ACCESS_KEY"]}
    proxy.ctl("allow-host", "a.test")
    key_id = proxy.ctl_json("secret", "set", "AWS", "--host", "a.test", "--aws", "--from-command",
                            f"cat {scratch}/keys")["placeholder"]
    (scratch / "keys").write_text(json.dumps({**printed, "Expiration": "2020-01-01T00:00:00Z"}))
    assert "expired" in proxy.get("https://a.test/", headers=signed_as(key_id, "sts")).text
    assert origin.saw_nothing()
    (scratch / "keys").write_text(
        json.dumps({**printed, "Expiration": "2099-01-01T00:00:00+00:00"}))
    assert proxy.get("https://a.test/", headers=signed_as(key_id, "sts")).status == 200
    assert is_signed(origin.requests[-1], keys)
