"""OpenAI's Chat Completions API, and the many servers that are compatible with it."""

import json
from collections.abc import Hashable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from kernel_ext.providers.definition import StructuredOutput
from kernel_ext.providers.dialects.base import Dialect, arguments_text, data_url
from kernel_ext.providers.dialects.caching import cache_key, marked
from kernel_ext.providers.dialects.history import Turn, UserTurn, all_images, caption, wire_id
from kernel_ext.providers.dialects.openai_usage import read_usage
from kernel_ext.providers.dialects.reader import Part, Reader, Streamed, laid_out
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import Fault, stream_fault
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Call, Reply, Stop, ToolSpec

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")


class OpenAIChat(Dialect):
    vision = False  # many compatible servers take only a string as content
    structured_output: StructuredOutput = "without_tools"
    lists_limits = True
    optional = {
        **Dialect.optional,
        "cache_control": "",
        "prompt_cache_key": "",
        # Groq counts the whole cap against what a plan allows in a minute.
        "max_tokens": r"too large.{0,200}tokens per minute",
    }

    def url(self, endpoint: Endpoint) -> str:
        return endpoint.url("/chat/completions")

    def body(
        self, endpoint: Endpoint, system: str, turns: Sequence[Turn], tools: Sequence[ToolSpec]
    ) -> Json:
        messages: list[Json] = [{"role": "system", "content": system}] if system else []
        for turn in turns:
            messages += (
                [_assistant(turn, endpoint)] if isinstance(turn, Reply) else _user(turn, endpoint)
            )
        if endpoint.definition.prompt_cache and _needs_marks(endpoint):
            for message in (messages[0], messages[-1]) if system else messages[-1:]:
                message["content"] = marked(message["content"])
        return {
            "model": endpoint.model,
            "messages": messages,
            "tools": [_tool(tool) for tool in tools] or None,
            "stream": True,
            "stream_options": {"include_usage": True},
            "reasoning_effort": endpoint.definition.reasoning or None,
            _cap_field(endpoint): endpoint.definition.max_output_tokens,
            "prompt_cache_key": cache_key(endpoint, system, turns),
        }

    def enforcing(self, schema: Json) -> Json:
        described = {"name": "answer", "schema": schema, "strict": True}
        return {"response_format": {"type": "json_schema", "json_schema": described}}

    def reader(self, streamed: Streamed) -> Reader:
        return _ChatReader(streamed)


def _needs_marks(endpoint: Endpoint) -> bool:
    """Behind a gateway, Claude and Qwen cache only up to a marked message."""
    model = endpoint.model.lower()
    is_routed = endpoint.vendor == "openrouter" and model.startswith(("qwen/", "openrouter/auto"))
    return is_routed or ("claude" in model and not endpoint.definition.self_hosted)


def _cap_field(endpoint: Endpoint) -> str:
    """OpenAI's reasoning models refuse `max_tokens`, and Mistral refuses the newer name."""
    host = urlsplit(endpoint.base_url).hostname or ""
    at_openai = endpoint.name in ("openai", "azure") or host.endswith((".openai.com", ".azure.com"))
    return "max_completion_tokens" if at_openai else "max_tokens"


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _assistant(reply: Reply, endpoint: Endpoint) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if endpoint.definition.needs_reasoning_content:
        message["reasoning_content"] = reply.reasoning
    for part, native in laid_out(reply):
        if isinstance(part, Call):
            function = {"name": part.name, "arguments": arguments_text(part)}
            call = {"id": wire_id(part), "type": "function", "function": function, **native}
            message.setdefault("tool_calls", []).append(call)
        elif "reasoning_details" in native:
            message |= native
        elif "reasoning_content" in native and reply.calls:
            message["reasoning_content"] = reply.reasoning
    return message


def _user(turn: UserTurn, endpoint: Endpoint) -> Iterator[Json]:
    for call, result in turn.results:
        yield {"role": "tool", "tool_call_id": wire_id(call), "content": result.text}
    # A tool message is text only, so its images follow in a user message.
    images = all_images(turn)
    if turn.results and (turn.text or images):
        # Mistral and strict chat templates refuse a user message straight after a tool's.
        yield _assistant(Reply("I have the tool results."), endpoint)
    if images:
        parts = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
        text = {"type": "text", "text": caption(turn)}
        yield {"role": "user", "content": [text, *parts]}
    elif turn.text:
        yield {"role": "user", "content": turn.text}


class _ChatReader(Reader):
    """Owns the unfinished tool calls of one Chat Completions stream, and reads its deltas."""

    def __init__(self, streamed: Streamed) -> None:
        super().__init__(streamed)
        self._open_calls: dict[Hashable, Part] = {}

    def read(self, event: Json) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            read_usage(self, usage, "prompt_tokens", "completion_tokens")
        if event.get("error") or event.get("object") == "error":
            raise stream_fault(event.get("error") or event)
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("error"):
                raise stream_fault(choice["error"])
            self._read_delta(choice.get("delta") or choice.get("message") or {})
            if reason := choice.get("finish_reason"):
                self._read_finish(reason)

    def read_done(self) -> None:
        self.stop, self.done = self.stop or "end", True

    def _read_finish(self, reason: str) -> None:
        if reason in _BROKEN_OFF:
            raise Fault("server", f"The answer broke off: {reason}.")
        if self.stop in (None, "end"):
            self.stop = _STOPS.get(reason, "end")

    def _read_delta(self, delta: Json) -> None:
        if delta.get("reasoning_content"):
            self.part("reasoning", "opaque").native["reasoning_content"] = True
        self.think(delta.get("reasoning_content") or delta.get("reasoning"))
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        self._read_content(delta.get("content"))
        self.refusal += delta.get("refusal") or ""
        for call in delta.get("tool_calls") or ():
            self._read_call(call)

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, list):
            self.say("text", content)
            return
        for piece in content:
            self.say("text", piece.get("text"))
            for thought in piece.get("thinking") or ():
                self.think(thought if isinstance(thought, str) else thought.get("text"))

    def _read_detail(self, detail: Json) -> None:
        """OpenRouter streams a reasoning block in pieces, and wants it back whole."""
        details = self.part("details", "opaque").native.setdefault("reasoning_details", [])
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        last = details[-1] if details else {}
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = (last.get(field) or "") + (detail.get(field) or "")
            last |= {key: value for key, value in detail.items() if value} | {field: text}
        else:
            details.append(detail)

    def _read_call(self, delta: Json) -> None:
        function = delta.get("function") or {}
        vendor_id, name = delta.get("id") or "", function.get("name") or ""
        index = delta.get("index")
        call = self._open_calls.get(index)
        # Some servers give all their calls one index, or none.
        another = call and name and call.name and vendor_id not in ("", call.vendor_id)
        if call is None or another or (index is None and name and not vendor_id):
            call = self._open_calls[index] = self.part(len(self.parts), "call")
        call.vendor_id, call.name = call.vendor_id or vendor_id, call.name or name
        arguments = function.get("arguments") or ""
        call.add(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if delta.get("extra_content"):
            call.native["extra_content"] = delta["extra_content"]
