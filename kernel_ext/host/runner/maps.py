"""The driver of a map, and `JobRows`, through which `rows` reaches the host."""

from collections.abc import Collection, Sequence

from kernel_ext.host.runner.job import HostJob
from kernel_ext.rows.cache import InFlight
from kernel_ext.rows.store import Settled
from kernel_ext.values.rows import KeptAnswer, Part, Tally


async def drive_map(in_flight: InFlight, job: HostJob) -> None:
    from kernel_ext.rows.map import Map  # most hosts never need it

    conversation, started = job.conversation, job.task.started
    # It keeps the model that it began with, or one column would hold the answers of two.
    chosen = f"{started.provider}:{started.model}"
    clients = conversation.selector.models_only(conversation.state.choice, job.environment, chosen)
    await Map(job, JobRows(job), clients, in_flight).drive()


class JobRows:
    """The host's `RowStore`."""

    def __init__(self, job: HostJob) -> None:
        self._task, self._conversation = job.task, job.conversation
        self._journal = job.conversation.journal

    def part(self, key: str) -> Part:
        return self._journal.part(self._task.id, key)

    def answers(self, keys: Collection[str]) -> list[KeptAnswer]:
        return self._journal.rows.answers(self._conversation.id, keys)

    def keep(self, settled: Sequence[Settled], tally: Tally) -> None:
        if not self._task.ending:
            self._conversation.require_room()
            self._journal.rows.keep(self._conversation.id, self._task.id, settled, tally)
            self._task.tally = tally

    def is_followed(self) -> bool:
        return any(self._task.id in peer.following for peer in self._conversation.peers)
