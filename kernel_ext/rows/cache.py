"""Which kept answers a map may use in place of a request."""

import hashlib
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

import anyio
import msgspec

from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.rows.store import RowStore
from kernel_ext.settings import Settings
from kernel_ext.values.messages import Reply
from kernel_ext.values.rows import KeptAnswer


class InFlight:
    """Owns the questions that any map is asking just now, so that no other map asks them too."""

    def __init__(self) -> None:
        self._ended: dict[tuple[str, str], anyio.Event] = {}

    @asynccontextmanager
    async def alone(self, model: str, key: str) -> AsyncIterator[None]:
        while other := self._ended.get((model, key)):
            await other.wait()
        self._ended[model, key] = anyio.Event()
        try:
            yield
        finally:
            self._ended.pop((model, key)).set()


class Cache:
    """Owns the identities of one map's models. `chain[0]` is the chosen one."""

    def __init__(
        self, store: RowStore, task: int, since: int, chain: Sequence[Endpoint], settings: Settings
    ) -> None:
        self._store, self._task = store, task
        self._fresh_maps = range(since, task + 1) if since else None
        self._models = {(each.name, each.model): _identity(each, settings) for each in chain}
        self.chosen, self._address = _identity(chain[0], settings), _digest(chain[0].base_url)

    def find(self, keys: Collection[str]) -> dict[str, KeptAnswer]:
        return {answer.key: answer for answer in self._store.answers(keys) if self._counts(answer)}

    def entry(self, key: str, reply: Reply, text: str) -> KeptAnswer:
        who = reply.provider, reply.model
        return KeptAnswer(
            None, self._task, key, self.chosen, self._models[who], self._address, *who, text
        )

    def has_moved(self, answer: KeptAnswer) -> bool:
        """Whether the provider had another URL when this answer was given."""
        return answer.address != self._address

    def _counts(self, answer: KeptAnswer) -> bool:
        # In another conversation, the same name may stand for another server.
        if answer.id is None and self.has_moved(answer):
            return False
        if self._fresh_maps and answer.task not in self._fresh_maps:
            return False
        # A fallback's answer counts only where it stood in for this model, and still would.
        stood_in = answer.chosen == self.chosen and answer.author in self._models.values()
        return answer.author == self.chosen or stood_in


def _identity(endpoint: Endpoint, settings: Settings) -> str:
    """A model is another one with other options that shape its answers."""
    options = endpoint.definition.extra_body, endpoint.definition.reasoning
    temperature = settings.local.temperature if endpoint.managed else None
    return _digest([endpoint.name, endpoint.model, *options, temperature])


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
