"""Under `allow-repo`, a GraphQL query cannot walk from that repository to the token's others."""

import json
import random
import re

import pytest

from harness import namespace, tools

URL = "https://api.github.com/graphql"
JSON = {"Content-Type": "application/json"}
ROOT = 'repository(owner: "acme", name: "app")'
FILE = 'object(expression: "HEAD:.env") / text'

# Each is a path of fields, with the one at which it is refused.
WALKS = {
    f'owner / repository(name: "secret") / {FILE}': "repository",
    "owner / repositories(first: 9) / nodes / name": "repositories",
    "parent / defaultBranchRef / target / tree / entries / object / text": "tree",
    f"forks(first: 9) / nodes / {FILE}": "object",
    "issue(number: 1) / author / gists(first: 9) / nodes / id": "gists",
    "issue(number: 1) / issueType / issues(first: 9) / nodes / title": "issues",
    "pullRequest(number: 1) / closingIssuesReferences(first: 9) / nodes / body": "body",
    "issue(number: 1) / parent / repository / tempCloneToken": "tempCloneToken",
    "issue(number: 1) / timelineItems(first: 9) / nodes / commit / tree / oid": "tree",
    'pullRequest(number: 1) / headRef / target / file(path: ".env") / object / text': "file",
    'packages(first: 9, repositoryId: "R_2") / nodes / name': "packages",
    "addedNextYear / nodes / text": "text",
}
STAYS = [FILE, "owner / login", "parent / defaultBranchRef / name",
         "pullRequests(first: 9) / nodes / comments(first: 9) / nodes / author / login",
         "pullRequest(number: 1) / headRef / target / oid",
         "issue(number: 1) / blockedBy(first: 9) / nodes / repository / nameWithOwner"]


@pytest.fixture(autouse=True)
def github(proxy, origin):
    @origin.route("/graphql")
    def graphql(request, reply):
        item = {"id": "X_1", "number": 1}
        found = {"id": "R_1", "hasIssuesEnabled": True, "issue": item, "pullRequest": item}
        reply.respond(json.dumps({"data": {"repository": found}}), headers=JSON)

    proxy.ctl("allow-repo", "github.com/acme/app", "--pull-requests")


def send(client, query, url=URL):
    return client.post(url, json.dumps({"query": query}), headers=JSON)


def disguise(path, dice):
    """A query along that path, with aliases, directives and fragments strewn in."""
    text, fragments = "", []
    for field in reversed([ROOT, *path.split(" / ")]):
        text = (dice.choice(["", "name: ", "on: "]) + field
                + dice.choice(["", " @skip(if: $no)"]) + (text and f" {{ id {text} id }}"))
        while (way := dice.randrange(6)) < 3:
            if way == 0:
                fragments.append(f"fragment F{len(fragments)} on T {{ {text} }}")
            text = [f"...F{len(fragments) - 1}", f"... {{ {text} }}",
                    f"... on T {{ {text} }}"][way]
    return " ".join([f"{{ {text} }}", *fragments])


def test_no_disguise_of_a_walk_passes(proxy, origin):
    dice, client = random.Random(1), proxy.open("https://api.github.com")
    for path, field in [*WALKS.items()] * 8:
        answer = send(client, query := disguise(path, dice), "/graphql")
        assert answer.status == 403, query
        assert f"in (unknown) through {field} on" in answer.json()["errors"][0]["message"]
    assert origin.saw_nothing()
    for path in STAYS * 8:
        assert send(client, query := disguise(path, dice), "/graphql").status == 200, query


def test_a_fragment_is_judged_in_each_place_where_it_is_spread(proxy, origin):
    files = 'fragment F on Repository { object(expression: "HEAD:") { oid } }'
    doubling = " ".join(f"fragment D{n} on T {{ ...D{n + 1} ...D{n + 1} }}" for n in range(99))
    for selection, fragments in [
        ("...F parent { ...F }", files), ("...F", ""), ("...F", "fragment F on T { ...F }"),
        ("...D0 parent { ...D0 }", doubling + " fragment D99 on T { body }"),
    ]:
        assert send(proxy, f"{{ {ROOT} {{ {selection} }} }} {fragments}").status == 403, selection
    assert origin.saw_nothing()
    assert send(proxy, f"{{ {ROOT} {{ ...F ...D0 }} }} {files} {doubling} "
                       "fragment D99 on T { body }").status == 200


def test_a_known_id_and_a_mutation_are_no_way_round(proxy, origin):
    assert send(proxy, f"{{ {ROOT} {{ pullRequest(number: 1) {{ id }} }} }}").status == 200
    forms = ['{ node(id: "X_1") { author { %s } } }',
             'mutation { addComment(input: {subjectId: "X_1"}) { subject { author { %s } } } }']
    for form in forms:
        assert send(proxy, form % "repositories(first: 9) { nodes { name } }").status == 403
    assert len(origin.requests) == 1
    assert [send(proxy, form % "login").status for form in forms] == [200, 200]


def test_a_block_on_one_repository_stops_a_walk_from_another(proxy, origin):
    walk = f'{{ {ROOT} {{ owner {{ repository(name: "secret") {{ id }} }} }} }}'
    proxy.ctl("allow-host", "api.github.com")
    assert send(proxy, walk).status == 200
    proxy.ctl("block-host", "api.github.com", "--api", "graphql", "--where",
              "repository=acme/secret")
    assert send(proxy, walk).status == 403 and len(origin.requests) == 1
    assert send(proxy, f"{{ {ROOT} {{ id }} }}").status == 200


def test_no_rule_can_depend_on_the_field_that_a_refusal_names(proxy):
    done = proxy.ctl("allow-host", "api.github.com", "--api", "graphql", "--where", "through=body",
                     status=2)
    assert "through" in done.stderr and "op, field" in done.stderr


@pytest.mark.parametrize("command", ["pr view 1", "pr list", "issue view 1", "issue list",
                                     "repo view acme/app", "label list"])
def test_gh_can_ask_for_every_field_that_it_has(proxy, origin, command):
    def gh(*fields):
        return proxy.run(tools.installed("gh") / "bin/gh", *command.split(), "--json", *fields,
                         status=None, env={"GH_TOKEN": "made-up-token", "GH_REPO": "acme/app",
                                           "GH_NO_UPDATE_NOTIFIER": "1"})

    fields = gh().stderr.split("\n", 1)[1].split()
    assert len(fields) > 5
    assert "egressd" not in gh(",".join(fields)).stderr
    assert any("repository(" in request.text for request in origin.requests)


def listed(name):
    source = (namespace.ROOT / "api/github_reach.c").read_text()
    return re.findall(r'"(\w+)"', re.search(rf" {name}\[\] = {{(.*?)}}", source, re.S)[1])


def test_in_githubs_schema_a_repositorys_own_parts_lead_to_no_owner_or_other_repository():
    folder = tools.installed("octokit-graphql-schema") / "lib/node_modules/@octokit/graphql-schema"
    schema = json.loads((folder / "schema.json").read_text())["__schema"]
    types = {each["name"]: each for each in schema["types"]}
    own_parts, reached, waiting = listed("own_parts"), set(), ["Repository"]
    while waiting:
        current = types[waiting.pop()]
        following = list(current["possibleTypes"] or ())
        for field in current["fields"] or ():
            if field["name"] in own_parts:
                assert "repositoryId" not in [argument["name"] for argument in field["args"]]
                following.append(field["type"])
        for each in following:
            while each["ofType"]:
                each = each["ofType"]
            if each["name"] not in reached:
                reached.add(each["name"])
                waiting.append(each["name"])
    assert {"Blob", "IssueComment", "CheckRun"} <= reached
    assert not reached & {"Repository", "User", "Organization", "Team", "ProjectV2", "Query"}
    for name in "own_parts", "summary", "summary_with_arguments":
        assert listed(name) == sorted(listed(name))
