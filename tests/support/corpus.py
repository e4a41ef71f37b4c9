"""Code that must behave the same whether the user runs it as cells or the agent as steps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """`before` and `after` are the user's cells. `shows` is a part of what the steps must show.

    No step ends on an assignment, since the agent's would show its value.
    """

    steps: tuple[str, ...]
    before: str = ""
    after: str = ""
    shows: str = ""

    @property
    def is_steps_only(self):
        return not (self.before or self.after)


def case(*steps, **options):
    return Case(steps, **options)


LISTEN = """
heard, shell = [], get_ipython()
listeners = {
    "pre_execute": lambda: heard.append("pre"),
    "pre_run_cell": lambda info: heard.append(info.raw_cell),
    "post_execute": lambda: heard.append("post"),
    "post_run_cell": lambda r: heard.append((r.info.raw_cell, r.success, r.result)),
}
for event in listeners: shell.events.register(event, listeners[event])
"""
HEARD = """
for event in listeners: shell.events.unregister(event, listeners[event])
print([heard[at - 1 : at + 3] for at, code in enumerate(heard) if code in ("6 * 7", "1 / 0")])
del heard
"""
DOUBLE = """
import ast
class Double(ast.NodeTransformer):
    def visit_Constant(self, node):
        return ast.Constant(42) if node.value == 21 else node
get_ipython().ast_transformers.append(Double())
"""
# The server keeps its connections open, and answers each request in two parts.
CLIENT = r"""
import asyncio, httpx
async def answer(reader, writer):
    while line := await reader.readline():
        if line == b"\r\n":
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")
            await asyncio.sleep(0)
            writer.write(b"hello")
    writer.close()
server = await asyncio.start_server(answer, "127.0.0.1", 0)
address = server.sockets[0].getsockname()
client = httpx.AsyncClient(base_url="http://%s:%d" % address, trust_env=False)
del address
await client.get("/");
"""
WORKER = """
import queue, threading
jobs = queue.Queue()
def work():
    for job in iter(jobs.get, None):
        print(job, flush=True)
        jobs.task_done()
threading.Thread(target=work).start()
"""
POOL = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\n"
SAY = "def say(word):\n    print(word, flush=True)\n"
FORKS = "import multiprocessing\nforks = multiprocessing.get_context('fork')\n" + SAY
IMPORTS = "from IPython.display import *\n"

CORPUS = {
    # Values
    "value": case("print('a')\n{'b': [1, 2]}", shows="{'b': [1, 2]}"),
    "semicolon": case("1 + 1;", "1 + 1; # quiet", "';'", shows="';'"),
    "nothing": case("# a comment", "None"),
    "underscore": case("20 + 1", "_ * 2", "_, __", after="print(_)", shows="(42, 21)"),
    "every value": case(
        "1\nx = 2\nfor n in (3, 4): n",
        before="%config InteractiveShell.ast_node_interactivity = 'all'",
        after="%config InteractiveShell.ast_node_interactivity = 'last_expr'",
        shows="3",
    ),
    "no value": case(
        "1",
        before="%config InteractiveShell.ast_node_interactivity = 'none'",
        after="%config InteractiveShell.ast_node_interactivity = 'last_expr'",
    ),
    "formatter": case("1 / 3", before="%precision 2", after="%precision", shows="0.33"),
    "main": case("'A docstring'\n__name__", shows="__main__"),
    "table": case("import pandas\npandas.DataFrame({'a': [41]})", shows="<table"),
    # Errors
    "error": case("a = 1\nprint(a)\n[][0]\nb = 2", after="'b' in dir()", shows="IndexError"),
    "syntax": case("a = 1\nb = = 2", shows="SyntaxError"),
    "late syntax": case("a = 1\nreturn a", shows="SyntaxError"),
    "indentation": case("  a = 1\n  a", "if a:\nb = 2", shows="IndentationError"),
    "post mortem": case(
        "def fail(local): 1 / 0\nfail('kept')",
        after="import sys, traceback\n*_, (frame, _) = traceback.walk_tb(sys.last_traceback)\n"
        "print(repr(sys.last_value), frame.f_locals)",
    ),
    "custom handler": case(
        "{}['k']",
        before="get_ipython().set_custom_exc((KeyError,), lambda *_, **__: print('handled'))",
        after="get_ipython().set_custom_exc((), None)",
        shows="handled",
    ),
    "warning": case("import warnings\nwarnings.warn('mind this')", shows="mind this"),
    "warning filter": case(
        "import warnings\nwarnings.filterwarnings('error', 'strict')",
        after="try: warnings.warn('strict')\nexcept UserWarning: print('raised')",
    ),
    # The shell's hooks and compiler
    "events": case("6 * 7", "1 / 0", before=LISTEN, after=HEARD),
    "autoreload": case(
        "_ = open('edited.py', 'w').write('def f(): return 22')\nos.utime('edited.py', (4e9, 4e9))",
        "edited.f()",
        before="%reload_ext autoreload\n%autoreload 2\nimport os\n"
        "open('edited.py', 'w').write('def f(): return 1')\nimport edited",
        after="%autoreload 0",
        shows="22",
    ),
    "future from a cell": case(
        "def f(x: Unknown): ...\nf.__annotations__",
        before="from __future__ import annotations",
        after="get_ipython().compile.reset_compiler_flags()",
        shows="'Unknown'",
    ),
    "future from a step": case(
        "from __future__ import annotations",
        after="def f(x: Unknown): ...\nprint(f.__annotations__)\n"
        "get_ipython().compile.reset_compiler_flags()",
    ),
    "ast transformer": case(
        "21", before=DOUBLE, after="get_ipython().ast_transformers.clear()", shows="42"
    ),
    "input transformer": case(
        "'cat'",
        before="get_ipython().input_transformers_post.append("
        "lambda lines: [line.replace('cat', 'dog') for line in lines])",
        after="get_ipython().input_transformers_post.clear()",
        shows="dog",
    ),
    "prompts": case(">>> a = 2\n>>> a + 1", shows="3"),
    "source and pickle": case(
        "def twice(x):\n    return 2 * x\nclass Point: pass",
        "import inspect, pickle\nprint(inspect.getsource(twice))",
        after="print(inspect.getsource(twice), pickle.loads(pickle.dumps(twice))(4))\n"
        "type(pickle.loads(pickle.dumps(Point())))",
        shows="return 2 * x",
    ),
    # Magics and shell commands
    "capture": case(
        "%%capture got\nprint('in')\n!echo too\n5",
        "got.stdout.split(), got.outputs[0].data",
        shows="too",
    ),
    "time": case("%%time\nn = 4\nn * n", "%time n + 1", shows="16"),
    "run": case(
        "%%writefile script.py\nm = 7\nprint(__name__)",
        "%run script.py",
        "m",
        "%rm script.py",
        shows="7",
    ),
    "run fails": case(
        "%%writefile bad.py\nraise KeyError(1)", "%run bad.py", "%rm bad.py", shows="KeyError"
    ),
    "command": case("word = 'hi'\n!echo $word {1 + 1}; echo no >&2\n_exit_code", shows="hi 2"),
    "command in a function": case(
        "def f(x):\n    !echo $x\n    got = !echo {x + 1}\n    return got\nf(1)", shows="['2']"
    ),
    "bash": case("%%bash\necho one", "%%bash\nexit 3", shows="exit status 3"),
    "alias and env": case("%env WORD=yes\n%alias say echo $$WORD\n%say", shows="yes"),
    "help": case("%pdef len"),
    # Displays
    "displays": case(IMPORTS + "display(HTML('<b>b</b>'), Markdown('*m*'), 3)", shows="<b>b</b>"),
    "update": case(
        IMPORTS + "handle = display('old', display_id=True)\nprint(1)\nhandle.update('new')",
        shows="new",
    ),
    "clear": case(
        IMPORTS + "for n in range(3):\n    clear_output(wait=True)\n    print(n)", shows="2"
    ),
    "figure": case(
        "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1)).gca();",
        after="plt.figure(figsize=(2, 1)).gca();",
        shows="image/png",
    ),
    "redirected": case(
        "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as text:\n"
        "    print('hidden')\ntext.getvalue()",
        shows="'hidden",
    ),
    "logging": case(
        "log.error('inside')",
        before="import logging\nlog = logging.Logger('l')\nlog.addHandler(logging.StreamHandler())",
        after="log.error('outside')",
        shows="inside",
    ),
    # Async
    "await": case("import asyncio\nawait asyncio.gather(asyncio.sleep(0, 1))", shows="[1]"),
    "running loop": case("import asyncio\nasyncio.get_running_loop().is_running()", shows="True"),
    "one task": case(
        "import asyncio\nawait asyncio.sleep(0)\nfirst = asyncio.current_task()\n"
        "await asyncio.sleep(0)\nfirst is asyncio.current_task()",
        shows="True",
    ),
    "client": case(
        "(await client.get('/')).text",
        before=CLIENT,
        after="print((await client.get('/')).text)\nawait client.aclose()\nserver.close()",
        shows="hello",
    ),
    "queue, task and future": case(
        "inbox.put_nowait(20)\nloop.call_soon(future.set_result, 1)\nawait task",
        before="import asyncio\ninbox, loop = asyncio.Queue(), asyncio.get_running_loop()\n"
        "future = loop.create_future()\nasync def add(): return await inbox.get() + await future\n"
        "task = asyncio.create_task(add())\nawait asyncio.sleep(0)",
        shows="21",
    ),
    "lock": case(
        "await contend()",
        before="import asyncio\nlock = asyncio.Lock()\nasync def hold():\n"
        "    async with lock: await asyncio.sleep(0)\n"
        "def contend(): return asyncio.gather(hold(), hold())\nawait contend()",
        after="await contend()",
        shows="[None, None]",
    ),
    "task for a later cell": case(
        "import asyncio\ngo = asyncio.Event()\ntask = asyncio.create_task(go.wait())\n"
        "await asyncio.sleep(0)",
        after="go.set()\nawait task",
    ),
    "task between steps": case(
        "import asyncio\ntask = asyncio.ensure_future(asyncio.sleep(0, 'ran'));",
        "task.result()",
        shows="ran",
    ),
    "async error": case("import asyncio\nawait asyncio.sleep(0)\n1 / 0", shows="ZeroDivision"),
    "async process": case(
        "import asyncio\nchild = await asyncio.create_subprocess_shell('echo out', stdout=-1)\n"
        "await child.communicate()",
        shows="out",
    ),
    # Threads and processes
    "thread": case(
        "import threading\nt = threading.Thread(target=print, args=[1])\nt.start(); t.join()",
        shows="1",
    ),
    "forked worker": case(
        FORKS + "p = forks.Process(target=say, args=['forked'])\np.start(); p.join()",
        shows="forked",
    ),
}

# A cell's output of these kinds may land under another cell, or come too late for its own. So
# there is nothing to compare with, and `shows` is all that the steps must show.
FROM_WORKERS = {
    "pool of a step": case(
        POOL + "pool.submit(int).result();", "pool.submit(print, 'a').result()", shows="a"
    ),
    "pool of a cell": case(
        "pool.submit(display, 'b').result()", before=POOL + "pool.submit(int).result()", shows="'b'"
    ),
    "busy pool of a cell": case(
        "job = pool.submit(print, 'c')\ngo.set()\njob.result()",
        before=POOL + "import threading\ngo = threading.Event()\n"
        "pool.submit(lambda: go.wait() and print('not the step'))",
        shows="c",
    ),
    "older kind of pool": case(
        "pool.map(print, 'd');",
        before="from multiprocessing.pool import ThreadPool\n"
        "pool = ThreadPool(1)\npool.map(str, 'x')",
        after="pool.close()",
        shows="d",
    ),
    "worker of a cell": case(
        "jobs.put('e')\njobs.join()", before=WORKER, after="jobs.put(None)", shows="e"
    ),
    "executor of the loop": case(
        "await asyncio.to_thread(print, 'f')",
        before="import asyncio\nawait asyncio.to_thread(int)",
        shows="f",
    ),
    "bash after a cell's": case("%%bash\necho g", before="%%bash\ntrue", shows="g"),
    "forked pool of a step": case(
        FORKS + "pool = forks.Pool(1);", "pool.map(say, 'h')\npool.terminate()", shows="h"
    ),
    "joblib": case(
        "from joblib import Parallel, delayed\nParallel(2)([delayed(print)('i', flush=True)]);",
        "Parallel(2)([delayed(print)('j', flush=True)]);",
        after="from joblib.externals import loky\nloky.get_reusable_executor().shutdown()",
        shows="i\nj",
    ),
    "system": case(
        "import os\nos.system('echo k')\nprint('l')\nos.write(1, b'm');", shows="k\nl\nm"
    ),
    "C": case("import ctypes\nctypes.CDLL(None).puts(b'n');", shows="n"),
}
