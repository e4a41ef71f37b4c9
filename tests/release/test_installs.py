"""Each way to install, each outside the checkout, across the supported versions.

The pump leans on private parts of ipykernel, so every environment gets the same workout.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

from kernel_ext.testing import call, run_python
from kernel_ext.values.release import RELEASE
from tests.release.environments import ROOT, find_python, uv
from tests.support.browser import Page, Server, chromium
from tests.support.corpus import CORPUS
from tests.support.kernels import until
from tests.support.steps import as_cells, as_steps, start_agent

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

# Makes a rare moment the rule on ipykernel 7: a reply leaves just after the next request has come.
# `overlaps` lists the requests that came while an earlier one was unanswered.
LINGERING_REPLIES = """
def linger(kernel, overlaps):
    import select, time

    requests, unanswered = kernel.shell_stream, []
    replies = kernel.shell_channel_thread.manager._main_to_shell_channel.to_stream
    relay, send = kernel.shell_channel_thread_main, replies._recv_callback

    def count(frames):
        overlaps.extend(unanswered[:1])
        unanswered.append(frames)
        return relay(frames)

    def send_late(frames):
        select.select([requests.socket.FD], [], [], 0.1)
        time.sleep(0.005)  # a send looks for arrivals at most once in a millisecond
        unanswered.pop()
        send(frames)

    kernel.shell_channel_thread_main, replies._recv_callback = count, send_late

overlaps = []
if getattr(get_ipython().kernel, "shell_channel_thread", None):
    linger(get_ipython().kernel, overlaps)
"""


def wheel_at_the_lowest_versions(folder, install):
    """But for Jupyter's own packages, whose lowest versions test_colab.py has."""
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    jupyter = "ipykernel>=6.29", "ipython>=8.18", "ipywidgets>=8.1", "jupyter-client>=8.6"
    install("--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml", *jupyter)
    install("--no-deps", *folder.glob("*.whl"))


def sdist_on_the_first_ipykernel_7(folder, install):
    uv("build", "--sdist", "--out-dir", folder, ROOT)
    install(*folder.glob("*.tar.gz"), "ipykernel==7.0.1")


def git_url_on_the_newest_python(folder, install):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    install(f"git+{ROOT.as_uri()}")


WAYS = (wheel_at_the_lowest_versions, sdist_on_the_first_ipykernel_7, git_url_on_the_newest_python)


@pytest.fixture(
    scope="module",
    params=[pytest.param(way, marks=pytest.mark.xdist_group(way.__name__)) for way in WAYS],
)
def python(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    newer = range(20, sys.version_info.minor, -1)
    base = find_python(newer if request.param is git_url_on_the_newest_python else ())
    uv("venv", "--python", base, folder / "venv")
    python = folder / "venv" / "bin" / "python"
    request.param(folder / "dist", lambda *words: uv("pip", "install", "--python", python, *words))
    return python


@pytest.fixture(autouse=True)
def _no_notice_from_jupyter_core(world):
    """Its lowest version warns whoever imports its paths, unless this is set."""
    world.variables["JUPYTER_PLATFORM_DIRS"] = "1"


def test_the_install_is_whole_and_loads_itself_once_enabled(world, python):
    command = [python.with_name("jupyter"), "agent", "enable"]
    variables = world.variables | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(command, env=variables, check=True)
    kernel = world.kernel(python=python, load=False)
    subprocess.run([*command[:2], "disable"], env=variables, check=True)
    assert kernel.value("'kernel_ext' in get_ipython().extension_manager.loaded")
    assert "report" in kernel.value("get_ipython().kernel.shell_stream._recv_callback.__name__")
    package = Path(kernel.value("__import__('kernel_ext').__file__")).parent
    assert python.parent.parent in package.parents
    assert (package / "py.typed").exists()
    assert (package / "jupyter-config" / "jupyter_agent_config.py").exists()
    assert (package.with_name("kernel_ext_widgets") / "py.typed").exists()
    assert not package.with_name("widgets").exists()
    page = python.parents[1] / "share" / "jupyter" / "labextensions" / "kernel-ext"
    assert json.loads((page / "package.json").read_text())["version"] == RELEASE
    assert all((page / "static" / each.name).exists() for each in ROOT.glob("widgets/page/*/*"))


def test_hints_name_what_works_from_this_copy(world, python):
    code = "from kernel_ext.system.installation import *\n"
    code += "print(command_for_copy(), command_for_extra('prices'), agent_command(), sep='\\n')"
    variables = world.variables | {"PATH": os.defpath}  # as under a server in another environment
    said = subprocess.check_output([python, "-c", code], env=variables, cwd=world.work, text=True)
    copy, extra, agent = map(shlex.split, said.splitlines())
    uv("pip", "install", "--dry-run", "--python", python, *copy[2:], *extra[2:])
    assert "file://" in copy[2] and extra[2].startswith("genai-prices")
    assert RELEASE in subprocess.check_output([*agent, "--version"], env=variables, text=True)


def test_the_kernel_has_every_private_name_that_we_use(world, python):
    world.variables.pop("PYTEST_CURRENT_TEST", None)  # or ipykernel leaves descriptors alone
    command = [python, "-m", "kernel_ext.cli", "doctor"]
    done = subprocess.run(command, env=world.variables, cwd=world.work, capture_output=True)
    assert b"has every private name" in done.stdout, done


def test_clicks_reach_a_blocking_cell_and_a_background_turn(world, model, python):
    code = "import asyncio\nawait asyncio.sleep(0)\ndisplay('shown')\norder.append('agent')"
    model.add(run_python(code), "First.", run_python(code), "Second.")
    kernel = world.kernel(python=python)
    kernel.run("order = []")
    asking = kernel.start("%%agent\nWhat is {this}?")
    queued = [kernel.start(f"order.append({number}); print({number})") for number in (1, 2)]
    first = kernel.click("Allow")
    assert [run.wait().text for run in queued] == ["1\n", "2\n"]
    assert [run.idles for run in (asking, *queued)] == [1, 1, 1]
    assert "'shown'\nFirst." in asking.text
    background = kernel.run("%%agent --bg\nAgain.")
    until(lambda: kernel.button("Allow") != first)
    kernel.click("Allow")
    until(lambda: "Second." in background.text, lambda: f"the journal ends {world.events()[-2:]}")
    assert kernel.value("order") == ["agent", 1, 2, "agent"]
    assert kernel.complete("%session at") == ["attach"]


def test_a_request_that_arrives_as_a_reply_leaves_is_heard(world, model, python, tmp_path):
    startup = tmp_path / "ipython" / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "linger.py").write_text(LINGERING_REPLIES)  # for the child's kernel too
    model.add(run_python("result = len(overlaps)"), "Done.")
    kernel = world.kernel(python=python)
    for _ in range(5):
        first = kernel.start("1")
        until(lambda first=first: first.idles)
        assert kernel.run("2").text == "2"
    # A child's kernel does not load the extension, so the host must never cause that moment.
    run = kernel.start("%%delegate --var child\nCount the overlaps.")
    kernel.click("Allow")
    assert run.wait().status == "ok"
    assert kernel.value("child.value") == 0


def test_a_background_turn_needs_no_connection_file(world, model, python):
    model.add(run_python("x = 1"), "Done.")
    kernel = world.kernel(python=python)
    Path(kernel.manager.connection_file).unlink()  # as a cleaner of temporary files does
    background = kernel.run("%%agent --bg\nGo.")
    kernel.click("Allow")
    until(lambda: "Done." in background.text)
    assert kernel.value("x") == 1


def test_an_interrupt_amid_widget_traffic_leaves_the_kernel_listening(world, model, python):
    model.add(lambda seen: run_python("1"))
    kernel = world.kernel(python=python)
    kernel.run("import ipywidgets\nslider = ipywidgets.IntSlider()")
    slider = kernel.value("slider.model_id")
    for _ in range(4):
        run = kernel.start("%agent go")
        world.card()
        for value in range(60):
            update = {"method": "update", "state": {"value": value}, "buffer_paths": []}
            moved = kernel.send("comm_msg", {"comm_id": slider, "data": update})
            if value == 10:
                until(lambda moved=moved: moved.idles)
            if value == 40:
                kernel.interrupt()
        assert run.wait().reply["ename"] == "KeyboardInterrupt"
        kernel.settle()
        assert world.cards() == []


def test_a_stop_or_a_revoke_during_a_step_is_heard_before_the_next(world, model, python, gate):
    model.add(run_python(gate.code), run_python("ran = True"))
    kernel = world.kernel(python=python)
    run = kernel.start("%agent go")
    kernel.click("Always allow")
    gate.wait()
    revoke = kernel.start("%consent revoke")
    if any(python.parents[1].glob("lib/*/site-packages/ipykernel-6*")):
        kernel.sees("interrupt the kernel to stop it")
        assert kernel.widgets[kernel.button("Stop")]["disabled"]
    else:
        until(lambda: revoke.text)
    gate.open()
    assert world.card().arguments == {"code": "ran = True"}
    kernel.click("Stop")
    assert "Stopped" in run.wait().text
    assert revoke.wait().text == "Revoked: run_python.\n"


def test_steps_behave_as_cells_do(world, model, python):
    uv("pip", "install", "--python", python, "httpx")  # the user's, in the case "client"
    user, agent = (start_agent(world, name, python=python) for name in ("u.ipynb", "a.ipynb"))
    for name in (
        "events",
        "underscore",
        "client",
        "task between steps",
        "capture",
        "forked worker",
    ):
        assert as_steps(agent, model, CORPUS[name]) == as_cells(user, CORPUS[name]), name


def test_a_restart_is_no_interrupt(world, model, python):
    model.add(run_python("x = 1"))
    kernel = world.kernel(python=python)
    kernel.start("%agent go")
    kernel.button("Allow")
    kernel.restart()
    assert len(world.cards()) == 1


@pytest.mark.browser
def test_a_page_edits_runs_catches_up_and_stops(world, model, python, gate, tmp_path):
    spec = tmp_path / "data" / "kernels" / "python3"
    spec.mkdir(parents=True)
    command = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(
        json.dumps({"argv": command, "display_name": "Installed", "language": "python"})
    )
    world.variables["JUPYTER_PATH"] = str(tmp_path / "data")
    change = {"action": "replace", "cell": "a", "source": "import sys\nprint(sys.executable)"}
    model.add(call("edit_cells", changes=[change]), call("run_cells", cells=["a"]), "Done.")
    model.add(run_python(gate.code))
    extensions = f"--LabApp.labextensions_path={python.parents[1]}/share/jupyter/labextensions"
    with Server(world, extensions) as server, chromium() as browser:
        cells = "%load_ext kernel_ext", new_code_cell("1", id="a"), "%%agent\nGo.", "'queued'"
        page = Page(browser.new_context(), server, server.write(*cells, "%agent Wait."))
        page.run_all()
        page.button("Allow").click()
        expect(page.card).to_contain_text("Run 1 cell")
        page.wait_until(lambda: "sys" in server.read(page.name).cells[1].source)
        page.reload()
        page.button("Allow").click()
        expect(page.card).to_contain_text("Run this code?")
        page.button("Allow").click()
        gate.wait()
        expect(page.output(4)).to_contain_text("Running")  # from then on, Stop can interrupt
        page.button("Stop").click()
        expect(page.output(4)).to_contain_text("Stopped")
        expect(page.output(1)).to_contain_text(str(python))
        expect(page.output(3)).to_contain_text("queued")
        counts = [cell.execution_count for cell in page.cells()[1:4]]
    assert (len(set(counts) - {None}), len(model.requests)) == (3, 4)
