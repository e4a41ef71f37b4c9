"""Acting on a Stop, a message, a `%consent` cell or a rerun while it waits in the kernel's queue.

Such a message is meant for the task that keeps the kernel busy, so it cannot wait for that to end.
"""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.compat.inbox import hand_to_widget
from kernel_ext.kernel.following.follower import Follower
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError

QueuedMagics = dict[str, Callable[[str, Cell], object]]  # each takes its line and its cell

_COMMAND = re.compile(r"%(consent|session(?= +(?:cancel|tell)))(?: +(.*))?")
_NEEDS_CARD = ("allow", "turn", "always", "deny", "answer")
# An early action waits this long, so that an idle kernel runs the cell in the ordinary way.
_HEAD_START_SECONDS = 0.05
# Run All sends its cells closer together than this, and a person cannot.
_SAME_BATCH_SECONDS = 0.1


class EarlyActions:
    """Owns the actions planned for queued messages, and the timers that run them early."""

    def __init__(self) -> None:
        self.done: set[str] = set()  # the requests whose commands have been run
        self._actions: dict[str, Callable[[], None]] = {}  # by the id of their message
        self._timers: list[threading.Timer] = []
        self._acting = threading.RLock()
        self._context = copy_context()  # ipykernel 7.0 needs it for a widget's message

    def plan(self, message: Json, action: Callable[[], None]) -> None:
        self._actions[message["header"]["msg_id"]] = action
        timer = threading.Timer(_HEAD_START_SECONDS, self._context.copy().run, [self.catch_up])
        timer.name, timer.daemon = "kernel-ext early action", True
        timer.start()
        self._timers = [*filter(threading.Timer.is_alive, self._timers), timer]

    def catch_up(self) -> None:
        """Run every planned action now. Call it before a claim, since one may be a stop."""
        with self._acting:
            for message in list(self._actions):
                if action := self._actions.pop(message, None):  # else its cell has just begun
                    action()

    def discard(self, cell: Cell) -> None:
        """The kernel has begun this cell, so drop the early action that was planned for it."""
        self._actions.pop(cell.request_id, None)

    def has_run(self, cell: Cell) -> bool:
        """Whether the commands of this cell were run while it was queued."""
        with self._acting:
            return cell.request_id in self.done

    def close(self) -> None:
        for timer in self._timers:
            timer.cancel()
            timer.join(1)


class QueueWatcher:
    """Looks at each shell message as it arrives, and plans an early action if it calls for one."""

    def __init__(
        self, client: HostClient, follower: Follower, early: EarlyActions, magics: QueuedMagics
    ) -> None:
        self._client, self._follower, self._early, self._magics = client, follower, early, magics
        self._last_sent = Cell(follower.shell).sent_at
        self._last_call = ""

    def notice(self, message: Json) -> None:
        """Take note of a shell message as it arrives. This must be quick, on any thread."""
        if message["msg_type"] == "execute_request" and not message["content"].get("silent"):
            cell = Cell(self._follower.shell, message)
            by_hand = self._is_by_hand(cell)
            if self._follower.is_active:
                self._early.plan(message, lambda: self._act_on(cell, by_hand))
        elif task := self._follower.stopped_by(message["content"]):
            self._early.plan(message, lambda: self._stop(task))
        elif tell := self._follower.telling(message["content"]):
            self._early.plan(message, tell)
        elif widget := self._follower.card_widget(message["content"]):
            kernel = Cell(self._follower.shell).kernel
            self._early.plan(message, lambda: hand_to_widget(kernel, widget, message))

    def _is_by_hand(self, cell: Cell) -> bool:
        """Tell a cell that was run by itself from one of Run All, which must keep its place."""
        before, self._last_sent = self._last_sent, cell.sent_at
        calls = [step.call.id for task in self._client.open_tasks() for step in task.steps[-1:]]
        known, self._last_call = self._last_call, "".join(calls)
        if self._last_call and self._last_call != known:  # the cell may answer a new tool call
            return True
        if not (isinstance(before, datetime) and isinstance(self._last_sent, datetime)):
            return False
        return abs(self._last_sent - before).total_seconds() > _SAME_BATCH_SECONDS

    def _stop(self, task: int) -> None:
        with suppress(AgentError):  # the button shows the error when the kernel handles the click
            self._client.request(p.Cancel(task))

    def _act_on(self, cell: Cell, by_hand: bool) -> None:
        commands = _commands(cell.source) if by_hand else []
        answers = any(line.partition(" ")[0] in _NEEDS_CARD for _, line in commands)
        if not commands or (answers and not self._has_cards()):
            self._follower.notice_queued(cell, by_hand)
            return
        self._early.done.add(cell.request_id)
        try:
            for magic, line in commands:
                self._magics[magic](line, cell)
        except AgentError as error:
            cell.say(str(error), "stderr")

    def _has_cards(self) -> bool:
        """The host is asked, since the user may have heard of a card before this kernel has."""
        with suppress(AgentError):
            return bool(self._client.cards or self._client.request(p.ListCards()))
        return False


def _commands(source: str) -> list[tuple[str, str]]:
    """Give a cell's lines that may act early, if all its others are comments."""
    lines = [line.strip() for line in source.split("\n")]
    found = [_COMMAND.fullmatch(line) for line in lines if line and not line.startswith("#")]
    return [(match[1], match[2] or "") for match in found if match] if all(found) else []
