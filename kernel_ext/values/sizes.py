"""The one estimate of how much of a model's context a request takes. Its unit is characters."""

from collections.abc import Iterable

from kernel_ext.values.base import encode
from kernel_ext.values.messages import Message, Reply, Request

CHARACTERS_PER_TOKEN = 3  # a cautious figure, for making a request fit
USUAL_CHARACTERS_PER_TOKEN = 4  # an average, for usage that a provider has not counted
_IMAGE_CHARACTERS = 3000  # about what a scaled-down figure costs
_FRAMING_CHARACTERS = 20


def of_request(request: Request) -> int:
    return len(request.system) + len(encode(request.tools)) + of_messages(request.messages)


def of_messages(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        # Bytes are counted, since a character outside ASCII is often a token by itself.
        total += len(message.text.encode()) + _FRAMING_CHARACTERS
        if isinstance(message, Reply):
            total += sum(len(encode(call)) for call in message.calls) + len(message.written)
        else:
            total += len(message.images) * _IMAGE_CHARACTERS
    return total
