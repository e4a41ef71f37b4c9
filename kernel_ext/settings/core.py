"""Settings for turns, consent and the host."""

import socket
from typing import get_args

from traitlets import Enum, Float, Int

from kernel_ext.settings.base import Section
from kernel_ext.values.cards import Mode


class Agent(Section):
    """Limits on one turn."""

    max_steps = Int(25, min=1, help="The most replies that the model may give in one turn.")
    token_budget = Int(
        0, min=0, help="Tokens after which a turn, a run or a map is stopped. 0 is no limit."
    )
    cost_budget = Float(
        0,
        min=0,
        help="US dollars after which a turn, a run or a map is stopped. 0 is no limit. "
        "It counts the costs that a provider reports, or that the `prices` extra knows.",
    )
    value_retries = Int(
        2, min=0, help="How often an answer that is not of the `returns` type is asked for again."
    )


class Consent(Section):
    """When the agent asks before it acts."""

    mode: "Enum[Mode]" = Enum(
        get_args(Mode),
        "ask",
        help="`ask` shows a card. `allow` and `deny` answer for you, "
        "except when the model asks you a question.",
    )


class Host(Section):
    """The background process. It uses the settings of the kernel that spoke to it last."""

    idle_seconds = Float(
        1800,
        min=0,
        help="How long a conversation stays in memory with nothing connected and no work open. "
        "The host exits when it holds none.",
    )
    sweep_seconds = Float(30, min=0.01, help="How often the host looks for idle conversations.")
    expire_seconds = Float(
        86400, min=0, help="How long the conversation of a batch run or a terminal is kept."
    )
    start_seconds = Float(30, min=0, help="How long to wait for the host to start.")
    service_seconds = Float(
        10, min=0, help="How long a part of the host, such as a plug-in, may take to start or stop."
    )
    max_crashes = Int(
        3, min=1, help="A turn fails once the host has crashed this often on one step."
    )
    backlog_bytes = Int(
        64 * 2**20, min=1, help="Unread bytes after which a slow kernel must reconnect."
    )
    log_bytes = Int(2**20, min=1, help="The size at which the host's log is rotated, once.")
    transport = Enum(
        ["unix", "tcp"],
        "unix" if hasattr(socket, "AF_UNIX") else "tcp",
        help="How a new host listens. `tcp` is loopback, for systems without Unix sockets.",
    )
