"""Any order of prompts, answers, claims, endings, acks and restarts, against a plain account."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from kernel_ext.agent.consent import new_card_id
from kernel_ext.host.conversations.index import Conversations
from kernel_ext.host.rpc.handlers import serve
from kernel_ext.host.rpc.peer import HostParts, Outbox, Peer
from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.journal import Journal
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.home import Home
from kernel_ext.values import events as e
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Call, Reply, Result, new_call_id

KERNELS = st.sampled_from([Process(1, 0), Process(2, 0)])
has_task = precondition(lambda self: self.executing)
has_cards = precondition(lambda self: self.raised)


class Conversation(RuleBasedStateMachine):
    """It plays the turn loop by hand. The journal, the fold and the handlers are the real ones."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.home = Home(Path(self.folder.name))
        self.home.create()
        self.database = Database(self.home.journal)
        self.restart()
        self.executing = {}  # open task -> its kernel
        self.ended = {}
        self.raised = []
        self.stage = {}  # card -> "open", "allowed", "claimed" or "closed"
        self.last_prompt = self.slot = None

    def teardown(self):
        self.database.close()
        self.folder.cleanup()

    def request(self, request, kernel=None):
        identity = kernel and Identity(kernel, "key")
        return serve(request, Peer(self.parts, identity, Outbox(2**20, None)))

    def cards(self, stage, task=None):
        return [c for c in self.raised if self.stage[c.id] == stage and task in (None, c.work)]

    @rule()
    def restart(self):
        self.database.close()
        self.database.open()
        conversations = Conversations(Journal(self.database), self.home, lambda: None)
        self.parts = HostParts(conversations, *[None] * 6)
        self.conversation = conversations.adopt("analysis")

    @rule(kernel=KERNELS, kind=st.sampled_from(["turn", "run"]))
    def prompt(self, kernel, kind):
        task = self.conversation.journal.next_task()
        assert task > (self.last_prompt or 0)
        self.conversation.record(e.Started(task, kind, "Go.", e.Origin(kernel)))
        self.executing[task], self.last_prompt, self.slot = kernel, task, None

    @has_task
    @rule(data=st.data())
    def raise_card(self, data):
        task = data.draw(st.sampled_from(sorted(self.executing)))
        call = Call(new_call_id(), "run_python", {"code": "1"})
        card = Card(new_card_id(), "code", call.name, {}, work=task, call=call.id, root=task)
        self.conversation.record(e.Replied(task, Reply(calls=(call,))), e.Raised(task, card))
        self.raised.append(card)
        self.stage[card.id] = "open"

    @has_cards
    @rule(data=st.data(), decision=st.sampled_from(["allow", "always", "deny"]))
    def answer(self, data, decision):
        card = data.draw(st.sampled_from(self.raised))
        if self.stage[card.id] != "open":
            with pytest.raises(AgentError, match="not open"):
                self.request(p.Respond(card.id, Answer(decision)))
            return
        self.request(p.Respond(card.id, Answer(decision)))
        self.stage[card.id] = "closed" if decision == "deny" else "allowed"
        if decision != "deny":
            self.conversation.record(e.Offered(card.work, card.call))

    @has_cards
    @rule(data=st.data(), kernel=KERNELS, hands_in=st.booleans())
    def claim(self, data, kernel, hands_in):
        card = data.draw(st.sampled_from(self.cards("allowed") + self.raised))
        due = self.stage[card.id] == "allowed" and self.executing[card.work] == kernel
        assert self.request(p.Claim(card.work, card.call, new_call_id()), kernel) == due
        if due:
            self.stage[card.id] = "claimed"
        if due and hands_in:
            self.request(p.HandIn(card.work, Result("1", call=card.call)), kernel)

    @has_task
    @rule(data=st.data(), kernel=KERNELS)
    def move(self, data, kernel):
        task = data.draw(st.sampled_from(sorted(self.executing)))
        self.conversation.record(e.Moved(task, kernel))
        self.executing[task] = kernel
        self.stage |= {card.id: "closed" for card in self.cards("allowed", task)}

    @precondition(lambda self: self.last_prompt)
    @rule(data=st.data(), status=st.sampled_from(["completed", "failed", "cancelled"]))
    def end(self, data, status):
        task = data.draw(st.integers(1, self.last_prompt))
        self.conversation.end(self.conversation.task(task), status)
        if self.executing.pop(task, None):
            self.ended[task] = status
            self.slot = task if task == self.last_prompt else self.slot
            self.stage |= {card.id: "closed" for card in self.raised if card.work == task}

    @rule(back=st.integers(-1, 2))
    def ack(self, back):
        task = (self.last_prompt or 0) - back
        assert self.request(p.Ack(task, "analysis")) == (task == self.slot)
        self.slot = None if task == self.slot else self.slot

    @invariant()
    def the_host_agrees_with_the_account(self):
        entries = self.request(p.ListTasks("analysis"))
        assert {entry.id: entry.status for entry in entries if entry.status} == self.ended
        assert self.request(p.ListCards()) == self.cards("open")
        assert self.request(p.Peek("analysis")) == self.slot

    @invariant()
    def memory_holds_nothing_that_the_journal_lacks(self):
        for task in self.executing:
            assert self.conversation.task(task) == self.conversation.journal.task(task)


TestConversation = Conversation.TestCase
TestConversation.settings = settings(
    max_examples=60, stateful_step_count=40, deadline=None, derandomize=True, database=None
)
