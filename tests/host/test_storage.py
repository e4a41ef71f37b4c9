"""A blob is stored once, for as long as something uses it, and its room is given back."""

import base64
import json
import random
import sqlite3
import threading
from contextlib import closing

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_ext.host.storage import packing
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, call, run_python
from kernel_ext.values.base import encode
from kernel_ext.values.rows import Item
from tests.support.children import each_runs
from tests.support.figures import FIGURE_BYTES, draw, encoded, figures_in, on_disk
from tests.support.kernels import until

SMALL = 250_000  # a journal with some turns and no blobs


def size(world):
    return world.request(p.Measure()).size


def long_strings():
    pieces = st.sampled_from(['"', "\\", "\n", "\\n", "/", '"\\/text ', "0" * 64, "=", "é😀", "A"])
    ends = st.lists(pieces, max_size=4).map("".join)
    middles = st.binary(max_size=5).map(lambda end: base64.b64encode(b"ab" * 1600 + end).decode())
    return st.tuples(ends, middles | st.just(""), ends).map("".join)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(long_strings(), st.lists(long_strings(), max_size=3), max_size=3))
def test_any_json_is_still_json_when_packed_and_comes_back_as_it_was(value):
    record = encode(value).decode()
    packed, blobs = packing.pack(record)
    assert packing.unpack(packed, blobs.__getitem__) == record
    assert all(len(each) < packing.LONG for it in json.loads(packed).values() for each in it)


def test_a_figure_is_stored_once_however_many_turns_and_conversations_show_it(world, kernel):
    draw(world, kernel, 1, 1, 1)
    draw(world, world.kernel("other.ipynb"), 1, 2)
    assert 2 * FIGURE_BYTES < size(world) < 2 * FIGURE_BYTES + SMALL
    assert encoded(2) in json.dumps(world.model.requests[-1].body)

    kernel.run("%session delete other")
    assert FIGURE_BYTES < on_disk(world) < FIGURE_BYTES + SMALL
    world.kill_host()
    assert figures_in(world.client().request(p.Read(3))) == [encoded(1)]


def test_list_and_doctor_show_sizes_and_delete_says_what_is_left(world, kernel):
    draw(world, kernel, *range(4))
    listed = kernel.run("%session list").text.splitlines()
    assert "analysis  idle" in listed[1] and "1.3 MB" in listed[1]
    assert listed[-1] == "The journal takes 1.4 MB."
    assert "takes 1.4 MB. Largest: `analysis` (1.3 MB)." in world.cli("doctor").stdout
    said = kernel.run("%session delete analysis").text
    assert said.startswith("Erased `analysis`. The journal takes ") and said.endswith(" kB.\n")
    assert on_disk(world) < SMALL


def test_a_run_keeps_its_inputs_through_a_kill_and_only_its_values_once_it_has_ended(world, kernel):
    gate = threading.Event()
    step = run_python("result = len(big) + item")
    world.model.add(lambda seen: "Done." if seen.results else Say(calls=step.calls, gate=gate))
    kernel.run("%consent mode allow\nimport os\nbig, items = os.urandom(2_000_000), [1, 2]")
    cell = "%%delegate --map items --share big --parallel 1 --var job\nAdd them, in `result`."
    run = kernel.start(cell, "c")
    until(lambda: world.model.requests)
    world.kill_host()
    until(lambda: len(world.model.requests) == 2)  # the second child has got its inputs
    assert world.request(p.Measure(tidy=True)).size > 2_000_000
    gate.set()
    run.wait()
    kernel.settle()

    kernel.run("big = os.urandom(3_000_000)")
    kernel.run(cell, "c")
    until(lambda: on_disk(world) < 2 * SMALL)
    assert kernel.value("kernel_ext.outcome(1).value") == [None, 2_000_002]
    assert kernel.value("job.value") == [3_000_001, 3_000_002]


def test_nothing_that_a_user_can_still_ask_for_is_collected(world, kernel, model):
    (world.work / "notes.txt").write_text("old")
    model.add(call("write_file", path="notes.txt", content="new"), "Written.", "7")
    model.add("fine", "fine", each_runs("result = item"))
    kernel.run("%consent mode allow\n%agent Write.")
    kernel.run("typed = kernel_ext.ask('Seven?', returns=int).id")
    kernel.run("rows = kernel_ext.ask_many('How is it?', ['a', 'b']).id")
    kernel.run("same = kernel_ext.delegate('Give it back.', map=[[1, 2]]).id")
    world.cli("stop")
    with closing(sqlite3.connect(world.home.journal)) as journal, journal:
        journal.execute("UPDATE uses SET expires = 1 WHERE expires")
    world.cli("prune")
    values = kernel.value("[kernel_ext.outcome(id).value for id in (typed, rows, same)]")
    assert values == [7, ["fine", "fine"], [[1, 2]]]
    kernel.run("%outcome undo 1")
    assert (world.work / "notes.txt").read_text() == "old"


def test_a_deleted_map_is_gone_although_another_has_its_items(world, kernel, model):
    gate, other = threading.Event(), world.kernel("other.ipynb")
    model.add("A", "B", Say("C", gate=gate))
    asking = "got = kernel_ext.ask_many('Shout.', ['a', 'b'], parallel=1)"
    kernel.run(asking)
    other.run(asking)
    run = kernel.start("kernel_ext.ask_many('Shout.', ['c'])")
    until(lambda: len(model.requests) == 3)
    other.run("%session delete analysis")
    assert run.wait().error == "Its conversation was deleted."
    kernel.settle()
    assert "its conversation was deleted" in kernel.fail("got.value").error
    assert other.value("got.value") == ["A", "B"]


def test_a_kernel_keeps_its_provider_when_its_conversation_is_deleted(world, kernel):
    private = world.provider("From the private one.")
    kernel.run(f"%provider add private --base-url {private.url} --model m\n%provider use private")
    world.request(p.Delete("analysis"))
    assert "From the private one." in kernel.run("%agent Go.").text


def test_the_items_of_a_map_that_never_began_outlast_a_host_but_not_their_day(world):
    text = random.Random(1).randbytes(500_000).hex()
    world.client().request(p.KeepItems([Item(text, [0])]))
    world.kill_host()
    assert world.client().request(p.Measure(tidy=True)).size > len(text)
    world.stop_host()
    with closing(sqlite3.connect(world.home.journal)) as journal, journal:
        journal.execute("UPDATE uses SET expires = expires - 86400")
    world.client()
    until(lambda: size(world) < SMALL)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits another process")
def test_a_deletion_that_the_disk_cuts_short_says_so_and_is_finished_later(world, kernel):
    draw(world, kernel, *range(4))
    draw(world, world.kernel("other.ipynb"), 4)  # its pages must move, for the file to shrink
    world.request(p.Measure(tidy=True))
    world.host().rlimit(psutil.RLIMIT_FSIZE, (SMALL, psutil.RLIM_INFINITY))
    assert "too full" in world.request(p.Delete("analysis")).problem
    world.kill_host()
    client = world.client("other.ipynb")
    until(lambda: on_disk(world) < FIGURE_BYTES + SMALL)
    assert figures_in(client.request(p.Read(5))) == [encoded(4)]


def test_an_export_holds_one_exchange_at_a_time(world, kernel):
    draw(world, kernel, 1, 2, 3, 4)
    kernel.run(
        "import gc\nfrom kernel_ext.kernel.magics import session\n"
        "def tasks():\n"
        "    return sum(type(each).__name__ == 'Task' for each in gc.get_objects())\n"
        "def read(*given, read=session.read):\n"
        "    held.append(tasks())\n"
        "    return read(*given)\n"
        "held, session.read = [], read"
    )
    for suffix in ("ipynb", "md", "json"):
        kernel.run(f"held.clear()\n%session export all.{suffix}")
        held, text = kernel.value("held"), (world.work / f"all.{suffix}").read_text()
        assert len(held) == 4 and held[3] == held[1]
        assert all(f"That is figure {seed}." in text for seed in (1, 2, 3, 4))
        assert suffix == "md" or text == json.dumps(json.loads(text), indent=1, ensure_ascii=False)
        assert suffix == "json" or encoded(4) in text
