"""Stand-ins for the APIs of Anthropic, OpenAI and Gemini."""

import gzip
import json
import threading
import zlib

import zstandard

from .waiting import PATIENCE
from .websocket import CLOSE, acceptance, frame, read_frame

INPUT, CACHE_READ, CACHE_WRITE, OUTPUT = 100, 40, 20, 30
DECODERS = {None: bytes, "gzip": gzip.decompress,
            "zstd": lambda body: zstandard.decompress(body, max_output_size=32 << 20)}
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def output_limit(body):
    limits = [*map(body.get, LIMITS), body.get("generationConfig", {}).get("maxOutputTokens")]
    return min(filter(None, limits), default=None)


class Providers:
    """`answer(body)` gives a text, or the name and arguments of a tool to call. Each reply uses
    `output` tokens, or its limit. While `gate` is clear, a stream waits after its first event."""

    def __init__(self, origin):
        self.bodies, self.billed = [], []
        self.answer, self.output, self.compresses = lambda body: "hello", OUTPUT, False
        self.gate = threading.Event()
        self.gate.set()
        for prefix, make in [("/v1/messages", self.anthropic), ("/v1/chat", self.chat),
                             ("/v1/responses", self.responses), ("/v1/models/", self.gemini),
                             ("/v1beta/models/", self.gemini),
                             ("/v1internal:generateContent", self.code_assist),
                             ("/v1internal:streamGenerateContent", self.code_assist),
                             ("/backend-api/codex/responses", self.responses)]:
            origin.route(prefix)(lambda request, reply, make=make: self.serve(request, reply, make))

    def generate(self, body, make):
        self.bodies.append(body)
        output = min(self.output, output_limit(body) or self.output)
        self.billed.append(output)
        return make(body, self.answer(body), output)

    def serve(self, request, reply, make):
        if "sec-websocket-key" in request.headers:
            reply.send_response(101, acceptance(request))
            while (message := read_frame(reply.wire))[0] != CLOSE:
                for event in self.generate(json.loads(message[1]), make)[1] * (message[0] < CLOSE):
                    reply.wire.send(frame(json.dumps(event).encode(), 1))
            return reply.wire.finish()
        if request.path.endswith(("count_tokens", "countTokens")):
            request.body
            return reply.respond('{"input_tokens": 1, "totalTokens": 1}')
        body = json.loads(DECODERS[request.headers.get("content-encoding")](request.body))
        whole, events = self.generate(body, make)
        coding = {"Content-Encoding": "gzip"} if self.compresses else {}
        if not body.get("stream") and "alt=sse" not in request.target:
            text = json.dumps(events if "streamGenerate" in request.path else whole).encode()
            return reply.respond(gzip.compress(text) if coding else text,
                                 headers={"Content-Type": "application/json", **coding})
        reply.send_response(200, {"Content-Type": "text/event-stream", **coding})
        packer = zlib.compressobj(wbits=31)
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            reply.send(packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if coding else data)
            assert self.gate.wait(PATIENCE)
        if coding:
            reply.send(packer.flush())
        reply.end()

    def anthropic(self, body, answer, output):
        usage = {"input_tokens": INPUT, "cache_read_input_tokens": CACHE_READ,
                 "cache_creation_input_tokens": CACHE_WRITE, "output_tokens": output}
        if isinstance(answer, str):
            block, stop = {"type": "text", "text": answer}, "end_turn"
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": answer}
        else:
            block, stop = {"type": "tool_use", "id": f"toolu_{len(self.bodies)}",
                           "name": answer[0], "input": answer[1]}, "tool_use"
            start = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(answer[1])}
        whole = {"id": f"msg_{len(self.bodies)}", "type": "message", "role": "assistant",
                 "model": body["model"], "content": [block], "stop_reason": stop, "usage": usage}
        return whole, [
            {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None,
                                                  "usage": {**usage, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": start},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop},
             "usage": {"output_tokens": output}},
            {"type": "message_stop"}]

    def chat(self, body, answer, output):
        usage = {"prompt_tokens": INPUT + CACHE_READ, "completion_tokens": output,
                 "prompt_tokens_details": {"cached_tokens": CACHE_READ}}
        message, common = {"role": "assistant", "content": answer}, {"model": body["model"]}
        asked = (body.get("stream_options") or {}).get("include_usage")
        return {**common, "choices": [{"index": 0, "message": message}], "usage": usage}, [
            {**common, "choices": [{"index": 0, "delta": message}], "usage": None},
            {**common, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
            *[{**common, "choices": [], "usage": usage}] * bool(asked), "[DONE]"]

    def responses(self, body, answer, output):
        number = len(self.bodies)
        item = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": [
            {"type": "output_text", "text": answer}]} if isinstance(answer, str) else {
            "type": "function_call", "call_id": f"call_{number}", "name": answer[0],
            "arguments": json.dumps(answer[1])}
        items = [item] * body.get("generate", True)
        whole = {"id": f"resp_{number}", "object": "response", "output": items, "usage": {
            "input_tokens": INPUT + CACHE_READ, "output_tokens": output,
            "input_tokens_details": {"cached_tokens": CACHE_READ},
            "total_tokens": INPUT + CACHE_READ + output}}
        return whole, [
            {"type": "response.created", "response": {**whole, "output": [], "usage": None}},
            *({"type": "response.output_item.done", "output_index": 0, "item": one}
              for one in items),
            {"type": "response.completed", "response": whole}]

    def gemini(self, body, answer, output):
        part = {"text": answer} if isinstance(answer, str) else {
            "functionCall": {"name": answer[0], "args": answer[1]}}
        usage = {"promptTokenCount": INPUT + CACHE_READ, "cachedContentTokenCount": CACHE_READ}
        whole = {"candidates": [{"content": {"role": "model", "parts": [part]},
                                 "finishReason": "STOP"}],
                 "usageMetadata": {**usage, "candidatesTokenCount": output - output // 3,
                                   "thoughtsTokenCount": output // 3}}
        return whole, [{"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}],
                        "usageMetadata": usage}, whole]

    def code_assist(self, body, answer, output):
        """Gemini for those who log in, which wraps each reply."""
        whole, events = self.gemini(body, answer, output)
        return {"response": whole}, [{"response": event} for event in events]
