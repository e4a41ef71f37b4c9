import copy
import re
import time

import ipywidgets
import pytest

from kernel_ext.values import events as e
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Attempt, Call
from kernel_ext.values.runs import Assignment, Board, ChildRow, Plan
from kernel_ext_widgets.live import TaskView
from tests.widgets.tasks import Story, display, stdout

TOKENS = 20_000
SHAPES = {
    "paragraphs": lambda n: f"w{n}.\n\n" if n % 60 == 59 else f"w{n} ",
    "one paragraph": lambda n: f"w{n} ",
    "one word": lambda n: f"w{n}",
    "one list": lambda n: f"\n- w{n}" if n % 8 == 0 else f" w{n}",
    "one code block": lambda n: "```python\nw0" if n == 0 else f" w{n}" + "\n" * (n % 8 == 0),
    "one table": lambda n: "|w0|b|\n|-|-|\n|" if n == 0 else f" w{n}" + "|x|\n|" * (n % 3 == 0),
}


@pytest.fixture
def view(front):
    return TaskView(front.actions)


def stream(view, story, tokens, per_second):
    """Paint as often as the view asks to be, on a clock of our own."""
    due = 0.0
    for number, token in enumerate(tokens):
        story.streams(token)
        if (now := number / per_second) >= due:
            due = now + view.show(story.task, [])
    view.show(story.task, [])


def test_the_first_text_is_drawn_without_a_pause(front, view):
    story = Story()
    assert view.show(story.task, []) == 0
    assert view.show(story.streams("**Hel").streams("lo**").task, []) > 0
    assert "<strong>Hello</strong>" in front.html(view)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_answer_is_drawn_whole_and_once(front, shape):
    view, story = TaskView(front.actions), Story()
    tokens = [SHAPES[shape](n) for n in range(TOKENS)]
    stream(view, story, tokens, per_second=10_000)
    view.show(story.says("".join(tokens)).task, [])
    drawn = re.findall(r"w(\d+)", re.sub(r"\s", "", front.text(view)))
    assert [int(n) for n in drawn if n != "0"] == list(range(1, TOKENS))


def test_a_slow_endless_code_block_stays_code_and_no_message_grows(front, view):
    tokens = ["```python\n", *(f"# w{n} <b>\n" for n in range(4000)), "```\n", "**end**"]
    stream(view, Story(), tokens, per_second=20)
    outside = re.sub(r"<pre.*?</pre>", "", front.html(view), flags=re.DOTALL)
    assert "# w" not in outside
    assert "<h1>" not in outside
    assert "<strong>end</strong>" in outside
    assert max(len(message) for message in front.sent if "<style" not in message) < 4000


def test_a_failed_attempt_takes_its_text_and_reasoning_with_it(front, view):
    story = Story().streams("wrong " * 1000, reasoning="hmm")
    view.show(story.task, [])
    story.then(e.Attempted, Attempt("p", "m", 1, error=Failure("server", "cut")))
    view.show(story.streams("right").task, [])
    assert front.text(view).split()[:2] == ["right", "Writingscripted"]


def test_an_equal_task_after_a_reconnect_is_not_drawn_again(front, view):
    story = Story().runs("first()", stdout("out")).streams("so far " * 500)
    view.show(story.task, [])
    front.sent.clear()
    story.task = copy.deepcopy(story.task)
    view.show(story.streams("and on").task, [])
    assert front.bytes < 2500
    text = front.text(view)
    assert (text.count("first()"), text.count("far"), text.count("and on")) == (1, 500, 1)


def test_a_step_goes_from_card_to_running_output_to_result(front, view):
    story = Story().calls(code="work()").asks()
    view.show(story.task, story.cards)
    assert front.text(view).count("work()") == 1
    assert "Allow" in front.labels(view)

    running = [stdout("1\n")]
    view.show(story.decides().claims().task, [], running)
    running[0]["text"] += "2\n"
    view.show(story.task, [], running)
    assert front.text(view).count("work()") == 1
    assert "1\n2" in front.text(view)
    assert front.labels(view) == ["Stop"]

    figure = display({"image/png": "aGk="})
    view.show(story.task, [], [*running, figure])
    view.show(story.returns("ok", *running, figure).task, [])
    assert [output.outputs for output in front.widgets(view, ipywidgets.Output)] == [(figure,)]
    assert sum("aGk=" in message for message in front.sent) == 1


def test_calls_of_one_reply_appear_as_they_are_reached(front, view):
    calls = tuple(Call(name, "run_python", {"code": f"{name}()"}) for name in ("one", "two"))
    story = Story().says("", calls=calls).then(e.Claimed, "one")
    view.show(story.then(e.Noted, "A note").task, [])
    view.show(story.task, [])
    assert front.text(view).split()[:3] == ["one()", "A", "note"]
    assert "two" not in front.text(view)


def test_the_footer_tells_the_state_and_beats_while_nothing_happens(front, view, monkeypatch):
    story = Story(began=time.time() - 90_000).streams(status="Downloading <b>")
    view.show(story.task, [])
    assert "Downloading <b>scripted · demo · 25 h 00 min" in front.text(view)
    view.show(story.then(e.Paused).task, [])
    assert "Paused" in front.text(view)
    front.sent.clear()
    later = time.time() + 2
    monkeypatch.setattr(time, "time", lambda: later)
    view.show(story.task, [])
    assert len(front.sent) == 1


def test_stop_cancels_the_task(front, view):
    view.show(Story(id=12).task, [])
    front.click(view, "Stop")
    assert front.cancelled == [12]


def test_a_settled_view_keeps_text_and_error_but_nothing_to_click(front, view):
    story = Story().calls(code="1").asks()
    view.show(story.task, story.cards)
    view.show(story.decides().claims().returns().streams("Half").task, [])
    task = story.ends("failed", partial="Half done", error=Failure("server", "HTTP 530"))
    view.show(task, [])
    view.settle(task, [Story("child", label="a.csv").says("$1 or $2").ends()])
    text = front.text(view)
    assert text.count("Half") == 1
    assert all(part in text for part in ("Half done", "HTTP 530", "Failed", "a.csv", "$1 or $2"))
    assert front.labels(view) == []


def board(first):
    rows = [ChildRow(n, f"<file{n}>", "running", "step", 3, 10) for n in range(first, first + 4)]
    return Board(1000, completed=first, active=tuple(rows))


def test_the_board_stays_light_and_cancels_one_child_or_all(front, view):
    story = Story("run", plan=Plan((Assignment("f"),) * 1000))
    view.show(story.task, [])
    assert "0 of 1,000" in front.text(view)
    sizes = set()
    for first in range(0, 997, 12):
        view.show(story.streams(board=board(first)).task, [])
        sizes.add(len(front.open))
    assert len(sizes) == 1
    assert "996 of 1,000 996 completed · 4 active" in front.text(view)
    assert "<file997>" in front.text(view)
    front.click(view, "Cancel", 1)
    front.click(view, "Cancel all")
    assert front.cancelled == [997, 7]


@pytest.mark.parametrize("settled", [False, True])
def test_closing_leaves_no_widget(front, view, settled):
    story = Story().streams(reasoning="hmm").runs("1", display({"text/plain": "1"}))
    story.calls("delegate", tasks=["a"]).asks("tool").streams(board=board(0))
    view.show(story.task, story.cards)
    stream(view, story, ["word "] * 6000, per_second=200)
    if settled:
        view.settle(story.ends())
    assert front.open
    view.close()
    view.show(story.task, story.cards)
    assert not front.open
