"""Turning a task into the messages that a model reads."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from kernel_ext.values.base import encode
from kernel_ext.values.events import Ended, Told
from kernel_ext.values.messages import Message, Prompt, Reply, Result
from kernel_ext.values.task import Steer, Step, Task
from kernel_ext.values.text import cut_middle
from kernel_ext.values.undo import Effect

WHILE_WORKING = "[Added while you were working:]"  # or it would read as a new request
_BLOCKED = "[The provider blocked the prompt that stood here.]"
CHANGED = "[This changed existing variables:]"


def messages(task: Task, limit: int | None = None, *, skip: int = 0) -> list[Message]:
    """Give a task's messages. `limit` cuts each text that neither user nor model wrote.

    `skip` leaves out so many of the items that follow the prompt.
    """

    def cut(text: str) -> str:
        return text if limit is None else cut_middle(text, limit)

    started = task.started
    # An image that a provider refused would otherwise fail every later turn too.
    refused = task.ending and not task.replies
    # So would words that it blocked.
    error = task.ending.error if task.ending and refused else None
    prompt = _BLOCKED if error and error.kind == "refusal" else started.prompt
    text = f"{cut(started.briefing)}\n\n{prompt}" if started.briefing else prompt
    told: list[Message] = [Prompt(text, () if refused else started.images)]
    for item in (*task.items[skip:], *task.relayed):
        match item:
            case Reply():
                told.append(item)
            case Told(after_result=True):
                told[-1] = replace(told[-1], text=f"{told[-1].text}\n{item.text}")
            case Told():
                told.append(Prompt(cut(item.text)))
            case Steer():
                told.append(Prompt(f"{WHILE_WORKING} {item.text}"))
            case Step(proposed=False):
                result = result_of(item, task)
                images = result.images if limit is None else ()
                told.append(replace(result, text=cut(result.text), images=images, outputs=()))
    if task.ending and (closing := _closing(task, task.ending)):
        told.append(Reply(f"{task.ending.partial}\n\n{closing}".lstrip()))
    return told


def _closing(task: Task, ending: Ended) -> str:
    """Mark a turn that got no answer, or its prompt would read as part of the next one."""
    if ending.status == "cancelled":
        return "[The user stopped this turn here. Its request no longer stands.]"
    if ending.error and not task.has_answer:
        return f"[This turn failed here ({ending.error.kind}), and was not finished.]"
    return ""


def spelled_out(messages: Iterable[Message]) -> Iterator[str]:
    """Give each message as text under its author, for a reader that takes only one prompt."""
    for message in messages:
        if not isinstance(message, Reply):
            yield f"[{'User' if isinstance(message, Prompt) else 'Output'}]\n{message.text}"
            continue
        calls = (f"{call.name}({encode(call.arguments).decode()})" for call in message.calls)
        yield "\n".join(filter(None, ("[You]", message.text, *calls)))


def result_of(step: Step, task: Task) -> Result:
    """Give what the model is told of a call."""
    if step.result is None:
        return Result(_why_unanswered(step, task), is_error=True, call=step.call.id)
    text = step.result.text
    if step.edited:
        ran = encode(step.arguments).decode()
        text = f"The user edited the call. This ran instead: {ran}\n{text}"
    if changes := step.result.effect.changes:
        text = "\n".join([text, CHANGED, *changes])
    return replace(step.result, text=text, effect=Effect())


def _why_unanswered(step: Step, task: Task) -> str:
    if step.claim:
        return "This call was cut off while it ran. Its effect is unknown."
    if task.ending and task.ending.error and task.ending.error.kind == "length":
        return "This call did not run: the reply was cut off at the length limit. Write less."
    return "This call did not run: the turn ended first."
