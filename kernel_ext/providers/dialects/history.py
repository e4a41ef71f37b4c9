"""Makes a history valid for any dialect, even with other models' replies or unanswered calls."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.values.base import Value
from kernel_ext.values.messages import Call, Image, Message, Prompt, Reply, Result
from kernel_ext.values.text import count

_UNANSWERED = Result("This call has no result: the turn ended first.", is_error=True)


class UserTurn(Value, frozen=True):
    """All that lies between two replies: a result for each call, then what the user said."""

    results: tuple[tuple[Call, Result], ...] = ()
    text: str = ""
    images: tuple[Image, ...] = ()


Turn = UserTurn | Reply


def wire_id(call: Call) -> str:
    return call.vendor_id or call.id


def all_images(turn: UserTurn) -> list[Image]:
    """Give those of the results, and then the user's own."""
    return [*(image for _, result in turn.results for image in result.images), *turn.images]


def caption(turn: UserTurn) -> str:
    """Give the text for a dialect in which the images of results must go in the user's message."""
    sources = [
        f"{count(len(result.images), 'image')} from call {number} ({call.name})"
        for number, (call, result) in enumerate(turn.results, 1)
        if result.images
    ]
    note = f"[Attached, from your last tool calls: {', '.join(sources)}.]" if sources else ""
    return _joined(note, turn.text) or "See the images."


def turns(messages: Iterable[Message], endpoint: Endpoint) -> list[Turn]:
    """Give turns that alternate, with none empty, and the user's first and last.

    Every call is answered in the next turn. Vendor ids and native data are left only on this
    endpoint's own replies.
    """
    messages = list(messages)
    results = {message.call: message for message in messages if isinstance(message, Result)}
    used_ids: set[str] = set()
    history: list[Turn] = []
    for message in messages:
        if isinstance(message, Prompt) and (message.text.strip() or message.images):
            _append(history, UserTurn((), message.text, message.images))
        elif isinstance(message, Reply):
            reply = _replayable(message, endpoint, results)
            calls = reply.calls and tuple(_sendable(reply.calls, used_ids))
            if reply.text or calls:
                _append(history, replace(reply, calls=calls))
            if calls:
                history.append(UserTurn(tuple((call, _result(call, results)) for call in calls)))
    if not history or isinstance(history[0], Reply):
        history.insert(0, UserTurn(text="(The start of the conversation is left out.)"))
    if isinstance(history[-1], Reply):
        history.append(UserTurn(text="Go on."))
    return history


def _replayable(reply: Reply, endpoint: Endpoint, results: dict[str, Result]) -> Reply:
    if not reply.text.strip():
        reply = replace(reply, text="")
    if reply.stop in ("length", "refusal"):
        calls = tuple(call for call in reply.calls if call.id in results)
        reply = replace(reply, calls=calls, native=None)
    origin = (reply.provider, reply.model, reply.dialect)
    if origin == (endpoint.name, endpoint.model, endpoint.definition.dialect):
        # A server that leaves calls in the text may also show the model no others.
        return replace(reply, text=_joined(reply.text, reply.written)) if reply.written else reply
    return Reply(reply.text, tuple(replace(call, vendor_id="") for call in reply.calls))


def _sendable(calls: Iterable[Call], used_ids: set[str]) -> Iterator[Call]:
    for call in calls:
        vendor_id = "" if call.vendor_id in used_ids else call.vendor_id
        used_ids.add(vendor_id)
        # A model can make up any name and arguments, but servers refuse invalid ones in a history.
        name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
        yield Call(call.id, name, call.arguments or {}, vendor_id=vendor_id)


def _result(call: Call, results: dict[str, Result]) -> Result:
    result = results.get(call.id, _UNANSWERED)
    return result if result.text.strip() else replace(result, text="(no output)")


def _append(history: list[Turn], turn: Turn) -> None:
    match history[-1:], turn:
        case [UserTurn() as last], UserTurn():
            text = _joined(last.text, turn.text)
            history[-1] = UserTurn(last.results, text, last.images + turn.images)
        case [Reply() as last], Reply():
            history[-1] = replace(turn, text=_joined(last.text, turn.text))
        case _:
            history.append(turn)


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text.strip())
