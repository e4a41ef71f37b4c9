import pytest

from tests.support.kernels import Gate
from tests.support.world import World


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=12, help="how many kills the crash test deals")
    parser.addoption("--seed", type=int, default=1, help="the seed of the random tests")
    parser.addoption("--undos", type=int, default=30, help="a quarter of the namespaces to undo in")
    parser.addoption("--faults", type=int, default=8, help="how many the browser's test deals")
    parser.addoption("--agents", help="where scripts/test-agents has installed the real agents")
    parser.addoption("--live", action="append", help="a real provider to try, with your own key")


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
