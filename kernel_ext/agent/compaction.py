"""Fitting a conversation into a model's context window. The journal keeps the original."""

from collections.abc import Sequence

from msgspec.structs import replace

from kernel_ext.agent.digest import digest
from kernel_ext.agent.history import History
from kernel_ext.values import dialogue, sizes
from kernel_ext.values.messages import Message
from kernel_ext.values.task import Task

_SHORTEST_CUT = 200
_LONGEST_DIGEST = 18_000


def fit(task: Task, history: History, room: int, max_exchanges: int) -> tuple[Message, ...]:
    """Give the messages of `task`, after as much of its past as fits in `room` characters.

    Whole exchanges are kept or left out, so a call never loses its result.
    """
    dropped, current = cut(task, history, room, max_exchanges)
    kept = history.past[dropped:]
    told = [message for entry in kept for message in history.messages_of(entry.id)] + current
    if dropped:
        # The briefings that follow tell only what has changed, so they need a start.
        overview = (kept and history.overview_of(kept[0].id)) or task.started.overview
        start = digest(history, dropped, overview, digest_room(room) - 2)
        told[0] = replace(told[0], text=f"{start}\n\n{told[0].text}")
    return tuple(told)


def cut(task: Task, history: History, room: int, max_exchanges: int) -> tuple[int, list[Message]]:
    """Give how many of the past exchanges are left out, and the messages of the open one."""
    room -= digest_room(room) if history.past else 0
    current = _shrink(task, room)
    exchanges = [*(entry.size for entry in history.past), sizes.of_messages(current)]
    return _first_kept(exchanges, room, max_exchanges), current


def digest_room(room: int) -> int:
    return min(room // 4, _LONGEST_DIGEST)


def _shrink(task: Task, room: int) -> list[Message]:
    """Cut the outputs of the open exchange until it fits by itself. The prompt stays whole."""
    told, limit = dialogue.messages(task), room
    while sizes.of_messages(told) > room and limit > _SHORTEST_CUT:
        limit = limit * 2 // 3
        told = dialogue.messages(task, limit)
    return told


def _first_kept(exchanges: Sequence[int], room: int, max_exchanges: int) -> int:
    """Find the oldest exchange that is sent whole.

    This replays the conversation's growth, and halves the context each time it overflowed. So the
    cut stays where it is for many turns, and with it the prefix that providers cache.
    """
    first = total = 0
    for last, size in enumerate(exchanges):
        total += size
        if total > room or last - first > max_exchanges:
            while first < last and (total > room // 2 or last - first > max_exchanges // 2):
                total -= exchanges[first]
                first += 1
    return first
