import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_ext.testing import call
from tests.services.unruly import STUCK
from tests.support.kernels import until
from tests.support.world import is_gone

MANUAL = Path(__file__).parents[2] / "docs" / "plugins.md"


def install(folder, project, source):
    """Build and install a package, and give the folder to put on PYTHONPATH."""
    name = re.search(r'name = "(.*)"', project)[1].replace("-", "_")
    (folder / "src" / name).mkdir(parents=True)
    (folder / "src" / name / "__init__.py").write_text(source)
    (folder / "pyproject.toml").write_text(project)
    uv = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "-q",
        "--offline",
        "--no-cache",
        "--no-deps",
    ]
    subprocess.run(
        [*uv, "--python", sys.executable, "--target", folder / "site", folder], check=True
    )
    return str(folder / "site")


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)[1]


@pytest.fixture(scope="module")
def unruly_site(tmp_path_factory):
    points = 'a = "unruly:register"\nb = "unruly:exits"\nc = "unruly.missing:register"'
    project = re.sub(r"(?m)^notes = .*", points, example("toml").replace("acme-notes", "unruly"))
    source = Path(__file__).with_name("unruly.py").read_text()
    return install(tmp_path_factory.mktemp("unruly"), project, source)


@pytest.fixture
def unruly(world, unruly_site):
    world.variables["PYTHONPATH"] = unruly_site
    world.configure(Host={"service_seconds": 60})
    return world


def test_the_manuals_plugin_brings_a_service_a_tool_and_a_dialect(world, model, tmp_path):
    world.variables["PYTHONPATH"] = install(tmp_path / "acme", example("toml"), example("python"))
    kernel = world.kernel()
    assert re.search(r"notes +acme-notes +running", kernel.run("%session services").text)

    model.add(call("take_note", text="buy milk"), "Noted.", "Spoken in acme.")
    cell = kernel.start("%agent remember")
    assert world.card().arguments == {"text": "buy milk"}
    kernel.click("Allow")
    assert cell.wait().status == "ok"

    kernel.run(f"%provider add mine --base-url {model.url} --model m --dialect acme")
    assert "Spoken in acme." in kernel.run("%%agent --provider mine\nhello").text
    assert model.requests[-1].path == "/v1/generate"

    notes = world.home.path / "acme-notes.txt"
    assert notes.read_text() == ""  # only the service's stop flushes it
    assert world.cli("stop").returncode == 0
    assert notes.read_text() == "buy milk\n"


def test_broken_plugins_are_named_and_cost_nothing_else(unruly, model):
    kernel = unruly.kernel()
    model.add(call("run_python", code="6 * 7"), "Done.")
    kernel.run("%consent mode allow\n%agent go")
    assert "42" in model.requests[-1].results[0]
    for report in (kernel.run("%session services").text, unruly.cli("doctor").stdout):
        assert "unruly: plug-in failed to load: SystemExit: no licence" in report
        assert "unruly: plug-in failed to load: ModuleNotFoundError" in report
        assert "unruly: service no-start failed to start: OSError: port in use" in report
        assert "unruly: service socket was left out" in report
        assert "unruly: tool run_python was left out" in report


def test_a_service_that_failed_to_stop_is_named_by_the_next_host(unruly):
    unruly.kernel().run("%session services")
    unruly.cli("stop")
    said = "unruly: service no-stop failed to stop: OSError: cannot flush"
    assert said in unruly.kernel().run("%session services").text
    assert said in unruly.cli("doctor").stdout


@pytest.mark.parametrize("way", STUCK)
def test_a_service_that_is_stuck_for_good_does_not_keep_the_next_host_out(unruly, way):
    unruly.configure(Host={"service_seconds": 2})
    kernel = unruly.kernel()
    kernel.run("%session services")
    host, stick = unruly.host(), unruly.home.path / "stick"
    stick.write_text(way)
    assert unruly.cli("stop").returncode == 0
    until(lambda: is_gone(host), "the stuck service kept the host")
    stick.unlink()
    assert "service slow did not stop within 2 s" in kernel.run("%session services").text


def test_a_tool_that_hangs_or_exits_costs_only_its_call(unruly, model):
    unruly.configure(Watchdog={"quick_seconds": 1}, Consent={"mode": "allow"})
    kernel = unruly.kernel()
    kernel.run("%session services")
    host = unruly.host()
    model.add(call("hang"), call("hang_in_review"), call("quit"), "Done.")
    kernel.run("%agent go")
    hung, unreviewed, exited = model.requests[-1].results
    assert "no answer within 1 s" in hung
    assert "no answer within 1 s" in unreviewed
    assert "SystemExit" in exited
    assert unruly.host() == host
    assert unruly.cli("stop").returncode == 0
    until(lambda: is_gone(host), "the hung thread kept the host")


def test_a_second_sigterm_does_not_cut_a_slow_shutdown_short(unruly):
    unruly.kernel().run("%session services")
    host, hold, stops = unruly.host(), unruly.home.path / "hold", unruly.home.path / "stops"
    hold.touch()
    host.terminate()
    until(lambda: stops.exists() and stops.read_text() == "stopping slow\n")
    host.terminate()
    hold.unlink()
    until(lambda: is_gone(host), "the host did not end")
    assert stops.read_text().splitlines() == [
        "stopping slow",
        "stopped slow",
        "stopping no-stop",
        "stopping no-start",
        "stopped no-start",
        "stopping first",
        "stopped first",
    ]
    assert unruly.home.address() is None
