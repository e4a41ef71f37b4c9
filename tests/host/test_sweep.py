"""What the host lets go of when idle, and what it keeps."""

import threading
import time

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.testing import Say, call, run_python
from tests.support.clients import Client
from tests.support.kernels import until
from tests.support.world import is_gone

IDLE = 0.4


@pytest.fixture
def subject(world):
    """A client on conversation 1. Another conversation stays attached, so the host stays too."""
    world.configure(Host={"idle_seconds": IDLE, "sweep_seconds": 0.02})
    client = world.client()
    world.client("anchor.ipynb")
    return client


def is_retired(world, number=1):
    return world.home.log.exists() and f"conversation {number}\n" in world.home.log.read_text()


def outlasts_an_idle_one(world):
    world.client("idle.ipynb").cut()
    until(lambda: is_retired(world, 3), "the idle conversation was kept")
    return not is_retired(world)


def test_the_idle_span_is_half_an_hour():
    assert Settings().host.idle_seconds == 30 * 60


def test_an_attached_client_keeps_its_conversation(world, subject):
    assert outlasts_an_idle_one(world)


def test_the_idle_clock_starts_only_when_the_turn_has_ended(world, subject, model):
    gate = threading.Event()
    model.add(Say("Done.", gate=gate))
    task = subject.ask()
    subject.cut()
    assert outlasts_an_idle_one(world)
    released = time.monotonic()
    gate.set()
    until(lambda: is_retired(world))
    assert time.monotonic() - released >= IDLE
    summary = world.request(p.ListConversations())[0]
    assert (summary.name, summary.unfollowed) == ("analysis", (task,))


def test_a_background_run_keeps_its_conversation_until_it_has_ended(world, subject, model):
    gate = threading.Event()
    model.add(lambda seen: Say("Done.", gate=gate if seen.prompt == "Work." else None))
    run = subject.delegate()
    subject.ended(subject.ask())
    subject.cut()
    assert outlasts_an_idle_one(world)
    gate.set()
    until(lambda: is_retired(world))
    assert world.host().children() == []
    assert world.client().ended(run).state == "completed"


def test_an_open_card_keeps_a_conversation_in_which_nothing_runs(world, model):
    model.add(call("ask_user", question="Which year?"))
    world.configure(Host={"idle_seconds": IDLE, "sweep_seconds": 0.02})
    world.client().ask()
    card = world.card()
    world.kill_host()
    world.client("anchor.ipynb")
    assert outlasts_an_idle_one(world)
    assert world.cards() == [card]


@pytest.mark.parametrize("begin", [Client.ask, Client.delegate])
def test_a_task_that_is_cancelled_at_its_card_holds_nothing(world, subject, model, begin):
    model.add(run_python("1"))
    begin(subject)
    subject.request(p.Cancel(world.card().work))
    subject.cut()
    until(lambda: is_retired(world))
    assert world.host().children() == []


def test_a_host_that_holds_nothing_leaves_and_takes_its_socket(world, model, tmp_path):
    world.configure(Host={"idle_seconds": 0, "sweep_seconds": 0.5})
    model.add("Kept.")
    client = world.client()
    task, host, address = client.ended(client.ask()), world.host(), world.home.address()
    client.cut()
    until(lambda: is_gone(host))
    assert world.home.address() is None
    assert not (tmp_path / address.endpoint).parent.exists()
    assert world.client().ended(task.id).text == "Kept."


def test_a_batch_runs_task_ends_with_its_kernel_and_its_conversation_expires(world, model):
    world.client("anchor.ipynb")
    model.add(Say("Never.", gate=threading.Event()))
    kernel = world.kernel(batch=True)
    kernel.start("%agent Go.")
    until(lambda: model.requests)
    kernel.close()
    assert until(lambda: world.request(p.Read(1)).ending).status == "cancelled"
    world.configure(Host={"idle_seconds": 0, "sweep_seconds": 0.02, "expire_seconds": 0})
    world.client("anchor.ipynb")
    until(lambda: [each.name for each in world.request(p.ListConversations())] == ["anchor"])
    assert world.events() == []
