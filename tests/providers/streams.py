"""One reply in each dialect: signed reasoning, some text, and two calls at once."""

import json

from kernel_ext.providers.dialects import BUILT_IN
from kernel_ext.providers.http.sender import read_events
from kernel_ext.providers.http.sse import EventReader

REASONING = "Two sums are needed."
TEXT = "Adding\u2028both, 好."
CODES = ("1 + 1", "'é' * 2")
SIGNATURES = {
    "openai-chat": "Y2hhdCBzaWduZWQh",
    "openai-responses": "cmVzcG9uc2VzIHNpZ25lZCEh",
    "anthropic": "YW50aHJvcGljIHNpZ25lZCEh",
    "gemini": "Z2VtaW5pIHNpZ25lZCEh",
}
CALL_IDS = {
    "openai-chat": ("functions.run_python:0", "functions.run_python:1"),
    "openai-responses": ("call_" + "a" * 60, "call_" + "b" * 60),
    "anthropic": ("toolu_first", "toolu_second"),
    "gemini": ("gem-first", "gem-second"),
}


def sse(*events):
    data = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return "".join(f"data: {item}\n\n" for item in data).encode(errors="backslashreplace")


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


def read(dialect, *pieces):
    """Give the reader and its reply, with no socket in between."""
    reader, events = BUILT_IN[dialect].reader(lambda text, reasoning: None), EventReader(2**20)
    for piece in pieces:
        if not reader.done:
            read_events(events.feed(piece), reader)
    if not reader.done:
        read_events(events.close(), reader)
    return reader, reader.reply()


def _calls(dialect):
    for index, code in enumerate(CODES):
        yield index, CALL_IDS[dialect][index], json.dumps({"code": code})


def _chat():
    detail = {"type": "reasoning.text", "index": 0}
    for piece in (REASONING[:4], REASONING[4:]):
        yield delta(reasoning=piece, reasoning_details=[{**detail, "text": piece}])
    yield delta(reasoning_details=[{**detail, "signature": SIGNATURES["openai-chat"]}])
    yield from (delta(content=TEXT[:3]), delta(content=TEXT[3:]))
    for index, call_id, arguments in _calls("openai-chat"):
        function = {"name": "run_python", "arguments": arguments[:5]}
        yield delta(tool_calls=[{"index": index, "id": call_id, "function": function}])
    for index, _, arguments in _calls("openai-chat"):
        yield delta(tool_calls=[{"index": index, "function": {"arguments": arguments[5:]}}])
    usage = {"prompt_tokens": 1000, "completion_tokens": 200}
    yield delta("tool_calls") | {"usage": usage | {"prompt_tokens_details": {"cached_tokens": 600}}}


def _responses():
    def done(**item):
        return {"type": "response.output_item.done", "item": item}

    yield {"type": "response.reasoning_summary_text.delta", "delta": REASONING}
    summary = [{"type": "summary_text", "text": REASONING}]
    signature = SIGNATURES["openai-responses"]
    yield done(type="reasoning", id="rs_1", summary=summary, encrypted_content=signature)
    yield {"type": "response.output_text.delta", "delta": TEXT}
    yield done(type="message", phase="commentary", content=[{"type": "output_text", "text": TEXT}])
    for _, call_id, arguments in _calls("openai-responses"):
        item = {"type": "function_call", "call_id": call_id, "name": "run_python"}
        yield {"type": "response.output_item.added", "item": item | {"arguments": ""}}
        yield {"type": "response.function_call_arguments.delta", "delta": arguments}
        yield done(**item, arguments=arguments)
    usage = {"input_tokens": 1000, "output_tokens": 200}
    usage["input_tokens_details"] = {"cached_tokens": 600}
    yield {"type": "response.completed", "response": {"status": "completed", "usage": usage}}


def _anthropic():
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    cache = {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 300}
    yield {"type": "message_start", "message": {"usage": {"input_tokens": 100, **cache}}}
    yield {"type": "ping"}
    yield from block(
        0,
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": REASONING},
        {"type": "signature_delta", "signature": SIGNATURES["anthropic"]},
    )
    yield from block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": TEXT})
    yield from block(2, {"type": "redacted_thinking", "data": "c2VhbGVk"})
    for index, call_id, arguments in _calls("anthropic"):
        start = {"type": "tool_use", "id": call_id, "name": "run_python", "input": {}}
        yield from block(3 + index, start, {"type": "input_json_delta", "partial_json": arguments})
    ending = {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 200}}
    yield from ({"type": "message_delta", **ending}, {"type": "message_stop"})


def _gemini():
    yield candidate({"text": REASONING, "thought": True})
    yield from (candidate({"text": TEXT[:3]}), candidate({"text": TEXT[3:]}))
    first, second = (
        {"functionCall": {"id": call_id, "name": "run_python", "args": json.loads(arguments)}}
        for _, call_id, arguments in _calls("gemini")
    )
    yield candidate(first | {"thoughtSignature": SIGNATURES["gemini"]}, second)
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600}
    usage |= {"candidatesTokenCount": 150, "thoughtsTokenCount": 50}
    yield candidate({"text": ""}, finishReason="STOP") | {"usageMetadata": usage}


STREAMS = {
    "openai-chat": sse(*_chat()),
    "openai-responses": sse(*_responses()),
    "anthropic": sse(*_anthropic()),
    "gemini": sse(*_gemini()),
}
HELLO = sse(delta(content="Hello"), delta("stop"), "[DONE]")
