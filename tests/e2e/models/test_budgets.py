"""Limits on tokens and cost, and what the replies of models are counted as."""

import json
import shlex
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import keep_clear_of_midnight, run, tools, wait_for
from harness.providers import CACHE_READ, CACHE_WRITE, INPUT, OUTPUT, output_limit
from harness.websocket import acceptance, frame, read_frame

ANTHROPIC = "https://api.anthropic.com/v1/messages"
OPENAI = "https://api.openai.com/v1"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/m"
HOSTS = [url.split("/")[2] for url in (ANTHROPIC, OPENAI, GEMINI)]
# At the prices of `priced`, in dollars.
ONE_INPUT = (INPUT + CACHE_READ + 1.25 * CACHE_WRITE) / 1e6
PER_OUTPUT = 1 / 1000

SDKS = """
const {Anthropic} = require("@anthropic-ai/sdk"), {OpenAI} = require("openai");
const {GoogleGenAI} = require("@google/genai");
const anthropic = new Anthropic({apiKey: "k"}), openai = new OpenAI({apiKey: "k"});
const gemini = new GoogleGenAI({apiKey: "k"}).models;
const model = "m", messages = [{role: "user", content: "hi"}];
const all = async stream => { const parts = []; for await (const p of await stream) parts.push(p);
                              return parts; };
const last = async stream => (await all(stream)).at(-1);
const a = ({usage: u}) =>
  [u.input_tokens, u.output_tokens, u.cache_read_input_tokens, u.cache_creation_input_tokens];
const o = (input, output, cached) => [input - cached, output, cached, 0];
const c = ({usage: u}) =>
  o(u.prompt_tokens, u.completion_tokens, u.prompt_tokens_details.cached_tokens);
const r = ({usage: u}) => o(u.input_tokens, u.output_tokens, u.input_tokens_details.cached_tokens);
const g = ({usageMetadata: u}) =>
  o(u.promptTokenCount, u.candidatesTokenCount + u.thoughtsTokenCount, u.cachedContentTokenCount);
const chat = more => openai.chat.completions.create({model, messages, ...more});
(async () => {
  for (const call of [
    () => anthropic.messages.create({model, messages, max_tokens: 99}).then(a),
    () => anthropic.messages.stream({model, messages, max_tokens: 99}).finalMessage().then(a),
    () => chat().then(c),
    () => last(chat({stream: true, stream_options: {include_usage: true}})).then(c),
    () => openai.responses.create({model, input: "hi"}).then(r),
    () => last(openai.responses.create({model, input: "hi", stream: true}))
      .then(e => r(e.response)),
    () => gemini.generateContent({model, contents: "hi"}).then(g),
    () => last(gemini.generateContentStream({model, contents: "hi"})).then(g),
    () => all(chat({stream: true})).then(parts => parts.map(part => part.choices[0].index)),
  ]) console.log(JSON.stringify(await call().catch(error => [error.status, error.message])));
})();
"""


@pytest.fixture(autouse=True)
def priced(proxy):
    proxy.ctl("allow-host", *HOSTS)
    proxy.ctl("price", "set", "m", "--input", "1", "--output", "1000")


def ask(limit=1000, **more):
    return json.dumps({"model": "m", "max_tokens": limit, "messages": [], **more})


def spent(proxy, *words):
    return proxy.ctl_json(*words, "usage")["cost"]


@pytest.mark.heavy
def test_the_official_sdks_count_as_we_do_and_show_a_refusal(proxy, origin, providers, project):
    modules = ":".join(str(tools.installed(name) / "lib/node_modules")
                       for name in ("anthropic-ai-sdk", "openai", "google-genai"))

    def call_all():
        done = proxy.run(tools.installed("nodejs") / "bin/node", "-e", SDKS,
                         env={"NODE_PATH": modules, "NODE_USE_ENV_PROXY": "1"})
        return [json.loads(line) for line in done.stdout.splitlines()]

    proxy.ctl("limit", "--cost", "500", "--tokens", "1M")
    theirs = []
    for providers.compresses in (False, True):
        *reported, chunks = call_all()
        assert chunks == [0, 0]  # and not the chunk that only we asked for
        theirs += [*reported, reported[3]]
    ours = [record["usage"] for record in sorted(
        proxy.wait_for_records(18, "request"), key=lambda record: record["time"])]
    assert sorted([usage[key] for key in ("input", "output", "cache_read", "cache_write")]
                  for usage in ours) == sorted(theirs)
    assert not [usage for usage in ours if "estimated" in usage]
    usage = proxy.ctl_json("usage")
    assert usage["tokens"] == sum(map(sum, theirs)) == usage["models"][0]["tokens"]
    assert usage["cost"] == pytest.approx(sum(usage["cost"] for usage in ours))

    proxy.ctl("limit", "--cost", "0.1")
    for status, message in call_all():
        assert status == 403 and "the cost limit of $0.1 is used up" in message
    assert len(proxy.wait_for_records(9, "request", reason="budget_exhausted")) == 9
    assert len(origin.requests) == 18


@pytest.mark.concurrency
@pytest.mark.parametrize("killed", [False, True])
def test_fifty_requests_at_once_pass_a_cap_by_at_most_one_input(proxy, providers, killed):
    def send(_):
        try:
            return proxy.post(ANTHROPIC, ask(300, stream=True)).status
        except Exception:
            assert killed

    proxy.ctl("limit", "--cost", "1")
    providers.output = 300
    providers.gate.clear()
    with ThreadPoolExecutor(50) as pool:
        statuses = pool.map(send, range(50))
        wait_for(lambda: len(providers.billed) == 3, "as many as fit to be in flight")
        if killed:
            proxy.kill()
        providers.gate.set()
        statuses = list(statuses)
        if killed:
            proxy.start()
            statuses = list(pool.map(send, range(50)))
    bill = sum(ONE_INPUT + output * PER_OUTPUT for output in providers.billed)
    assert providers.billed[:3] == [300] * 3 and len(providers.billed) == 4
    assert 0.99 < bill <= 1 + ONE_INPUT and statuses.count(403) == (49 if killed else 46)
    assert spent(proxy) == pytest.approx(bill, abs=0.001)


@pytest.mark.concurrency
@pytest.mark.parametrize("limits", [[300, 300, 300], [5000]])
def test_a_cap_holds_across_a_restart_with_requests_in_flight(proxy, providers, limits):
    def send(limit):
        return proxy.post(ANTHROPIC, ask(limit, stream=True))

    proxy.ctl("limit", "--cost", "1")
    proxy.children_may_die = True
    providers.output = 200
    providers.gate.clear()
    with ThreadPoolExecutor(20) as pool:
        early = pool.map(send, limits)
        wait_for(lambda: len(providers.billed) == len(limits), "the first requests to be in flight")
        proxy.ctl("restart")
        proxy.ctl("allow-host", "a.test")  # has those in flight judged again
        assert spent(proxy) == 0
        late = pool.submit(send, 300)
        wait_for(lambda: proxy.ctl_json("status")["census"]["exchanges"], "the new one to have it")
        assert len(providers.billed) == len(limits)
        providers.gate.set()
        assert all("message_stop" in response.text for response in [*early, late.result()])
        assert output_limit(providers.bodies[-1]) == 300
    assert [send(300).status for _ in range(6)][-1] == 403
    bill = sum(ONE_INPUT + output * PER_OUTPUT for output in providers.billed)
    assert 0.99 < bill <= 1 + ONE_INPUT and spent(proxy) == pytest.approx(bill)


def test_the_reservation_of_an_old_proxy_that_is_killed_counts_as_spent(proxy, providers):
    proxy.ctl("limit", "--cost", "1")
    proxy.children_may_die = True
    providers.gate.clear()
    old = proxy.child("proxy")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(proxy.post, ANTHROPIC, ask(900, stream=True))
        wait_for(lambda: providers.billed, "the request to be in flight")
        proxy.ctl("restart")
        old.kill()
        providers.gate.set()
    assert proxy.post(ANTHROPIC, ask(300)).status == 200
    assert output_limit(providers.bodies[-1]) < 100 and spent(proxy) > 0.9


def test_alone_a_request_has_its_output_lowered_to_what_is_left(proxy, providers):
    providers.output = 10**6
    for url, body in [
        (ANTHROPIC, {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 8000}}),
        (f"{OPENAI}/chat/completions", {}), (f"{OPENAI}/chat/completions", {"max_tokens": None}),
        (f"{OPENAI}/chat/completions", {"max_tokens": 9000, "max_completion_tokens": 9999}),
        (f"{OPENAI}/chat/completions", {"n": 4, "stream": True, "stream_options": {}}),
        (f"{OPENAI}/chat/completions", {"generate": False}),
        (f"{OPENAI}/responses", {"generate": False}),
        (f"{OPENAI}/responses", {}), (f"{GEMINI}:generateContent?%24alt=json", {}),
        (f"{GEMINI}:streamGenerateContent", {"generationConfig": {}}),
        (f"{GEMINI}:generateContent", {"generationConfig": {"maxOutputTokens": "9000"}}),
    ]:
        proxy.ctl("usage", "--reset")
        proxy.ctl("limit", *(("--tokens", "2k", "--cost", "none") if body else ("--cost", "2")))
        assert proxy.post(url, json.dumps({"model": "m", **body})).status == 200
        sent = providers.bodies[-1]
        assert output_limit(sent) == 2000 // body.get("n", 1), body
        assert sent.get("thinking", {}).get("budget_tokens", 0) < 2000


def test_each_prompt_of_a_completion_has_its_share_of_what_is_left(proxy, origin):
    origin.serve("/v1/completions", "{}", 400)
    proxy.ctl("limit", "--cost", "2")
    for body, limit in [({"prompt": "a"}, 2000), ({"prompt": [1, 2], "max_tokens": 9000}, 2000),
                        ({"prompt": ["a", [1]], "n": 2, "max_tokens": 900}, 500),
                        ({"prompt": "a", "max_completion_tokens": 1}, 2000)]:
        proxy.post(f"{OPENAI}/completions", json.dumps({"model": "m", **body}))
        assert origin.requests[-1].json()["max_tokens"] == limit, body


def test_input_that_a_request_does_not_hold_is_reserved(proxy, origin):
    origin.serve("/v1/responses", "no usage")
    proxy.ctl("proxy", "--allow-host", "a.test", "--api", "openai", "--provider-tool", "web_search")
    proxy.ctl("limit", "--tokens", "100M")
    own, search, code = ({"type": name} for name in ("function", "web_search", "code_interpreter"))
    for body, is_hidden in [
        ({"input": [{"role": "user", "content": "hi"}], "tools": [own, code]}, False),
        ({"tools": [search, code]}, True), ({"previous_response_id": "r"}, True),
        ({"input": [{"type": "item_reference", "id": "i"}]}, True), ({"input": [{"id": "i"}]}, True)
    ]:
        before = proxy.ctl_json("usage").get("tokens", 0)
        assert proxy.post("https://a.test/v1/responses", ask(**body)).status == 200
        assert (proxy.ctl_json("usage")["tokens"] - before > 10**6) == is_hidden, body


def test_an_error_is_free_only_if_the_response_cannot_have_run(proxy, origin):
    @origin.route("/v1/responses")
    def replay(request, reply):
        reply.send_response(101, acceptance(request))
        for event in events:
            if event == "read":
                read_frame(reply.wire)
            else:
                reply.wire.send(frame(json.dumps(event).encode(), 1))
        reply.wire.finish()

    created, failed = ({"type": f"response.{step}", "response": {"usage": None}}
                       for step in ("created", "failed"))
    error, delta = {"type": "error"}, {"type": "response.output_text.delta", "output_index": 0}
    proxy.ctl("limit", "--cost", "50")
    for turns, (events, cost) in enumerate([
        (["read", error], 0), (["read", created, failed], 0), (["read", failed], 1),
        (["read", created, delta, error], 1), (["read", created, delta, failed], 1),
        (["read", "read", error], 1),  # it may answer the second message
    ], 1):
        before = spent(proxy)
        socket = proxy.websocket("wss://api.openai.com/v1/responses")
        for kind in ("response.create", "response.cancel")[:events.count("read")]:
            socket.send(ask(type=kind, max_output_tokens=1000))
        proxy.wait_for_records(turns, "request", kind="turn")
        assert spent(proxy) - before == pytest.approx(cost, abs=0.001), events
    proxy.record("request", reason="cannot_meter")


def test_a_cancelled_stream_is_charged_its_reservation_and_an_error_nothing(proxy, origin,
                                                                            providers):
    proxy.ctl("limit", "--cost", "5")
    providers.gate.clear()
    with proxy.open(ANTHROPIC) as connection:
        connection.stream("/v1/messages", "POST",
                          body=ask(stream=True)).read_until(b"message_start")
    usage = proxy.record("request")["usage"]
    assert usage == {"model": "m", "input": INPUT, "output": 1000, "cache_read": CACHE_READ,
                     "cache_write": CACHE_WRITE, "cost": pytest.approx(1 + ONE_INPUT),
                     "estimated": True}
    providers.gate.set()
    for status, body, cost in [(529, "{}", 0), (200, "not JSON", 1)]:
        before = spent(proxy)
        origin.serve("/v1/messages", body, status)
        assert proxy.post(ANTHROPIC, ask()).status == status
        assert spent(proxy) - before == pytest.approx(cost, abs=0.001)
    proxy.restart()
    assert spent(proxy) == pytest.approx(2, abs=0.001)


def test_a_websocket_is_charged_turn_by_turn(proxy, providers):
    def turn():
        socket.send(json.dumps({"type": "response.create", "model": "m", "input": "hi"}))
        while (event := json.loads(socket.receive()))["type"] not in ("error",
                                                                      "response.completed"):
            pass
        return event

    proxy.ctl("limit", "--cost", "0.05")
    socket = proxy.websocket("wss://api.openai.com/v1/responses")
    assert [turn()["response"]["usage"]["output_tokens"] for _ in range(2)] == [OUTPUT, 19]
    refusal = turn()
    assert (refusal["status"], refusal["reason"]) == (403, "budget_exhausted")
    assert [record["usage"]["output"]
            for record in proxy.wait_for_records(2, "request", kind="turn")] == [OUTPUT, 19]
    proxy.run(*shlex.split(refusal["fix"]))
    assert turn()["type"] == "response.completed" and len(providers.bodies) == 3


def test_what_cannot_be_metered_is_refused_under_a_limit_alone(proxy, origin, providers):
    calls = [(f"{ANTHROPIC}/batches", ask()), (f"{OPENAI}/images/generations", "{}"),
             (f"{OPENAI}/responses", ask(background=True)), (ANTHROPIC + "/", ask()),
             (f"{OPENAI}/responses", ask(service_tier="ultrafast")), (ANTHROPIC, ask(Model="x")),
             (ANTHROPIC, ask(speed="fast")), (f"{OPENAI}/../v1/responses", ask()),
             (f"{OPENAI}/chat/completions", '{"model": "m", "maxTokens": 1}'),
             (f"{OPENAI}/responses", ask(tools=[{"type": "image_generation"}])),
             (f"{GEMINI}:generateContent?fields=usageMetadata.promptTokenCount", ask()),
             ("https://eu.api.openai.com/v1/batches", "{}"), (ANTHROPIC, ask(model="new"))]
    proxy.ctl("allow-host", "*.openai.com")
    proxy.ctl("limit", "--cost", "500")
    assert proxy.post(f"{GEMINI}:generateContent", ask(),
                      headers={"X-Goog-FieldMask": "candidates"}).reason == "cannot_meter"
    for url, body in calls:
        refusal = proxy.post(url, body)
        assert refusal.reason in ("cannot_meter", "unreadable_request"), (url, body)
    proxy.ctl("bypass-host", HOSTS[1])
    assert "a limit on tokens or cost" in proxy.ctl("check", HOSTS[1], status=1).stdout
    proxy.ctl("allow-host", HOSTS[1])
    assert origin.saw_nothing()

    assert "price set new" in refusal.json()["fix"]
    proxy.run(*shlex.split(refusal.json()["fix"]))
    assert proxy.post(*calls[-1]).status == 200
    proxy.ctl("limit", "--cost", "0")
    assert proxy.post(f"{ANTHROPIC}/count_tokens", ask()).status == 200
    proxy.ctl("limit", "--cost", "none")
    assert [proxy.post(*call).status for call in calls] == [200] * len(calls)


def test_other_hosts_count_under_an_api_rule_and_parents_bind(proxy, providers):
    keep_clear_of_midnight()
    proxy.ctl("proxy", "--allow-host", "plain.test", "--allow-host", "a.test", "--api", "openai",
              "--where", "model=m")
    proxy.ctl("limit", "--tokens", "100", "--host", "*.test", "--per", "day")
    child = proxy.sandbox("child", "--extends", "default")
    for host, model, reason in [("a.test", "x", "not_allowed"), ("a.test", "m", None),
                                ("a.test", "m", "budget_exhausted"), ("plain.test", "m", None),
                                (HOSTS[1], "m", None)]:
        url = f"https://{host}/v1/chat/completions"
        assert child.post(url, ask(model=model)).reason == reason, (host, model)
    assert proxy.ctl_json("usage")["budgets"][0]["used"] == (
        INPUT + CACHE_READ + providers.billed[0])


@pytest.mark.egressd("--metrics", "127.0.0.1:9100")
def test_cost_shows_wherever_usage_does(proxy, providers, project):
    proxy.ctl("limit", "--cost", "0.035")
    proxy.ctl("alert", "add", "budget")
    summary = proxy.ctl("run", "--max-cost", "5", "--max-tokens", "1M", "--", "curl", "-sS", "-d",
                        ask(OUTPUT), ANTHROPIC).stderr
    line = "m: $0.0302, 190 tokens, 1 request"
    assert line in summary and summary.endswith("1 request, $0.0302\n")
    assert line in proxy.ctl("log", "summary").stdout and line in proxy.ctl("usage").stdout
    assert "190 tokens $0.0302" in proxy.ctl("log").stdout
    assert "80% of its cost limit of $0.035" in proxy.record("alert")["detail"]
    metrics = urllib.request.urlopen("http://127.0.0.1:9100/metrics").read().decode()
    assert 'model_cost_dollars_total{sandbox="default",model="m"} 0.030165\n' in metrics
    run("promtool", "check", "metrics", input=metrics)


def test_prices_follow_cache_context_and_priority(proxy, origin):
    proxy.ctl("price", "import", "-", input=json.dumps([{"id": "anthropic", "models": [
        {"id": "m", "prices": {"input_mtok": 9, "output_mtok": 9}},
        {"id": "big", "prices": [{"prices": {"input_mtok": 9, "output_mtok": 9}}, {
            "constraint": {"start_date": "2020-01-01"}, "prices": {
                "input_mtok": {"base": 1, "tiers": [{"start": 2000000, "price": 2}]},
                "output_mtok": 5, "cache_read_mtok": 0.1, "web_searches_kcount": 10}}],
         "price_variants": [{"when": {"service_tier": "fast"}, "prices": {"output_mtok": 15}}]}]}]))
    proxy.ctl("price", "import", "-", input=json.dumps({"gemini/lite": {
        "litellm_provider": "gemini", "input_cost_per_token": 3e-7,
        "output_cost_per_token": 1e-6}}))
    proxy.ctl("price", "import", "-", input=json.dumps({"x": {"models": {"dev": {"cost": {
        "input": 4, "output": 8, "context_over_200k": {"input": 7, "output": 9}}}}}}))
    million = 10**6
    for model, usage, cost in [
        ("m", {"input_tokens": million}, 1), ("lite", {"input_tokens": million}, 0.3),
        ("dev", {"input_tokens": million}, 7), ("big-20260101", {"output_tokens": million}, 5),
        ("big", {"input_tokens": 3 * million}, 6),
        ("big", {"cache_read_input_tokens": million}, 0.1),
        ("big", {"cache_creation_input_tokens": million,
                 "cache_creation": {"ephemeral_1h_input_tokens": million}}, 2),
        ("big", {"output_tokens": million, "speed": "fast"}, 15),
        ("big", {"server_tool_use": {"web_search_requests": 100}}, 1),
        ("claude-sonnet-4-5-20250929", {"input_tokens": million}, 6),
    ]:
        before = spent(proxy)
        origin.serve("/v1/messages", json.dumps({"usage": {"output_tokens": 0, **usage}}))
        proxy.post(ANTHROPIC, ask(model=model))
        assert spent(proxy) - before == pytest.approx(cost), (model, usage)
    quoted = {"q": {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6,
                    "input_cost_per_token_above_200k_tokens": "9e-6"}}
    assert "q: input: '9e-6' is text" in proxy.ctl("price", "import", "-", status=2,
                                                   input=json.dumps(quoted)).stderr
    proxy.ctl("price", "rm", "big")
    assert "big" not in [row["model"] for row in proxy.ctl_json("price", "ls")]
    for words, complaint in [("price import -", "no prices"), ("limit --cost 1,5", "dollars"),
                             ("price set x --input 1", "--output"), ("limit --tokens 1MB", "500k")]:
        assert complaint in proxy.ctl(*words.split(), input="{}", status=2).stderr


def test_the_first_release_refuses_a_limit_that_it_cannot_keep(egress, first_release):
    egress.ctl("limit", "--cost", "5")
    with first_release():
        assert "unknown key" in egress.ctl("check", HOSTS[0], status=1).stderr
