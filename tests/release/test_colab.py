"""kernel-ext beside the versions that Colab pins, asked as Colab's page asks.

Colab itself cannot be run. Its pins are from pip-freeze.txt in googlecolab/backend-info, and the
ways of its kernel from googlecolab/colabtools.
"""

import subprocess
from contextlib import closing

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, call, run_python
from tests.release.environments import ROOT, find_python, uv
from tests.support.browser import ClassicPage, Server, chromium
from tests.support.corpus import CORPUS
from tests.support.kernels import PATIENCE, Kernel, until
from tests.support.steps import as_cells, as_steps, start_agent

pytestmark = [pytest.mark.install, pytest.mark.timeout(900), pytest.mark.xdist_group("colab")]

PINS = """
    anyio==4.15.1 cloudpickle==3.1.2 docstring-parser==0.18.0 filelock==4.2.4 httpx==0.28.1
    httpcore==1.0.9 idna==3.20
    ipykernel==6.17.1 ipython==7.34.0 ipywidgets==7.7.1 jsonschema==4.26.0 jupyter-client==7.4.9
    jupyter-core==5.9.1 markdown-it-py==4.2.0 matplotlib==3.10.0 notebook==6.5.7 numpy==2.1.3
    pandas==2.2.3 pillow==11.3.0 psutil==5.9.5 pygments==2.21.0 pyzmq==27.0.2 setuptools==80.10.2
    tornado==6.6 traitlets==5.7.1 typing-extensions==4.16.0 widgetsnbextension==3.6.10
"""
PINS_THAT_EXTRAS_MEET = """
    cryptography==50.0.2 httpx2==2.16.0 huggingface-hub==1.33.0 opentelemetry-api==1.42.1
    pydantic==2.14.1 pyjwt==2.15.1 python-dotenv==1.2.4 python-multipart==0.0.32 pyyaml==6.0.3
    requests==2.32.4 starlette==1.10.0 tqdm==4.67.3 uvicorn==0.54.0
"""
# Colab hands IPython an error of its own in place of an ImportError.
WRAP_IMPORT_ERRORS = """
get_ipython().set_custom_exc(
    (ImportError,),
    lambda shell, kind, error, trace, **_: shell.showtraceback((kind, Exception("help"), trace)),
)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Give the environment's Python, and the packages that it had before kernel-ext."""
    folder = tmp_path_factory.mktemp("colab")
    uv("venv", "--python", find_python([13]), folder)
    python = folder / "bin" / "python"
    uv("pip", "install", "--python", python, *PINS.split())
    before = uv("pip", "freeze", "--python", python)
    uv("pip", "install", "--python", python, ROOT)
    return python, set(before.split())


@pytest.fixture
def python(installed):
    return installed[0]


class Colab(Kernel):
    """It names no notebook, has a key of its own for a cell's id, and has a box to type in."""

    def send(self, kind, content, metadata=None):
        colab = {"cell_id": (metadata or {}).get("cellId")}
        return super().send(kind, content, {"colab": colab})

    def _connect(self):
        super()._connect()
        self._keys = self.client.stdin_channel

    def prompted(self):
        return self._keys.get_msg(timeout=PATIENCE)["content"]["prompt"]

    def type(self, *lines):
        for line in lines:
            self.prompted()
            self.client.input(line)


@pytest.fixture
def colab(world, python):
    with closing(Colab(world.work, world.variables, python=python)) as kernel:
        kernel.run("%load_ext kernel_ext\nimport kernel_ext")
        yield kernel


def shown(run, kind):
    return [output["data"][kind] for output in run.outputs if kind in output.get("data", {})]


def test_no_pin_moves_even_for_the_extras(installed, tmp_path):
    python, before = installed
    assert set(PINS.split()) <= before <= set(uv("pip", "freeze", "--python", python).split())
    (pins := tmp_path / "pins.txt").write_text("\n".join((PINS + PINS_THAT_EXTRAS_MEET).split()))
    extras = f"{ROOT}[agents,local,mcp,prices]"
    uv("pip", "install", "--dry-run", "--python", python, "--constraints", pins, extras)


def test_a_turn_streams_as_text_and_its_cards_are_prompts(colab, model):
    colab.run(f"import pandas as pd\ndf = pd.DataFrame(dict(a=[1, 2])){WRAP_IMPORT_ERRORS}")
    model.add(
        Say("Let me look.", calls=[call("run_python", code="del df")], chunk=4, delay=0.01),
        run_python("import nothing_of_the_kind"),
        run_python("df['b'] = df.a * 2\ndf.plot();"),
        call("ask_user", question="Which?", options=["red", "blue"]),
        "It is **done**.",
    )
    run = colab.start("%%agent\nGo.", "first")
    until(lambda: "│ del df" in run.text)
    assert run.text.startswith("Let me look.\nIn Colab, cards are text prompts")
    colab.type("n keep it", "y", "e", "df", "e", "* 2", "* 10", "y")
    until(lambda: shown(run, "image/png"))
    assert "That is there 3 times" in run.text
    colab.type("2")
    assert "It is **done**." in shown(run.wait(), "text/markdown")[-1]
    assert (len(shown(run, "image/png")), colab.widgets) == (1, {})
    denied, failed, edited, chosen = model.requests[-1].results
    assert (denied, chosen) == ("The user denied this call. keep it", "blue")
    assert "Line 1: import nothing_of_the_kind\nModuleNotFoundError" in failed
    assert "The user edited the call" in edited
    assert colab.value("df.b.tolist()") == [10, 20]
    assert "completed" in colab.run("%outcome list").text
    assert "Restored: df" in colab.run("%outcome undo").text
    assert colab.value("list(df)") == ["a"]
    assert colab.complete("%session at")[0] == "attach"


def test_a_card_outlasts_a_restart_and_an_interrupt_cancels_it(world, colab, model):
    model.add(run_python("x = 1"), "Done.", run_python("x = 2"))
    colab.start("%%agent\nGo.", "asking")
    colab.prompted()
    colab.restart()
    assert "%session attach" in colab.run("%load_ext kernel_ext").text
    again = colab.start("%%agent\nGo.", "asking")
    colab.type("y")
    assert "Done." in again.wait().text
    assert len(model.requests) == 2
    stopped = colab.start("%agent Once more.", "other")
    colab.prompted()
    colab.interrupt()
    assert stopped.wait().reply["ename"] == "KeyboardInterrupt"
    colab.settle()
    assert (world.cards(), colab.value("x")) == ([], 1)


def test_a_prompt_that_was_answered_elsewhere_answers_no_later_card(world, colab, model):
    model.add(run_python("x = 1"), run_python("x = 2"), "Done.")
    run = colab.start("%agent Go.")
    colab.prompted()
    colab.start("%consent allow")
    until(lambda: "│ x = 2" in run.text and "In another cell, run `%consent allow" in run.text)
    colab.client.input("y")
    colab.start("%consent deny")
    assert "Done." in run.wait().text
    assert colab.value("x") == 1


def test_background_turns_maps_and_children(world, colab, model):
    model.add(run_python("x = 1"), "Done.", run_python("result = x + 1"), "Added.")
    background = colab.run("%%agent --bg\nGo.")
    until(lambda: "In another cell, run `%consent allow" in background.text)
    assert "x = 1" in colab.run("%consent").text
    colab.run("%consent allow")
    until(lambda: "Done." in background.text)
    run = colab.start("%%delegate --share x --var child\nAdd one.")
    colab.type("y")
    assert (run.wait().status, colab.value("child.value")) == ("ok", 2)
    model.add(lambda seen: "good" if "fine" in seen.prompt else "bad")
    colab.run("moods = kernel_ext.ask_many('Mood?', ['fine', 'poor']).value")
    assert colab.value("moods") == ["good", "bad"]
    assert "Colab" in colab.run("%session list").text
    assert colab.widgets == {}


def test_jupyterlab_gets_prompts_since_it_cannot_draw_these_widgets(colab, model):
    model.add("Hello.")
    request = {"code": "%agent Go.", "silent": False, "allow_stdin": True}
    run = Kernel.send(colab, "execute_request", request, {"deletedCells": []}).wait()
    assert '%pip install "ipywidgets>=8.1"' in run.text
    assert ("Hello." in shown(run, "text/markdown")[0], colab.widgets) == (True, {})


class Notebook6(Server):
    def __init__(self, world, python):
        super().__init__(world)
        self._python = python

    def start(self):
        command = [self._python, "-m", "notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
        command += [f"--port={self.port}", f"--NotebookApp.token={self.token}", self.root]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                command, env=self.world.variables, stdout=log, stderr=log
            )
        until(self._answers, "Notebook 6 did not start")


class Notebook6Page(ClassicPage):
    route = "notebooks/{name}"


@pytest.mark.browser
def test_buttons_work_in_notebook_6_also_after_a_reload(world, model, python):
    model.add(run_python("1"), run_python("2"), "Done.")
    with Notebook6(world, python) as server, chromium() as browser:
        name = server.write("%load_ext kernel_ext", "%%agent\nGo.")
        page = Notebook6Page(browser.new_context(), server, name)
        page.run_all()
        page.card.locator("textarea").fill("6 * 7")
        page.button("Allow").click()
        expect(page.output(1).locator(".kx-stream")).to_have_text("42")
        page.tab.evaluate("Jupyter.notebook.save_notebook()")
        page.reload()
        page.card.locator("input").fill("Enough.")
        page.button("Deny").click()
        expect(page.output(1)).to_contain_text("Done.")
    assert model.requests[-1].results[-1] == "The user denied this call. Enough."


def test_steps_behave_as_cells_do(world, model, python):
    user, agent = (start_agent(world, name, python=python) for name in ("u.ipynb", "a.ipynb"))
    for name in ("semicolon", "events", "underscore", "task between steps", "capture"):
        assert as_steps(agent, model, CORPUS[name]) == as_cells(user, CORPUS[name]), name


def test_doctor_finds_nothing_wrong(world, python):
    world.variables.pop("PYTEST_CURRENT_TEST", None)  # or ipykernel leaves descriptors alone
    command = [python.with_name("jupyter-agent"), "doctor"]
    done = subprocess.run(command, env=world.variables, capture_output=True, text=True)
    assert "on ipykernel 6.17.1, ipywidgets 7.7.1" in done.stdout
    assert "has every private name" in done.stdout, done.stdout
    assert done.returncode == 0, done.stdout
