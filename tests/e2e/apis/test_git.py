"""Real git against `git http-backend`, under rules on what it fetches and pushes."""

import gzip
import json
import os
import random
import shlex
from pathlib import Path

import pytest

from harness import payload, run, wait_for

URL = "https://a.test/acme/app.git"
PUSH = f"{URL}/git-receive-pack"
OLD, NEW, ZERO = "a" * 40, "b" * 40, "0" * 40


@pytest.fixture
def bare(proxy, origin):
    (Path.home() / ".gitconfig").write_text("[user]\nname = Test\nemail = test@a.test\n")
    origin.git("/stranger/app.git")
    return origin.git("/acme/app.git")


@pytest.fixture
def clone(proxy, bare):
    proxy.ctl("allow-repo", URL, "--push", "agent/*")
    proxy.run("git", "clone", "-q", URL, "app")
    os.chdir("app")
    commit()


def commit(**files):
    for name, data in files.items():
        Path(name).write_bytes(data)
    run("git", "add", ".")
    run("git", "commit", "-q", "--allow-empty", "-m", "Work")


def branches(bare):
    return run("git", "-C", bare, "for-each-ref", "--format=%(refname:short)").stdout.split()


def pushes(origin):
    """Before a large push git posts a lone flush, which does nothing."""
    return [request for request in origin.requests
            if request.path.endswith("receive-pack") and request.received != b"0000"]


def packet(text):
    return b"%04x%s" % (len(text) + 4, text.encode())


def commands(*refs, old=OLD, new=NEW):
    return b"".join(packet(f"{old} {new} {ref}" + "\0report-status" * (ref is refs[0]))
                    for ref in refs) + b"0000PACK"


@pytest.mark.parametrize("version", [0, 2])
def test_a_repository_can_be_fetched_and_no_other(proxy, origin, bare, version):
    proxy.ctl("allow-repo", "a.test/acme/app")
    git = ("git", "-c", f"protocol.version={version}")
    refusal = proxy.run(*git, "clone", "https://a.test/stranger/app.git", status=128).stderr
    assert "fetch of stranger/app on a.test is not allowed" in refusal and origin.saw_nothing()
    proxy.run(*git, "clone", "--depth=1", URL)
    refusal = proxy.run(*git, "-C", "app", "push", "origin", "HEAD:x", status=128).stderr
    assert "--push GLOB" in refusal and not pushes(origin)
    record = proxy.record("request", method="POST", status=200)
    assert (record["api"], record["actions"]) == ("git", [{"op": "fetch", "repo": "acme/app"}])
    proxy.ctl("remove", "a.test/acme/app")
    assert proxy.ctl_json("rules")["rules"] == []


def test_only_its_own_branches_can_be_pushed(proxy, origin, bare, clone):
    for words in ("HEAD:main", "--atomic HEAD:agent/a HEAD:main", "HEAD:refs/tags/agent/a",
                  "HEAD:refs/heads/agent/a HEAD:refs/notes/x"):
        flags, refs = words.split()[:"--" in words], words.split()["--" in words:]
        refusal = proxy.run("git", "push", *flags, "origin", *refs, status=1).stderr
        assert "[remote rejected]" in refusal and "egress policy, not_allowed" in refusal, words
    proxy.run("git", "push", "https://a.test/stranger/app.git", "HEAD:agent/a", status=128)
    assert not pushes(origin)

    proxy.run("git", "push", "--atomic", "origin", "HEAD:agent/a", "HEAD:agent/b/c")
    commit()
    proxy.run("git", "push", "origin", "HEAD:agent/a")
    refusal = proxy.run("git", "push", "origin", ":agent/a", status=1).stderr
    assert "push refs/heads/agent/a (delete) of acme/app" in refusal
    assert branches(bare) == ["agent/a", "agent/b/c", "main"]
    assert "push refs/heads/main (update) of acme/app" in proxy.ctl("log", "--blocked").stdout

    proxy.run(*shlex.split(refusal.split("to allow it: ")[1].splitlines()[0]))
    proxy.run("git", "push", "origin", ":agent/a")
    proxy.run("git", "push", "origin", ":agent/b/c", status=1)


def test_the_log_has_the_commands_that_git_gave_its_hook(proxy, bare, clone, scratch):
    def new_ref():
        name = "".join(dice.choices(letters, k=dice.randint(1, 30)))
        return f"refs/{dice.choice(['heads', 'heads/agent', 'tags', 'notes', 'x/y'])}/r{name}"

    dice, letters, seen = random.Random(1), "abZ09-_=,;'\"%#&+<|!$}é中😀", scratch / "seen"
    hook = bare / "hooks/pre-receive"
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\ncat > {seen}\n")
    hook.chmod(0o755)
    run("git", "-C", bare, "config", "receive.advertisePushOptions", "true")
    proxy.ctl("allow-host", "a.test", "--api", "git")
    tips, changes = {}, set()
    for number in range(1, 9):
        refspecs = [(ref, dice.choice(["", "HEAD~" if tips[ref] == "HEAD" else "HEAD"]))
                    for ref in dice.sample(list(tips), min(len(tips), dice.randint(0, 4)))]
        refspecs += [(new_ref(), "HEAD") for _ in range(dice.randint(1, 5))]
        tips = {ref: tip for ref, tip in {**tips, **dict(refspecs)}.items() if tip}
        options = dice.sample(["--atomic", "--quiet", "--no-thin", "-oci.skip", "-o0000",
                               f"-o{OLD} {NEW} refs/heads/main"], dice.randint(0, 3))
        proxy.run("git", "-c", f"protocol.version={dice.choice('012')}", "push", "-f", *options,
                  "origin", *(f"{tip}:{ref}" for ref, tip in refspecs))
        expected = [{"op": "push", "ref": ref, "repo": "acme/app",
                     "change": "delete" if new == ZERO else "create" if old == ZERO else "update"}
                    for old, new, ref in map(str.split, seen.read_text().splitlines())]
        record = proxy.wait_for_records(number, "request", path="/acme/app.git/git-receive-pack")
        assert record[-1]["actions"] == expected and len(expected) == len(refspecs)
        changes |= {action["change"] for action in expected}
    assert changes == {"create", "update", "delete"}


def test_a_large_push_streams_and_a_large_refused_one_is_rejected(proxy, origin, bare, clone):
    commit(blob=os.urandom(12_000_000))
    for version in ("HTTP/1.1", "HTTP/2"):
        refusal = proxy.run("git", "-c", f"http.version={version}", "push", "origin", "HEAD:main",
                            status=1).stderr
        assert "[remote rejected]" in refusal and not pushes(origin), version
    proxy.run("git", "push", "origin", "HEAD:agent/large")
    assert "content-length" not in pushes(origin)[0].headers and "agent/large" in branches(bare)

    stream = proxy.open("https://a.test").start("POST", "/acme/app.git/git-receive-pack")
    stream.send(commands("refs/heads/agent/x"))
    wait_for(lambda: len(pushes(origin)) == 2, "the commands to arrive before the pack")


def test_a_shallow_and_a_signed_push(proxy, origin, bare, clone):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "../key")
    run("git", "-C", bare, "config", "receive.certNonceSeed", "seed")
    sign = ("git", "-c", "gpg.format=ssh", "-c", "user.signingKey=../key", "push", "--signed")
    assert "[remote rejected]" in proxy.run(*sign, "origin", "HEAD:main", status=1).stderr
    proxy.run(*sign, "origin", "HEAD:agent/signed")
    assert b"push-cert" in pushes(origin)[0].body

    proxy.run("git", "clone", "-q", "--depth=1", "-b", "agent/signed", URL, "../shallow")
    os.chdir("../shallow")
    commit()
    proxy.run("git", "push", "-f", "origin", "HEAD:main", status=1)
    proxy.run("git", "push")
    assert b"shallow " in pushes(origin)[1].body and len(pushes(origin)) == 2


def test_a_push_with_sha256(proxy, origin, bare):
    other = bare.with_name("new.git")
    run("git", "init", "-q", "--bare", "--object-format=sha256", other)
    origin.routes["/acme/new.git"] = origin.routes["/acme/app.git"]
    proxy.ctl("allow-repo", "git@a.test:acme/new.git", "--push", "agent/*")
    run("git", "init", "-q", "--object-format=sha256", "new")
    os.chdir("new")
    commit()
    proxy.run("git", "push", "https://a.test/acme/new.git", "HEAD:refs/heads/main", status=1)
    proxy.run("git", "push", "https://a.test/acme/new.git", "HEAD:refs/heads/agent/a")
    assert branches(other) == ["agent/a"]


def test_lfs_uploads_need_a_push_rule(proxy, origin, bare, clone):
    store = {}

    @origin.route("/acme/app.git/info/lfs")
    def lfs(request, reply):
        oid = request.path.rpartition("/")[2]
        if oid == "batch":
            asked = request.json()
            reply.respond(json.dumps({"objects": [
                {**item, "actions": {asked["operation"]: {
                    "href": f"{URL}/info/lfs/objects/{item['oid']}"}}}
                for item in asked["objects"]]}),
                headers={"Content-Type": "application/vnd.git-lfs+json"})
        elif request.method == "PUT":
            store[oid] = request.body
            reply.respond()
        else:
            reply.respond(store.get(oid, b""), 200 if oid in store else 404)

    run("git", "lfs", "install")
    run("git", "lfs", "track", "large")
    commit(large=payload(50_000))
    proxy.run("git", "push", "origin", "HEAD:agent/lfs")
    proxy.ctl("proxy", "--remove", "a.test/acme/app", "--allow-repo", URL)
    proxy.run("git", "clone", "-q", "-b", "agent/lfs", URL, "../again")
    assert Path("../again/large").read_bytes() == payload(50_000)
    commit(large=payload(60_000))
    refusal = proxy.run("git", "lfs", "push", "--all", "origin", "HEAD", status=2).stderr
    assert "Blocked by egress policy" in refusal and len(store) == 1


def test_no_spelling_of_a_push_gets_past_a_block(proxy, origin, front):
    origin.serve("/acme", "done")
    proxy.ctl("proxy", "--allow-host", "a.test", "--block-host", "a.test", "--api", "git",
              "--where", "ref=main")
    main, own = commands("refs/heads/main"), "refs/heads/own"
    certificate = ["push-cert\0report-status", "certificate version 0.1\n", "\n",
                   f"{OLD} {NEW} refs/heads/main\n", "-----BEGIN PGP SIGNATURE-----\n",
                   "push-cert-end\n"]
    for url, body, headers in [
        (PUSH, main, {}), (PUSH, main, {"Content-Type": "text/plain"}),
        (PUSH, gzip.compress(main), {"Content-Encoding": "gzip"}),
        (PUSH, [main[:3], main[3:50], main[50:]], {}),
        (PUSH, commands(own, "refs/heads/main"), {}), (PUSH, commands("refs/heads/MAIN"), {}),
        (PUSH, commands("refs/heads/main", new=ZERO), {}),
        (PUSH, commands("refs/heads/main", old="a" * 64, new="b" * 64), {}),
        (PUSH, packet(f"shallow {OLD}") + main, {}),
        (PUSH, b"".join(map(packet, certificate)) + b"0000", {}),
        (PUSH, commands("refs/heads/own/../main"), {}), (PUSH, commands("main"), {}),
        (PUSH, commands(*(f"refs/heads/{n}" for n in range(1025))), {}), (PUSH, main[:40], {}),
        (PUSH, packet(f"{OLD} {NEW} {own}\0push-options") + b"0000"
         + packet("merge_request.auto_merge") + b"0000", {}),
        (PUSH + "/", main, {}), (PUSH + "?x", main, {}), (PUSH[:-1] + "%6b", main, {}),
        (PUSH.replace("git-r", "GIT-R"), main, {}), (PUSH + "/x/..", main, {}),
    ]:
        response = proxy.post(url, body, headers=headers, front=front)
        assert response.reason in ("blocked", "unreadable_request"), (url, body)
    assert origin.saw_nothing()
    assert proxy.post(PUSH, commands(own), front=front).text == "done"
    assert origin.requests[0].body == commands(own)


def test_a_person_approves_a_push_and_not_a_post(proxy, origin, bare, clone):
    proxy.ctl("ask-host", "a.test", "--api", "git", "--where", "ref=main")
    proxy.ctl("alert", "add", "approval")
    pushing = proxy.spawn("git", "push", "origin", "HEAD:main", env=proxy.env())
    [entry] = wait_for(lambda: proxy.ctl_json("pending"), "the push to be held")
    action = {"op": "push", "ref": "refs/heads/main", "change": "update", "repo": "acme/app"}
    assert (entry["api"], entry["actions"]) == ("git", [action]) and not pushes(origin)
    assert "does: push refs/heads/main (update) of acme/app" in proxy.ctl("pending").stdout
    assert "push refs/heads/main" in proxy.record("alert")["detail"]
    proxy.ctl("approve", entry["id"], "--always")
    assert pushing.wait() == 0
    commit()
    proxy.run("git", "push", "origin", "HEAD:main")
    proxy.spawn("git", "push", "origin", ":main", env=proxy.env())
    wait_for(lambda: proxy.ctl_json("pending"), "a deletion to be held all the same")


def test_a_push_under_way_is_judged_again_by_its_refs(proxy, origin):
    origin.route("/acme")(origin.routes["/mirror"])
    proxy.ctl("allow-repo", URL, "--push", "*")
    streams = {}
    for name in ("one", "two"):
        stream = proxy.open("https://a.test").start("POST", "/acme/app.git/git-receive-pack")
        stream.send(commands(f"refs/heads/{name}"))
        streams[name] = stream, stream.response()
    proxy.ctl("block-host", "a.test", "--api", "git", "--where", "ref=one")
    assert streams["one"][1].was_aborted()
    streams["two"][0].send("more")
    assert streams["two"][1].read_until(b"more")


def test_an_audit_suggests_what_was_done_and_replay_judges_it(proxy, origin, bare, scratch):
    def suggested():
        (scratch / "new.json").write_text(proxy.ctl("log", "suggest").stdout)
        return [(rule["api"], rule["where"])
                for rule in json.loads((scratch / "new.json").read_text())["rules"]]

    proxy.ctl("policy", "audit")
    proxy.run("git", "clone", "-q", URL)
    proxy.wait_for_records(3, "request")
    fetch = ("git", {"op": ["fetch"], "repo": ["acme/app"]})
    assert suggested() == [fetch]
    proxy.run("git", "-C", "app", "push", "origin", "HEAD:refs/heads/a", "HEAD:refs/heads/b")
    proxy.wait_for_records(5, "request")
    assert "push refs/heads/a" in proxy.ctl("log", "replay", "new.json", status=1).stdout
    assert suggested() == [fetch, ("git", {"op": ["push"], "ref": ["refs/heads/a", "refs/heads/b"],
                                           "change": ["create"], "repo": ["acme/app"]})]
    proxy.ctl("log", "replay", "new.json")


def test_check_reads_a_body_and_bad_rules_are_refused(egress, scratch, first_release):
    egress.ctl("allow-repo", URL, "--push", "agent/*")
    for ref, status in [("agent/a", 0), ("main", 1)]:
        (scratch / "body").write_bytes(commands(f"refs/heads/{ref}"))
        answer = egress.ctl("check", PUSH, "--body-file", "body", "--json", status=status).json()
        assert answer["actions"][0]["ref"] == f"refs/heads/{ref}"
    egress.ctl("check", f"{URL}/info/refs?service=git-upload-pack")
    assert "cannot be read as git" in egress.ctl("check", PUSH, status=1).stdout
    for words, complaint in [
        ("allow-host b.test --api svn", "unknown API"),
        ("allow-host b.test --where op=x", "an API"),
        ("allow-host b.test --api git --where tool=x", "unknown fact"),
        ("block-host b.test --api git --where op=pull", "one of: fetch push"),
        ("allow-host b.test --api git --where ref", "not a condition"),
        ("bypass-host b.test --api git", "not decrypted"), ("allow-repo acme/app", "HOST/OWNER"),
        ("allow-repo b.test/a/b --pull-requests", "only github.com"),
        ("proxy --allow-host b.test --push x", "cannot follow"),
    ]:
        assert complaint in egress.ctl(*words.split(), status=2).stderr, words
    assert "must see its requests" in egress.ctl("bypass-host", "a.test", status=1).stderr
    with first_release():
        assert "unknown key" in egress.ctl("check", "a.test", status=1).stderr
