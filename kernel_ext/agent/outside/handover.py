"""What an outside agent is sent: the part of the conversation that its session has not heard."""

import hashlib
from collections.abc import Sequence

from kernel_ext.acp.session import Earlier, Session
from kernel_ext.agent import compaction, prompts
from kernel_ext.agent.history import History
from kernel_ext.providers.provider import Room
from kernel_ext.settings import Settings
from kernel_ext.values import dialogue, sizes
from kernel_ext.values.environment import Environment
from kernel_ext.values.events import Prompted
from kernel_ext.values.messages import Message, Prompt, Reply
from kernel_ext.values.task import Heard, Task

_RECORD = (
    "[This is a record of what has happened in the notebook's conversation, as far as you may "
    "have missed it. Its calls have been made already. Do not repeat them.]"
)
_END = "[The record ends here.]"
_GO_ON = "[Go on with the user's latest request from here.]"
_CUT_OFF = (
    "[You were cut off while you worked on the user's latest request. Go on with it from here. "
    "Some of it may be done, so check before you repeat anything.]"
)
_FROM_NOTEBOOK = "[From the notebook:]"
_MOST_IMAGES = 10
_LAST_WORDS = 120


class Handover:
    """Works out one prompt. Its `earlier` is the session that can go on, if there is one."""

    def __init__(
        self, task: Task, history: History, agent: str, room: Room, environment: Environment
    ) -> None:
        self._task, self._history, self._agent = task, history, agent
        self._characters = room.tokens * sizes.CHARACTERS_PER_TOKEN
        self._most_exchanges = Settings.of(environment).context.max_exchanges
        child = task.started.kind == "child"
        self._instructions = prompts.for_outside_agent(environment, child=child)
        self._digest = hashlib.sha256(self._instructions.encode()).hexdigest()[:16]
        self.earlier: Earlier | None = None
        heard, self._missed = self._find_missed()
        if heard and sizes.of_messages(self._missed[:-1]) <= self._characters:
            proof = "" if heard.has_replied else heard.prompted.last_words
            self.earlier = Earlier(heard.prompted.session, proof, heard.cost)
        self._is_instructed = heard is not None and heard.prompted.instructions == self._digest

    def sending(self, prompt: Prompt, session: Session) -> Prompted:
        last_words = prompt.text[-_LAST_WORDS:].strip()
        return Prompted(
            self._task.id, self._agent, session.id, last_words, session.cost, self._digest
        )

    def prompt(self, *, is_new: bool) -> Prompt:
        """`is_new` says that the session has heard nothing."""
        messages: Sequence[Message] = self._missed
        if is_new:
            messages = compaction.fit(
                self._task, self._history, self._characters, self._most_exchanges
            )
        # What it may have acted on is never sent again as a request, but only as a record.
        was_cut_off, ends = self.was_cut_off, len(messages)
        while ends and isinstance(messages[ends - 1], Prompt) and not was_cut_off:
            ends -= 1
        record, asked = messages[:ends], [message.text for message in messages[ends:]]
        parts = [] if self._is_instructed and not is_new else [self._instructions]
        parts += [_RECORD, *dialogue.spelled_out(record), _END] if record else []
        text = "\n\n".join([*parts, *(asked or [_CUT_OFF if was_cut_off else _GO_ON])])
        if text.lstrip().startswith("/"):  # an agent would take that for one of its commands
            text = f"{_FROM_NOTEBOOK} {text}"
        images = [i for each in messages if not isinstance(each, Reply) for i in each.images]
        return Prompt(text, tuple(images[-_MOST_IMAGES:]))

    @property
    def was_cut_off(self) -> bool:
        own = (each for each in self._task.attempts if each.provider == self._agent)
        kinds = [attempt.error_kind for attempt in own]
        return self._agent in self._task.heard_by and kinds[-1:] == ["interrupted"]

    def _find_missed(self) -> tuple[Heard | None, list[Message]]:
        """A session that has heard a turn which was set aside since cannot go on."""
        task, history, agent = self._task, self._history, self._agent
        if heard := task.heard_by.get(agent):
            return heard, dialogue.messages(task, skip=heard.items)[1:]
        past = [entry.id for entry in history.past]
        if history.prompted.get(agent) not in past:
            return None, []
        last = history.task_of(history.prompted[agent])
        heard = last.heard_by[agent]
        missed = dialogue.messages(last, skip=heard.items)[1:]
        for exchange in past[past.index(last.id) + 1 :]:
            missed += history.messages_of(exchange)
        return heard, missed + dialogue.messages(task)
