"""The slot for the outcome that nobody has collected."""

import threading

import pytest

from kernel_ext.link import protocol as p
from kernel_ext.testing import Say
from kernel_ext.values.errors import AgentError
from tests.support.kernels import until


@pytest.fixture
def gate():
    return threading.Event()


@pytest.fixture
def window(world, model, gate):
    model.add(lambda seen: Say("Done.", gate=gate if seen.prompt.endswith("Slow.") else None))
    return world.window()


def test_an_unknown_conversation_is_an_error_and_an_empty_slot_is_not(window):
    assert window.request(p.Peek("analysis")) is None
    with pytest.raises(AgentError, match=r"no conversation `analysys`. Did you mean") as refusal:
        window.request(p.Peek("analysys"))
    assert refusal.value.kind == "no_conversation"


def test_work_with_no_conversation_is_refused_and_uses_up_no_id(world, window):
    with pytest.raises(AgentError, match="Only a kernel"):
        world.request(p.Ask("Go.", p.Origin(window.identity.process)))
    assert window.ask() == 1


def test_peeks_discard_nothing_and_only_the_matching_ack_empties_the_slot(window):
    earlier = window.ended(window.ask()).id
    work = window.ended(window.ask()).id
    for ack in (p.Ack(earlier), p.Ack(work + 1), p.Ack(work, "nowhere"), p.Ack(10**18)):
        assert window.request(ack) is False
        assert window.request(p.Peek()) == work
    assert window.request(p.Ack(work)) is True
    assert window.request(p.Peek()) is None
    assert [entry.id for entry in window.request(p.ListWork())] == [earlier, work]


def test_a_new_prompt_empties_the_slot_and_its_own_ending_fills_it(window, gate):
    window.ended(window.ask())
    work = window.ask("Slow.")
    assert window.request(p.Peek()) is None
    gate.set()
    assert until(lambda: window.request(p.Peek())) == work


def test_a_late_ending_of_an_older_prompt_cannot_refill_the_slot(window, gate):
    run = window.delegate("Slow.")
    window.request(p.Ack(window.ended(window.ask()).id))
    gate.set()
    assert window.ended(run).state == "completed"
    assert window.request(p.Peek()) is None


def test_ids_rise_across_conversations_restarts_and_deletions(world, window):
    other = world.window("other.ipynb")
    ids = [each.ended(each.ask()).id for each in (window, other, window, other)]
    window.request(p.Delete("other"))
    world.kill_host()
    window = world.window()
    assert window.request(p.Peek()) == ids[2]
    assert [*ids, window.ask()] == [1, 2, 3, 4, 5]
