"""Frames, and the proofs that both ends exchange before the first one. No I/O happens here."""

import hmac
from typing import Literal

from kernel_ext.values.base import encode
from kernel_ext.values.errors import AgentError

HEADER_BYTES = 4
FRAME_BYTES = 256 * 2**20
HOST_FRAME_BYTES = 2 ** (8 * HEADER_BYTES) - 1  # a snapshot puts a whole task in one frame
HELLO_BYTES = 2**16
NONCE_BYTES = PROOF_BYTES = 32

Side = Literal["host", "client"]
_SIGNED_AS = {"host": b"host", "client": b"window"}  # every release must sign the same bytes


class Cut(ConnectionError):
    """The connection is gone, or the other end broke the protocol."""


def pack(message: object, limit: int = FRAME_BYTES) -> bytes:
    body = encode(message)
    if len(body) > limit:
        raise AgentError(
            f"This is {len(body) >> 20} MB, and one message can hold {limit >> 20} MB. "
            "Pass large data by file name.",
            "too_large",
        )
    return len(body).to_bytes(HEADER_BYTES) + body


def body_length(header: bytes, limit: int) -> int:
    length = int.from_bytes(header)
    if not 0 < length <= limit:
        raise Cut(f"a frame of {length} bytes")
    return length


def proof(secret: str, side: Side, nonce: bytes) -> bytes:
    """Show knowledge of the secret in the host's private folder, without giving it away."""
    return hmac.digest(secret.encode(), _SIGNED_AS[side] + nonce, "sha256")


def verify(given: bytes, secret: str, side: Side, nonce: bytes) -> None:
    if not hmac.compare_digest(given, proof(secret, side, nonce)):
        raise Cut(f"the {side} does not know the secret")
