"""Write a small journal of the present format, and what it says. It never overwrites one."""

import json
import shutil
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from kernel_ext.host.storage.migrations import MIGRATIONS
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Fail, Say, call, run_python
from tests.support.figures import SHOW, figure
from tests.support.kernels import until
from tests.support.outside import McpClient, SmallAgent
from tests.support.world import World

JOURNALS = Path(__file__).with_name("journals")
OUTCOMES = "[kernel_ext.outcome(id).to_dict() for id in (1, 2, 5, 6)]"
SMALL_SIDE = 40
LONG_ANSWER = 'It is "noise", in 40 × 40 pixels.\n' * 150
MAP = """\
import datetime
items = [*'abcdefg', None]
got = kernel_ext.ask_many('When?', items, returns=datetime.date, parallel=1, check=False)"""


def converse(world):
    """Between them, these turns use nearly every kind of event."""
    model, kernel = world.model, world.kernel(None)
    kernel.run("%session use thesis\n%config Context.automatic = False\n%provider use scripted")
    kernel.run("n = open('n.txt', 'w').write('old')")
    write = call("write_file", path="n.txt", content="42")
    model.add(Fail(503), Say(calls=[write, call("run_python", code="n = 6 * 7")]))
    model.add(Say("It is **42**.", reasoning="Multiply."))
    run = kernel.start("%%agent\nWhat is 6 × 7?", "first")
    card = world.card()
    world.cli("tell", 1, "Put it in bold.")
    world.cli("allow", "--turn", card.id)
    world.cli("allow", "--always", until(lambda: [c for c in world.cards() if c != card])[0].id)
    run.wait()
    ticket = world.request(p.Read(1)).started.origin.ticket
    extension = "__import__('kernel_ext.kernel.extension', fromlist='_').current()"
    kernel.run(f"{extension}.evidence.add('page', [{ticket!r}], saved=True)", "confirm")
    kernel.run(f"{extension}.evidence.report()\n%outcome ack 1\n%outcome undo")

    model.add(run_python("result = {'twice': item * 2}"), "Doubled.", Fail(400, "No."))
    kernel.run("kernel_ext.delegate('Double it.', map=[21, 0], parallel=1)")
    kernel.run("%consent revoke")

    model.add(call("run_cells", cells=["first"]))
    model.add("Twice 42.", Say("Half an answer", gate=threading.Event(), gate_at=4))
    kernel.run("%agent And 84?")
    run = kernel.start("%%agent\nWhat is 6 × 7?", "first")
    until(lambda: len(model.requests) == 9 and world.request(p.Read(6)).draft.text)
    world.cli("tell", 6, "Never mind.")
    world.cli("cancel")
    run.wait()
    kernel.settle()

    model.add(run_python("open('never', 'w')"), call("ask_user", question="Which year?"))
    kernel.start("%%agent\nWrite the report.", "second")
    card = world.card()
    world.request(p.Edit(card.id, "open('not_ever', 'w')"))
    world.kill_host()
    kernel.restart(kill=True)
    kernel.run("%load_ext kernel_ext\n%session use thesis\n%config Context.automatic = False")
    kernel.run(f"%consent deny {card.id} --reason Later.")
    until(lambda: world.card().kind == "question")


def use_outside_agents(world):
    """These go into a conversation of their own, as tasks 8 and 9."""
    agent, kernel = SmallAgent(world), world.kernel(None)
    world.configure(Providers={"definitions": {"mine": {"command": agent.command()}}})
    agent.model.add(call("plan", Greet="completed"), call("shell", command="echo hi"), "Done.")
    kernel.run("%session use outside\n%config Context.automatic = False\n%session share")
    run = kernel.start("%%agent --provider mine\nSay hi.")
    world.cli("allow", until(lambda: [c for c in world.cards() if c.kind == "own"])[0].id)
    run.wait()
    with closing(McpClient(world)) as client:
        used = client.start(code="6 * 7")
        world.cli("allow", until(lambda: [c for c in world.cards() if c.borrower])[0].id)
        used.result()


def use_many_rows(world):
    """These go into a conversation of their own, as map 10 and run 11."""
    world.configure(Rows={"preview_above": 5})
    model, kernel = world.provider(), world.kernel(None)
    kernel.run(f"%session use rows\n%provider add rows --base-url {model.url} --model m")
    model.add(*['"2020-01-02"'] * 5, '"2020-13-45"', Say("20", stop="length"), '"2020-01-03"')
    run = kernel.start(f"%provider use rows\n{MAP}")
    world.cli("allow", until(lambda: [c for c in world.cards() if c.kind == "rows"])[0].id)
    run.wait()
    model.add(run_python("result = item * 2"), "Doubled.")
    kernel.run("%consent mode allow")
    kernel.run("kernel_ext.delegate('Double it.', map=[1, 2], reuse=True, check=bool)")


def use_blobs(world):
    """This goes into a conversation of its own, as turn 14."""
    model, kernel = world.provider(), world.kernel(None)
    kernel.run(f"%session use blobs\n%provider add blobs --base-url {model.url} --model m")
    (world.work / "figure-1.png").write_bytes(figure(1, SMALL_SIDE))
    model.add(run_python(SHOW.format(1)), LONG_ANSWER)
    kernel.run("%consent mode allow\n%provider use blobs\n%agent Show it.")


def main():
    target = JOURNALS / f"format-{len(MIGRATIONS)}.sqlite"
    if target.exists():
        sys.exit(f"{target} is there already.")
    with tempfile.TemporaryDirectory() as folder, World(Path(folder)) as world:
        converse(world)
        use_outside_agents(world)
        use_many_rows(world)
        use_blobs(world)
        kernel = world.kernel(None)
        kernel.run("%session use thesis")
        said = kernel.value(OUTCOMES)
        world.cli("stop")
        shutil.copy(world.home.journal, target)
    with closing(sqlite3.connect(target, isolation_level=None)) as journal:
        unnamed = "UPDATE events SET record = replace(record, ?, '/thesis')"
        journal.execute(unnamed, [str(world.work)])
        journal.execute("VACUUM")
    target.with_suffix(".json").write_text(json.dumps(said, indent=1) + "\n")


if __name__ == "__main__":
    main()
