"""Google's Gemini API."""

import json
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from kernel_ext.providers.definition import StructuredOutput
from kernel_ext.providers.dialects.base import Dialect, versioned
from kernel_ext.providers.dialects.generations import is_early_gemini, thinking_budget
from kernel_ext.providers.dialects.history import Turn, UserTurn, all_images
from kernel_ext.providers.dialects.reader import Reader, Streamed, laid_out
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import Fault, stream_fault
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Call, Reply, ToolSpec

# Gemini 3 refuses a call without a signature. This placeholder goes with another model's calls.
_NO_SIGNATURE = "skip_thought_signature_validator"
_REFUSALS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")


class Gemini(Dialect):
    key_header = "x-goog-api-key"
    structured_output: StructuredOutput = "always"
    lists_limits = True
    optional = {
        "generationConfig.thinkingConfig.thinkingLevel": r"thinking[ _]?level",
        "generationConfig.thinkingConfig": r"thinking_?config|thinking is not",
    }

    def url(self, endpoint: Endpoint) -> str:
        model = quote(endpoint.model.removeprefix("models/"), safe="")
        return versioned(endpoint, "/v1beta", f"/models/{model}:streamGenerateContent?alt=sse")

    def body(
        self, endpoint: Endpoint, system: str, turns: Sequence[Turn], tools: Sequence[ToolSpec]
    ) -> Json:
        config: Json = {}
        if cap := endpoint.definition.max_output_tokens:
            config["maxOutputTokens"] = cap
        if effort := endpoint.definition.reasoning:
            config["thinkingConfig"] = {"includeThoughts": True, **_thinking(endpoint, effort)}
        return {
            "systemInstruction": {"parts": [{"text": system}]} if system else None,
            "contents": [content for turn in turns for content in _contents(turn)],
            "tools": [{"functionDeclarations": [_tool(tool) for tool in tools]}] if tools else None,
            "generationConfig": config or None,
        }

    def enforcing(self, schema: Json) -> Json:
        config = {"responseMimeType": "application/json", "responseJsonSchema": schema}
        return {"generationConfig": config}

    def reader(self, streamed: Streamed) -> Reader:
        return _GeminiReader(streamed)

    def models_url(self, endpoint: Endpoint) -> str:
        return versioned(endpoint, "/v1beta", "/models?pageSize=1000")

    def models(self, listing: Json) -> list[str]:
        return [
            model["name"].removeprefix("models/")
            for model in listing["models"]
            if "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
        ]


def _thinking(endpoint: Endpoint, effort: str) -> Json:
    if is_early_gemini(endpoint.model):
        return {"thinkingBudget": thinking_budget(effort)}
    return {"thinkingLevel": effort.upper()}


def _tool(tool: ToolSpec) -> Json:
    schema = tool.parameters
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}


def _contents(turn: Turn) -> list[Json]:
    if isinstance(turn, Reply):
        return [{"role": "model", "parts": list(_model(turn))}]
    # Recent models refuse a content that has anything else beside its function responses.
    halves = list(_responses(turn)), list(_said(turn))
    return [{"role": "user", "parts": parts} for parts in halves if parts]


def _named(call: Call) -> Json:
    return {"name": call.name, "id": call.vendor_id} if call.vendor_id else {"name": call.name}


def _model(reply: Reply) -> Iterator[Json]:
    for part, native in laid_out(reply):
        if isinstance(part, Call):
            stand_in = {"thoughtSignature": _NO_SIGNATURE} if part is reply.calls[0] else {}
            yield {"functionCall": {**_named(part), "args": part.arguments}, **stand_in, **native}
        elif part is None:
            yield native
        elif part or native:
            yield {"text": part, **native}


def _responses(turn: UserTurn) -> Iterable[Json]:
    for call, result in turn.results:
        response = {"error" if result.is_error else "output": result.text}
        yield {"functionResponse": {**_named(call), "response": response}}


def _said(turn: UserTurn) -> Iterable[Json]:
    for image in all_images(turn):
        yield {"inlineData": {"mimeType": image.media_type, "data": image.data}}
    if turn.text:
        yield {"text": turn.text}


class _GeminiReader(Reader):
    """Never sets `done`, so the whole body is read: an error can follow a finish reason."""

    def __init__(self, streamed: Streamed) -> None:
        super().__init__(streamed)
        self._run = 0  # neighbouring pieces of text make one part

    def read(self, event: Json) -> None:
        if event.get("error"):
            raise stream_fault(event["error"])
        usage = event.get("usageMetadata") or {}
        if "promptTokenCount" in usage:
            output = usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0)
            self.count(usage["promptTokenCount"], output, usage.get("cachedContentTokenCount"))
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            self.stop, self.refusal = "refusal", f"The prompt was blocked: {reason}."
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._read_part(part)
            if reason := candidate.get("finishReason"):
                self._read_finish(reason)

    def _read_part(self, part: Json) -> None:
        signature = part.get("thoughtSignature")
        native = {"thoughtSignature": signature} if signature else {}
        if function := part.get("functionCall"):
            call = self.part(len(self.parts), "call")
            call.name, call.vendor_id = function["name"], function.get("id", "")
            call.pieces, call.native = [json.dumps(function.get("args") or {})], native
        elif part.get("thought"):
            self.think(part.get("text"))
            if signature:
                self.part(len(self.parts), "opaque").native = part
        else:
            self.say(("text", self._run), part.get("text"))
            if signature:
                self.part(("text", self._run), "text").native = native
        if function or signature:
            self._run += 1

    def _read_finish(self, reason: str) -> None:
        if reason in ("STOP", "MAX_TOKENS", "CONTINUATION"):
            self.stop = "end" if reason == "STOP" else "length"
        elif reason.removeprefix("IMAGE_") in _REFUSALS:
            self.stop, self.refusal = "refusal", f"The answer was blocked: {reason}."
        else:
            kind = "bad_tool_call" if reason in _BAD_CALLS else "server"
            raise Fault(kind, f"The answer broke off: {reason}.")
