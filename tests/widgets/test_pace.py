"""How often the painter paints, and what a paint costs, on a clock of our own."""

import cProfile
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.display import painter
from kernel_ext.kernel.display.screens import Screen
from kernel_ext.values import events as e
from kernel_ext.values.messages import Attempt
from kernel_ext.values.runs import Assignment, Board, Plan
from kernel_ext_widgets.live import TaskView
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Box, Column, Html
from tests.support.shapes import SHAPES, TOKEN, answer
from tests.widgets.tasks import Story, stdout

RATE = 200  # tokens a second
SECONDS = 8
STRETCH = SECONDS * RATE * TOKEN
CLOCK = 1000  # bytes a second for the footer, which goes by the real time


class Cost(NamedTuple):
    longest_gap: float
    bytes_a_second: float
    calls: int


class Rig(Screen):
    """A painter whose thread is the test's own, and which is woken by each delta."""

    def __init__(self, front, client, story):
        self.front, self.client, self.story = front, client, story
        self.view, self.now, self.running = TaskView(front.actions), 0.0, []
        self.painter = painter.Painter(client, lambda _: self.running, lambda _: None)
        self.display = painter.TaskDisplay(story.task.id, self, rest_until=0)
        client.tasks[story.task.id] = story.task

    def paint(self, task, cards, running):
        return self.view.show(task, cards, running)

    def play(self, change, parts):
        """Make each change a token's time after the last."""
        self.view.show(self.story.task, ())
        self.front.sent.clear()
        began, changed, profile = self.now, [self.now], cProfile.Profile()
        for part in parts:
            change(part)
            self.client.touch()
            self.now += 1 / RATE
            sent = len(self.front.sent)
            profile.runcall(self.painter._paint_if_due, self.display)
            if any("kx-activity" not in message for message in self.front.sent[sent:]):
                changed.append(self.now)
        return Cost(
            max(b - a for a, b in pairwise([*changed, self.now])),
            self.front.bytes / (self.now - began) + CLOCK,
            sum(entry.callcount for entry in profile.getstats()),
        )

    def stream(self, text, field="text"):
        tokens = [text[at : at + TOKEN] for at in range(0, len(text), TOKEN)]
        return self.play(lambda token: self.story.streams(**{field: token}), tokens)


@pytest.fixture
def rig(front, monkeypatch):
    client = HostClient(None, lambda: None)

    def rig(story):
        made = Rig(front, client, story)
        monkeypatch.setattr(painter, "time", SimpleNamespace(monotonic=lambda: made.now))
        return made

    html.render(html.parse("```python\n1\n```\n```json\n1\n```"))  # loading a lexer is no paint
    yield rig
    client.close()


def assert_steady(early, late):
    assert max(early.longest_gap, late.longest_gap) < 0.2
    assert max(early.bytes_a_second, late.bytes_a_second) < 20_000
    assert late.bytes_a_second < 1.2 * early.bytes_a_second
    assert late.calls < 1.4 * early.calls


@pytest.mark.parametrize(
    ("shape", "field"), [*((shape, "text") for shape in SHAPES), ("prose", "reasoning")]
)
def test_the_end_of_a_long_answer_is_painted_as_often_and_as_cheaply_as_its_start(
    rig, shape, field
):
    rig, text = rig(Story()), answer(shape, 20_000)
    early = rig.stream(text[:STRETCH], field)
    for at in range(STRETCH, len(text) - STRETCH, 4000):
        middle = text[at : min(at + 4000, len(text) - STRETCH)]
        rig.view.show(rig.story.streams(**{field: middle}).task, ())
    assert_steady(early, rig.stream(text[-STRETCH:], field))


def test_an_answer_after_many_steps_costs_no_more(rig):
    rig, text = rig(Story()), answer("prose", SECONDS * RATE)
    early = rig.stream(text)
    rig.story.says(text)
    for _ in range(200):
        rig.story.then(e.Attempted, Attempt("scripted", "demo", 1)).runs("1")
    rig.story.streams("So: ")
    late = rig.stream(text)
    assert_steady(early, late)
    assert late.calls < 1.1 * early.calls


def test_a_step_that_prints_is_painted_five_times_a_second(rig):
    rig = rig(Story().streams("word " * 10_000).calls(code="work()").asks().decides().claims())
    rig.running.append(output := stdout(""))
    cost = rig.play(lambda n: output.update(text=f"{output['text']}{n}\n"), range(2 * RATE))
    assert cost.longest_gap < 0.2


def test_a_board_is_painted_five_times_a_second_if_it_changes_so_often(rig):
    rig = rig(Story("run", plan=Plan((Assignment("f"),) * 1000)))
    cost = rig.play(lambda n: rig.story.streams(board=Board(1000, completed=n)), range(2 * RATE))
    assert cost.longest_gap < 0.2


def test_a_column_of_any_length_keeps_its_order_in_small_boxes_that_are_not_nested_deeply(front):
    column, widgets = Column(), [Html() for _ in range(1000)]
    for widget in widgets:
        column.append(widget)

    def depth(widget):
        return 1 + max(map(depth, widget.children)) if isinstance(widget, Box) else 0

    assert front.widgets(column.widget, Html) == widgets
    assert max(len(box.children) for box in front.widgets(column.widget, Box)) < 10
    assert depth(column.widget) < 10
