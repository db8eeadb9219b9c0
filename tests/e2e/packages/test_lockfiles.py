"""Lock files in each format, as people save them, and the options that name them."""

import json
from pathlib import Path

import jsonschema

from harness import ROOT

FILES = {
    "package-lock.json": ("npm", ["@s/b@2.0.0-rc.1", "a@1.0.0", "real@3.0.0"], """{
 "lockfileVersion": 3,
 "packages": {
  "": {"name": "mine", "version": "9.0.0"},
  "apps/web": {"name": "web", "version": "9.0.0"},
  "node_modules/web": {"resolved": "apps/web", "link": true},
  "node_modules/a": {"version": "1.0.0", "resolved": "https://npm.test/a/-/a-1.0.0.tgz"},
  "node_modules/a/node_modules/@s/b": {"version": "2.0.0-rc.1"},
  "node_modules/alias": {"name": "real", "version": "3.0.0"},
  "node_modules/git": {"version": "4.0.0", "resolved": "git+ssh://git@a.test/git.git#abc"}
 }
}
"""),
    "npm-shrinkwrap.json": ("npm", ["@s/real@3.0.0", "a@1.0.0"], """{"lockfileVersion": 1,
"dependencies": {"a": {"version": "1.0.0", "dependencies": {"b": {"version": "npm:@s/real@3.0.0"}}},
                 "git": {"version": "github:a/git#abc"}}}
"""),
    "pnpm-lock.yaml": ("npm", ["@s/b@2.0.0", "@s/e@5.0.0", "a@1.0.0", "c@3.0.0", "d_d@4.0.0"], """\
lockfileVersion: '9.0'
importers:
  .: {dependencies: {a: {specifier: ^1, version: 1.0.0}}}
packages:
  a@1.0.0:
    resolution: {integrity: sha512-AAAA}
    os: [linux]
  '@s/b@2.0.0': {}
  /c@3.0.0(a@1.0.0): {}
  /d_d/4.0.0_a@1.0.0: {}
  /@s/e/5.0.0: {}
  git@https://a.test/git/tar.gz/abc: {version: 6.0.0}
  a.test/owner/7abc: {}
"""),
    "yarn.lock": ("npm", ["@s/b@2.0.0", "a@1.0.0", "real@3.0.0"], """# yarn lockfile v1

a@^1, a@~1.0:
  version "1.0.0"
  dependencies:
    version "^7"

"@s/b@>=1 <3":
  version "2.0.0"

"alias@npm:real@^3":
  version "3.0.0"

"git@github:a/git":
  version "4.0.0"
"""),
    "berry-yarn.lock": ("npm", ["@s/b@2.0.0"], """__metadata:
  version: 8

"@s/b@npm:^2":
  resolution: "@s/b@npm:2.0.0::__archiveUrl=https%3A%2F%2Fa.test"

"mine@workspace:.":
  resolution: "mine@workspace:."
"""),
    "requirements.txt": ("pypi", ["a-b@1.0", "c@2!2.0rc1", "included@3"], """# made by hand
--index-url https://pypi.test/simple
A_b[extra, more] == 1.0 ; python_version < "4" \\
    --hash=sha256:00 \\
    --hash=sha256:11
    # via c
c==2!2.0rc1  # why
-e .
./local
url @ https://a.test/url.whl#sha256=00
git+https://a.test/git.git
-r base.txt
"""),
    "uv.lock": ("pypi", ["a@1.0"], """version = 1
[[package]]
name = "a"
version = "1.0"
source = { registry = "https://pypi.org/simple" }
wheels = [
    { url = "https://a.test/]#", size = 1 },  # a comment
]
[[package]]
name = "mine"
source = { editable = "." }
[package.metadata]
requires-dist = [{ name = "a" }]
"""),
    "poetry.lock": ("pypi", ["a@1.0", "b@2.0"], '''[[package]]
name = "a"
version = "1.0"
description = """One that says \\"""
[[package]]
name = "no\""""
[package.dependencies]
version = ">=7"
"dotted.name" = {version = "*", markers = "sys_platform == \\"win32\\""}
[[package]]
name = 'b'
version = '2.0'
[package.source]
type = "legacy"
[[package]]
name = "git"
version = "3.0"
[package.source]
type = "git"
[metadata]
lock-version = "2.1"
'''),
    "pylock.toml": ("pypi", ["a@1.0"], """lock-version = "1.0"
[[packages]]
name = "a"
version = "1.0"
[[packages.wheels]]
name = "a-1.0-py3-none-any.whl"
upload-time = 2020-01-01 00:00:00+00:00
[[packages]]
name = "mine"
directory = { path = "." }
[[packages]]
name = "git"
version = "3.0"
[packages.vcs]
type = "git"
"""),
    "Cargo.lock": ("crates", ["inflector@1.0.0+x"], """version = 4
[[package]]
name = "Inflector"
version = "1.0.0+x"
source = "registry+https://github.com/rust-lang/crates.io-index"
[[package]]
name = "mine"
version = "9.0.0"
[[package]]
name = "git"
version = "3.0.0"
source = "git+https://a.test/git#abc"
"""),
}


def rules(egress):
    return egress.ctl_json("export")["rules"]


def test_each_format_gives_the_same_however_it_was_saved(egress):
    Path("base.txt").write_text("included==3")
    for name, (api, expected, text) in FILES.items():
        for saved in (text.encode(), text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
                      text.encode("utf-16")):
            Path(name).write_bytes(saved)
            egress.ctl("allow-host", "a.test", "--api", api, "--lockfile", name)
            assert [sorted(rule["locked"]) for rule in rules(egress) if rule["api"] == api] == [
                expected], name
    schema = json.loads((ROOT / "contrib/schemas/policy.schema.json").read_text())
    jsonschema.validate(egress.ctl_json("export"), schema)


def test_requirements_may_end_their_lines_with_cr_as_pip_allows(egress):
    _, expected, text = FILES["requirements.txt"]
    Path("base.txt").write_bytes(b"# base\rincluded==3\r")
    Path("requirements.txt").write_bytes(text.replace("\n", "\r").encode())
    egress.ctl("allow-host", "a.test", "--api", "pypi", "--lockfile", "requirements.txt")
    assert [sorted(rule["locked"]) for rule in rules(egress)] == [expected]


def test_a_fault_has_its_line_and_cause_and_no_rule_is_added(egress):
    Path("keys").write_text("made-up\n")
    Path("linked.txt").symlink_to("keys")
    for name, text, cause in [
        ("package-lock.json", '{\n"lockfileVersion": 3,,}', "line 2"),
        ("package-lock.json", '{"lockfileVersion": 3, "packages": {\n"node_modules/a b": '
                              '{"version": "1.0.0"}}}', "line 2"),
        ("package.json", '{"dependencies": {"a": "1.0.0"}}', "not npm's lock file"),
        ("pnpm-lock.yaml", "lockfileVersion: 9\npackages:\n  a: [\n}", "line 4"),
        ("pnpm-lock.yaml", "[" * 100_000, "nested more than 32 deep"),
        ("yarn.lock", "a@^1:\n<<<<<<< HEAD\n", "line 2: it has an unresolved merge conflict"),
        ("yarn.lock", "", "not Yarn's lock file"),
        ("requirements.txt", "a==1 \\\n --hash=x\nb>=2\n", "line 3: 'b>=2' is not pinned"),
        ("requirements.txt", "# a\ra==1\r\nb>=2\r", "line 3: 'b>=2' is not pinned"),
        ("requirements.txt", "a==1.*\n", "line 1: '1.*' is not one exact version"),
        ("requirements.txt", "-r requirements.txt\n", "in a circle"),
        ("requirements.txt", "-r keys\n", "line 1: keys is not a plain file with the name of a"),
        ("linked.txt", "made-up\n", "not a plain file with the name of a lock file"),
        ("requirements.txt", "# nothing\n", "pins no package"),
        ("uv.lock", '[[package]]\nname = "a\n', "line 2: a string is not closed"),
        ("uv.lock", "a = " + "[" * 100_000, "nested more than 32 deep"),
        ("pyproject.toml", '[project]\nname = "a"\n', "no lock file"),
        ("Gemfile.lock", "GEM\n", "does not tell its format"),
    ]:
        Path(name).write_text(text)
        said = egress.ctl("preset", "add", "pypi", "--lockfile", name, status=2).stderr
        assert name in said and cause in said, said
    assert not rules(egress)


def test_options_that_would_restrict_nothing_are_refused(egress):
    for name in "uv.lock", "Cargo.lock":
        Path(name).write_text(FILES[name][2])
    both = ["--lockfile", "uv.lock", "--lockfile", "Cargo.lock"]
    for words, cause in [
        ("allow-host a.test --min-age 7d", "--api npm"),
        ("preset add github --downloads-only", "--api"),
        ("block-host a.test --api npm --min-age 7d", "only for an allow rule"),
        ("preset add pypi --min-age 7", "--min-age"),
        ("preset add pypi --min-age-except a", "needs"),
        ("preset add pypi crates --lockfile uv.lock", "no --lockfile is one for crates"),
        (f"preset add pypi {' '.join(both)}", "follows no rule"),
        ("preset add pypi --package-index https://me:pw@a.test", "without a password"),
    ]:
        assert cause in egress.ctl(*words.split(), status=2).stderr, words
    assert not rules(egress)
    egress.ctl("preset", "add", "pypi", "crates", *both)
    assert [rule["locked"] for rule in rules(egress)] == [
        ["a@1.0"], ["a@1.0"], ["inflector@1.0.0+x"], ["inflector@1.0.0+x"]]


def test_a_large_lock_file_reaches_the_daemon(proxy, origin):
    Path("requirements.txt").write_text("".join(f"package-{n}==1.{n}\n" for n in range(20_000)))
    proxy.ctl("preset", "add", "pypi", "--lockfile", "requirements.txt")
    assert len(proxy.ctl("rules").stdout) < 2000 and proxy.record("change")
    details = "https://pypi.org/pypi/package-19999/{}/json".format
    for version in "1.2", "1.19999+smuggled", "01.19999.0":
        assert proxy.get(details(version)).reason == "package_not_locked"
    assert origin.saw_nothing() and proxy.get(details("1.19999")).status == 200


def test_the_first_release_refuses_such_a_rule(egress, first_release):
    egress.ctl("preset", "add", "pypi", "--min-age", "7d")
    egress.ctl("check", "https://pypi.org/simple/a/")
    with first_release():
        assert "unknown key" in egress.ctl("check", "https://pypi.org/simple/a/", status=1).stderr
