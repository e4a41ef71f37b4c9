"""The one estimate of how much of a model's context a request takes. Its unit is characters."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from kernel_ext.values.base import encode
from kernel_ext.values.messages import Message, Reply, Request, Usage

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


def estimate(counted: Usage, sent: int, streamed: int) -> Usage:
    """Fill in what a provider has not counted, from the characters that went each way."""
    sent, streamed = (math.ceil(size / USUAL_CHARACTERS_PER_TOKEN) for size in (sent, streamed))
    tokens_in, tokens_out = counted.input_tokens or sent, max(counted.output_tokens, streamed)
    return replace(counted, input_tokens=tokens_in, output_tokens=tokens_out, estimated=True)
