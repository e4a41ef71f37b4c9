import gc
import os
import tempfile
from pathlib import Path

import pytest

from tests.support import templates
from tests.support.kernels import Gate
from tests.support.world import World


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=12, help="how many kills the crash test deals")
    parser.addoption("--seed", type=int, default=1, help="the seed of the random tests")
    parser.addoption("--undos", type=int, default=30, help="a quarter of the namespaces to undo in")
    parser.addoption("--faults", type=int, default=8, help="how many the browser's test deals")
    parser.addoption("--agents", help="where scripts/test-agents has installed the real agents")
    parser.addoption("--cold", action="store_true", help="fork no process from a template")
    parser.addoption("--live", action="append", help="a real provider to try, with your own key")


def pytest_collection_modifyitems(items):
    """Begin with the tests that need more time than most, so that none is left to run alone."""
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all that the tests have imported


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Before any fixture, of whatever scope, starts a process."""
    if item.config.getoption("cold") or any(map(item.get_closest_marker, ("cold", "install"))):
        os.environ["TEST_START"] = "cold"
    else:  # a page may talk to a kernel before that has imported our package or ipywidgets
        os.environ["TEST_START"] = "bare" if item.get_closest_marker("browser") else "warm"


@pytest.fixture(scope="session", autouse=True)
def warnings_log():
    """Puts `startup/sitecustomize.py` into each Python that tests start, and gives its log."""
    startup = str(Path(__file__).parent / "support" / "startup")
    with tempfile.TemporaryDirectory(prefix="kx-") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", startup, prepend=os.pathsep)
        patch.setenv("TEST_WARNINGS", str(log := Path(folder, "warnings")))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv(templates.VARIABLE, folder)
        with templates.running(folder):
            yield log


@pytest.fixture(autouse=True)
def _no_warnings_elsewhere(warnings_log):
    yield
    if warnings_log.exists():
        said = warnings_log.read_text()
        warnings_log.unlink()
        pytest.fail(f"Our code caused a warning in another process:\n{said}", pytrace=False)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


@pytest.fixture
def model(world):
    return world.model


@pytest.fixture
def kernel(world):
    return world.kernel()


@pytest.fixture
def gate(world):
    return Gate(world.work)
