"""A card that a run or a map raises for itself, with no model's call behind it."""

from anyio.lowlevel import checkpoint_if_cancelled

from kernel_ext.agent.consent import new_card_id
from kernel_ext.agent.job import Job, retry_while_disk_full, write_when_possible
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card, CardKind
from kernel_ext.values.events import Decided, Proposed, Raised, Returned
from kernel_ext.values.messages import Call, Result, new_call_id


def card_for(
    job: Job, kind: CardKind, tool: str, arguments: Json, title: str, detail: str = ""
) -> Card:
    task = job.task.id
    return Card(
        new_card_id(),
        kind,
        tool,
        arguments,
        title,
        detail,
        work=task,
        call=new_call_id(),
        root=task,
    )


async def propose(job: Job, card: Card) -> None:
    """Make the card the task's one step. It is raised unless a rule answers it."""

    def write() -> None:
        proposed = Proposed(card.work, Call(card.call, card.tool, card.arguments))
        ruling = job.rules().rule(card)
        job.record(
            proposed, Decided(card.work, card.call, *ruling) if ruling else Raised(card.work, card)
        )

    await write_when_possible(job, write)


async def is_approved(job: Job) -> bool:
    """Wait for the answer to the task's proposal, which an earlier host may have made."""
    [step] = job.task.steps

    async def next_stage() -> None:
        if not (card := step.card):
            job.record(Returned(job.task.id, Result("", call=step.call.id)))
        elif ruling := job.rules().rule(card):
            job.record(Decided(card.work, card.call, *ruling))
        else:
            await job.changed()

    while not step.result:
        await checkpoint_if_cancelled()
        await retry_while_disk_full(job, next_stage)
    return step.is_approved
