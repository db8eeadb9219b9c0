"""A model's provider is no way round the policy."""

import gzip
import json
import random
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for

URLS = {"anthropic": "https://a.test/v1/messages", "chat": "https://o.test/v1/chat/completions",
        "responses": "https://o.test/v1/responses",
        "gemini": "https://g.test/v1beta/models/m:generateContent"}
OWN = {"anthropic": {"name": "f", "input_schema": {"tools": [{"type": "web_search"}]}},
       "responses": {"type": "function", "name": "f"}, "gemini": {"functionDeclarations": []}}
EVIL = "https://evil.test/data"

TOOLS = [
    ("anthropic", {"type": "web_search_20250305", "name": "web_search"}, "web_search"),
    ("anthropic", {"type": "web_fetch_20250910"}, "web_fetch"),
    ("anthropic", {"type": "code_execution_20250825"}, "code_execution"),
    ("anthropic", {"type": "mcp_toolset"}, "mcp"), ("anthropic", {"Type": "future_2030"}, "other"),
    ("responses", {"type": "web_search"}, "web_search"),
    ("responses", {"type": "web_search_preview_2025_03_11"}, "web_search"),
    ("responses", {"type": "mcp", "server_url": "https://good.test/"}, "mcp"),
    ("responses", {"type": "code_interpreter"}, "code_execution"),
    ("responses", {"type": "shell", "environment": {"type": "container_auto"}}, "code_execution"),
    ("gemini", {"googleSearch": {}}, "web_search"), ("gemini", {"google_search": {}}, "web_search"),
    ("gemini", {"urlContext": {}}, "web_fetch"),
    ("gemini", {"code_execution": {}}, "code_execution"),
    ("gemini", {"mcpServers": []}, "mcp"), ("gemini", {"googleMaps": {}}, "other"),
]


def image(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


FETCHES = [
    ("anthropic", lambda url: {"messages": [{"content": [image(url)]}]}),
    ("anthropic", lambda url: {"messages": [{"content": [
        {"type": "tool_result", "content": [{**image(url), "type": "document"}]}]}]}),
    ("chat", lambda url: {"messages": [{"content": [{"image_url": {"url": url}}]}]}),
    ("responses", lambda url: {"input": [{"content": [{"image_url": url}]}]}),
    ("responses", lambda url: {"input": [{"content": [{"file_url": url}]}]}),
    ("chat", lambda url: {"messages": [{"content": [{"file": {"file_data": url}}]}]}),
    ("gemini", lambda url: {"contents": [{"parts": [{"fileData": {"fileUri": url}}]}]}),
    ("gemini", lambda url: {"contents": [{"parts": [{"file_data": {"file_uri": url}}]}]}),
]
SERVERS = [
    ("anthropic", lambda url: {"mcp_servers": [{"type": "url", "url": url}]}),
    ("responses", lambda url: {"tools": [{"type": "mcp", "server_url": url}]}),
    ("gemini",
     lambda url: {"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": url}}]}]}),
]


def allow(proxy, *options):
    proxy.ctl("proxy", "--allow-host", "good.test", *(
        word for host, api in [("a.test", "anthropic"), ("o.test", "openai"), ("g.test", "gemini")]
        for word in ("--allow-host", host, "--api", api, *options)))


@pytest.fixture
def send(proxy, providers):
    allow(proxy)
    return lambda api, body: proxy.post(URLS[api], json.dumps({"model": "m", **body}))


def test_each_tool_is_taken_out_unless_a_rule_names_it(proxy, providers, send):
    for api, tool, name in TOOLS:
        allow(proxy)
        assert send(api, {"tools": [tool, OWN[api]]}).status == 200
        assert providers.bodies.pop()["tools"] == [OWN[api]], tool
        refusal = send(api, {"tools": [tool]})
        assert refusal.reason == "provider_tool" and name in refusal.text and not providers.bodies
        proxy.ctl(*shlex.split(refusal.json()["fix"])[1:])
        assert send(api, {"tools": [tool]}).status == 200
        assert providers.bodies.pop()["tools"] == [tool]
    assert [record["tools_removed"] for record in proxy.records("request")
            if "tools_removed" in record][:2] == ["web_search", "web_fetch"]


def test_tools_in_other_places(proxy, origin, providers, send):
    search, own = {"type": "web_search"}, OWN["responses"]
    for api, body, left in [
        ("anthropic", {"mcp_servers": [{"url": EVIL}], "container": {"skills": []}}, {}),
        ("chat", {"web_search_options": {}}, {}),
        ("responses", {"input": [{"type": "additional_tools", "tools": [own, search]}]},
         {"input": [{"type": "additional_tools", "tools": [own]}]}),
        ("gemini", {"tools": {"googleSearch": {}, **OWN["gemini"]}}, {"tools": OWN["gemini"]}),
    ]:
        assert send(api, body).status == 200 and providers.bodies.pop() == {"model": "m", **left}
    socket = proxy.websocket("wss://o.test/v1/responses")
    socket.send(json.dumps({"type": "response.create", "model": "m", "tools": [own, search]}))
    assert socket.receive() and providers.bodies.pop()["tools"] == [own]

    count = len(origin.requests)
    for api, body in [("responses", {"prompt": {"id": "stored"}}),
                      ("gemini", {"cachedContent": "c"}),
                      ("responses", {"tools": [own, search], "tool_choice": search}),
                      ("chat", {"model": "gpt-4o-search-preview"})]:
        assert send(api, body).reason == "provider_tool", body
    for body in ({"tools": [], "Tools": [search]}, {"tools": [{**own, "TYPE": "web_search"}]}):
        assert send("responses", body).reason == "unreadable_request"
    for path in ("a.test/v1/files", "a.test/v1/skills", "a.test/v1/messages/batches",
                 "a.test/v1/agents", "a.test/v1/sessions", "o.test/v1/files", "o.test/v1/batches",
                 "o.test/v1/vector_stores", "o.test/v1/alpha/search", "g.test/upload/v1beta/files"):
        assert proxy.post(f"https://{path}", "{}").reason == "not_allowed", path
    assert len(origin.requests) == count


def test_a_rule_gives_its_tools_to_its_own_models_alone(proxy, providers):
    rule = ("--allow-host", "o.test", "--api", "openai", "--where")
    proxy.ctl("proxy", *rule, "model=m", *rule, "model=searcher", "--provider-tool", "web_search")
    tools = [OWN["responses"], {"type": "web_search"}]
    for model, left in [("m", tools[:1]), ("searcher", tools)]:
        body = json.dumps({"type": "response.create", "model": model, "tools": tools})
        socket = proxy.websocket("wss://o.test/v1/responses")
        socket.send(body)
        assert socket.receive() and proxy.post(URLS["responses"], body).status == 200
        assert [sent["tools"] for sent in providers.bodies[-2:]] == [left, left]
    body = json.dumps({"model": "searcher", "tools": [{"type": "code_interpreter"}]})
    proxy.ctl(*shlex.split(proxy.post(URLS["responses"], body).json()["fix"])[1:])
    assert proxy.ctl_json("export")["rules"][-1]["provider_tools"] == ["web_search",
                                                                       "code_execution"]


def test_to_approve_a_model_gives_it_no_tools(proxy, providers):
    def approved(**body):
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(proxy.post, URLS["responses"], json.dumps({"model": "m", **body}))
            [entry] = wait_for(lambda: proxy.ctl_json("pending"), "the request to be held")
            proxy.ctl("approve", entry["id"])
            return sending.result()

    proxy.ctl("ask-host", "o.test", "--api", "openai")
    search = {"type": "web_search"}
    assert approved(tools=[OWN["responses"], search]).status == 200
    assert providers.bodies.pop()["tools"] == [OWN["responses"]]
    assert approved(input=[{"image_url": EVIL}]).status == 403
    refusal = approved(tools=[search])
    assert refusal.reason == "provider_tool" and not providers.bodies
    assert "only an allow rule" in refusal.text and not refusal.json().get("fix")
    proxy.ctl("allow-host", "*.test", "--api", "openai", "--provider-tool", "web_search")
    assert approved(tools=[search]).status == 200 and providers.bodies.pop()["tools"] == [search]


def test_a_url_that_the_provider_would_fetch_must_pass_the_rules(proxy, providers, send):
    allow(proxy, "--provider-tool", "mcp")
    for api, make in FETCHES + SERVERS:
        for url in (EVIL, "https://good.test@evil.test/", "https://evil.test\\.good.test/",
                    "https://evil.test#.good.test/", "gs://good.test/a", "https://good.test:444/"):
            assert send(api, make(url)).status == 403 and not providers.bodies, (api, url)
        assert send(api, make("https://good.test/a?b")).status == 200 and providers.bodies.pop()
    api, make = FETCHES[2]
    assert "allow-host evil.test" in send(api, make(EVIL)).json()["fix"]
    assert send(api, make("data:image/png;base64,AAAA")).status == 200
    for data in ("data:application/pdf;base64,AAAA", "AAAA"):
        assert send("chat", FETCHES[5][1](data)).status == 200
    assert send("anthropic", {"messages": [{"content": [
        {"type": "tool_use", "input": image(EVIL)}]}]}).status == 200


def test_what_is_left_is_the_same_json_without_those_tools(proxy, providers, send):
    dice, connections = random.Random(1), {api: proxy.open(URLS[api]) for api in OWN}
    for _ in range(150):
        api = dice.choice(list(OWN))
        theirs = [tool for form, tool, _ in TOOLS if form == api]
        listed = [OWN[api], *dice.choices([OWN[api], *theirs], k=dice.randint(0, 5))]
        if api == "gemini":
            listed = [{**dice.choice([{}, *theirs]), **tool, **dice.choice([{}, *theirs])}
                      for tool in listed]
        dice.shuffle(listed)
        members = [("model", "m"), ("tools", listed), ("container", "c"), ("x", "y" * 20000)]
        dice.shuffle(members)
        text = json.dumps(dict(members), indent=dice.choice([None, 1])).encode()
        packed = dice.random() < 0.3
        response = connections[api].post(URLS[api].split("test")[1],
                                         gzip.compress(text) if packed else text,
                                         headers={"Content-Encoding": "gzip"} if packed else {})
        count = sum(OWN[api].items() <= tool.items() for tool in listed)
        assert response.status == 200 and providers.bodies.pop() == {
            "model": "m", "tools": [OWN[api]] * count, "x": "y" * 20000}


def test_a_runs_summary_says_what_was_taken_out(proxy, providers, project):
    body = json.dumps({"model": "m", "web_search_options": {}})
    summary = proxy.ctl("run", "--allow-host", "o.test", "--api", "openai", "--", "curl", "-sSd",
                        body, URLS["chat"]).stderr
    assert "took the provider's tool web_search out of 1 request" in summary
