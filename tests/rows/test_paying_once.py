"""Which rows a later map asks about again, and what a map outlives."""

import threading

import psutil
import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Fail, Say
from tests.support.kernels import until
from tests.support.rows import QUOTA, Holding, asked, item_of, shouts, words

LOUD = [word.upper() for word in words(40)]
ASK = f"got = kernel_ext.ask_many('Shout.', {words(40)}, parallel=4)"


def answered(world, task=1):
    found = world.request(p.Read(task))
    return found.tally.answered if found and found.tally else 0


def hold_at_ten(world, start):
    world.model.add(holding := Holding(10))
    run = start()
    until(lambda: len(world.model.requests) == 14 and answered(world) == 10)
    return run, holding


def test_a_quota_error_keeps_the_rows_so_far_and_a_rerun_asks_for_the_rest(kernel, model):
    credit = iter(range(25))
    model.add(lambda seen: shouts(seen) if next(credit, None) is not None else QUOTA)
    run = kernel.fail(ASK)
    assert "No credit" in run.error
    assert "25 of 40 rows answered.\n`kernel_ext.outcome(1)` has every row" in run.error
    kernel.run("part = kernel_ext.outcome(1)")
    assert kernel.value("part.error.kind, sum(map(bool, part.value))") == ("quota", 25)
    assert "not started" in kernel.value("{row.status for row in part.rows}")
    lacking = kernel.value("[row.item for row in part.rows if not row.value]")
    model.requests.clear()
    credit = iter(range(99))
    assert "25 rows came from the journal" in kernel.run(ASK).text
    assert sorted(asked(model)) == sorted(lacking)
    assert kernel.value("got.value") == LOUD


@pytest.mark.parametrize(
    ("change", "again"),
    [
        ("'Echo.', ['2', '1']", []),
        ("'Echo.', ['1', '3']", ["3"]),
        ("'Echo!', ['1']", ["1"]),
        ("'Echo.', ['1'], returns=int", ["1"]),
        ("'Echo.', ['1'], provider='scripted:larger'", ["1"]),
        ("'Echo.', ['1'], fresh=True", ["1"]),
    ],
)
def test_only_what_has_changed_is_asked_again(kernel, model, change, again):
    model.add(item_of)
    kernel.run("kernel_ext.ask_many('Echo.', ['1', '2'])")
    model.requests.clear()
    kernel.run(f"kernel_ext.ask_many({change})")
    assert asked(model) == again


def test_a_fresh_answer_replaces_the_old_one_for_later_maps_only(kernel, model):
    model.add("old", "new")
    kernel.run("ask = lambda **more: kernel_ext.ask_many('Say.', ['a'], **more)")
    kernel.run("ask(); ask(fresh=True); ask()")
    assert kernel.value("[kernel_ext.outcome(id).value[0] for id in (1, 2, 3)]") == [
        "old",
        "new",
        "new",
    ]


def test_a_fallbacks_answer_counts_only_where_it_stood_in(world, kernel, model):
    other = world.provider(lambda seen: "other")
    model.add(lambda seen: Fail(401) if item_of(seen) == "c" and is_down else "own")
    is_down = True

    def ask(items, more=""):
        kernel.run(f"got = kernel_ext.ask_many('Who?', {items}{more})")
        return kernel.value("[(row.value, row.answered_by, row.cached) for row in got.rows]")

    kernel.run(f"%provider add other --base-url {other.url} --model m\n%provider fallback other")
    assert ask(["a"], ", provider='other'") == [("other", "other", False)]
    assert ask(["a"]) == [("own", "scripted", False)]
    assert ask(["a", "c"]) == [("own", "scripted", True), ("other", "other", False)]
    assert kernel.value("got.answered_by") == "other, scripted"
    assert ask(["c"]) == [("other", "other", True)]
    is_down = False
    kernel.run("%provider fallback none")
    assert ask(["c"]) == [("own", "scripted", False)]


def test_another_conversation_uses_the_answers_of_the_same_server_and_keeps_them(world, model):
    model.add(shouts)
    first, second, third = (world.kernel(f"{name}.ipynb") for name in ("one", "two", "three"))
    first.run(ASK)
    second.run(ASK)
    second.run("%session delete one")
    assert (len(model.requests), second.value("kernel_ext.outcome(2).value")) == (40, LOUD)
    elsewhere = world.provider(shouts)
    third.run(f"%provider add scripted --base-url {elsewhere.url}\n{ASK}")
    assert len(elsewhere.requests) == 40
    second.run("%session delete two\n%session delete three")
    world.stop_host()
    assert b"W39" not in world.home.journal.read_bytes()


def test_two_open_maps_ask_a_shared_item_once(world, kernel, model):
    _, holding = hold_at_ten(
        world, lambda: kernel.run(ASK.replace("parallel", "bg=True, parallel"))
    )
    run = kernel.start(ASK.replace("'w0', ", ""))
    until(lambda: len(world.request(p.ListTasks("analysis"))) == 2 and answered(world, 2) == 9)
    holding.release()
    assert run.wait().status == "ok"
    assert sorted(asked(model)) == sorted(words(40))


@pytest.mark.parametrize("cell", [ASK, "%%agent --map items --parallel 4 --var got\nShout."])
def test_it_goes_on_without_its_kernel_and_a_rerun_joins_it(world, kernel, model, cell):
    setup = f"%load_ext kernel_ext\nimport kernel_ext\nitems = {words(40)}"
    kernel.run(setup)
    _, holding = hold_at_ten(world, lambda: kernel.start(cell, "cell"))
    kernel.restart(kill=True)
    kernel.run(setup)
    run = kernel.start(cell, "cell")
    kernel.sees("10 of 40")
    holding.release()
    assert "still open" in run.wait().text
    assert kernel.value("got.id, got.value") == (1, LOUD)
    assert len(model.requests) == 40


def test_a_fresh_map_that_ended_unseen_is_collected_and_not_paid_again(world, kernel, model):
    fresh = ASK.replace("parallel", "fresh=True, parallel")
    _, holding = hold_at_ten(world, lambda: kernel.start(fresh))
    kernel.restart(kill=True)
    holding.release()
    until(lambda: world.request(p.Read(1)).ending)
    kernel.run(f"import kernel_ext\n{fresh}")
    assert (kernel.value("got.value"), len(model.requests)) == (LOUD, 40)
    kernel.run(fresh)
    assert len(model.requests) == 80


def test_a_killed_host_repeats_only_the_requests_in_flight(world, kernel, model):
    run, holding = hold_at_ten(world, lambda: kernel.start(ASK))
    world.kill_host()
    until(lambda: len(model.requests) == 18)
    holding.release()
    assert run.wait().status == "ok"
    assert kernel.value("got.value, got.usage.tokens") == (LOUD, 600)
    assert sorted(asked(model)) == sorted([*words(40), "w10", "w11", "w12", "w13"])


@pytest.mark.parametrize("how", ["click", "interrupt", "while paused"])
def test_a_stop_leaves_the_finished_rows_at_hand(world, kernel, model, how):
    run, _ = hold_at_ten(world, lambda: kernel.start(ASK))
    kernel.sees("10 of 40")
    if how == "while paused":
        world.cli("stop")
        assert "paused" in run.wait().error
        kernel.settle()
        kernel.run("%session cancel")
    else:
        kernel.click("Stop") if how == "click" else kernel.interrupt()
        assert how != "click" or "outcome(1)` has every row" in run.wait().error
        assert "40 rows: 10 answered, 30 not started" in run.wait().text
        assert "14 requests" in run.wait().text
        assert kernel.value("kernel_ext.outcome().usage.estimated")
        kernel.settle()
    kernel.run("got = kernel_ext.outcome()")
    assert kernel.value("got.status, got.value") == ("cancelled", LOUD[:10] + [None] * 30)
    assert "10 answered" in kernel.value("repr(got)")


def test_the_counts_of_a_map_that_ends_are_exact(world, kernel, model):
    gate = threading.Event()
    model.add(lambda seen: Say(shouts(seen), usage=(60, 3), gate=gate))
    run = kernel.start("got = kernel_ext.ask_many('Shout.', ['a', 'b', 'c'])")
    until(lambda: len(model.requests) == 3 == world.request(p.Read(1)).pulse.in_flight)
    gate.set()
    assert "3 requests" in run.wait().text
    assert kernel.value("got.usage.tokens, got.usage.estimated") == (189, False)


def test_the_rows_that_are_missing_do_not_look_unanswered(kernel, model):
    model.add(lambda seen: "A" if item_of(seen) == "a" else QUOTA)
    run = kernel.fail("kernel_ext.ask_many('Shout.', ['a', None, 'b'], parallel=1)")
    assert "1 of 3 rows answered, and 1 missing." in run.error


def test_an_open_map_gives_the_rows_so_far_each_time(world, kernel):
    _, holding = hold_at_ten(
        world, lambda: kernel.run(ASK.replace("parallel", "bg=True, parallel"))
    )
    assert kernel.value("got.value") == LOUD[:10] + [None] * 30
    holding.release()
    until(lambda: kernel.value("got.status") == "completed")
    assert kernel.value("got.value, got.usage.tokens") == (LOUD, 600)


def test_answers_that_no_kernel_checked_are_not_passed_off_as_good(world, kernel, model):
    gate = threading.Event()
    model.add(Say('"2020-13-45"', gate=gate), '"2020-01-02"')
    ask = "import datetime, kernel_ext\n"
    ask += "got = kernel_ext.ask_many('When?', ['a'], returns=datetime.date)"
    kernel.start(ask)
    until(lambda: model.requests)
    kernel.restart(kill=True)
    gate.set()
    until(lambda: world.request(p.Read(1)).ending)
    read = kernel.run("import kernel_ext\nkernel_ext.outcome(1).value")
    assert "1 more row of outcome 1 failed the checks of the type" in read.text
    kernel.run(ask)
    assert kernel.value("str(got.value[0])") == "2020-01-02"


def test_a_fresh_map_that_stopped_early_goes_on_from_there(kernel, model):
    model.add(*["old"] * 6, "new", "new", QUOTA, QUOTA, QUOTA, lambda seen: "new")
    kernel.run(f"ask = lambda **more: kernel_ext.ask_many('Say.', {words(6)}, parallel=1, **more)")
    kernel.fail("ask(); ask(fresh=True)")
    kernel.run("got = ask(fresh=True)")
    assert kernel.value("got.value, [row.cached for row in got.rows].count(True)") == (
        ["new"] * 6,
        2,
    )
    kernel.run("ask(fresh=True)")
    assert len(model.requests) == 6 + 5 + 4 + 6


def test_answers_from_another_url_are_pointed_out(world, kernel, model):
    model.add(shouts)
    kernel.run(ASK)
    run = kernel.run(f"%provider add scripted --base-url {world.provider().url}\n{ASK}")
    assert "Some answers are from when `scripted` had another URL" in run.text


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits another process")
def test_a_full_disk_pauses_it_and_loses_no_answer(world, kernel, model):
    run, holding = hold_at_ten(world, lambda: kernel.start(ASK))
    world.host().rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
    holding.release()
    assert "cannot be written" in run.wait().error
    kernel.settle()
    assert len(model.requests) == 14
    world.host().rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    until(lambda: world.request(p.Read(1)).ending)
    assert kernel.value("kernel_ext.outcome(1).value") == LOUD
    assert (answered(world), len(model.requests)) == (40, 40)
