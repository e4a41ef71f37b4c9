"""Agent code in a real kernel, and in a real terminal shell."""

import json
import os
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

SETUP = """
import json as _json, pathlib as _pathlib, msgspec as _msgspec
from kernel_ext.kernel.capture import run_code as _run_code, run_function as _run_function
from kernel_ext.outputs.transcript import Transcript as _Transcript
from kernel_ext.redaction import Mask as _Mask

def _agent(what, on_output=lambda: None):
    transcript = _Transcript(2000, _Mask({}))
    try:
        (_run_function if callable(what) else _run_code)(get_ipython(), what, transcript, on_output)
    finally:
        _pathlib.Path("result.json").write_bytes(_msgspec.json.encode(transcript.result()))
"""


class Kernel:
    def __init__(self, folder):
        # ipykernel leaves the file descriptors alone when it sees that pytest is running.
        variables = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        variables["IPYTHONDIR"] = str(folder / "ipython")
        self.folder = folder
        self.manager, self.client = start_new_kernel(cwd=str(folder), env=variables)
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


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("capture"))
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("print('a', end=''); 1 + 1", "a\n2"),
        ("1 + 1;", "(no output)"),
        ("# nothing", "(no output)"),
        ("mean = 7 / 2", "mean = 3.5"),
        ("n = 1\nn += 1", "n = 2"),
        ("low, high = 1, 'z'", "low = 1\nhigh = 'z'"),
        ("api_key = 'abc' * 9", "api_key = [masked]"),
        ("!echo hello", "hello"),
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
    assert kernel.agent(code)["text"] == text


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


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("print('ran')\nx = (", "SyntaxError"),
        ("print('ran')\n(yield)", "SyntaxError"),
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


@pytest.mark.parametrize(
    "code",
    [
        "import time; print('so far'); time.sleep(60)",
        "import asyncio; print('so far'); await asyncio.sleep(60)",
        "!echo so far; sleep 60",
        "import time\ntry: print('so far'); time.sleep(60)\nexcept: pass",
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
    assert kernel.agent("import asyncio\nawait asyncio.sleep(0, 5)")["text"] == "5"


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
    assert text == "1\n2\n3\nLine 6: exit()\nSystemExit"
