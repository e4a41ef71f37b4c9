"""OpenAI's Responses API, used without stored state."""

from collections.abc import Iterator, Sequence

from kernel_ext.providers.definition import StructuredOutput
from kernel_ext.providers.dialects.base import Dialect, arguments_text, data_url
from kernel_ext.providers.dialects.caching import cache_key
from kernel_ext.providers.dialects.generations import is_early_gpt
from kernel_ext.providers.dialects.history import Turn, UserTurn, all_images, caption, wire_id
from kernel_ext.providers.dialects.openai_usage import read_usage
from kernel_ext.providers.dialects.reader import Part, Reader, Streamed, laid_out
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import Fault, stream_fault
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Call, Reply, Stop, ToolSpec

_INCOMPLETE: dict[str, Stop] = {
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}


class OpenAIResponses(Dialect):
    structured_output: StructuredOutput = "always"
    lists_limits = True
    optional = {
        "include": r"""encrypted content is not supported|['"`]include\b""",
        "reasoning.summary": r"reasoning[ .]summar",
        "reasoning": r"""reasoning\.effort|parameter: ['"]reasoning""",
        "max_output_tokens": "",
        "prompt_cache_key": "",
    }

    def url(self, endpoint: Endpoint) -> str:
        return endpoint.url("/responses")

    def body(
        self, endpoint: Endpoint, system: str, turns: Sequence[Turn], tools: Sequence[ToolSpec]
    ) -> Json:
        items: list[Json] = []
        for turn in turns:
            items += _assistant(turn) if isinstance(turn, Reply) else _user(turn)
        effort = endpoint.definition.reasoning
        return {
            "model": endpoint.model,
            "instructions": system or None,
            "input": items,
            "tools": [_tool(tool) for tool in tools] or None,
            "stream": True,
            "store": False,
            "include": None if is_early_gpt(endpoint.model) else ["reasoning.encrypted_content"],
            "reasoning": {"effort": effort, "summary": "auto"} if effort else None,
            "max_output_tokens": endpoint.definition.max_output_tokens,
            "prompt_cache_key": cache_key(endpoint, system, turns),
        }

    def enforcing(self, schema: Json) -> Json:
        described = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
        return {"text": {"format": described}}

    def reader(self, streamed: Streamed) -> Reader:
        return _ResponsesReader(streamed)


def _tool(tool: ToolSpec) -> Json:
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **described, "strict": False}


def _assistant(reply: Reply) -> list[Json]:
    items: list[Json] = []
    for part, native in laid_out(reply):
        if isinstance(part, Call):
            call = {"call_id": wire_id(part), "name": part.name, "arguments": arguments_text(part)}
            items.append({"type": "function_call", **call})
        elif part is None:
            items.append(native)
        elif part:
            items.append({"type": "message", "role": "assistant", "content": part, **native})
    while items[-1]["type"] == "reasoning":  # the API refuses reasoning that nothing follows
        items.pop()
    return items


def _user(turn: UserTurn) -> Iterator[Json]:
    for call, result in turn.results:
        yield {"type": "function_call_output", "call_id": wire_id(call), "output": result.text}
    if images := all_images(turn):
        parts = [
            {"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in images
        ]
        yield {"role": "user", "content": [{"type": "input_text", "text": caption(turn)}, *parts]}
    elif turn.text:
        yield {"role": "user", "content": turn.text}


class _ResponsesReader(Reader):
    """Owns the current message and call of a stream. Servers omit item ids, so it goes by order."""

    def __init__(self, streamed: Streamed) -> None:
        super().__init__(streamed)
        self._message = 0
        self._open_call = Part("call")

    def read(self, event: Json) -> None:
        match event.get("type", "error" if event.get("error") else "").removeprefix("response."):
            case "output_text.delta":
                self.say(("message", self._message), event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.think(event["delta"])
            case "reasoning_summary_part.added" if self.reasoning:
                self.think("\n\n")
            case "refusal.delta":
                self.refusal += event["delta"]
            case "output_item.added" if event["item"]["type"] == "function_call":
                self._open_call = self._read_call(event["item"])
            case "function_call_arguments.delta":
                self._open_call.add(event["delta"])
            case "output_item.done":
                self._read_item(event["item"])
            case "completed" | "incomplete" | "failed" as ending:
                self._read_ending(ending, event["response"])
            case "error":
                raise stream_fault(event.get("error") or event)

    def _read_call(self, item: Json) -> Part:
        call = self.part(("call", item["call_id"]), "call")
        call.name, call.vendor_id = item["name"], item["call_id"]
        if item.get("status") != "in_progress" and item.get("arguments"):
            call.pieces = [item["arguments"]]
        return call

    def _read_item(self, item: Json) -> None:
        if item["type"] == "function_call":
            self._read_call(item)
        elif item["type"] == "message":
            self._read_message(item)
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            kept = ("type", "id", "content", "encrypted_content")
            native = {key: item[key] for key in kept if item.get(key)}
            self.part(len(self.parts), "opaque").native = native | {
                "summary": item.get("summary") or []
            }

    def _read_message(self, item: Json) -> None:
        key = ("message", self._message)
        if key not in self.parts:
            self.say(key, "".join(piece.get("text", "") for piece in item.get("content") or ()))
        if item.get("phase"):
            self.part(key, "text").native["phase"] = item["phase"]
        self._message += 1

    def _read_ending(self, ending: str, response: Json) -> None:
        if usage := response.get("usage"):
            read_usage(self, usage, "input_tokens", "output_tokens")
        if ending == "failed" or response.get("error"):
            raise stream_fault(response.get("error"))
        if not self.parts:
            for item in response.get("output") or ():
                self._read_item(item)
        self.stop, self.done = "end", True
        if "incomplete" in (ending, response.get("status")):
            reason = (response.get("incomplete_details") or {}).get("reason", "max_output_tokens")
            if reason not in _INCOMPLETE:
                raise Fault("server", f"The answer broke off: {reason}.")
            self.stop = _INCOMPLETE[reason]
