"""Ending the calls to a shared kernel that nobody waits for, or that it can no longer run."""

from contextlib import suppress

import anyio

from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.system import processes
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.task import Task

CLIENT_LEFT = Failure("withdrawn", "Withdrawn, since the client stopped waiting. Nothing ran.")
_UNSHARED = Failure("not_shared", "Withdrawn, since the kernel is no longer shared. Nothing ran.")
_DIED_BEFORE = Failure("kernel_died", "The kernel died or was restarted. Nothing ran.")
_DIED_DURING = Failure("kernel_died", "The kernel died while this ran, so its effect is unknown.")
_LOOK_SECONDS = 0.2


def withdraw(conversation: Conversation, task: Task, why: Failure) -> None:
    """End a call that has not begun. One that has goes on: half of it might do more harm."""

    def end() -> None:
        if not task.steps[0].claim:
            conversation.end(task, "cancelled", why)

    with suppress(AgentError):  # on a full disk it is deferred, and nothing can begin before it
        conversation.do_or_defer(end)


def unshare(conversation: Conversation) -> None:
    conversation.lender = None
    for task in conversation.state.roots:
        if task.started.kind == "call":
            withdraw(conversation, task, _UNSHARED)


async def watch_call(conversation: Conversation, task: Task) -> None:
    """Go by processes, since the connections of both ends may be cut and come back."""
    assert task.started.borrower
    while not task.ending:
        step = task.steps[0]
        with suppress(AgentError):  # the disk is full, so the next round tries again
            if not (step.result or conversation.is_alive(task.kernel)):
                conversation.end(task, "failed", _DIED_DURING if step.claim else _DIED_BEFORE)
            elif not (step.claim or processes.is_alive(task.started.borrower)):
                conversation.end(task, "cancelled", CLIENT_LEFT)
            elif step.result and task.id not in conversation.jobs:
                conversation.end(task, "completed")
        with anyio.move_on_after(_LOOK_SECONDS):
            await conversation.changed()
