"""A task that is built by hand, event by event, as the journal would give it."""

import time

from kernel_ext.values import events as e
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.environment import Process
from kernel_ext.values.messages import Call, Reply, Result
from kernel_ext.values.task import Delta, Task

KERNEL = Process(1, 0.0)


class Story:
    """Each event comes one second after the one before."""

    def __init__(self, kind="turn", id=7, began=None, **started):
        started = {"provider": "scripted", "model": "demo"} | started
        self.now = time.time() if began is None else began
        self.task = Task.begin(e.Started(id, kind, "Why?", e.Origin(KERNEL), **started), self.now)
        self.call = ""

    def then(self, event, *fields, **named):
        self.now += 1
        self.task.apply(e.Record(0, self.now, event(self.task.id, *fields, **named)))
        return self

    def streams(self, text="", **fields):
        self.task.stream(Delta(self.task.id, text, **fields))
        return self

    def says(self, text, **fields):
        return self.then(e.Replied, Reply(text, **fields))

    def calls(self, tool="run_python", text="", **arguments):
        self.call = f"call{len(self.task.steps)}"
        return self.says(text, calls=(Call(self.call, tool, arguments),), stop="tool_calls")

    def asks(self, kind="code", **fields):
        call = self.task.steps[-1].call
        fields = {"id": f"card{self.call}", "root": self.task.id} | fields
        card = Card(kind=kind, tool=call.name, arguments=call.arguments, call=call.id, **fields)
        return self.then(e.Raised, card)

    def decides(self, decision="allow", **fields):
        return self.then(e.Decided, self.call, Answer(decision, **fields), "user")

    def claims(self):
        return self.then(e.Claimed, self.call)

    def returns(self, text="", *outputs, is_error=False):
        return self.then(e.Returned, Result(text, is_error, outputs=outputs, call=self.call))

    def runs(self, code, *outputs, text=""):
        return self.calls(text=text, code=code).asks().decides().claims().returns("ok", *outputs)

    def ends(self, status="completed", **fields):
        return self.then(e.Ended, status, **fields).task

    @property
    def cards(self):
        return [step.card for step in self.task.steps if step.card]


def stdout(text):
    return {"output_type": "stream", "name": "stdout", "text": text}


def display(data):
    return {"output_type": "display_data", "data": data, "metadata": {}}


def code_card(id="c1", code="print(1)", **fields):
    return Card(id, "code", "run_python", {"code": code}, **fields)
