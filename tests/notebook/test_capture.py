"""Agent code in a real kernel, and in a real terminal shell."""

import json
import os
import subprocess
import sys

import pexpect
import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.kernels import WIDGET_VIEW, until
from tests.support.world import is_gone

SETUP = """
import json as _json, pathlib as _pathlib, msgspec as _msgspec
from kernel_ext.kernel.execution.tools import run_code as _run_code, run_function as _run_function
from kernel_ext.outputs.transcript import Transcript as _Transcript
from kernel_ext.redaction import Mask as _Mask

def _agent(what, on_output=lambda: None, **options):
    transcript = _Transcript(2000, _Mask({}))
    try:
        run = _run_function if callable(what) else _run_code
        run(get_ipython(), what, transcript, on_output, **options)
    finally:
        _pathlib.Path("result.json").write_bytes(_msgspec.json.encode(transcript.result()))
"""


class Kernel:
    def __init__(self, folder):
        # ipykernel leaves the file descriptors alone when it sees that pytest is running.
        variables = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        variables["IPYTHONDIR"] = str(folder / "ipython")
        self.folder = folder
        # On disk, the history's thread would open and close files while descriptors are counted.
        self.manager, self.client = start_new_kernel(
            cwd=str(folder), env=variables, extra_arguments=["--HistoryManager.hist_file=:memory:"]
        )
        self.cell(SETUP)

    def cell(self, source, on_text=lambda text: None):
        """Give the reply, and everything that reached the notebook."""
        shown = []

        def collect(message):
            if message["msg_type"] in ("stream", "display_data", "execute_result", "error"):
                shown.append(message["content"])
                on_text(message["content"].get("text"))

        reply = self.client.execute_interactive(source, output_hook=collect, timeout=90)
        return reply["content"], shown

    def agent(self, code):
        reply, shown = self.cell(f"_agent({code!r})")
        assert (reply["status"], shown, reply["payload"]) == ("ok", [], [])
        return self.result

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_bytes())

    def value(self, expression):
        return self.cell(expression)[1][0]["data"]["text/plain"]

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("capture"))
    yield kernel
    kernel.close()


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("print('a', end=''); 1 + 1", "a\n2"),
        ("1 + 1;", "(no output)"),
        ("# nothing", "(no output)"),
        ("mean = 7 / 2", "mean = 3.5"),
        ("n = 1\nn += 1", "n = 2"),
        ("low, high = 1, 'z'", "low = 1\nhigh = 'z'"),
        ("api_key = 'abc' * 9", "api_key = [masked: api_key]"),
        ("!echo hello", "hello"),
        ("!test -f missing", "[Exit status 1.]"),
        ("lines = !echo why; exit 2\nlines", "[Exit status 2.]\n['why']"),
        ("!kill -9 $$", "[Ended by signal 9.]"),
        ("!cat; read line || echo end of file", "end of file"),
        ("!touch old; rm -i old 2>/dev/null; ls old", "old"),
        ("import os, sys\nos.system('cat'), sys.stdin.buffer.read()", "(0, b'')"),
        ("import os\nos.system('echo below Python');", "below Python"),
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "'awaited'"),
        ("from IPython.display import Markdown\ndisplay(Markdown('**b**'))", "**b**"),
        (
            "import threading\nt = threading.Thread(target=print, args=[1])\nt.start(); t.join()",
            "1",
        ),
    ],
)
def test_the_model_is_told_what_the_code_gave(kernel, code, text):
    result = kernel.agent(code)
    assert (result["text"], result.get("is_error"), result.get("statements")) == (text, None, None)


def test_a_failed_pip_is_told(kernel):
    assert "[Exit status " in kernel.agent("%pip --no-such-option")["text"]


@pytest.mark.parametrize(
    ("code", "statements"),
    [
        ("a = 1\nb = (", 0),
        ("1 / 0", 0),
        ("a = 1; b = 2\n!true\nfor n in (1, 0): 1 / n\nc = 3", 3),
        ("a = 1\nreturn a", 1),
        ("import asyncio\nawait asyncio.sleep(0)\nexit()", 2),
    ],
)
def test_code_that_raised_says_how_many_statements_ran(kernel, code, statements):
    result = kernel.agent(code)
    assert (result["is_error"], result["statements"]) == (True, statements)


def test_the_first_statements_can_be_run_alone(kernel):
    code = "ran = [1]; ran.append(2)\n!true\nran\nran.append(3)"
    kernel.cell(f"_agent({code!r}, statements=4)")
    assert (kernel.result["text"], kernel.value("ran")) == ("(no output)", "[1, 2]")
    kernel.cell(f"_agent({code!r}, statements=0)\nfrom kernel_ext.kernel.execution import tools")
    assert kernel.value("ran") == "[1, 2]"
    lines = "[each.lineno for each in tools.top_level_statements(get_ipython(), {!r})]".format
    assert (kernel.value(lines(code)), kernel.value(lines("a = ("))) == ("[1, 1, 2, 3, 4]", "[]")


def test_code_shares_the_namespace_and_leaves_the_history_alone(kernel):
    before, _ = kernel.cell("mine = 20\nlengths = len(In), len(Out)")
    kernel.agent("theirs = mine + 1\ntheirs")
    after, shown = kernel.cell("print(theirs, len(In) - lengths[0], len(Out) - lengths[1])")
    assert "".join(output["text"] for output in shown) == "21 2 0\n"
    assert after["execution_count"] == before["execution_count"] + 2


def test_a_last_assignment_neither_dumps_nor_computes(kernel):
    assert kernel.agent("big = list(range(10**6))")["text"].endswith(" more]")
    lazy = "class Query:\n    def __repr__(self): print('computed')\nquery = Query()"
    assert kernel.agent(lazy)["text"] == "query = <Query>"


def test_help_is_text_and_opens_no_pager(kernel):
    assert "Return the number of items" in kernel.agent("len?")["text"]


def test_tables_are_rich_for_the_user(kernel):
    result = kernel.agent("import pandas as pd\ntable = pd.DataFrame({'a': [41]})")
    assert "<table" in result["outputs"][0]["data"]["text/html"]
    assert result["text"].split() == ["a", "0", "41"]


def test_a_plot_is_captured_and_the_users_next_plot_is_not(kernel):
    result = kernel.agent("import matplotlib.pyplot as plt\nplt.plot(range(9));")
    assert [image["media_type"] for image in result["images"]] == ["image/png"]
    assert result["text"].startswith("[The user sees this figure: <Figure size")
    _, [figure] = kernel.cell("plt.plot(range(3));")
    assert "image/png" in figure["data"]


def test_a_traceback_has_the_agents_lines_only(kernel):
    result = kernel.agent("import json\ndef load():\n    return json.loads('{')\nload()")
    first, second, last = result["text"].split("\n")
    assert (first, second) == ("Line 4: load()", "Line 3 in load: return json.loads('{')")
    assert last.startswith("json.decoder.JSONDecodeError: Expecting")


def test_a_traceback_has_the_lines_of_a_module_beside_the_notebook(kernel):
    (kernel.folder / "beside.py").write_text("def load():\n    return {}['k']")
    assert kernel.agent("import beside\nbeside.load()")["text"].split("\n") == [
        "Line 2: beside.load()",
        "Line 2 of beside.py in load: return {}['k']",
        "KeyError: 'k'",
    ]


def test_a_later_traceback_does_not_take_a_step_for_a_cell(kernel):
    kernel.agent("def fails():\n    raise KeyError('from a step')")
    trace = "".join(kernel.cell("fails()")[0]["traceback"])
    assert (trace.count("In["), "from a step" in trace) == (1, True)


def test_loading_a_file_does_not_replace_the_users_cell(kernel):
    (kernel.folder / "loaded.py").write_text("x = 'loaded'")
    assert kernel.agent("%load loaded.py")["text"].endswith("x = 'loaded'")


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout = sys.stderr = io.StringIO()",
        "sys.stdout = None",
        "sys.stdout = sys.__stdout__",
        "sys.stdout.close(); sys.stderr.close()",
        "sys.stdout.write = len",
        "os.close(1)",
    ],
)
def test_a_step_cannot_blank_later_cells(kernel, code):
    assert "KeyError" in kernel.agent(f"import io, os, sys\n{code}\nraise KeyError")["text"]
    _, shown = kernel.cell("print('out'); print('err', file=sys.stderr); os.fstat(1);")
    for stream in ("out", "err"):  # a line may come in pieces
        pieces = [output["text"] for output in shown if output["name"] == f"std{stream}"]
        assert "".join(pieces) == f"{stream}\n"


def test_a_stream_of_the_users_own_making_is_captured(kernel):
    kernel.cell(
        "import contextlib, types\n"
        "with contextlib.redirect_stdout(types.SimpleNamespace(write=len)): _agent('print(8)')"
    )
    assert kernel.result["text"] == "8"


def test_a_step_leaves_no_patch_thread_or_descriptor_behind(kernel):
    kernel.cell(
        "import builtins, os, sys, threading\nip = get_ipython()\n"
        "def state():\n"
        "    for thread in threading.enumerate():\n"
        "        if 'relay' in thread.name: thread.join()\n"
        "    hooks = ip.hooks.show_in_pager, ip.run_ast_nodes, ip.system, ip.kernel.session.send\n"
        "    return hooks, threading.Thread.start, sys.stdin, len(os.listdir('/dev/fd'))"
    )
    step = "_agent('!true')"
    kernel.cell(f"{step}\nbefore = state()\n{step}\nafter = state()")
    assert kernel.value("[pair for pair in zip(before, after) if pair[0] != pair[1]]") == "[]"


def test_a_process_that_a_step_left_running_prints_under_the_next_cell(kernel):
    kernel.agent("import subprocess\ncat = subprocess.Popen('cat', stdin=subprocess.PIPE);")
    request = kernel.client.execute("cat.communicate(b'later');")
    while (message := kernel.client.get_iopub_msg(timeout=45))["content"].get("text") != "later":
        pass
    assert message["parent_header"]["msg_id"] == request


def test_a_handle_from_an_earlier_step_or_cell_is_updated(kernel):
    kernel.agent("ours = display('old', display_id=True);")
    assert kernel.agent("ours.update('new')\nours.update('newer')")["text"] == "'newer'"
    kernel.cell("theirs = display('old', display_id=True)")
    updates = []
    kernel.client.execute_interactive("_agent('theirs.update(5)')", output_hook=updates.append)
    [update] = [each for each in updates if each["msg_type"] == "update_display_data"]
    assert (update["content"]["data"], kernel.result["text"]) == ({"text/plain": "5"}, "5")


def test_a_finished_bar_is_left_as_text(kernel):
    result = kernel.agent("from tqdm.auto import tqdm\nfor _ in tqdm(range(30), 'rows'): pass")
    assert result["text"].startswith("rows: 100% |██████████| 30/30 [")
    assert [output["data"] for output in result["outputs"]] == [{"text/plain": result["text"]}]
    assert kernel.agent("for _ in tqdm(range(3), leave=False): pass")["text"] == "(no output)"
    assert " 1/3 " in kernel.agent("for n in tqdm(range(3), mininterval=0): 1 / (1 - n)")["text"]


def test_a_widget_that_may_still_change_stays_live_and_is_told_as_it_stands(kernel):
    result = kernel.agent(
        "import ipywidgets as w\nbar = w.IntProgress(max=9)\ndisplay(bar)\nbar.value = 4"
    )
    assert result["text"] == "IntProgress(value=4, max=9)"
    assert WIDGET_VIEW in result["outputs"][0]["data"]


def test_an_output_widget_gets_what_is_written_inside_it(kernel):
    result = kernel.agent(
        "import ipywidgets as w\nprint('kept')\nout = w.Output()\ndisplay(out)\n"
        "with out: print('cleared')\nout.clear_output()\nwith out: print('inside')\n"
        "out.append_stdout('added')\nwith out: display(3)"
    )
    assert (result["text"], len(result["outputs"])) == ("kept\ninside\nadded\n3", 2)
    assert kernel.agent("with out: print('from afar')")["text"] == "from afar"
    assert kernel.value("len(out.outputs)") == "4"


def test_interact_shows_its_first_result_and_goes_on_working(kernel):
    result = kernel.agent(
        "import ipywidgets as w, matplotlib.pyplot as plt\nprint('kept')\n"
        "@w.interact(n=3)\ndef square(n): print(n * n); plt.plot([n])"
    )
    assert result["text"].startswith("kept\n[The user sees this figure: IntSlider(value=3")
    assert ("\n9\n" in result["text"], len(result["images"])) == (True, 1)
    assert WIDGET_VIEW in result["outputs"][1]["data"]
    assert kernel.cell("square.widget.children[0].value = 4")[1][0]["text"] == "16\n"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("print('ran')\nx = = 1", "SyntaxError"),
        ("input('name?')", "ask_user"),
        ("import getpass; getpass.getpass()", "ask_user"),
        ("exit()", "SystemExit"),
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("%nonsense", "not found"),
        ("%time 1 / 0", "ZeroDivisionError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ExceptionGroup('two', [KeyError('inner')])", "KeyError: 'inner'"),
    ],
)
def test_a_failure_is_a_result_and_the_kernel_lives(kernel, code, cause):
    result = kernel.agent(code)
    assert result["is_error"]
    assert cause in result["text"]
    assert not result["text"].startswith("ran")
    assert kernel.value("get_ipython().exit_now") == "False"


def test_logging_is_captured_whenever_its_handler_was_made(kernel):
    kernel.cell(
        "import logging\nlog = logging.getLogger('l')\nlog.addHandler(logging.StreamHandler())"
    )
    assert kernel.agent("log.error('inside')")["text"] == "inside"
    assert kernel.cell("log.error('outside')")[1] == [{"name": "stderr", "text": "outside\n"}]


def test_an_older_thread_still_prints_to_the_notebook(kernel):
    _, shown = kernel.cell(
        "import threading\ngo = threading.Event()\n"
        "older = threading.Thread(target=lambda: go.wait() and print('mine'))\nolder.start()\n"
        "_agent('go.set(); older.join()')"
    )
    assert kernel.result["text"] == "(no output)"
    assert "".join(output["text"] for output in shown) == "mine\n"


def test_so_do_the_threads_that_it_starts_and_the_users_tasks(kernel):
    _, shown = kernel.cell(
        "import asyncio, threading\ngo, resume = threading.Event(), asyncio.Event()\n"
        "def starts():\n    go.wait()\n    new = threading.Thread(target=print, args=['thread'])\n"
        "    new.start(); new.join()\n"
        "async def waits(): await resume.wait(); print('task')\n"
        "older, task = threading.Thread(target=starts), asyncio.create_task(waits())\n"
        "older.start()\n_agent('go.set(); older.join(); resume.set(); await task')"
    )
    assert kernel.result["text"] == "(no output)"
    assert "".join(output["text"] for output in shown) == "thread\ntask\n"


def test_a_step_on_another_thread_says_why_it_cannot_await_what_a_cell_made(kernel):
    kernel.cell(
        "import asyncio, threading\nfuture = asyncio.get_running_loop().create_future()\n"
        "thread = threading.Thread(target=_agent, args=['print(1)\\nawait future'])\n"
        "thread.start(); thread.join()"
    )
    assert kernel.result["text"].startswith("1\n")
    assert kernel.result["text"].endswith("cannot await what cells have made.]")


@pytest.mark.parametrize(
    "code",
    [
        "import time; print('so far'); time.sleep(60)",
        "import asyncio; print('so far'); await asyncio.sleep(60)",
        "import asyncio, time; await asyncio.sleep(0); print('so far'); time.sleep(60)",
        "async def f():\n    print('so far')\n    while True: pass\nawait asyncio.gather(f())",
        "print('so far')\nwhile True:\n    try: await asyncio.sleep(600)\n    except: pass",
        "!echo so far; sleep 60",
        "import time\ntry: print('so far'); time.sleep(60)\nexcept: pass\nprint('went on')",
    ],
)
def test_an_interrupt_keeps_the_output_and_is_raised(kernel, code):
    once = "once = [lambda: print('now', flush=True)]"
    reply, _ = kernel.cell(
        f"{once}\n_agent({code!r}, lambda: once and once.pop()())",
        lambda text: text and "now" in text and kernel.manager.interrupt_kernel(),
    )
    assert reply["ename"] == "KeyboardInterrupt"
    assert kernel.result["text"].startswith("so far")
    assert kernel.result["text"].endswith("KeyboardInterrupt")
    assert "went on" not in kernel.result["text"]
    assert (kernel.result["is_error"], "statements" in kernel.result) == (True, True)
    assert kernel.agent("import asyncio\nawait asyncio.sleep(0, 5)")["text"] == "5"


@pytest.mark.cold
@pytest.mark.parametrize("end", ["interrupt_kernel", "kill"])
def test_a_command_ends_with_an_interrupt_and_with_the_kernel(tmp_path, end):
    kernel = Kernel(tmp_path)
    try:
        kernel.client.execute("""_agent("!trap '' INT HUP; sleep 600 & touch begun; wait")""")
        until((tmp_path / "begun").exists)
        process = psutil.Process(kernel.manager.provisioner.pid)
        until(lambda: len(process.children()) == 2)  # the command and its guard
        started = process.children(recursive=True)
        getattr(process if end == "kill" else kernel.manager, end)()
        until(lambda: all(map(is_gone, started)), "the command is still running")
    finally:
        kernel.close()


def test_a_function_is_awaited_and_its_text_is_not_quoted(kernel):
    kernel.cell("async def tool():\n    print('working')\n    return 'two\\nlines'\n_agent(tool)")
    assert kernel.result["text"] == "working\ntwo\nlines"


def test_terminal_ipython_is_captured_too(tmp_path):
    code = "print(1)\n!echo 2\ndisplay(3)\nimport asyncio\nawait asyncio.sleep(0)\nexit()"
    finished = subprocess.run(
        [
            sys.executable,
            "-m",
            "IPython",
            "--quick",
            "-c",
            f"{SETUP}\n_agent({code!r})\nprint('on')",
        ],
        cwd=tmp_path,
        env=os.environ | {"IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert finished.stdout.endswith("on\n")
    text = json.loads((tmp_path / "result.json").read_bytes())["text"]
    refusal = "[A step cannot shut the kernel down, so only the step ends.]"
    assert text == f"1\n2\n3\n{refusal}\nLine 6: exit()\nSystemExit"


def test_a_step_in_a_terminal_shares_the_loop_but_not_the_keyboard_or_the_screen(tmp_path):
    (tmp_path / "setup.py").write_text(SETUP)
    step = (
        "import io, os, sys; os.system('cat; echo below'); go.set(); older.join()\\n"
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print(await task)"
    )
    command = ["-m", "IPython", "--quick", "--simple-prompt", "--no-banner"]
    variables = os.environ | {"IPYTHONDIR": str(tmp_path)}
    with pexpect.spawn(sys.executable, command, cwd=tmp_path, env=variables, timeout=60) as shell:
        for number, typed in enumerate(
            (
                "exec(open('setup.py').read()); import asyncio, gc, threading",
                "go = threading.Event()",
                "older = threading.Thread(target=lambda: go.wait() and print(6 * 7))",
                "older.start()",
                "task = asyncio.create_task(asyncio.sleep(0, 'ours')); await asyncio.sleep(0)",
                f'_agent("{step}"); gc.collect(); print(7 * 8)',
            ),
            1,
        ):
            shell.expect_exact(f"In [{number}]")
            shell.sendline(typed)
        shell.expect_exact("42\r\n56")
    text = json.loads((tmp_path / "result.json").read_bytes())["text"]
    assert text.split("\n")[:2] == ["below", "ours"]
