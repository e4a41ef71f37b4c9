"""Driving a map. It reads what is left from the journal, so one call starts or resumes it."""

from collections.abc import AsyncIterator, Sequence
from functools import partial

import anyio
from anyio.lowlevel import checkpoint

from kernel_ext.agent import proposals
from kernel_ext.agent.job import Job, record_when_possible, write_when_possible
from kernel_ext.providers.client import ProviderClient
from kernel_ext.providers.failover import in_order
from kernel_ext.rows import preview
from kernel_ext.rows.asker import Asker, Bill, settled_by
from kernel_ext.rows.brake import Brake, is_providers_fault
from kernel_ext.rows.cache import Cache, InFlight
from kernel_ext.rows.counting import SAMPLES, Counting
from kernel_ext.rows.paced import PacedClient
from kernel_ext.rows.progress import Progress
from kernel_ext.rows.question import Question
from kernel_ext.rows.store import RowStore, Settled
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.events import Advanced, CheckWanted
from kernel_ext.values.messages import Usage
from kernel_ext.values.rows import ASK_MANY, Item, Tally, Verdict, what_is_kept
from kernel_ext.values.text import count, headline

_Standing = tuple[Item, Verdict | None]  # an item, with its verdict so far
_MOVED = (
    "Some answers are from when `{}` had another URL. If that was another model, "
    "ask again with `fresh`."
)


class Map:
    """Owns one map's requests in flight, its tally, and the reason why it has stopped early."""

    def __init__(
        self,
        job: Job,
        store: RowStore,
        clients: Sequence[ProviderClient],
        in_flight: InFlight,
    ) -> None:
        assert job.task.started.map
        self._job, self._store, self._in_flight = job, store, in_flight
        self._plan = plan = job.task.started.map
        self._question = Question(job.task.started)
        self._chain = [PacedClient(client, plan.parallel) for client in clients]
        endpoints = [client.endpoint for client in clients]
        self._cache = Cache(store, job.task.id, plan.since, endpoints, job.settings)
        self._asker = Asker(job, self._question, self._cache, self._chain)
        self._counting = Counting(self._question.shown, Tally())
        self._progress, self._brake = Progress(job, self._chain), Brake()
        self._active = 0
        self._eased = anyio.Event()  # set when an item is settled
        self._stop: Failure | None = None

    async def drive(self) -> None:
        """Return if every row that has an item has its answer. Else raise `AgentError`."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._progress.keep_telling)
            await self._recount()
            await self._get_consent(await self._take_cached())
            await self._ask_each(self._due())
            while await self._kernel_rejects_some():
                await self._recount()
                await self._ask_each(self._due())
            if self._job.task.rejections:  # for the first failures, some of which have gone
                await self._recount()
            group.cancel_scope.cancel()
        if failure := self._failure():
            raise AgentError(failure.message, failure.kind)

    async def _parts(self) -> AsyncIterator[list[_Standing]]:
        for key in self._plan.parts:
            await checkpoint()
            yield self._store.part(key).paired()

    async def _recount(self) -> None:
        if (spent := self._job.task.tally) is None:
            return
        self._counting = Counting(self._question.shown, spent)
        async for part in self._parts():
            self._counting.add([Settled(item, verdict) for item, verdict in part if verdict])
        await self._keep([])

    async def _take_cached(self) -> preview.Left:
        left = preview.Left()
        async for part in self._parts():
            keyed = [(item, self._question.key(item.text)) for item, had in part if not had]
            if found := self._cache.find([key for _, key in keyed]):
                await self._keep([settled_by(it, found[key]) for it, key in keyed if key in found])
            if any(map(self._cache.has_moved, found.values())):
                self._progress.noted(_MOVED.format(self._chain[0].name))
            for item, key in keyed:
                left = left if key in found else left.plus(item.text)
        return left

    async def _due(self) -> AsyncIterator[_Standing]:
        """Give the items that have no verdict, and those that a kernel has sent back."""
        job, tally = self._job, self._counting.tally
        if tally.answered + self._plan.missing == self._plan.rows:
            return
        may_retry = job.task.rejections <= job.settings.agent.value_retries
        async for part in self._parts():
            for item, verdict in part:
                if verdict is None or (verdict.is_rejected and may_retry):
                    yield item, verdict

    async def _get_consent(self, left: preview.Left) -> None:
        """Show the first answers of a large map on a card, unless nobody would be asked."""
        job, task = self._job, self._job.task
        is_large = left.items > max(job.settings.rows.preview_above, SAMPLES)
        if is_large and not (task.steps or self._stop or self._needs_no_card()):
            await self._propose(left)
        if task.steps and not await proposals.is_approved(job):
            self._stop = Failure("denied", preview.denial(task.steps[0]))

    def _needs_no_card(self) -> bool:
        rules = self._job.rules()
        is_granted = rules.mode == "ask" and (rules.unattended or ASK_MANY in rules.granted)
        return is_granted or rules.mode == "allow"

    async def _propose(self, left: preview.Left) -> None:
        # The first goes alone, so that the times of the others are free of any start-up.
        tried = await self._ask_each(self._due(), first=1)
        tried += await self._ask_each(self._due(), first=SAMPLES - 1)
        errors = [settled.verdict.error for settled, _ in tried]
        if errors and all(map(is_providers_fault, errors)):
            self._stop = errors[-1]
        if self._stop:
            return
        left = preview.Left(
            left.items - len(tried), left.size - sum(len(t.item.text.encode()) for t, _ in tried)
        )
        detail = preview.describe(self._question, tried, left, self._front.most)
        title = f"Ask about {count(left.items, 'more item')}?"
        detail = f"{headline(self._job.task.started.prompt, 200)}\n\n{detail}"
        card = proposals.card_for(self._job, "rows", ASK_MANY, {}, title, detail)
        await proposals.propose(self._job, card)

    @property
    def _front(self) -> PacedClient:
        """The provider that the next item would go to."""
        return in_order(self._chain)[0]

    async def _ask_each(
        self, items: AsyncIterator[_Standing], first: int | None = None
    ) -> list[tuple[Settled, Bill]]:
        """With `first`, ask about only so many, and give what came of them."""
        tried, begun = [], 0

        async def ask(item: Item, rejected: Verdict | None) -> None:
            bill = Bill(self._progress)
            settled = await self._settle(item, rejected, bill)
            if first:
                tried.append((settled, bill))
            self._active -= 1
            self._eased.set()

        async with anyio.create_task_group() as group:
            async for item, rejected in items:
                if begun == first or not await self._has_room():
                    break
                self._active, begun = self._active + 1, begun + 1
                group.start_soon(ask, item, rejected)
        return tried

    async def _has_room(self) -> bool:
        """Wait until another item may be asked about. False if the map has stopped."""
        while not self._stop:
            tally, limits = self._counting.tally, self._job.settings.agent
            reason = self._brake.reason(tally, limits, self._active)
            if not reason and self._active < self._front.pace.limit:
                return True
            if self._active:
                self._eased = anyio.Event()
                await self._eased.wait()
            else:
                self._stop = reason
        return False

    async def _settle(self, item: Item, rejected: Verdict | None, bill: Bill) -> Settled:
        """An item keeps its place in flight until it is journalled, so a crash repeats no other."""
        key, in_doubt = self._question.key(item.text), self._brake.is_in_doubt
        async with self._in_flight.alone(self._cache.chosen, key):
            if not rejected and (found := self._cache.find([key])):  # another map has asked it
                settled = settled_by(item, found[key])
            else:
                settled = await self._asker.ask(item, key, bill, rejected)
            settled = settled._replace(was_rejected=rejected is not None)
            await self._keep([settled], bill.requests, bill.usage)
        if bill.requests or settled.verdict.error:
            self._brake.note(settled.verdict.error, bill.usage, in_doubt)
        self._progress.rows_asked += len(item.rows)
        if self._job.task.crashes:
            await record_when_possible(self._job, Advanced(self._job.task.id))
        return settled

    async def _keep(
        self, settled: Sequence[Settled], requests: int = 0, usage: Usage = Usage()
    ) -> None:
        def write() -> None:
            self._counting.add(settled, partial(self._store.keep, settled), requests, usage)
            self._job.task.open_requests -= requests

        await write_when_possible(self._job, write)

    async def _kernel_rejects_some(self) -> bool:
        """Only a kernel has the type itself, which may ask for more than its schema says."""
        job, task = self._job, self._job.task
        if not (self._question.is_typed and self._counting.tally.answered):
            return False
        before = task.rejections
        await record_when_possible(job, CheckWanted(task.id))
        while task.wants_check and self._store.is_followed():
            await job.changed()
        return task.rejections > before

    def _failure(self) -> Failure | None:
        tally, plan = self._counting.tally, self._plan
        if not (self._stop or tally.failed):
            return None
        rows = count(plan.rows, "row")
        stop = self._stop or self._brake.sole_cause
        kept = what_is_kept(self._job.task.id, asks_all=plan.fresh and not stop)
        if stop:
            missing = f", and {plan.missing:,} missing" if plan.missing else ""
            so_far = f"{tally.answered:,} of {rows} answered{missing}."
            return Failure(stop.kind, f"{stop.message}\n{so_far}\n{kept}")
        first = tally.failures[0]
        cause = f"First, row {first.row:,}: {headline(first.said, 300)}"
        return Failure("rows", f"{tally.failed:,} of {rows} failed. {cause}\n{kept}")
