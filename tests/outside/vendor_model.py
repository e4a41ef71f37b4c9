"""A scripted model on loopback that speaks to each of the four real agents in its own API."""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

_numbers = count(1)


@dataclass
class Use:
    """A tool call. Our tools go by their own names, whatever the agent calls them."""

    tool: str
    arguments: dict | str = field(default_factory=dict)


class Spent:
    """The vendor's answer when a plan is used up."""


class VendorModel(ThreadingHTTPServer):
    """Requests that lack our tools, such as those for a title, use up no entry of the script."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests = deque(), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, *script):
        self.script.extend(script)

    def close(self):
        self.shutdown()
        self.server_close()

    @property
    def last(self):
        return json.dumps(self.requests[-1])

    def answer(self, body):
        if not re.search(r"run_python|ping\b", " ".join(offered(body))):
            return "A title"
        self.requests.append(body)
        if not self.script:
            return "The script has ended."
        return Spent if self.script[0] is Spent else self.script.popleft()


def offered(body):
    """The names of a request's tools. Codex puts some in a namespace, which is given with them."""
    names = {}
    for tool in (tool for part in (body, *body.get("input", ())) for tool in part.get("tools", ())):
        for each in tool.get("functionDeclarations") or tool.get("tools") or [tool]:
            name = each.get("function", each).get("name") or each["type"]
            names[name] = tool.get("name") if tool.get("type") == "namespace" else None
    return names


def _named(use, body):
    names = offered(body)
    spellings = [f"{prefix}{use.tool}" for prefix in ("mcp__kernel__", "mcp_kernel_", "kernel_")]
    name = next((each for each in spellings if each in names), use.tool)
    return name, names.get(name)


def _anthropic(entry, body):
    if isinstance(entry, Use):
        name, _ = _named(entry, body)
        block = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(entry.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": entry}
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant"}
    message |= {"model": body["model"], "content": [], "usage": usage}
    stop = {"stop_reason": "tool_use" if isinstance(entry, Use) else "end_turn"}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(entry, body):
    number, streamed = next(_numbers), []
    if isinstance(entry, Use):
        name, namespace = _named(entry, body)
        item = {"id": f"fc_{number}", "call_id": f"call_{number}", "name": name}
        if isinstance(entry.arguments, str):
            item |= {"type": "custom_tool_call", "input": entry.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(entry.arguments)}
        item |= {"namespace": namespace} if namespace else {}
    else:
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
        streamed = [
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.output_text.delta", "item_id": item["id"], "delta": entry},
        ]
        item = item | {"content": [{"type": "output_text", "text": entry}]}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        *streamed,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
    ]


def _gemini(entry, body):
    part = {"text": entry}
    if isinstance(entry, Use):
        part = {"functionCall": {"name": _named(entry, body)[0], "args": entry.arguments}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def _chat(entry, body):
    delta, stop = {"content": entry}, "stop"
    if isinstance(entry, Use):
        function = {"name": _named(entry, body)[0], "arguments": json.dumps(entry.arguments)}
        call = {"index": 0, "id": f"call_{next(_numbers)}", "function": function}
        delta, stop = {"tool_calls": [call | {"type": "function"}]}, "tool_calls"
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return [
        {"choices": [{"index": 0, "delta": delta}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}], "usage": usage},
    ]


_DAILY = {
    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
    "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
}
# For each API: a word of its path, its stream, and its status and error for a spent plan.
_APIS = [
    ("/messages", _anthropic, 400, {"message": "Your credit balance is too low."}),
    ("/responses", _responses, 429, {"type": "usage_limit_reached", "message": "Limit reached."}),
    ("GenerateContent", _gemini, 429, {"code": 429, "message": "No quota.", "details": [_DAILY]}),
    ("/completions", _chat, 402, {"type": "insufficient_quota", "message": "Insufficient balance"}),
]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = next((each for each in _APIS if each[0] in self.path), None)
        if api is None or "count_tokens" in self.path:
            return self._send(404, "application/json", "{}")
        _, stream, status, error = api
        body.setdefault("model", self.path)
        if (entry := self.server.answer(body)) is Spent:
            return self._send(status, "application/json", json.dumps({"error": error}))
        lines = [
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}"
            for event in stream(entry, body)
        ]
        return self._send(200, "text/event-stream", "\n\n".join([*lines, ""]))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())
