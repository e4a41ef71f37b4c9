"""Getting the answer for one item."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernel_ext.agent.job import Job
from kernel_ext.providers.failover import fail_over
from kernel_ext.providers.provider import Listener
from kernel_ext.rows.cache import Cache
from kernel_ext.rows.paced import PacedClient
from kernel_ext.rows.question import Mismatch, Question
from kernel_ext.rows.store import Settled
from kernel_ext.values import sizes
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Answerer, Attempt, Request, Usage
from kernel_ext.values.rows import Item, KeptAnswer, Verdict
from kernel_ext.values.typed import not_of_type


class Bill(Listener):
    """Owns what one item's requests have used. It passes other news on to `shared`."""

    def __init__(self, shared: Listener) -> None:
        self._shared = shared
        self.requests, self.seconds, self.usage = 0, 0.0, Usage()
        self._sent = self._streamed = 0  # characters of the request under way

    def requested(self, to: Answerer, request: Request) -> None:
        self._sent, self._streamed = sizes.of_request(request), 0
        self.requests += 1
        self._shared.requested(to, request)

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        self._streamed += len(text) + len(reasoning)

    def attempted(self, attempt: Attempt) -> None:
        usage = attempt.usage
        if not usage.tokens and (self._streamed or not attempt.error):
            usage = sizes.estimate(usage, self._sent, self._streamed)
        self.seconds += attempt.seconds
        self.usage += usage

    def waiting(self, status: str) -> None:
        self._shared.waiting(status)

    def noted(self, text: str) -> None:
        self._shared.noted(text)


class Asker(NamedTuple):
    job: Job
    question: Question
    cache: Cache
    chain: Sequence[PacedClient]

    async def ask(self, item: Item, key: str, bill: Bill, rejected: Verdict | None) -> Settled:
        """Ask until the answer is of the type. `rejected` is one that a kernel has sent back."""
        wrong = (
            (rejected.text or "", rejected.error.message) if rejected and rejected.error else None
        )
        tries = 1 if rejected else 1 + self.job.settings.agent.value_retries
        try:
            answer = await self._answer(item, key, bill, wrong, tries)
        except AgentError as error:
            failure = self.job.mask.value(error.failure)
            return Settled(item, Verdict(item.row, tokens=bill.usage.tokens, error=failure))
        return settled_by(item, answer, tokens=bill.usage.tokens)

    async def _answer(
        self, item: Item, key: str, bill: Bill, wrong: tuple[str, str] | None, tries: int
    ) -> KeptAnswer:
        request = self.question.request(item.text, wrong)
        reply = await fail_over(self.chain, lambda room: request, bill)
        reply = replace(reply, text=self.job.mask.text(reply.text))
        try:
            return self.cache.entry(key, reply, self.question.answer_in(reply))
        except Mismatch as mismatch:
            if tries == 1:
                raise AgentError(not_of_type(str(mismatch)).message, "invalid_value") from None
            wrong = reply.text, str(mismatch)
        return await self._answer(item, key, bill, wrong, tries - 1)


def settled_by(item: Item, answer: KeptAnswer, *, tokens: int | None = None) -> Settled:
    """With no `tokens`, the answer is from the cache."""
    who = answer.provider, answer.model
    return Settled(item, Verdict(item.row, answer.text, *who, tokens is None, tokens or 0), answer)
