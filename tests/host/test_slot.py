"""The slot for the outcome that nobody has collected."""

import threading

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say
from kernel_ext.values.errors import AgentError
from tests.support.kernels import until


@pytest.fixture
def gate():
    return threading.Event()


@pytest.fixture
def client(world, model, gate):
    model.add(lambda seen: Say("Done.", gate=gate if seen.prompt.endswith("Slow.") else None))
    return world.client()


def test_an_unknown_conversation_is_an_error_and_an_empty_slot_is_not(client):
    assert client.request(p.Peek("analysis")) is None
    with pytest.raises(AgentError, match=r"no conversation `analysys`. Did you mean") as refusal:
        client.request(p.Peek("analysys"))
    assert refusal.value.kind == "no_conversation"


def test_a_task_with_no_conversation_is_refused_and_uses_up_no_id(world, client):
    with pytest.raises(AgentError, match="Only a kernel"):
        world.request(p.Ask("Go.", p.Origin(client.identity.process)))
    assert client.ask() == 1


def test_peeks_discard_nothing_and_only_the_matching_ack_empties_the_slot(client):
    earlier = client.ended(client.ask()).id
    task = client.ended(client.ask()).id
    for ack in (p.Ack(earlier), p.Ack(task + 1), p.Ack(task, "nowhere"), p.Ack(10**18)):
        assert client.request(ack) is False
        assert client.request(p.Peek()) == task
    assert client.request(p.Ack(task)) is True
    assert client.request(p.Peek()) is None
    assert [entry.id for entry in client.request(p.ListTasks())] == [earlier, task]


def test_a_new_prompt_empties_the_slot_and_its_own_ending_fills_it(client, gate):
    client.ended(client.ask())
    task = client.ask("Slow.")
    assert client.request(p.Peek()) is None
    gate.set()
    assert until(lambda: client.request(p.Peek())) == task


def test_a_late_ending_of_an_older_prompt_cannot_refill_the_slot(client, gate):
    run = client.delegate("Slow.")
    client.request(p.Ack(client.ended(client.ask()).id))
    gate.set()
    assert client.ended(run).state == "completed"
    assert client.request(p.Peek()) is None


def test_ids_rise_across_conversations_restarts_and_deletions(world, client):
    other = world.client("other.ipynb")
    ids = [each.ended(each.ask()).id for each in (client, other, client, other)]
    client.request(p.Delete("other"))
    world.kill_host()
    client = world.client()
    assert client.request(p.Peek()) == ids[2]
    assert [*ids, client.ask()] == [1, 2, 3, 4, 5]
