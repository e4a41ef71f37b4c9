"""Taking a tool call from the model's request, through consent, to its result."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from kernel_ext.agent.abandoning import abandonable
from kernel_ext.agent.consent import Rules, new_card_id
from kernel_ext.agent.job import (
    Job,
    record_when_possible,
    retry_while_disk_full,
    write_when_possible,
)
from kernel_ext.agent.tools.base import Executor, HostTool, Review, Tool, ToolError, Use
from kernel_ext.agent.tools.cells import ReviewedInKernel
from kernel_ext.outputs.images import notices, shrink_last
from kernel_ext.redaction import find_marker
from kernel_ext.values.base import encode
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError, DiskFull, innermost, suggestion
from kernel_ext.values.events import (
    Claimed,
    Decided,
    FileKept,
    Noted,
    Raised,
    Returned,
    ReviewWanted,
)
from kernel_ext.values.messages import Call, Result
from kernel_ext.values.task import Step
from kernel_ext.values.text import cut_middle, headline

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_IMAGES = 10  # from one call of a tool in the host

EFFECT_UNKNOWN = (
    "The process that ran this call died first, so its effect is unknown. "
    "Check what happened before you repeat it."
)


@dataclass(frozen=True)
class CallRunner:
    """Takes one job's tool calls through consent and runs them. It keeps no state."""

    job: Job
    tools: Callable[[], Awaitable[Mapping[str, Tool]]]  # tools and rules can change mid-turn
    rules: Callable[[], Rules]
    executor: Executor

    async def finish(self, step: Step) -> None:
        while not step.result:
            await checkpoint_if_cancelled()
            await retry_while_disk_full(self.job, partial(self.advance, step))

    async def permit(self, tool: Tool, step: Step) -> None:
        """Take a call that an outside agent runs itself through consent, as far as its claim."""

        async def only_tool() -> Mapping[str, Tool]:
            return {step.call.name: tool}

        async def next_stage() -> None:
            if step.is_about_to_run:
                self.job.record(Claimed(self.job.task.id, step.call.id))
            else:
                await CallRunner(self.job, only_tool, self.rules, self.executor).advance(step)

        while step.holds_up_task:
            await checkpoint_if_cancelled()
            await retry_while_disk_full(self.job, next_stage)

    async def advance(self, step: Step) -> None:
        """Move a call on by one stage: to a decision, or from there to a result."""
        result = None
        async with anyio.create_task_group() as timers:
            try:
                result = await self._next_stage(step, timers)
            except ToolError as error:
                result = Result(str(error), is_error=True)
            timers.cancel_scope.cancel()
        if result and not step.result:
            await record_when_possible(self.job, returned(self.job, step, result))
        if result:
            await write_when_possible(self.job, partial(self._note_unsent_images, result))

    def _note_unsent_images(self, result: Result) -> None:
        task = self.job.task
        for notice in notices(self.job.mask.text(result.text)):
            if not task.ending and all(notice != earlier.text for earlier in task.notes):
                self.job.record(Noted(task.id, notice))

    async def _next_stage(self, step: Step, timers: TaskGroup) -> Result | None:
        if step.card:
            while step.card and not self._apply_rules(step.card):
                await self.job.changed()
            return None
        match step.answer:
            case Answer(decision="deny", text=reason):
                return Result(f"The user denied this call. {reason}".strip(), is_error=True)
            case Answer(decision="answer", text=text, arguments=form):
                return Result(text if form is None else f"{text}\n{encode(form).decode()}".strip())
        tool = _find(await self.tools(), step)
        if tool.nature != "person" and not step.claim:
            _refuse_if_masked(step)
        if tool.nature == "quick":
            timers.start_soon(self._enforce_deadline, step, tool, timers.cancel_scope)
        if step.answer:
            return await self._run(step, tool)
        await self._review(step, tool)
        return None

    async def _review(self, step: Step, tool: Tool) -> None:
        task, call = self.job.task, step.call
        review = await _call(tool, partial(tool.review, step.arguments, self.job.environment))
        if isinstance(tool, ReviewedInKernel):
            review = await self._review_in_kernel(step, tool)
        if review is None:
            self.job.record(Decided(task.id, call.id, Answer("allow"), "policy"))
            return
        card = Card(
            new_card_id(),
            tool=call.name,
            arguments=step.arguments,
            work=task.id,
            call=call.id,
            root=self.job.root.id,
            label=task.started.label,
            borrower=task.started.provider if task.started.kind == "call" else "",
            **vars(review),
        )
        if not self._apply_rules(card):
            self.job.record(Raised(task.id, card))

    async def _review_in_kernel(self, step: Step, tool: ReviewedInKernel) -> Review:
        if not (step.wants_review or step.review):
            self.job.record(ReviewWanted(self.job.task.id, step.call.id))
        while (given := step.review) is None:
            await self.job.changed()
        if given.problem:
            raise ToolError(given.problem)
        return Review(tool.card, given.title, given.detail, fingerprint=given.fingerprint)

    def _apply_rules(self, card: Card) -> bool:
        if ruling := self.rules().rule(card):
            self.job.record(Decided(card.work, card.call, *ruling, card.fingerprint))
        return ruling is not None

    async def _run(self, step: Step, tool: Tool) -> Result | None:
        if step.edited and not step.claim:
            await _call(tool, partial(tool.review, step.arguments, self.job.environment))
            if not step.answer:
                return None
        await checkpoint_if_cancelled()
        task, environment = self.job.task.id, self.job.environment
        use = Use(task, step.call.id, step.arguments, environment, step.fingerprint, self._keep)
        if not isinstance(tool, HostTool):
            return await self.executor.execute(tool.spec.name, use)
        if not step.claim:
            self.job.record(Claimed(use.work, use.call))
        elif not tool.repeatable:
            raise ToolError(EFFECT_UNKNOWN)
        result = await _call(tool, partial(tool.run, use))
        if not (result and result.images):
            return result
        pixels = self.job.settings.context.image_pixels
        with _contained(tool):
            return await anyio.to_thread.run_sync(_with_images_fitted, result, pixels)

    def _keep(self, write: FileKept, old: bytes | None) -> None:
        try:
            self.job.keep_file(write, old)
        except DiskFull as error:
            raise ToolError(f"Nothing was written, since it could not be undone. {error}") from None

    async def _enforce_deadline(self, step: Step, tool: Tool, scope: anyio.CancelScope) -> None:
        """End a quick call that hangs. Waiting for a busy kernel to begin it does not count."""
        while not isinstance(tool, HostTool) and not step.claim:
            await self.job.changed()
        seconds = self.job.settings.watchdog.quick_seconds
        await anyio.sleep(seconds)
        if not step.result:
            said = f"`{tool.spec.name}` gave no answer within {seconds:g} s, and was abandoned."
            result = Result(f"{said} Its effect is unknown.", is_error=True, call=step.call.id)
            self.job.record(
                Noted(self.job.task.id, said, "recovery"), Returned(self.job.task.id, result)
            )
        scope.cancel()


def returned(job: Job, step: Step, result: Result) -> Returned:
    # Twice the limit, to spare output that a kernel has already cut and added notes to.
    limit = 2 * job.settings.context.output_characters
    text = cut_middle(job.mask.text(result.text), limit)
    return Returned(job.task.id, replace(result, text=text, call=step.call.id))


async def _call(tool: Tool, method: Callable[[], Awaitable[T]]) -> T:
    """Await a tool's method. One that has a deadline cannot hold the turn past it."""

    async def contained() -> T:
        with _contained(tool):
            return await method()

    has_deadline = isinstance(tool, HostTool) and tool.nature == "quick"
    return await (abandonable(contained) if has_deadline else contained())


def _with_images_fitted(result: Result, pixels: int) -> Result:
    """A kernel scales its own images, but a server or a plug-in may give anything."""
    images, unsent = shrink_last((image.data for image in result.images), pixels, _MOST_IMAGES)
    return replace(result, text="\n".join([result.text, *unsent]), images=images)


def _find(tools: Mapping[str, Tool], step: Step) -> Tool:
    call = step.call
    if call.name not in tools:
        hint = suggestion(call.name, tools) or f" The tools are: {', '.join(tools)}."
        raise ToolError(EFFECT_UNKNOWN if step.claim else f"There is no tool `{call.name}`.{hint}")
    if call.arguments is None:
        raise ToolError(_malformed(call))
    return tools[call.name]


def _refuse_if_masked(step: Step) -> None:
    """Refuse arguments that hold a mask: the model wrote a secret or copied a mask by mistake."""
    if mask := find_marker(encode(step.arguments).decode()):
        raise ToolError(
            f"Nothing ran: the call holds {mask}, which stands in for a secret and is not its "
            "value. Have the code read the secret from `os.environ` or from its variable, and "
            "leave a file's masked lines as they are. If you mean these very characters, join "
            "them from two strings in code."
        )


def _malformed(call: Call) -> str:
    return (
        f"Nothing ran: the arguments were not one complete JSON object: {headline(call.raw, 200)}\n"
        "Call again with valid JSON alone, with no code fence and no text around it."
    )


@contextmanager
def _contained(tool: Tool) -> Iterator[None]:
    """Turn a tool's exception into a `ToolError`, so that the call fails and the turn goes on."""
    try:
        yield
    except ToolError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(cause := innermost(error), AgentError) and cause.kind == "journal":
            raise
        log.exception("The tool %s failed", tool.spec.name)
        raise ToolError(f"The tool failed. {type(error).__name__}: {error}") from None
