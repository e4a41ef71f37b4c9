"""The watchdog's policy, on a clock that the test moves."""

import pytest

from kernel_ext.agent.tools import builtin, files
from kernel_ext.delegation.tool import Delegate
from kernel_ext.delegation.watchdog import (
    ChildCounts,
    ChildStatus,
    ChildWatch,
    DelegationWatch,
    Stopwatch,
)
from kernel_ext.settings import Settings
from kernel_ext.values.environment import UserTool

SETTLED, LIVE, QUEUED = (
    ChildCounts(ended=2),
    ChildCounts(ended=1, live=1),
    ChildCounts(unstarted=2, queued=True),
)
CHECK = Settings().watchdog.check_seconds
A_DAY = int(86400 / CHECK)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def show(self, watch, *sightings):
        """Check once for each sighting, and give the verdicts by the second that they fell in."""
        verdicts = {}
        for seen in sightings:
            self.now += CHECK
            if verdict := watch.check(seen):
                verdicts[self.now] = verdict
        return verdicts


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def delegation(clock):
    return DelegationWatch(Settings().watchdog, Stopwatch(clock, CHECK))


@pytest.fixture
def child(clock):
    return ChildWatch(Settings(), 600, Stopwatch(clock, CHECK))


def first(verdicts):
    return next(((at, failure.kind) for at, failure in verdicts.items()), None)


def test_each_tool_has_its_class_whatever_an_outside_tool_is_named():
    impostor = builtin.FromKernel(UserTool(Delegate.spec))
    tools = {
        "delegation": [Delegate],
        "quick": [builtin.Inspect, files.ReadFile, files.WriteFile, files.EditFile],
        "person": [builtin.AskUser],
        "long": [builtin.RunPython, impostor],
    }
    assert all(tool.nature == nature for nature in tools for tool in tools[nature])
    assert Settings().watchdog.quick_seconds == 25


def test_a_lost_result_is_released_and_then_retried_once_within_15_seconds(clock, delegation):
    assert clock.show(delegation, *[SETTLED] * 100) == {6: "release", 12: "retry"}


def test_a_live_child_resets_the_streak(clock, delegation):
    assert clock.show(delegation, *[SETTLED, LIVE] * 50) == {}


@pytest.mark.parametrize("brood", [LIVE, QUEUED, ChildCounts(ended=3, queued=True)])
def test_a_slow_or_queued_delegation_is_left_alone(clock, delegation, brood):
    assert clock.show(delegation, *[brood] * A_DAY) == {}


@pytest.mark.parametrize("brood", [ChildCounts(), ChildCounts(unstarted=1)])
def test_one_that_bears_no_child_is_recovered_after_a_longer_wait(clock, delegation, brood):
    assert clock.show(delegation, *[brood] * 11) == {30: "release"}


def test_time_in_the_queue_is_not_time_without_a_child(clock, delegation):
    assert clock.show(delegation, *([ChildCounts(unstarted=1)] * 9 + [QUEUED]) * 5) == {}


def test_past_the_cap_it_gives_up_once(clock):
    limits = Settings().watchdog
    watch = DelegationWatch(limits, Stopwatch(clock, CHECK), limits.max_recoveries)
    assert clock.show(watch, *[SETTLED] * 100) == {6: "give_up"}


@pytest.mark.parametrize(
    ("seen", "verdict"),
    [
        (ChildStatus("person"), None),
        (ChildStatus("queue"), None),
        (ChildStatus("kernel"), (600, "timeout")),
        (ChildStatus("tool"), (600, "timeout")),
        (ChildStatus("model"), (300, "stalled")),
        (ChildStatus("kernel", pulse="silent"), (300, "stalled")),
        (ChildStatus("person", pulse="dead"), (3, "kernel_died")),
    ],
)
def test_what_a_child_waits_for_decides_what_ends_it(clock, child, seen, verdict):
    assert first(clock.show(child, *[seen] * A_DAY)) == verdict


def test_a_model_that_streams_is_not_stalled(clock, child):
    streaming = [ChildStatus("model", tokens // 50) for tokens in range(300)]
    assert first(clock.show(child, *streaming)) == (600, "timeout")


def test_a_night_asleep_counts_against_no_limit(clock, child, delegation):
    clock.now += 8 * 3600
    assert clock.show(child, ChildStatus("model")) == {}
    assert clock.show(delegation, ChildCounts(unstarted=1)) == {}
