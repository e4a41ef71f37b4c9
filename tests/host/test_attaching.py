"""Clients come and go, and the host keeps the tasks."""

import asyncio
import gc
import threading

import anyio
import pytest

from kernel_ext.host.app import Host
from kernel_ext.host.process import lock
from kernel_ext.host.rpc.peer import Outbox
from kernel_ext.ipc import launch
from kernel_ext.ipc import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.testing import Say, call, run_python
from kernel_ext.values.cards import Answer
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result
from tests.support.clients import RawConnection, identity
from tests.support.kernels import PATIENCE, until

QUESTION = call("ask_user", question="Which year?")


def test_the_welcome_names_the_conversation_and_carries_its_open_cards(world, model):
    model.add(QUESTION)
    world.client().ask()
    card = world.card()
    welcome = world.client().welcome
    assert (welcome.conversation, welcome.persistent, welcome.cards) == ("analysis", True, (card,))
    assert world.client("other.ipynb").welcome.cards == ()


def test_a_protocol_that_cannot_be_served_is_told_what_to_do(world):
    client = world.client()
    with RawConnection(world) as raw:
        assert "Upgrade kernel-ext" in raw.greet(protocol=0, release="0.0.1").message
    assert client.request(p.Describe()).name == "analysis"


def test_a_turn_runs_to_its_end_with_nobody_attached(world, model):
    gate = threading.Event()
    model.add(Say("One, two, three.", gate=gate, gate_at=4))
    first = world.client()
    task = first.ask()
    until(lambda: model.requests)
    first.cut()
    gate.set()
    assert until(lambda: world.request(p.Read(task)).ending).status == "completed"
    assert (world.client().ended(task).text, len(model.requests)) == ("One, two, three.", 1)


def test_a_client_that_returns_before_its_cut_is_noticed_shares_the_conversation(world, model):
    gate = threading.Event()
    model.add(Say(calls=[QUESTION], gate=gate), "Thanks.")
    old = world.client()
    task = old.ask()
    new = world.client()
    old.cut()
    gate.set()
    [card] = until(lambda: new.cards)
    new.request(p.Respond(card.id, Answer("answer", "2009")))
    assert new.ended(task).text == "Thanks."
    assert [summary.name for summary in new.request(p.ListConversations())] == ["analysis"]


def test_a_card_raised_with_nobody_there_comes_once_and_takes_a_form(world, model):
    gate = threading.Event()
    model.add(Say(calls=[QUESTION], gate=gate), "Thanks.")
    first = world.client()
    task = first.ask()
    first.cut()
    gate.set()
    card = world.card()
    client = world.client()
    client.request(p.Follow(task))
    client.request(p.Respond(card.id, Answer("answer", arguments={"year": 2009})))
    client.ended(task)
    assert client.cards == [card]
    assert model.requests[-1].results == ['{"year":2009}']


def test_an_open_card_is_not_handed_out_again_with_the_next_one(world, model):
    model.add(QUESTION, QUESTION)
    client = world.client()
    client.ask()
    first = world.card()
    client.delegate()
    until(lambda: len({card.id for card in client.cards}) == 2)
    assert client.cards.count(first) == 1


def test_the_first_answer_counts_and_the_card_is_never_handed_out_again(world, model):
    model.add(QUESTION, Say("Thanks.", gate=threading.Event()))
    one, two = world.client(), world.client()
    one.ask()
    card = world.card()
    one.request(p.Respond(card.id, Answer("answer", "first")))
    with pytest.raises(AgentError, match="already answered"):
        two.request(p.Respond(card.id, Answer("answer", "second")))
    until(lambda: len(model.requests) == 2)
    assert model.requests[-1].results == ["first"]
    assert p.CardsChanged(closed=(card.id,)) in two.news
    assert world.client().cards == []
    world.kill_host()
    assert world.client().cards == []


def test_a_running_task_and_an_open_question_survive_the_same_cut(world, model):
    gate = threading.Event()

    def respond(seen):
        if seen.prompt == "Work.":
            return Say("Worked.", gate=gate)
        return f"So {seen.results[0]}." if seen.results else QUESTION

    model.add(respond)
    first = world.client()
    run, turn = first.delegate(), first.ask()
    until(lambda: len(model.requests) == 2 and first.cards)
    first.cut()
    gate.set()
    client = world.client()
    assert client.ended(run).state == "completed"
    assert client.request(p.Read(turn)).state == "waiting"
    client.request(p.Respond(client.cards[0].id, Answer("answer", "2009")))
    assert client.ended(turn).text == "So 2009."


def test_one_claim_is_granted_and_only_its_holder_may_ask_again(world, model):
    model.add(run_python("x = 1"), "Done.")
    client = world.client()
    task = client.ask()
    card = world.card()
    assert not client.request(p.Claim(task, card.call, "mine"))
    client.request(p.Respond(card.id, Answer("allow")))
    until(lambda: client.request(p.Claim(task, card.call, "mine")))
    world.kill_host()
    client = world.client()
    client.request(p.Follow(task))
    assert not client.request(p.Claim(task, card.call, "another"))
    assert client.request(p.Claim(task, card.call, "mine"))
    for text in ("first", "second"):
        client.request(p.HandIn(task, Result(text, call=card.call)))
    assert not client.request(p.Claim(task, card.call, "mine"))
    assert client.ended(task).steps[0].result.text == "first"


def test_a_request_that_is_repeated_over_a_new_connection_begins_nothing_new(world, model):
    model.add("Once.")
    client = world.client()
    asked = p.Ask("Go.", p.Origin(client.identity.process, ticket="the same"))
    task = client.ended(client.request(asked).task)
    assert world.client().request(asked).task == task.id
    assert len(model.requests) == 1


def test_closing_stops_its_tasks_once_and_keeps_the_journal(world, model):
    model.add(lambda seen: Say("Half of it", gate=threading.Event(), gate_at=4))
    client = world.client()
    run, turn = client.delegate(), client.ask()
    until(lambda: len(model.requests) == 2 and client.request(p.Read(turn)).draft.text)
    assert client.request(p.Close()).name == "analysis"
    assert client.request(p.Close()).name != "analysis"
    until(lambda: not world.host().children(), "the child's kernel was left")
    assert world.home.log.read_text().count("Retired conversation 1\n") == 1
    world.kill_host()
    endings = [event for event in world.events() if event["type"] == "Ended"]
    assert [ending["status"] for ending in endings] == ["cancelled"] * 3
    client = world.client()
    assert (client.ended(turn).text, client.ended(run).state) == ("Half", "cancelled")


def test_a_client_that_does_not_read_is_cut_and_holds_up_nobody(world, model):
    gate, answer = threading.Event(), "penguin " * 250_000
    world.configure(Host={"backlog_bytes": 300_000})
    model.add(Say(answer, chunk=20_000, delay=0.001, gate=gate))
    asker = world.client()
    task = asker.ask()
    asker.cut()
    with RawConnection(world) as slow:
        slow.greet(identity(world))
        slow.send(p.Follow(task))
        assert isinstance(slow.receive(), p.Snapshot)
        gate.set()
        assert until(lambda: world.request(p.Read(task)).ending).status == "completed"
        received = "".join(getattr(frame, "text", "") for frame in iter(slow.receive, None))
    assert len(received) < len(answer)
    assert world.client().ended(task).text == answer


@pytest.mark.anyio
async def test_a_thousand_attaches_and_cuts_leave_nothing_behind(world):
    def come_and_go():
        for _ in range(1000):
            with RawConnection(world) as raw:
                assert raw.greet(identity(world)).conversation == "analysis"

    world.home.create()
    host, ready = Host(world.home, Settings()), anyio.Event()
    with lock.occupy(world.home, 1):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.run, ready.set)
            await ready.wait()
            before = asyncio.all_tasks()
            await anyio.to_thread.run_sync(come_and_go)
            while host.server.peers:
                await anyio.sleep(0.01)
            await anyio.wait_all_tasks_blocked()
            [conversation] = host.parts.conversations.live.values()
            gc.collect()
            outboxes = [each for each in gc.get_objects() if type(each) is Outbox]
            left = set(conversation.peers), outboxes, asyncio.all_tasks() - before
            host.leave(None)
    assert left == (set(), [], set())


@pytest.mark.anyio
@pytest.mark.parametrize("farewell", [None, p.Leaving()])
async def test_a_host_that_has_decided_to_leave_welcomes_nobody(world, farewell):
    """A client that is turned away starts the next host. One that is welcomed would be cut."""
    reached = []

    class Latecomer:
        """As the last service it stops first, while the socket still listens."""

        async def start(self, tasks):
            pass

        async def stop(self):
            reach = launch.reach, world.home, identity(world), PATIENCE
            reached.append(await anyio.to_thread.run_sync(*reach))

    world.home.create()
    host = Host(world.home, Settings())
    host.parts.registry.install("test", lambda door: door.add_service("late", Latecomer()))
    with lock.occupy(world.home, 1):
        await host.run(lambda: host.leave(farewell))
    assert reached == [None]
