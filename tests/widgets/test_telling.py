"""A user's messages in the live view, and in a terminal."""

from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.display.terminal import TerminalScreen
from kernel_ext.values import events as e
from kernel_ext.values.environment import Process
from kernel_ext.values.messages import Reply
from kernel_ext.values.task import Delta, Task
from kernel_ext_widgets.live import TaskView


def stages():
    """One turn, as it goes through a message that is heard after a crash, and one that is not."""
    task = Task.begin(e.Started(1, "turn", "Go.", e.Origin(Process(1, 0))), 0)
    for events in (
        [e.Steered(1, "<b>one</b>\x1b", "a"), e.Replied(1, Reply("First."))],
        [e.Relayed(1), Delta(1, "Lost")],
        [e.Paused(1)],
        [e.Resumed(1), e.Relayed(1), e.Replied(1, Reply("Second.")), e.Steered(1, "two", "b")],
        [e.Relayed(1), e.Ended(1, "cancelled")],
    ):
        for event in events:
            task.stream(event) if isinstance(event, Delta) else task.apply(e.Record(0, 0, event))
        yield task


def test_the_view_has_each_message_once_in_its_place_and_says_how_it_stands(front):
    view, shown = TaskView(front.actions), []
    for task in stages():
        view.settle(task) if task.ending else view.show(task, ())
        shown.append(front.text(view).replace("\n", ""))
    one = "You: <b>one</b>⟨U+001B⟩"
    assert [text.count(one) for text in shown] == [1] * 5
    assert [f"{one}Waiting" in text for text in shown] == [True, False, True, False, False]
    assert shown[1].startswith(f"First.{one}Lost")
    assert shown[4].startswith(f"First.{one}Second.You: twoThe model never got this")
    assert not any("kx-tell" in widget._dom_classes for widget in front.widgets(view))


def test_a_terminal_prints_them_in_their_places(front, capsys):
    screen = TerminalScreen(Cell(shell=None), front.actions)
    for task in stages():
        screen.finish(task, ()) if task.ending else screen.paint(task, (), ())
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["First.", "You: <b>one</b>⟨U+001B⟩"]
    assert lines[-4:-2] == ["Second.", "You: two"]
    assert lines[-2].startswith("The model never got this")
