import pytest

from tests.support.world import World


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
