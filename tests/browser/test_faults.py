"""Reloads, closed tabs, outages and restarts at random moments of Run All.

`--faults 100 --timeout 0 -s` is the long form, whose figures are in docs/survival.md.
"""

import random
import re
import time
from collections import Counter

import pytest

from kernel_ext.testing import Say, call
from tests.support.kernels import until
from tests.support.relay import Relay

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("delivery"), pytest.mark.timeout(600)]

QUESTIONS = 3
LOAD = "%load_ext kernel_ext\n%consent mode allow"


def question_in(message):
    """The question that a message ends in. Others are results, or tell of a restart."""
    found = re.search(r"q\d+-\d$", message["content"] or "") if message["role"] == "user" else None
    return found and found[0]


def respond(seen):
    question = next(filter(None, map(question_in, reversed(seen.messages))))
    if question.endswith("1") and question_in(seen.messages[-1]):
        return Say("Let me see. " * 10, [call("run_python", code="6 * 7")], delay=0.05)
    return Say(f"{'Well. ' * 40}Answer to {question}.", delay=0.05)


class Round:
    """One notebook, from Run All until its file holds every answer."""

    def __init__(self, page, relay, model, chance, number):
        self.page, self.relay, self.model, self.chance = page, relay, model, chance
        self.questions = [f"q{number}-{each}" for each in range(QUESTIONS)]
        self.faults = []
        cells = [
            source for q in self.questions for source in (f"%%agent\n{q}", f"print('after {q}')")
        ]
        page.fill(LOAD, *cells)
        page.save()
        page.run_all()
        page.wait_until(lambda: self.asked, self.describe)

    @property
    def asked(self):
        """How often the model got each question with no step done yet."""
        firsts = [question_in(seen.messages[-1]) for seen in self.model.requests]
        return Counter(question for question in firsts if question in self.questions)

    def pause(self):
        """Not a wait for anything: it only picks the moment."""
        self.page.tab.wait_for_timeout(self.chance.uniform(0, 2000))

    def reload(self):
        self.page.reload()

    def close(self):
        self.page.tab.goto("about:blank")
        self.pause()
        self.page.reload()

    def outage(self):
        self.relay.is_losing, before = True, len(self.relay.websockets)
        self.pause()
        self.relay.reset()
        self.page.wait_until(lambda: len(self.relay.websockets) > before, "it did not reconnect")
        self.page.wait_for_kernel()

    def restart(self):
        self.page.restart_kernel()
        # An outage while the kernel is starting can leave even plain Jupyter running no cell.
        self.page.wait_for_reply()

    def lacking(self):
        cells = self.page.server.read(self.page.name).cells
        wanted = [text for q in self.questions for text in (f"Answer to {q}.", f"after {q}")]
        return [
            index for index, text in enumerate(wanted, 1) if text not in str(cells[index].outputs)
        ]

    def finish(self):
        """A restart drops the queue, so the user runs what is left. No other fault needs a hand."""
        if "restart" in self.faults:
            self.page.run(0)
            for index in range(1, 2 * QUESTIONS + 1):
                self.run_if_lacking(index)
        self.page.wait_until(lambda: not self.lacking(), self.describe)
        assert self.asked == dict.fromkeys(self.questions, 1), self.faults

    def describe(self):
        shown = [str(cell.outputs)[-200:] for cell in self.page.cells()]
        return f"after {self.faults}, the file lacks {self.lacking()}, and the page has {shown}"

    def run_if_lacking(self, index):
        def holds():
            return any(
                mark in str(self.page.cells()[index].outputs) for mark in ("ticket", "after q")
            )

        if not holds():
            self.page.run(index)
            self.page.wait_until(holds, self.describe)
            if index % 2 == 0:
                self.page.save()  # no answer follows this cell, so saving it is the user's job


def test_the_saved_file_gets_every_answer_and_no_question_is_sent_twice(
    request, server, open_page, setup, model
):
    model.add(respond)
    chance, dealt, rounds = random.Random(request.config.option.seed), Counter(), 0
    faults = ["reload", "close", "outage", "restart"] * request.config.option.faults
    faults = chance.sample(faults[: request.config.option.faults], request.config.option.faults)
    began, open_at_fault = time.monotonic(), 0
    with Relay(server.port) as relay:
        page = open_page(server.write(setup), port=relay.port)
        page.run_all()
        until(lambda: page.cells()[0].execution_count)
        while faults:
            this = Round(page, relay, model, chance, rounds := rounds + 1)
            for _ in range(min(chance.randint(1, 2), len(faults))):
                this.pause()
                open_at_fault += bool(this.lacking())
                dealt[fault := faults.pop()] += 1
                this.faults.append(fault)
                getattr(this, fault)()
            this.finish()
    seconds = time.monotonic() - began
    print(f"\n{dict(dealt)}; {open_at_fault} with answers due; {rounds} rounds; {seconds:.0f} s")
