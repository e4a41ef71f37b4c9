import asyncio
import sys

import anyio
import pytest

from kernel_ext.host.plugins.registry import Registry
from kernel_ext.host.plugins.services import ServiceRunner

pytestmark = pytest.mark.anyio


class Rig:
    """A registry whose services and store write what happens to them into one log."""

    def __init__(self, home):
        self.log = []
        self.registry = Registry(home)
        self.runner = ServiceRunner(self.registry, 60)

    def open(self):
        self.log.append("open")

    def close(self):
        self.log.append("close")

    def add(self, name, start=None, stop=None):
        log = self.log

        class Service:
            async def start(self, tasks):
                log.append(f"start {name}")
                if start:
                    await start(tasks)

            async def stop(self):
                if stop:
                    await stop()
                await anyio.lowlevel.checkpoint()
                log.append(f"stop {name}")

        self.registry.install(f"{name}-owner", lambda door: door.add_service(name, Service()))

    async def run(self):
        async with self.runner.running(self):
            self.log.append("body")
        self.log.append("after")

    @property
    def said(self):
        return [(each.owner, each.message) for each in self.registry.diagnostics]

    @property
    def states(self):
        return [row.state for row in self.runner.report()]


class Gate:
    def __init__(self):
        self.reached, self.opened = anyio.Event(), anyio.Event()

    async def wait(self, *_):
        self.reached.set()
        await self.opened.wait()


async def explode(*_):
    raise OSError("no disk")


async def leave(*_):
    sys.exit(3)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture(params=["native", "scope"])
def cancellable(request, rig):
    """Runs the rig in a task, and gives that task and a way to cancel it."""

    def begin():
        if request.param == "native":
            task = asyncio.create_task(rig.run())
            return task, task.cancel
        scope = anyio.CancelScope()

        async def scoped():
            with scope:
                await rig.run()
            if scope.cancelled_caught:
                raise asyncio.CancelledError

        return asyncio.create_task(scoped()), scope.cancel

    return begin


async def test_services_start_in_order_and_stop_in_reverse_inside_the_store(rig):
    rig.add("a")
    rig.add("b")
    async with rig.runner.running(rig):
        assert rig.states == ["running", "running"]
    assert rig.log == ["open", "start a", "start b", "stop b", "stop a", "close"]
    assert rig.states == ["stopped", "stopped"]


async def test_a_store_that_fails_to_open_is_closed_and_its_error_propagates(rig):
    rig.add("a")
    rig.open = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        await rig.run()
    assert rig.log == ["close"]


async def test_a_service_registered_after_the_start_is_neither_started_nor_stopped(rig):
    async def add_another(_):
        rig.add("late")

    rig.add("a", start=add_another)
    await rig.run()
    assert rig.log == ["open", "start a", "body", "stop a", "close", "after"]


@pytest.mark.parametrize(
    ("fail", "cause"), [(explode, "OSError: no disk"), (leave, "SystemExit: 3")]
)
async def test_a_failing_start_or_stop_names_its_owner_and_the_others_go_on(rig, fail, cause):
    live = rig.registry.diagnostics
    rig.add("a")
    rig.add("b", start=fail)
    rig.add("c", stop=fail)
    await rig.run()
    assert rig.log[3:] == ["start c", "body", "stop b", "stop a", "close", "after"]
    assert rig.said == [
        ("b-owner", f"failed to start: {cause}"),
        ("c-owner", f"failed to stop: {cause}"),
    ]
    assert rig.states == ["stopped", "failed", "failed"]
    assert rig.registry.diagnostics is live


async def test_an_error_after_the_services_started_stops_them_and_propagates_bare(rig):
    rig.add("a")
    rig.add("b")
    with pytest.raises(OSError, match="no disk"):
        async with rig.runner.running(rig):
            await explode()
    assert rig.log[-3:] == ["stop b", "stop a", "close"]


async def test_cancelled_during_a_start_stops_only_what_had_begun(rig, cancellable):
    gate = Gate()

    async def blocked(_):
        try:
            await gate.wait()
        finally:
            await asyncio.sleep(0)
            rig.log.append("unwound b")

    rig.add("a")
    rig.add("b", start=blocked)
    rig.add("c")
    task, cancel = cancellable()
    await gate.reached.wait()
    cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert rig.log == ["open", "start a", "start b", "unwound b", "stop b", "stop a", "close"]
    assert rig.said == []


@pytest.mark.parametrize("times", [1, 5])
async def test_cancelled_during_a_stop_finishes_the_shutdown_first(rig, cancellable, times):
    gate = Gate()
    rig.add("a")
    rig.add("b", stop=gate.wait)
    rig.add("c")
    task, cancel = cancellable()
    await gate.reached.wait()
    for _ in range(times):
        cancel()
        await anyio.wait_all_tasks_blocked()
    assert not task.done()
    gate.opened.set()
    await asyncio.wait([task])
    assert task.cancelled()
    assert rig.log[4:] == ["body", "stop c", "stop b", "stop a", "close"]


@pytest.mark.parametrize("ticks", range(1, 24))
async def test_whatever_began_is_stopped_wherever_a_cancellation_lands(rig, cancellable, ticks):
    before = asyncio.all_tasks()
    rig.add("a")
    rig.add("b")
    task, cancel = cancellable()
    for _ in range(ticks):
        await asyncio.sleep(0)
    cancel()
    await asyncio.wait([task])
    started, stopped = ([s[-1] for s in rig.log if s.startswith(v)] for v in ("start", "stop"))
    assert stopped == started[::-1]
    assert rig.log[-1] == "close"
    assert rig.said == []
    assert task.cancelled()
    assert asyncio.all_tasks() == before


async def test_a_start_or_stop_that_hangs_is_left_behind(rig):
    async def hang(*_):
        with anyio.CancelScope(shield=True):
            await anyio.sleep_forever()

    rig.runner.seconds = 0.3
    rig.add("a")
    rig.add("b", start=hang)
    rig.add("c", stop=hang)
    await rig.run()
    assert rig.log[-4:] == ["stop b", "stop a", "close", "after"]
    assert rig.said == [
        ("b-owner", "did not start within 0.3 s"),
        ("c-owner", "did not stop within 0.3 s"),
    ]


async def test_a_task_that_ignores_cancellation_does_not_hold_the_shutdown(rig):
    gate = Gate()

    async def stubborn():
        with anyio.CancelScope(shield=True):
            await gate.wait()

    async def start(tasks):
        tasks.start_soon(stubborn)

    rig.runner.seconds = 0.3
    rig.add("a", start=start)
    await rig.run()
    gate.opened.set()
    assert rig.said == [("a-owner", "left a task that did not end within 0.3 s")]


@pytest.mark.parametrize("crash", [explode, leave])
async def test_a_crashed_task_spares_its_siblings_which_end_after_the_stop(rig, crash):
    async def sibling():
        try:
            await anyio.sleep_forever()
        finally:
            rig.log.append("sibling ended")

    async def start(tasks):
        tasks.start_soon(sibling)
        tasks.start_soon(crash)

    rig.add("a", start=start)
    async with rig.runner.running(rig):
        await anyio.wait_all_tasks_blocked()
        assert rig.states == ["failed"]
    assert rig.log == ["open", "start a", "stop a", "sibling ended", "close"]
    [(owner, message)] = rig.said
    assert owner == "a-owner"
    assert message.startswith("had a task that crashed")


async def test_a_task_that_crashes_after_reporting_its_start_is_a_diagnostic(rig):
    async def serve(task_status):
        task_status.started()
        await anyio.lowlevel.checkpoint()
        await explode()

    async def start(tasks):
        await tasks.start(serve)

    rig.add("a", start=start)
    await rig.run()
    assert rig.log[-3:] == ["stop a", "close", "after"]
    assert rig.said == [("a-owner", "had a task that crashed: OSError: no disk")]


async def test_a_failed_stop_is_reported_by_the_next_runner_alone(rig, tmp_path):
    rig.add("a", stop=explode)
    second, third = Rig(tmp_path), Rig(tmp_path)
    for each in (rig, second, third):
        await each.run()
    assert second.said == [("a-owner", "failed to stop: OSError: no disk (last host)")]
    assert third.said == []
