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
    printed = kernel.value("outer.text").splitlines()[:3]
    assert printed == ["[0, 1, 2] 9", "2 rows: 2 answered", "['A', 'B']"]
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


def test_stopping_the_turn_stops_what_the_threads_of_its_code_have_asked(world, kernel, model):
    code = (
        "with ThreadPoolExecutor(2) as pool: [pool.submit(kernel_ext.ask, 'Hi.') for _ in 'abcd']"
    )
    model.add(run_python(code), lambda seen: Say("Never.", gate=threading.Event()))
    kernel.run("%consent mode allow\nfrom concurrent.futures import ThreadPoolExecutor")
    run = kernel.start("%%agent\nGo.")
    until(lambda: len(model.requests) == 3)
    world.cli("cancel", 1)
    run.wait()
    until(lambda: sum(event["type"] == "Ended" for event in world.events()) == 3)
    assert len(model.requests) == 3


def test_the_children_of_a_run_that_the_agents_code_begins_have_tools(kernel, model):
    delegating = run_python("got = kernel_ext.delegate('Leave 5 in `result`.').value")
    model.add(delegating, run_python("result = 5"), "Left.", "Done.")
    kernel.run("%consent mode allow\n%agent Go.")
    assert "tools" in model.requests[1].body
    assert kernel.value("got") == 5


def test_undo_does_not_take_the_users_work_for_that_of_a_threads_step(kernel, model, gate):
    model.add(run_python(f"{gate.code}\ntheirs = 1"), "Done.")
    kernel.run("%consent mode allow\nimport threading\nmine = [1]")
    kernel.run("thread = threading.Thread(target=kernel_ext.ask, args=['Go.'])\nthread.start()")
    gate.wait()
    kernel.run("mine.append(2)\nnew = 3")
    gate.open()
    kernel.run("thread.join()")
    assert "on a thread" in kernel.run("%outcome undo").text
    assert kernel.value("mine, new, theirs") == ([1, 2], 3, 1)


def test_a_childs_code_asks_the_runs_provider_and_the_run_counts_it(world, kernel, model):
    code = "import kernel_ext\nresult = kernel_ext.ask_many('Shout.', ['a', 'b']).value"
    code += " + [kernel_ext.ask('Hi.').text]"
    chosen = world.provider(run_python(code), "A", "A", "Hello.", "Done.")
    kernel.run(f"%provider add chosen --base-url {chosen.url} --model m\n%consent mode allow")
    kernel.run("run = kernel_ext.delegate('Go.', provider='chosen')")
    assert kernel.value("run.value, run.usage.tokens") == (["A", "A", "Hello."], 5 * 15)
    assert not model.requests
