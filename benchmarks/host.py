"""The host: attaching to a long conversation, coming back from a kill, and many streams at once."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from benchmarks.bench import scratch_world
from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.journal import Journal
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, Seen
from kernel_ext.values import events as e
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.conversations import Binding
from kernel_ext.values.messages import Attempt, Call, Reply, Result
from kernel_ext.values.task import Delta
from tests.support.clients import Client, identity
from tests.support.kernels import until
from tests.support.world import World

_RUNS, _STREAMS, _WORDS = 5, 100, 200


def _turn(task: int, origin: e.Origin) -> list[e.AnyEvent]:
    """Ten events: a prompt, a call that was approved and ran, and an answer."""
    call = Call(f"call{task}", "run_python", {"code": "df.groupby('species').mass.mean()"})
    card = Card(str(task), "code", call.name, call.arguments or {}, work=task, call=call.id)
    return [
        e.Started(task, "turn", "Which species is the heaviest?", origin, after=task - 1 or None),
        e.Attempted(task, Attempt("bench", "m", 1.0)),
        e.Replied(task, Reply(calls=(call,))),
        e.Raised(task, card),
        e.Decided(task, call.id, Answer("allow"), "user"),
        e.Claimed(task, call.id, origin.kernel),
        e.Returned(task, Result("Adelie 3700.66\n" * 20, call=call.id)),
        e.Replied(task, Reply("Gentoo penguins are the heaviest. " * 15)),
        e.Ended(task, "completed"),
        e.Followed(task, origin.kernel, "page"),
    ]


def _fill(world: World, count: int) -> None:
    me = identity(world)
    events = (each for n in range(count // 10) for each in _turn(n + 1, e.Origin(me.process)))
    world.home.create()
    with closing(Database(world.home.journal)) as database:
        database.open()
        journal = Journal(database)
        conversation = journal.create("analysis", persistent=True).id
        journal.bind(Binding(me.key, me.path, me.cell, conversation))
        records = [e.Record(number, time.time(), each) for number, each in enumerate(events, 1)]
        journal.append(conversation, records, {})


def attach(count: int) -> float:
    """Seconds until a client has the last turn, from a host that must read the journal first."""
    times = []
    with scratch_world() as world:
        _fill(world, count)
        for _ in range(_RUNS):
            world.client("other.ipynb")
            began = time.perf_counter()
            assert world.client().request(p.Read()).id == count // 10
            times.append(time.perf_counter() - began)
            world.stop_host()
    return median(times)


def recover() -> float:
    """The longest time from SIGKILL until the model has the cut request again."""
    times = []
    with scratch_world() as world:
        world.configure(Host={"max_crashes": 2 * _RUNS})
        world.model.add(lambda seen: Say("Never.", gate=threading.Event()))
        world.kernel().start("%agent Go.")
        until(lambda: world.model.requests)
        for _ in range(_RUNS):
            world.model.requests.clear()
            began = time.perf_counter()
            world.kill_host()
            until(lambda: world.model.requests)
            times.append(time.perf_counter() - began)
    return max(times)


def stream(count: int) -> tuple[float, int]:
    """Seconds for so many conversations to stream at once, and how many arrived flawed."""

    def answer(name: str) -> str:
        return "".join(f"{name}:{word:04} " for word in range(_WORDS))

    def respond(seen: Seen) -> Say:
        together.wait()
        return Say(answer(seen.prompt), chunk=9, delay=0.02)

    def is_flawed(client: Client) -> bool:
        name = client.welcome.conversation
        task, news = client.ask(name), client.news
        while not (isinstance(news[-1], e.Record) and isinstance(news[-1].event, e.Ended)):
            time.sleep(0.05)
        streamed = "".join(each.text for each in news if isinstance(each, Delta))
        return not streamed == client.ended(task).text == answer(name)

    together = threading.Barrier(count)
    with scratch_world() as world, ThreadPoolExecutor(count) as pool:
        world.model.add(respond)
        clients = [world.client(f"{number:03}.ipynb") for number in range(count)]
        began = time.perf_counter()
        flawed = sum(pool.map(is_flawed, clients))
        return time.perf_counter() - began, flawed


def measure() -> dict[str, float]:
    small, medium, large = map(attach, (1_000, 10_000, 100_000))
    (alone, _), (crowded, flawed) = stream(1), stream(_STREAMS)
    return {
        "attach to 10,000 events, s": medium,
        "attach, 10,000 events / 1,000": medium / small,
        "attach, 100,000 events / 10,000": large / medium,
        "carrying on after SIGKILL, s": recover(),
        f"{_STREAMS} streams at once / one": crowded / alone,
        "streams with text lost or out of order": flawed,
    }
