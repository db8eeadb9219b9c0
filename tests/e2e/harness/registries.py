"""Stand-ins for the registries of npm, PyPI and crates.io, served by an Origin. Each has
`publish(name, version, days_old, needs=)`, which returns the URL of the file."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import time
import zipfile
from urllib.parse import quote, unquote

DAY = 24 * 3600
NOW = int(time.time())


def stamp(days_old):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(NOW - days_old * DAY))


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Registry:
    def __init__(self, origin, folder=""):
        self.origin, self.folder = origin, folder
        self.files, self.packages = {}, {}
        origin.route(folder + "/")(self.answer)

    def answer(self, request, reply):
        request.body
        path = unquote(request.path).removeprefix(self.folder)
        if path in self.files:
            reply.respond(self.files[path], headers={"Accept-Ranges": "bytes"})
            return
        kind, text = self.index(path, request.headers.get("accept", "")) or (None, None)
        if not kind:
            reply.respond("{}", 404)
            return
        body = text.encode()
        headers = {"Content-Type": kind, "Cache-Control": "max-age=300", "Vary": "Accept",
                   "ETag": f'"{hashlib.md5(body).hexdigest()}"'}
        if "gzip" in request.headers.get("accept-encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        reply.respond(body, headers=headers)

    def downloads(self):
        """The last segments of the files that were asked for, which are then forgotten."""
        paths = [unquote(request.path).removeprefix(self.folder)
                 for request in self.origin.requests]
        self.origin.requests.clear()
        return sorted({self.label(path) for path in paths if path in self.files} - {None})

    def label(self, path):
        return None if path.endswith(".metadata") else path.rpartition("/")[2]


class Npm(Registry):
    ABBREVIATED = "application/vnd.npm.install-v1+json"

    def __init__(self, origin, host="npm.test", folder=""):
        super().__init__(origin, folder)
        self.url = f"https://{host}{folder}"

    def publish(self, name, version, days_old, needs=None, tag="latest"):
        manifest = {"name": name, "version": version, "dependencies": needs or {}}
        path = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.files[path] = data = tarball({"package/package.json": json.dumps(manifest)})
        package = self.packages.setdefault(
            name, {"name": name, "dist-tags": {}, "versions": {}, "time": {"created": stamp(999)}})
        package["dist-tags"][tag] = version
        package["versions"][version] = {**manifest, "dist": {
            "tarball": self.url + path, "shasum": hashlib.sha1(data).hexdigest(),
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()}}
        if days_old is not None:
            package["time"][version] = stamp(days_old)
        return self.url + path

    def index(self, path, accept):
        package = self.packages.get(path[1:])
        if package and accept.startswith(self.ABBREVIATED):
            return self.ABBREVIATED, json.dumps({key: value for key, value in package.items()
                                                 if key != "time"})
        return package and ("application/json", json.dumps(package))


class Pypi(Registry):
    """With a folder it is a mirror at pypi.test, whose links are relative."""
    JSON = "application/vnd.pypi.simple.v1+json"
    has_json = True

    def publish(self, name, version, days_old, needs=(), tag="py3-none-any"):
        stem = f"{name.replace('-', '_')}-{version}"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" + "".join(
            f"Requires-Dist: {need}\n" for need in needs)
        wheel = io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(f"{stem}.dist-info/METADATA", metadata)
            archive.writestr(f"{stem}.dist-info/WHEEL",
                             f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            archive.writestr(f"{stem}.dist-info/RECORD", "")
        digest, file = hashlib.sha256(wheel.getvalue()).hexdigest(), f"{stem}-{tag}.whl"
        path = f"/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{file}"
        self.files.update({path: wheel.getvalue(), f"{path}.metadata": metadata})
        link = ("../.." if self.folder else "https://files.pythonhosted.org") + quote(path)
        self.packages.setdefault(name, []).append({
            "filename": file, "url": link, "hashes": {"sha256": digest}, "core-metadata": True,
            "upload-time": stamp(days_old), "yanked": False})
        return link.replace("../..", f"https://pypi.test{self.folder}")

    def index(self, path, accept):
        name = path.removeprefix("/simple/").removesuffix("/")
        if name not in self.packages:
            return None
        if self.has_json and self.JSON in accept:
            return self.JSON, json.dumps(
                {"meta": {"api-version": "1.0"}, "name": name, "files": self.packages[name]})
        return "text/html", "<!DOCTYPE html><html><body>" + "".join(
            f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}">'
            f'{file["filename"]}</a><br>\n'
            for file in self.packages[name]) + "</body></html>"


class Crates(Registry):
    def publish(self, name, version, days_old, needs=None):
        needs, path = needs or {}, f"/crates/{name}/{version}/download"
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\n[dependencies]\n' + "".join(
            f'{need} = "{wanted}"\n' for need, wanted in needs.items())
        self.files[path] = data = tarball({f"{name}-{version}/Cargo.toml": manifest,
                                           f"{name}-{version}/src/lib.rs": ""})
        self.packages.setdefault(name, []).append({
            "name": name, "vers": version, "cksum": hashlib.sha256(data).hexdigest(),
            "features": {}, "yanked": False, "pubtime": stamp(days_old),
            "deps": [{"name": need, "req": wanted, "features": [], "optional": False,
                      "default_features": True, "target": None, "kind": "normal"}
                     for need, wanted in needs.items()]})
        return f"https://static.crates.io{path}"

    def index(self, path, accept):
        if path == "/config.json":
            return "application/json", json.dumps({"dl": "https://static.crates.io/crates"})
        versions = self.packages.get(path.rpartition("/")[2])
        return versions and ("text/plain", "".join(json.dumps(line) + "\n" for line in versions))

    def label(self, path):
        return "-".join(path.split("/")[2:4])
