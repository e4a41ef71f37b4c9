import pytest

from tests.support.outside import SmallAgent


@pytest.fixture
def agent(world):
    yield SmallAgent(world)
    world.stop_host()
    assert world.agent_processes() == []
