"""Anthropic's Messages API."""

import json
from collections.abc import Iterator, Sequence

from kernel_ext.providers.definition import StructuredOutput
from kernel_ext.providers.dialects import binding
from kernel_ext.providers.dialects.base import Dialect, versioned
from kernel_ext.providers.dialects.caching import EPHEMERAL
from kernel_ext.providers.dialects.generations import claude_version, thinking_budget
from kernel_ext.providers.dialects.history import Turn, UserTurn, all_images, caption, wire_id
from kernel_ext.providers.dialects.reader import Reader, Streamed, laid_out
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import Fault, stream_fault
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Call, Image, Reply, Result, Stop, ToolSpec

_DEFAULT_MAX_TOKENS = 8192  # the API insists on a number
_ADAPTIVE_SINCE = (4, 6)
_THINKS_UNASKED_SINCE = (5, 0)
_BINDS_THINKING_SINCE = (5, 1)
_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",
    "pause_turn": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class Anthropic(Dialect):
    key_header = "x-api-key"
    headers = {"anthropic-version": "2023-06-01"}
    structured_output: StructuredOutput = "always"
    lists_limits = needs_cap = True
    optional = {
        "cache_control": "",
        "thinking.display": r"thinking.{0,20}display",
        "output_config.effort": r"\beffort\b|output_config: Extra",
        "thinking": r"adaptive|budget_tokens|thinking\.type"
        r"|^\S+ \d+: thinking:|support \w* ?thinking",
    }

    def url(self, endpoint: Endpoint) -> str:
        return versioned(endpoint, "/v1", "/messages")

    def body(
        self, endpoint: Endpoint, system: str, turns: Sequence[Turn], tools: Sequence[ToolSpec]
    ) -> Json:
        cap = endpoint.definition.max_output_tokens or _DEFAULT_MAX_TOKENS
        if (claude_version(endpoint.model) or (0, 0)) >= _BINDS_THINKING_SINCE:
            turns = list(binding.still_bound(system, turns, tools))
        return {
            "model": endpoint.model,
            "system": system or None,
            "messages": [_message(turn) for turn in turns],
            "tools": [_tool(tool) for tool in tools] or None,
            "stream": True,
            "max_tokens": cap,
            "cache_control": EPHEMERAL if endpoint.definition.prompt_cache else None,
            **_thinking(endpoint, cap),
        }

    def sealed(
        self, reply: Reply, system: str, turns: Sequence[Turn], tools: Sequence[ToolSpec]
    ) -> Reply:
        return binding.sealed(reply, system, turns, tools)

    def enforcing(self, schema: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def reader(self, streamed: Streamed) -> Reader:
        return _MessagesReader(streamed)

    def models_url(self, endpoint: Endpoint) -> str:
        return versioned(endpoint, "/v1", "/models?limit=1000")


def _thinking(endpoint: Endpoint, cap: int) -> Json:
    effort, version = endpoint.definition.reasoning, claude_version(endpoint.model)
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if effort and version and version < _ADAPTIVE_SINCE:
        budget = max(min(thinking_budget(effort), cap // 2), thinking_budget("minimal"))
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    if not effort and not (version and version >= _THINKS_UNASKED_SINCE):
        return {}
    # Recent models show none of their thinking unless a summary is asked for.
    shown = {"type": "adaptive", "display": "summarized"}
    return {"thinking": shown, "output_config": {"effort": effort} if effort else None}


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def _message(turn: Turn) -> Json:
    if isinstance(turn, Reply):
        return {"role": "assistant", "content": list(_assistant(turn))}
    return {"role": "user", "content": list(_user(turn))}


def _assistant(reply: Reply) -> Iterator[Json]:
    for part, native in laid_out(reply):
        if isinstance(part, Call):
            call = {"id": wire_id(part), "name": part.name, "input": part.arguments}
            yield {"type": "tool_use", **call}
        elif part is not None:
            yield from _blocks(part)
        elif native.get("signature") or native.get("data"):
            yield native


def _user(turn: UserTurn) -> Iterator[Json]:
    for call, result in turn.results:
        has_blocks = result.images and not result.is_error
        yield {
            "type": "tool_result",
            "tool_use_id": wire_id(call),
            "content": list(_blocks(result.text, result.images)) if has_blocks else result.text,
            "is_error": result.is_error,
        }
    # An error's result is text only, so its images follow the results.
    errors = UserTurn(
        tuple((call, it if it.is_error else Result(it.text)) for call, it in turn.results)
    )
    if images := all_images(errors):
        yield from _blocks(caption(errors), images)
    yield from _blocks(turn.text, turn.images)


def _blocks(text: str, images: Sequence[Image] = ()) -> Iterator[Json]:
    if text.strip():
        yield {"type": "text", "text": text}
    for image in images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.data}
        yield {"type": "image", "source": source}


class _MessagesReader(Reader):
    """Owns the token counts and stop reason of one Messages stream, and reads its blocks."""

    def __init__(self, streamed: Streamed) -> None:
        super().__init__(streamed)
        self._counts: dict[str, int] = {}
        self._reason: str | None = None

    def read(self, event: Json) -> None:
        match event.get("type", "error" if event.get("error") else ""):
            case "message_start":
                self._read_usage(event["message"].get("usage") or {})
            case "content_block_start":
                self._read_block(event["index"], event["content_block"])
            case "content_block_delta":
                self._read_delta(event["index"], event["delta"])
            case "message_delta":
                self._read_usage(event.get("usage") or {})
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._read_details(event["delta"].get("stop_details") or {})
            case "ping" if any(part.kind != "text" for part in list(self.parts.values())[-1:]):
                self.pings += 1  # hidden thinking or a long argument may bring only pings
            case "message_stop":
                self._read_ending()
            case "error":
                raise stream_fault(event.get("error"))

    def _read_usage(self, usage: Json) -> None:
        self._counts |= {key: value for key, value in usage.items() if isinstance(value, int)}
        cached = self._counts.get("cache_read_input_tokens", 0)
        self.cache_write_tokens = self._counts.get("cache_creation_input_tokens", 0)
        prompt = self._counts.get("input_tokens", 0) + cached + self.cache_write_tokens
        self.count(prompt, self._counts.get("output_tokens"), cached)

    def _read_details(self, details: Json) -> None:
        if self._reason == "refusal":
            said = details.get("category"), details.get("explanation")
            self.refusal = ": ".join(map(str, filter(None, said)))

    def _read_block(self, index: int, block: Json) -> None:
        match block["type"]:
            case "text":
                self.say(index, block.get("text"))
            case "tool_use":
                call = self.part(index, "call")
                call.name, call.vendor_id = block["name"], block.get("id", "")
                if block.get("input"):
                    call.pieces.append(json.dumps(block["input"]))
            case "thinking" | "redacted_thinking":
                self.part(index, "opaque").native = block
                self._read_thought(index, block.get("thinking", ""))

    def _read_delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self.say(index, delta["text"])
            case "input_json_delta" if index in self.parts:
                self.parts[index].add(delta["partial_json"])
            case "thinking_delta":
                self._read_thought(index, delta["thinking"])
            case "signature_delta":
                block = self.parts[index].native
                block["signature"] = block.get("signature", "") + delta["signature"]

    def _read_thought(self, index: int, text: str) -> None:
        self.parts[index].add(text)
        self.think(text)

    def _read_ending(self) -> None:
        if self._reason not in _STOPS:
            kind = "bad_tool_call" if self._reason == "schema_enforcement_failed" else "server"
            raise Fault(kind, f"The answer broke off: {self._reason or 'no reason was given'}.")
        for part in self.parts.values():
            if part.native.get("type") == "thinking":
                part.native["thinking"] = "".join(part.pieces)
        self.stop, self.done = _STOPS[self._reason], True
