"""Fitting a conversation into a model's context window. The journal keeps the original."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kernel_ext.values import dialogue, sizes
from kernel_ext.values.messages import Message
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Task

# The exchanges before a turn, oldest first, and a way to read the messages of one by its id.
History = tuple[Sequence[Entry], Callable[[int], Sequence[Message]]]

_SHORTEST_CUT = 200
_LONGEST_DIGEST = 6000


def fit(
    task: Task,
    past: Sequence[Entry],
    messages_of: Callable[[int], Sequence[Message]],
    room: int,
    max_exchanges: int,
) -> tuple[Message, ...]:
    """Give the messages of `task`, after as much of its past as fits in `room` characters.

    Whole exchanges are kept or left out, so a call never loses its result.
    """
    digest_room = min(room // 8, _LONGEST_DIGEST)
    room -= digest_room
    current = _shrink(task, room)
    exchanges = [*(entry.size for entry in past), sizes.of_messages(current)]
    first = _first_kept(exchanges, room, max_exchanges)
    told = [message for entry in past[first:] for message in messages_of(entry.id)] + current
    if first:
        digest = _digest(past[:first], digest_room)
        told[0] = replace(told[0], text=f"{digest}\n\n{told[0].text}")
    return tuple(told)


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


def _digest(dropped: Sequence[Entry], room: int) -> str:
    heading = f"[{len(dropped)} earlier exchanges were compacted. How the last of them began:]"
    room -= len(heading) + 2
    lines: list[str] = []
    for entry in reversed(dropped):
        answer = "(The user stopped this.)" if entry.status == "cancelled" else entry.answer
        line = f"- User: {entry.prompt}\n  You: {answer or '(no answer)'}"
        if (room := room - len(line.encode()) - 1) < 0:
            break
        lines.append(line)
    return "\n".join([heading, *reversed(lines)])
