"""Rules on GraphQL, and `allow-repo` on GitHub's APIs, with the real gh."""

import gzip
import hashlib
import json
import os
import random
from pathlib import Path
from urllib.parse import urlencode

import pytest

from harness import Aborted, run, tools

URL = "https://a.test/graphql"
GITHUB = "https://api.github.com"
JSON = {"Content-Type": "application/json"}


def ask(query, **more):
    return json.dumps({"query": query, **more})


@pytest.mark.parametrize("rule", [
    "--allow-host a.test --api graphql --where op=query",
    "--allow-host a.test --block-host a.test --api graphql --where field=drop"])
def test_no_spelling_of_a_mutation_passes(proxy, origin, rule):
    proxy.ctl("proxy", *rule.split())
    drop = "mutation { drop }"
    stored = {"persistedQuery": {"sha256Hash": hashlib.sha256(drop.encode()).hexdigest()}}
    for body, headers in [
        *((ask(document), JSON) for document in (
            drop, "# query\n" + drop, "\ufeff,," + drop, "mutation { safe: drop }",
            "fragment F on M { drop } mutation { ...F }", "mutation { ... on M { ... { drop } } }",
            "mutation { drop @skip(if: $no) }", "query A { a } mutation B { drop }",
            "query A { a } #\rmutation A { drop }", "{ a" + "{ a" * 200 + "}" * 201)),
        (ask("query A { a } mutation B { drop }", operationName="B"), JSON),
        (f"[{ask('{ a }')}, {ask(drop)}]", JSON), (json.dumps({"extensions": stored}), JSON),
        (ask("{ a }", extensions=stored), JSON), (ask("{ a }", documentId="drop"), JSON),
        (f'{{"query": "{{ a }}", "query": "{drop}"}}', JSON), (ask("{ a }", Query=drop), JSON),
        (ask(drop), {"Content-Type": "text/plain"}),
        (drop, {"Content-Type": "application/graphql"}),
        (urlencode({"query": drop}), {"Content-Type": "application/x-www-form-urlencoded"}),
        (ask(drop).encode("utf-16"), {"Content-Type": "application/json; charset=utf-16"}),
        (gzip.compress(ask(drop).encode()), {**JSON, "Content-Encoding": "gzip"}),
        (ask("{ a }" + " " * (4 << 20)), JSON),
    ]:
        assert proxy.post(URL, body, headers=headers).status == 403, body[:80]
    in_url = f"{URL}?{urlencode({'query': drop})}"
    assert proxy.get(in_url).status == proxy.post(in_url, ask("{ a }"), headers=JSON).status == 403
    assert origin.saw_nothing()

    assert proxy.post(URL, ask("{ drop: a, b { drop } }"), headers=JSON).status == 200
    assert proxy.get(f"{URL}?query=%7Ba%7D").status == 200
    assert proxy.record("request", method="POST", status=200)["actions"] == [
        {"op": "query", "field": "a"}, {"op": "query", "field": "b"}]
    error = proxy.post(URL, ask(drop), headers=JSON).json()["errors"][0]
    assert "mutation drop on a.test" in error["message"]


def test_each_message_of_a_websocket_is_judged_and_remembered(proxy, origin):
    def subscribe(query):
        message = json.dumps({"type": "subscribe", "id": "1", "payload": {"query": query}})
        socket.send(message)
        return socket.receive().decode() == message

    proxy.ctl("allow-host", "a.test", "--api", "graphql", "--where", "op=subscription,query")
    socket = proxy.websocket("wss://a.test/ws")
    assert not subscribe("mutation { drop }") and subscribe("subscription { ticks }")
    assert proxy.record("request", kind="message")["actions"] == [
        {"op": "mutation", "field": "drop"}]
    assert proxy.record("send", kind="message")["actions"][0]["field"] == "ticks"
    proxy.ctl("block-host", "a.test", "--api", "graphql", "--where", "field=other")
    assert subscribe("{ a }")
    proxy.ctl("block-host", "a.test", "--api", "graphql", "--where", "field=ticks")
    with pytest.raises((Aborted, ConnectionError)):
        subscribe("{ a }")


ORACLE = """
const {parse, getOperationAST} = require("graphql");
function fields(document, selections, seen) {
  return selections.flatMap(item => {
    if (item.kind === "Field") return [item.name.value];
    if (item.kind === "InlineFragment") return fields(document, item.selectionSet.selections, seen);
    if (seen.has(item.name.value)) return [];
    seen.add(item.name.value);
    const fragment = document.definitions.find(
      one => one.kind === "FragmentDefinition" && one.name.value === item.name.value);
    return fields(document, fragment.selectionSet.selections, seen);
  });
}
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0)).map(request => {
  try {
    const document = parse(request.query);
    const operation = getOperationAST(document, request.operationName);
    return fields(document, operation.selectionSet.selections, new Set())
      .map(field => ({op: operation.operation, field}));
  } catch { return null; }
})));
"""


def random_request(dice):
    def selections(depth):
        return "{" + " ".join(dice.choice([
            lambda: dice.choice(["", "on: ", "x : "]) + dice.choice(["a", "query", "on", "_b1"])
            + dice.choice(["", '(s: "} #")', '(s: """\n{ \\""" """, n: [-1.5e3, {k: $v}])'])
            + dice.choice(["", " @d(if: true)"]) + (selections(depth - 1) if depth else ""),
            lambda: "...F" + dice.choice("01"), lambda: "# mutation { z }\n c,",
            lambda: "... " + dice.choice(["", "on T "]) + selections(depth - 1) if depth else "d",
        ])() for _ in range(dice.randint(1, 3))) + "}"

    parts = [f"fragment F{n} on T {selections(1)}" for n in range(2)] + [
        f"{dice.choice(['query', 'mutation', 'subscription'])} {name}"
        f"{dice.choice(['', '($v: [T!]! = [1])'])} {selections(dice.randint(0, 2))}"
        for name in "AB"]
    dice.shuffle(parts)
    text = " ".join(parts)
    damaged = dice.random() < 0.5
    if damaged:
        at = dice.randrange(len(text))
        text = text[:at] + dice.choice(["", *'{}"#\n.:(\\']) + text[at + dice.randint(0, 2):]
    return {"query": text, "operationName": dice.choice("AB")}, damaged


def test_the_reader_finds_the_fields_that_graphql_js_would_run(proxy, origin):
    dice = random.Random(1)
    cases = [random_request(dice) for _ in range(400)]
    expected = run("node", "-e", ORACLE, input=json.dumps([request for request, _ in cases]),
                   env={"NODE_PATH": "/usr/share/nodejs"}).json()
    proxy.ctl("allow-host", "a.test", "--api", "graphql")
    connection = proxy.open("https://a.test")
    for request, _ in cases:
        connection.post("/graphql", json.dumps(request), headers=JSON)
    records = proxy.wait_for_records(len(cases), "request")
    for (request, damaged), theirs, record in zip(cases, expected, records):
        if record["status"] == 200:
            assert theirs is None and damaged or record["actions"] == theirs, request
        else:
            assert damaged or not theirs, (request, record["detail"])
    assert len(origin.requests) > 200


@pytest.fixture
def github(proxy, origin):
    """Returns the documents of the mutations that reached it."""
    mutations = []

    @origin.route("/graphql")
    def graphql(request, reply):
        query, name = request.json()["query"], request.json().get("variables", {}).get("name",
                                                                                       "app")
        pull = {"id": "PR_1", "number": 1, "url": "https://github.com/acme/app/pull/1",
                "state": "OPEN", "mergeStateStatus": "CLEAN", "headRefName": "agent/work"}
        if query.lstrip().startswith("mutation"):
            mutations.append(query)
            data = {"createPullRequest": {"pullRequest": pull}} if "createPull" in query else {
                "addComment": {"commentEdge": {"node": {"url": pull["url"]}}}}
        elif "pullRequests(" in query:
            data = {"repository": {"pullRequests": {"nodes": []}}}
        elif "pullRequest(" in query:
            data = {"repository": {"pullRequest": pull}}
        elif "repository(" in query:
            data = {"repository": {"id": f"R_{name}", "name": name, "owner": {"login": "acme"},
                                   "defaultBranchRef": {"name": "main"},
                                   "viewerPermission": "WRITE"}}
        else:
            data = {}
        reply.respond(json.dumps({"data": data}), headers=JSON)

    return mutations


def test_gh_opens_a_pull_request_and_cannot_merge_it(proxy, origin, github, project):
    bare = origin.git("/acme/app.git")
    script = """set -e; git clone -q https://github.com/acme/app.git; cd app
        git -c user.name=T -c user.email=t@a.test commit -q --allow-empty -m Work
        git push -q origin HEAD:refs/heads/agent/work
        gh pr create --head agent/work --title Work --body Done
        gh pr comment 1 --body Hello
        ! gh pr merge 1 --merge
        ! git push origin HEAD:main"""
    done = proxy.ctl("run", "--allow-repo", "github.com/acme/app", "--push", "agent/*",
                     "--pull-requests", "--secret", "GH_TOKEN=api.github.com", "--", "sh", "-c",
                     script,
                     env={"GH_TOKEN": "made-up-token", "GH_NO_UPDATE_NOTIFIER": "1", "PATH":
                          f"{tools.installed('gh') / 'bin'}:{os.environ['PATH']}"})
    assert "acme/app/pull/1" in done.stdout and "mutation mergePullRequest" in done.stderr
    assert ["createPullRequest" in query for query in github] == [True, False]
    assert "addComment" in github[1] and Path(bare, "refs/heads/agent/work").exists()


def test_no_api_moves_main_or_writes_to_another_repository(proxy, origin, github):
    def graphql(query, **variables):
        return proxy.post(f"{GITHUB}/graphql", ask(query, variables=variables), headers=JSON).status

    proxy.ctl("allow-repo", "github.com/acme/app", "--push", "agent/*", "--pull-requests")
    assert graphql('{ repository(owner: "acme", name: "app") { id } }') == 200
    count = len(origin.requests)
    for method, path in [
        ("PATCH", "acme/app/git/refs/heads/main"), ("POST", "acme/app/git/refs"),
        ("PUT", "acme/app/contents/a"), ("POST", "acme/app/merges"), ("PATCH", "acme/app"),
        ("PUT", "acme/app/pulls/1/merge"), ("POST", "acme/app/pulls/1/reviews"),
        ("POST", "acme/app/forks"), ("POST", "evil/app/pulls"), ("GET", "evil/app"),
        ("POST", "acme/app/issues/..%2f..%2f..%2fevil%2fapp%2fissues%2f1/comments"),
    ]:
        assert proxy.request(method, f"{GITHUB}/repos/{path}").status == 403, path
    for field in ("createRef", "updateRef", "updateRefs", "createCommitOnBranch", "mergeBranch",
                  "mergePullRequest", "enablePullRequestAutoMerge", "createIssue"):
        assert graphql(f'mutation {{ {field}(input: {{repositoryId: "R_app"}}) {{ a }} }}') == 403
    create = "mutation($input: I!) { createPullRequest(input: $input) { a } }"
    assert graphql(create, input={"repositoryId": "R_stranger"}) == 403
    assert graphql('mutation { addComment(input: {subjectId: "I_stranger"}) { a } }') == 403
    assert graphql('{ repository(owner: "evil", name: "app") { id } }') == 403
    assert len(origin.requests) == count

    # An alias must not pass another repository's id off as this one's.
    assert graphql('{ repository(owner: "acme", name: "app") { id: description } }',
                   name="x") == 200
    assert graphql(create, input={"repositoryId": "R_x"}) == 403
    assert graphql(create, input={"repositoryId": "R_app"}) == 200
    assert proxy.post(f"{GITHUB}/repos/acme/app/pulls", "{}").status == 200
