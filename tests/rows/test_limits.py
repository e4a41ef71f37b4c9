"""Rate limits, dead providers, budgets, and the card before a large map."""

import heapq
import json
import threading
import time

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Listener
from kernel_ext.rows import preview
from kernel_ext.rows.asker import Bill
from kernel_ext.rows.pace import Pace
from kernel_ext.rows.question import Question
from kernel_ext.rows.store import Settled
from kernel_ext.settings.providers import Providers
from kernel_ext.testing import Fail, Say
from kernel_ext.values.cards import Answer
from kernel_ext.values.environment import Process
from kernel_ext.values.events import Origin, Started
from kernel_ext.values.messages import Attempt, Usage
from kernel_ext.values.rows import Item, Verdict
from tests.support.kernels import until
from tests.support.rows import QUOTA, asked, item_of, shouts, words

LIMITED = json.dumps({"error": {"type": "rate_limit_error", "message": "Slow down."}})


def ask(rows, more=""):
    return f"got = kernel_ext.ask_many('Shout.', [f'w{{n}}' for n in range({rows})]{more})"


def simulate(admits, seconds=120, latency=0.2):
    """Give the answers a second that `Pace` gets from a server, on a clock of our own."""
    now, answers, flying = 0.0, 0, []  # each with its end, its start and any wait that it asks for
    pace = Pace(64, False, Providers(), lambda: now)
    while now < seconds:
        while len(flying) < pace.limit and not pace.pause:
            wait = admits(now, sum(not refused for _, _, refused in flying))
            heapq.heappush(flying, (now + (0.01 if wait else latency), now, wait))
        if not flying or 0 < pace.pause < flying[0][0] - now:
            now += pace.pause + 1e-9
            continue
        now, sent_at, wait = heapq.heappop(flying)
        if wait:
            pace.refused(Fault("rate_limit", "", retry_after=wait), sent_at, len(flying))
        else:
            pace.answered()
            answers += 1
    return answers / now


@pytest.mark.parametrize("places", [1, 3, 8, 40, 100])
def test_the_pace_nears_a_limit_on_requests_at_a_time(places):
    best = min(places, 64) / 0.2
    assert simulate(lambda now, busy: 1 if busy >= places else 0) > 0.8 * best


@pytest.mark.parametrize(("quota", "window"), [(5, 1), (50, 1), (200, 1), (600, 60)])
def test_the_pace_nears_a_limit_on_requests_in_a_window(quota, window):
    used = {}

    def admits(now, busy):
        used[now // window] = used.get(now // window, 0) + 1
        return window - now % window if used[now // window] > quota else 0

    assert simulate(admits, seconds=120 * window) > 0.8 * quota / window


def test_a_server_that_takes_few_at_a_time_fails_no_row(kernel, model):
    places = threading.Semaphore(3)

    def respond(seen):
        if not places.acquire(blocking=False):
            return Fail(429, LIMITED, {"retry-after-ms": "20"})
        time.sleep(0.02)
        places.release()
        return shouts(seen)

    model.add(respond)
    kernel.run(ask(150, ", parallel=32"))
    assert kernel.value("got.value") == [word.upper() for word in words(150)]
    assert 150 < len(model.requests) < 250


def test_nothing_is_sent_before_retry_after_and_the_view_says_so(kernel, model):
    times = []

    def respond(seen):
        times.append(time.monotonic())
        return Fail(429, LIMITED, {"retry-after": "1"}) if len(times) == 3 else shouts(seen)

    model.add(respond)
    run = kernel.start(ask(6, ", parallel=1"))
    kernel.sees("scripted is at its limit")
    assert run.wait().status == "ok"
    assert times[3] - times[2] >= 1


@pytest.mark.parametrize(
    ("fault", "kind", "most"),
    [
        (Fail(401), "auth", 20),
        (QUOTA, "quota", 20),
        (Fail(429, LIMITED, {"retry-after": "3600"}), "rate_limit", 20),
        (Fail(429, LIMITED), "rate_limit", 60),
        (Fail(500), "server", 60),
        (Say("Half", stop="length"), "length", 120),
    ],
)
def test_a_provider_that_gives_nothing_is_not_sent_every_row(kernel, model, fault, kind, most):
    model.add(lambda seen: fault)
    kernel.run(ask(200, ", check=False"))
    assert kernel.value("got.status, got.error.kind") == ("failed", kind)
    assert len(model.requests) <= most


def test_slow_answers_from_before_a_spent_quota_do_not_keep_the_map_going(kernel, model):
    refused = threading.Event()

    def respond(seen):
        if len(model.requests) >= 16:
            refused.set()
        return Say("ok", gate=refused, chunk=1, delay=0.05) if item_of(seen) in words(8) else QUOTA

    model.add(respond)
    run = kernel.run(ask(200, ", parallel=16, check=False"))
    assert kernel.value("got.error.kind, got.value.count('ok')") == ("quota", 8)
    assert len(model.requests) <= 16 + 4
    assert (run.text.count("No credit"), "`" in run.text) == (2, False)


def test_a_few_forbidden_rows_side_by_side_do_not_stop_it(kernel, model):
    model.add(lambda seen: Fail(403) if item_of(seen) in words(3) else shouts(seen))
    kernel.run(ask(40, ", parallel=4, check=False"))
    assert kernel.value("got.value.count(None)") == 3


def test_a_fallback_takes_over_and_the_output_says_who_answered(world, kernel, model):
    other = world.provider(shouts)
    model.add(lambda seen: shouts(seen) if int(item_of(seen)[1:]) < 10 else QUOTA)
    kernel.run(f"%provider add other --base-url {other.url} --model m\n%provider fallback other")
    run = kernel.run(ask(100, ", parallel=1"))
    assert (
        kernel.value("[row.answered_by for row in got.rows]") == ["scripted"] * 10 + ["other"] * 90
    )
    assert "Answered: 90 by other:m, 10 by scripted:scripted-model." in run.text
    assert run.text.count("other:m answered, because") == 1
    assert len(model.requests) == 11


def test_a_budget_is_not_overrun_by_the_requests_in_flight(kernel, model):
    model.add(shouts)
    kernel.run("%config Agent.token_budget = 300")
    assert "Stopped at the budget, after 300 tokens" in kernel.fail(ask(100, ", parallel=64")).error
    assert len(model.requests) == 20


def test_an_outside_agent_is_refused(kernel):
    kernel.run("%provider add mine --command no-such-agent")
    assert "need a plain model" in kernel.fail(ask(1, ", provider='mine'")).error


def test_a_large_map_shows_its_first_answers_and_an_estimate(world, kernel, model):
    model.add(lambda seen: Say(shouts(seen), usage=(1000, 100)))
    priced = {"base_url": model.url, "model": "gpt-4o", "price_as": "openai"}
    world.configure(Providers={"definitions": {"scripted": priced}})
    run = kernel.start(ask(300))
    card = world.card()
    assert card.title == "Ask about 295 more items?"
    assert "w0\n  → W0\nw1\n  → W1" in card.detail
    assert "295 requests, about 330,000 tokens\nCost: about $1.00\nTime: about" in card.detail
    world.kill_host()
    assert world.card().id == card.id
    assert sorted(asked(model)) == words(5)
    kernel.click("Allow")
    assert run.wait().status == "ok"
    assert kernel.value("round(got.usage.cost, 2), got.tool_calls") == (1.05, [])
    kernel.run(ask(310))  # ten more need no card
    assert len(model.requests) == 310


def test_a_slow_start_is_not_in_the_estimate_of_time():
    question = Question(Started(1, "map", "Shout.", Origin(Process(1, 0))))
    tried = [(Settled(Item("w", [row]), Verdict(row, "W")), Bill(Listener())) for row in range(5)]
    for (_, bill), seconds in zip(tried, [30, 1, 2, 2, 3], strict=True):
        bill.attempted(Attempt("p", "m", seconds, Usage(10, 1)))
    assert "Time: about 20 s at 64" in preview.describe(question, tried, preview.Left(640, 640), 64)


def test_a_denied_map_keeps_its_first_answers(world, kernel, model):
    model.add(shouts)
    run = kernel.start(ask(300))
    world.request(p.Respond(world.card().id, Answer("deny", text="Too dear.")))
    assert "the rest was denied. Too dear.\n5 of 300 rows answered." in run.wait().error
    assert len(model.requests) == 5


def test_no_card_after_always_in_allow_mode_or_in_a_batch_run(world, kernel, model):
    world.configure(Rows={"preview_above": 10})
    model.add(shouts)
    run = kernel.start(ask(20))
    kernel.click("Always allow")
    run.wait()
    kernel.run(ask(40))
    kernel.run(f"%consent revoke\n%consent mode allow\n{ask(60)}")
    world.kernel(None, batch=True).run(ask(80))
    until(lambda: len(model.requests) == 80)
    assert sum(event["type"] == "Raised" for event in world.events()) == 1
