"""Windows come and go, and the host keeps the work."""

import asyncio
import gc
import threading

import anyio
import pytest

from kernel_ext.host import tenancy
from kernel_ext.host.app import Host
from kernel_ext.host.outbox import Outbox
from kernel_ext.link import launch
from kernel_ext.link import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.testing import Say, call, run_python
from kernel_ext.values.cards import Answer
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result
from tests.support.kernels import PATIENCE, until
from tests.support.windows import Wire, identity

QUESTION = call("ask_user", question="Which year?")


def test_the_welcome_names_the_conversation_and_carries_its_open_cards(world, model):
    model.add(QUESTION)
    world.window().ask()
    card = world.card()
    welcome = world.window().welcome
    assert (welcome.conversation, welcome.persistent, welcome.cards) == ("analysis", True, (card,))
    assert world.window("other.ipynb").welcome.cards == ()


def test_a_protocol_that_cannot_be_served_is_told_what_to_do(world):
    window = world.window()
    with Wire(world) as wire:
        assert "Upgrade kernel-ext" in wire.greet(protocol=0, release="0.0.1").message
    assert window.request(p.Describe()).name == "analysis"


def test_a_turn_runs_to_its_end_with_nobody_attached(world, model):
    gate = threading.Event()
    model.add(Say("One, two, three.", gate=gate, gate_at=4))
    first = world.window()
    work = first.ask()
    until(lambda: model.requests)
    first.cut()
    gate.set()
    assert until(lambda: world.request(p.Read(work)).ending).status == "completed"
    assert (world.window().ended(work).text, len(model.requests)) == ("One, two, three.", 1)


def test_a_window_that_returns_before_its_old_link_is_missed_shares_the_conversation(world, model):
    gate = threading.Event()
    model.add(Say(calls=[QUESTION], gate=gate), "Thanks.")
    old = world.window()
    work = old.ask()
    new = world.window()
    old.cut()
    gate.set()
    [card] = until(lambda: new.cards)
    new.request(p.Respond(card.id, Answer("answer", "2009")))
    assert new.ended(work).text == "Thanks."
    assert [summary.name for summary in new.request(p.ListSessions())] == ["analysis"]


def test_a_card_raised_with_nobody_there_comes_once_and_takes_a_form(world, model):
    gate = threading.Event()
    model.add(Say(calls=[QUESTION], gate=gate), "Thanks.")
    first = world.window()
    work = first.ask()
    first.cut()
    gate.set()
    card = world.card()
    window = world.window()
    window.request(p.Follow(work))
    window.request(p.Respond(card.id, Answer("answer", arguments={"year": 2009})))
    window.ended(work)
    assert window.cards == [card]
    assert model.requests[-1].results == ['{"year":2009}']


def test_an_open_card_is_not_handed_out_again_with_the_next_one(world, model):
    model.add(QUESTION, QUESTION)
    window = world.window()
    window.ask()
    first = world.card()
    window.delegate()
    until(lambda: len({card.id for card in window.cards}) == 2)
    assert window.cards.count(first) == 1


def test_the_first_answer_counts_and_the_card_is_never_handed_out_again(world, model):
    model.add(QUESTION, Say("Thanks.", gate=threading.Event()))
    one, two = world.window(), world.window()
    one.ask()
    card = world.card()
    one.request(p.Respond(card.id, Answer("answer", "first")))
    with pytest.raises(AgentError, match="already answered"):
        two.request(p.Respond(card.id, Answer("answer", "second")))
    until(lambda: len(model.requests) == 2)
    assert model.requests[-1].results == ["first"]
    assert p.CardsChanged(closed=(card.id,)) in two.news
    assert world.window().cards == []
    world.kill_host()
    assert world.window().cards == []


def test_a_running_task_and_an_open_question_survive_the_same_cut(world, model):
    gate = threading.Event()

    def respond(seen):
        if seen.prompt == "Work.":
            return Say("Worked.", gate=gate)
        return f"So {seen.results[0]}." if seen.results else QUESTION

    model.add(respond)
    first = world.window()
    run, turn = first.delegate(), first.ask()
    until(lambda: len(model.requests) == 2 and first.cards)
    first.cut()
    gate.set()
    window = world.window()
    assert window.ended(run).state == "completed"
    assert window.request(p.Read(turn)).state == "waiting"
    window.request(p.Respond(window.cards[0].id, Answer("answer", "2009")))
    assert window.ended(turn).text == "So 2009."


def test_one_claim_is_granted_and_only_its_holder_may_ask_again(world, model):
    model.add(run_python("x = 1"), "Done.")
    window = world.window()
    work = window.ask()
    card = world.card()
    assert not window.request(p.Claim(work, card.call, "mine"))
    window.request(p.Respond(card.id, Answer("allow")))
    until(lambda: window.request(p.Claim(work, card.call, "mine")))
    world.kill_host()
    window = world.window()
    window.request(p.Follow(work))
    assert not window.request(p.Claim(work, card.call, "another"))
    assert window.request(p.Claim(work, card.call, "mine"))
    for text in ("first", "second"):
        window.request(p.HandIn(work, Result(text, call=card.call)))
    assert not window.request(p.Claim(work, card.call, "mine"))
    assert window.ended(work).steps[0].result.text == "first"


def test_a_request_that_is_repeated_over_a_new_link_begins_nothing_new(world, model):
    model.add("Once.")
    window = world.window()
    asked = p.Ask("Go.", p.Origin(window.identity.process, ticket="the same"))
    work = window.ended(window.request(asked).work)
    assert world.window().request(asked).work == work.id
    assert len(model.requests) == 1


def test_closing_stops_the_work_once_and_keeps_the_journal(world, model):
    model.add(lambda seen: Say("Half of it", gate=threading.Event(), gate_at=4))
    window = world.window()
    run, turn = window.delegate(), window.ask()
    until(lambda: len(model.requests) == 2 and window.request(p.Read(turn)).draft.text)
    assert window.request(p.Close()).name == "analysis"
    assert window.request(p.Close()).name != "analysis"
    until(lambda: not world.host().children(), "the child's kernel was left")
    assert world.home.log.read_text().count("Retired conversation 1\n") == 1
    world.kill_host()
    endings = [event for event in world.events() if event["type"] == "Ended"]
    assert [ending["status"] for ending in endings] == ["cancelled"] * 3
    window = world.window()
    assert (window.ended(turn).text, window.ended(run).state) == ("Half", "cancelled")


def test_a_window_that_does_not_read_is_cut_and_holds_up_nobody(world, model):
    gate, answer = threading.Event(), "penguin " * 250_000
    world.configure(Host={"backlog_bytes": 300_000})
    model.add(Say(answer, chunk=20_000, delay=0.001, gate=gate))
    asker = world.window()
    work = asker.ask()
    asker.cut()
    with Wire(world) as slow:
        slow.greet(identity(world))
        slow.send(p.Follow(work))
        assert isinstance(slow.receive(), p.Snapshot)
        gate.set()
        assert until(lambda: world.request(p.Read(work)).ending).status == "completed"
        received = "".join(getattr(frame, "text", "") for frame in iter(slow.receive, None))
    assert len(received) < len(answer)
    assert world.window().ended(work).text == answer


@pytest.mark.anyio
async def test_a_thousand_attaches_and_cuts_leave_nothing_behind(world):
    def come_and_go():
        for _ in range(1000):
            with Wire(world) as wire:
                assert wire.greet(identity(world)).conversation == "analysis"

    world.home.create()
    host, ready = Host(world.home, Settings()), anyio.Event()
    with tenancy.occupy(world.home, 1):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.run, ready.set)
            await ready.wait()
            before = asyncio.all_tasks()
            await anyio.to_thread.run_sync(come_and_go)
            while host.server.windows:
                await anyio.sleep(0.01)
            await anyio.wait_all_tasks_blocked()
            [conversation] = host.parts.conversations.live.values()
            gc.collect()
            outboxes = [each for each in gc.get_objects() if type(each) is Outbox]
            left = set(conversation.windows), outboxes, asyncio.all_tasks() - before
            host.leave(None)
    assert left == (set(), [], set())


@pytest.mark.anyio
@pytest.mark.parametrize("farewell", [None, p.Leaving()])
async def test_a_host_that_has_decided_to_leave_welcomes_nobody(world, farewell):
    """A window that is turned away starts the next host. One that is welcomed would be cut."""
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
    with tenancy.occupy(world.home, 1):
        await host.run(lambda: host.leave(farewell))
    assert reached == [None]
