"""Fitting a long conversation into a context window."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.agent.compaction import fit
from kernel_ext.testing import Fail, run_python
from kernel_ext.values import dialogue, sizes
from kernel_ext.values import events as e
from kernel_ext.values.environment import Process
from kernel_ext.values.messages import Call, Prompt, Reply, Result
from kernel_ext.values.state import ConversationState


class Chat:
    """A conversation in which each exchange has one call, with an output of a given length."""

    def __init__(self):
        self.state, self.tasks = ConversationState(), {}

    def begin(self, output):
        number = len(self.tasks) + 1
        origin, call = e.Origin(Process(1, 0)), Call(f"c{number}", "run_python", {"code": "x"})
        self._record(e.Started(number, "turn", f"Question {number}", origin, after=self.state.head))
        self._record(e.Replied(number, Reply(calls=(call,), stop="tool_calls")))
        self._record(e.Returned(number, Result("o" * output, call=call.id)))
        self.tasks[number] = self.task = self.state.open[number]

    def end(self):
        self._record(e.Replied(self.task.id, Reply(f"Answer {self.task.id}")))
        self._record(e.Ended(self.task.id, "completed"))

    def fit(self, room, most=100):
        past = self.state.thread(self.task.started.after)
        return fit(self.task, past, lambda id: dialogue.messages(self.tasks[id]), room, most)

    def _record(self, event):
        self.state.apply(e.Record(self.state.number + 1, 0, event))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=30), st.integers(2_000, 50_000))
def test_what_is_sent_fits_keeps_the_prompt_and_pairs_each_call(outputs, room):
    chat = Chat()
    for output in outputs:
        chat.begin(output)
        sent = chat.fit(room)
        assert sizes.of_messages(sent) <= room
        assert isinstance(sent[0], Prompt)
        assert sent[-3].text.endswith(f"Question {chat.task.id}")
        calls = [
            call.id for message in sent if isinstance(message, Reply) for call in message.calls
        ]
        assert calls == [message.call for message in sent if isinstance(message, Result)]
        chat.end()


def test_the_start_of_the_prompt_seldom_changes():
    chat, changes, before = Chat(), 0, ()
    for _ in range(200):
        chat.begin(500)
        sent = chat.fit(30_000)
        changes += sent[: len(before)] != before
        before = sent
        chat.end()
    assert 0 < changes <= 15  # a sliding window would change it on 150 of the 200 turns


def test_compacted_exchanges_leave_a_digest():
    chat = Chat()
    for _ in range(5):
        chat.begin(10)
        chat.end()
    chat.begin(10)
    first = chat.fit(100_000, most=4)[0].text
    assert "3 earlier exchanges were compacted" in first
    assert "Answer 3" in first
    assert first.endswith("Question 4")


def test_a_server_that_refuses_long_requests_stays_usable(kernel, model):
    too_long = json.dumps({"error": {"code": "context_length_exceeded", "message": "Too long."}})

    def respond(seen):
        if len(json.dumps(seen.body)) > 32_000:
            return Fail(400, too_long)
        return "Seen." if seen.results else run_python("print('x' * 5_000_000)")

    model.add(respond)
    kernel.run("%consent mode allow\n%config Context.output_characters = 50_000")
    for _ in range(4):
        assert "Seen." in kernel.run("%agent print a lot").text
    assert "left out" in model.requests[-1].results[0]
    assert len(kernel.value("kernel_ext.outcome().tool_calls[0].result")) > 40_000
