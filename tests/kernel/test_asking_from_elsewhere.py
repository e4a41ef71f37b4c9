"""`kernel_ext.ask` from threads, and from the code that the agent runs."""

import threading

from kernel_ext.testing import Say, run_python
from tests.support.kernels import until
from tests.support.rows import shouts

POOL = """\
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    got = list(pool.map(lambda n: kernel_ext.ask(f'{{n}}', returns=int).value, range({})))"""


def number_in(seen):
    return seen.prompt.split()[0]


def test_threads_ask_at_the_same_time(world, model):
    together = threading.Barrier(8)
    model.add(lambda seen: (together.wait(30), number_in(seen))[1])
    kernel = world.kernel(load=False)  # the first to ask loads the extension
    kernel.run(f"import kernel_ext\n{POOL.format(32)}")
    assert kernel.value("got") == list(range(32))


def test_a_killed_host_doubles_none_of_their_turns(world, kernel, model):
    gate = threading.Event()
    model.add(lambda seen: Say(number_in(seen), gate=gate))
    run = kernel.start(POOL.format(8))
    until(lambda: len(model.requests) == 8)
    world.kill_host()
    gate.set()
    assert run.wait().status == "ok", run.text
    assert kernel.value("got") == list(range(8))
    assert sum(event["type"] == "Started" for event in world.events()) == 8


def test_their_steps_run_one_at_a_time_and_each_gets_its_own_output(kernel, model):
    step = "busy.append(1); time.sleep(0.02); print({} * len(busy)); busy.clear()"
    model.add(
        lambda seen: seen.results[0] if seen.results else run_python(step.format(number_in(seen)))
    )
    kernel.run(f"%consent mode allow\nimport time\nbusy = []\n{POOL.format(8)}")
    assert kernel.value("got") == list(range(8))


def test_a_threads_card_takes_a_click_while_the_main_thread_waits_for_it(kernel, model):
    model.add(run_python("print(1)"), lambda seen: seen.results[0].split()[-1])
    run = kernel.start(POOL.format(1))
    kernel.type_over("print(7)")
    kernel.click("Allow")
    assert run.wait().status == "ok", run.text
    assert kernel.value("got") == [7]


def test_the_agents_code_can_ask_and_that_model_gets_no_tools(kernel, model):
    code = f"{POOL.format(3)}\nprint(got, kernel_ext.ask('9').text)"
    code += "\nprint(kernel_ext.ask_many('Shout.', ['a', 'b']).value)"

    def respond(seen):
        if "tools" in seen.body:
            return seen.results[0] if seen.results else run_python(code)
        return shouts(seen) or number_in(seen)

    model.add(respond)
    kernel.run("%consent mode allow")
    run = kernel.run("%%agent --var outer\nLabel them.", "cell")
    assert kernel.value("outer.text").splitlines()[:2] == ["[0, 1, 2] 9", "['A', 'B']"]
    assert "[0, 1, 2] 9" in run.text
    assert kernel.value("kernel_ext.outcome().id, kernel_ext.peek().id") == (1, 1)
    kernel.run("%outcome undo")
    assert kernel.value("'got' in dir()") is False


def test_stopping_the_turn_stops_what_its_code_has_asked(world, kernel, model):
    model.add(run_python("kernel_ext.ask('Slowly.')"), Say("Never.", gate=threading.Event()))
    kernel.run("%consent mode allow")
    run = kernel.start("%%agent\nGo.")
    until(lambda: len(model.requests) == 2)
    kernel.click("Stop")
    run.wait()
    kernel.settle()
    assert kernel.value("[kernel_ext.outcome(id).status for id in (1, 2)]") == ["cancelled"] * 2
