"""What a turn knows of the exchanges before it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernel_ext.values.gist import Gist
from kernel_ext.values.messages import Message
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Task


@dataclass(frozen=True)
class History:
    """All but `past` take an exchange's id. The functions read the journal."""

    past: Sequence[Entry]  # oldest first
    messages_of: Callable[[int], Sequence[Message]]
    overview_of: Callable[[int], str]
    gists: Mapping[int, Gist]
    summaries: Mapping[int, str]  # each under the last exchange that it covers; see `Summarized`
    prompted: Mapping[str, int]  # the turn that each outside agent heard of last, past or not
    task_of: Callable[[int], Task]

    def latest_summary(self) -> tuple[int, str]:
        """Give how many exchanges the latest summary covers, and its text."""
        for covered in range(len(self.past), 0, -1):
            if summary := self.summaries.get(self.past[covered - 1].id):
                return covered, summary
        return 0, ""

    def lacks_summary(self, dropped: int) -> bool:
        """Whether no model has yet been asked to summarize so many exchanges."""
        return dropped > 0 and all(e.id not in self.summaries for e in self.past[dropped - 1 :])
