"""Fitting a long conversation into a context window."""

import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.agent.compaction import fit
from kernel_ext.agent.history import History
from kernel_ext.agent.summary import summary_request
from kernel_ext.providers.provider import Room
from kernel_ext.testing import Fail, Say, run_python
from kernel_ext.values import dialogue, sizes
from kernel_ext.values import events as e
from kernel_ext.values.environment import Process
from kernel_ext.values.messages import Call, Prompt, Reply, Result
from kernel_ext.values.state import ConversationState
from tests.support.kernels import until


class Chat:
    """A conversation in which each exchange has one call, with an output of a given length."""

    def __init__(self):
        self.state, self.tasks = ConversationState(), {}

    def begin(self, output, words=""):
        number = len(self.tasks) + 1
        origin, call = e.Origin(Process(1, 0)), Call(f"c{number}", "run_python", {"code": "x"})
        prompt, after, overview = f"{words}Question {number}", self.state.head, "数据: int\n" * 300
        self._record(e.Started(number, "turn", prompt, origin, after=after, overview=overview))
        self._record(e.Replied(number, Reply(calls=(call,), stop="tool_calls")))
        self._record(e.Returned(number, Result("o" * output, call=call.id)))
        self.tasks[number] = self.task = self.state.open[number]

    def end(self):
        self._record(e.Replied(self.task.id, Reply(f"Answer {self.task.id}")))
        self._record(e.Ended(self.task.id, "completed"))

    @property
    def history(self):
        return History(
            self.state.thread(self.task.started.after),
            lambda id: dialogue.messages(self.tasks[id]),
            lambda id: self.tasks[id].started.overview,
            self.state.gists,
            self.state.summaries,
            self.state.prompted,
            self.tasks.__getitem__,
        )

    def fit(self, room, most=100):
        return fit(self.task, self.history, room, most)

    def _record(self, event):
        self.state.apply(e.Record(self.state.number + 1, 0, event))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=30), st.integers(2_000, 50_000))
def test_what_is_sent_fits_keeps_the_prompt_and_pairs_each_call(outputs, room):
    chat = Chat()
    for output in outputs:
        chat.begin(output, f"Always say ü{output}. ")
        sent = chat.fit(room)
        assert sizes.of_messages(sent) <= room
        assert isinstance(sent[0], Prompt)
        assert sent[-3].text.endswith(f"Question {chat.task.id}")
        calls = [
            call.id for message in sent if isinstance(message, Reply) for call in message.calls
        ]
        assert calls == [message.call for message in sent if isinstance(message, Result)]
        asked = summary_request(chat.history, len(chat.history.past), Room(room // 3 + 300))
        assert sizes.of_request(asked) <= room + 1000
        chat.end()
        if output % 3 == 0:
            chat.state.summaries[chat.task.id] = "é" * output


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


@pytest.mark.parametrize(("room", "later"), [(6_000, 10), (12_000, 300), (300_000, 1000)])
def test_an_instruction_deep_in_an_old_prompt_outlives_any_number_of_exchanges(room, later):
    chat, filler = Chat(), "The survey ran for many years. " * 200
    for words in ["", f"{filler}Always give masses in kg. {filler}", *["What of it? "] * later]:
        chat.begin(500, words)
        chat.end()
    chat.begin(10)
    first = chat.fit(room)[0].text
    assert "were compacted" in first
    assert "Always give masses in kg." in first


def is_summary(seen):
    return "tools" not in seen.body


def fill(kernel, model, summary):
    """Hold a conversation whose first three exchanges are compacted by the next prompt."""
    model.add(lambda seen: summary() if is_summary(seen) else "Noted.")
    kernel.run("%config Context.max_exchanges = 4\nearly = [1, 2]\ndropped = 1")
    kernel.run(f"%agent {'Here is some background. ' * 30}Las masas, en kg.")
    for number in range(4):
        kernel.run(f"%agent question {number}")


def test_a_summary_is_asked_for_once_and_the_variables_are_told_again(world, kernel, model):
    fill(kernel, model, lambda: "We chose the median.")
    kernel.run("del dropped\nlate = 3")
    shown = kernel.run("%agent Which variables do I have?").text
    assert ("a summary in place of 3 earlier exchanges" in shown, "median" in shown) == (
        True,
        False,
    )
    assert kernel.value("kernel_ext.outcome().usage.output_tokens") == 10
    before = model.requests[-1].messages
    for known in ("We chose the median.", "Las masas, en kg.", "early: list", "Working folder"):
        assert known in before[1]["content"]
    assert all(known in before[-1]["content"] for known in ("late: int", "Deleted: dropped"))

    world.kill_host()
    kernel.run("%agent And now?")
    assert model.requests[-1].messages[: len(before)] == before
    assert "Las masas" in next(filter(is_summary, model.requests)).prompt
    assert sum(map(is_summary, model.requests)) == 1

    for number in range(2):
        kernel.run(f"%agent more {number}")
    second = list(filter(is_summary, model.requests))[1].prompt
    assert ("We chose the median." in second, "question 0" in second) == (True, False)


def test_with_no_summary_the_digest_serves_and_that_is_said(kernel, model):
    fill(kernel, model, lambda: Fail(400, "No."))
    assert "gave no summary of 3 earlier exchanges" in kernel.run("%agent Go on.").text
    kernel.run("%agent And on.")
    assert sum(map(is_summary, model.requests)) == 1
    assert "- User: question 1\n  You: Noted." in model.requests[-1].messages[1]["content"]


def test_a_stop_during_a_summary_leaves_none_of_it_as_the_answer(world, kernel, model):
    gate = threading.Event()
    fill(kernel, model, lambda: Say("We chose the median.", gate=gate, gate_at=8))
    kernel.run("%%agent --bg\nGo on.")
    until(lambda: is_summary(model.requests[-1]))
    kernel.run("%session cancel")
    assert kernel.value("kernel_ext.outcome().text") == ""
    gate.set()
    kernel.run("%agent Again.")
    assert "We chose the median." in model.requests[-1].messages[1]["content"]


@pytest.mark.parametrize(
    "line", ["%config Context.summaries = False", "%provider use scripted:a-350m"]
)
def test_no_summary_is_asked_for_if_that_is_off_or_the_model_is_tiny(kernel, model, line):
    kernel.run(line)
    fill(kernel, model, lambda: "Unwanted.")
    kernel.run("%agent Go on.")
    assert not any(map(is_summary, model.requests))
    assert "early: list" in model.requests[-1].messages[1]["content"]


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
