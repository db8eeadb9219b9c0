"""Rules on MCP, with the official SDK's client and server."""

import json

import pytest
import zstandard

from harness import tools, wait_for

URL = "https://a.test/mcp"

SERVER = """
const {McpServer} = require("@modelcontextprotocol/sdk/server/mcp.js");
const {StreamableHTTPServerTransport} =
  require("@modelcontextprotocol/sdk/server/streamableHttp.js");
require("http").createServer(async (request, response) => {
  const server = new McpServer({name: "notes", version: "1"});
  for (const name of ["get_note", "delete_note", "list_notes"])
    server.registerTool(name, {},
      () => (console.log(name), {content: [{type: "text", text: name}]}));
  const transport =
    new StreamableHTTPServerTransport({enableJsonResponse: request.url === "/json"});
  await server.connect(transport);
  await transport.handleRequest(request, response);
}).listen(7000, () => console.log("ready"));
"""
CLIENT = """
const {Client} = require("@modelcontextprotocol/sdk/client/index.js");
const {StreamableHTTPClientTransport} =
  require("@modelcontextprotocol/sdk/client/streamableHttp.js");
(async () => {
  for (const path of ["json", "events"]) {
    const client = new Client({name: "agent", version: "1"});
    await client.connect(new StreamableHTTPClientTransport(new URL(`http://a.test:7000/${path}`)));
    const call = name => client.callTool({name}).then(r => r.content[0].text, e => e.message);
    console.log(JSON.stringify([(await client.listTools()).tools.map(tool => tool.name),
                                await call("delete_note"), await call("get_note")]));
    await client.close();
  }
})();
"""


def call(name, **more):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": name},
                       **more})


def test_the_sdk_is_offered_and_served_only_the_allowed_tools(proxy, origin, project):
    modules = tools.installed("modelcontextprotocol-sdk") / "lib/node_modules"
    server = proxy.spawn("node", "-e", SERVER, env={"NODE_PATH": str(modules)})
    assert server.stdout.readline() == "ready\n"
    lines = proxy.ctl("run", "--allow-host", "a.test:7000", "--api", "mcp", "--where",
                      "tool=get_*,list_*", "--read-only", modules, "--env", f"NODE_PATH={modules}",
                      "--", "node", "-e", CLIENT).stdout.splitlines()
    assert len(lines) == 2
    for offered, refusal, answer in map(json.loads, lines):
        assert offered == ["get_note", "list_notes"] and answer == "get_note"
        assert "tools/call delete_note on a.test:7000 is not allowed" in refusal
        assert server.stdout.readline() == "get_note\n"


@pytest.mark.parametrize("rule", [
    "--allow-host a.test --api mcp --where tool=get",
    "--allow-host a.test --block-host a.test --api mcp --where tool=drop"])
def test_no_spelling_of_a_call_passes(proxy, origin, rule):
    proxy.ctl("proxy", *rule.split())
    for body, headers in [
        (call("drop"), {}), (call("drop"), {"Content-Type": "Application/json"}),
        (call("drop").replace("drop", "\\u0064rop"), {}), (f"[{call('get')}, {call('drop')}]", {}),
        (call("get", params={"name": "get", "Name": "drop"}), {}),
        (call("get").replace('"name"', '"name": "drop", "name"'), {}),
        (call("get", Params={"name": "drop"}), {}), (call("drop", id=None), {}),
        (call("get", method="ping", Method="tools/call"), {}), (call("get") + call("drop"), {}),
        (call("get"), {"Mcp-Name": "drop"}), (call("drop"), {"Mcp-Method": "ping"}),
        (zstandard.compress(call("drop").encode()), {"Content-Encoding": "zstd"}),
    ]:
        assert proxy.post(URL, body, headers=headers).reason, body
    assert origin.saw_nothing()
    answer = proxy.post(URL, call("drop")).json()
    assert answer["id"] == 7 and "Blocked by egress policy" in answer["error"]["message"]
    assert proxy.post(URL, call("get"), headers={"Mcp-Name": "get"}).text == "hello from a.test\n"


def test_a_message_on_a_websocket_waits_for_a_person(proxy, origin):
    proxy.ctl("proxy", "--allow-host", "a.test", "--ask-host", "a.test", "--api", "mcp",
              "--where", "tool=drop")
    socket = proxy.websocket("wss://a.test/ws")
    for decision, answer in [("deny", "a person denied"), ("approve", call("drop"))]:
        socket.send(call("drop"))
        [entry] = wait_for(lambda: proxy.ctl_json("pending"), "the message to be held")
        assert entry["actions"] == [{"method": "tools/call", "tool": "drop"}]
        proxy.ctl(decision, entry["id"])
        assert answer in socket.receive().decode()
    socket.send(call("get"))
    assert socket.receive().decode() == call("get")
