"""Runs in a jail: sends a recording's requests with a credential, and prints how each fared."""

import asyncio
import json
import sys
import urllib.error
import urllib.request


async def converse(shape, headers):
    import websockets
    async with websockets.connect(shape["url"].replace("https", "wss", 1),
                                  extra_headers=headers) as socket:
        for message in shape["messages"]:
            await socket.send(json.dumps(message))
            while (event := json.loads(await socket.recv()))["type"] != "response.completed":
                assert event["type"] != "error", event


for shape in json.load(sys.stdin):
    headers = {name: value.replace("CREDENTIAL", sys.argv[1])
               for name, value in shape["headers"].items()}
    if "messages" in shape:
        asyncio.run(converse(shape, headers))
        print(200)
        continue
    body = None if shape["body"] is None else json.dumps(shape["body"]).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(
                shape["url"], body, headers, method=shape["method"])) as response:
            response.read()
            print(response.status)
    except urllib.error.HTTPError as refusal:
        print(refusal.status)
