from contextlib import ExitStack

import pytest

from kernel_ext.testing import ScriptedProvider
from tests.providers.rig import Rig
from tests.providers.servers import RawServer


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.pool.stop()


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def scripted(rig, closing):
    """Start a scripted provider, and define it under a name with a model and key of its own."""

    def start(name, *script, **options):
        server = closing(ScriptedProvider(*script))
        rig.define(name, server.url, **options)
        return server

    return start


@pytest.fixture
def raw(rig, closing):
    """The same for a server that sends the bytes that it is given."""

    def start(name, *script, tls=None, **options):
        server = closing(RawServer(*script, tls=tls))
        rig.define(name, server.url, **options)
        return server

    return start
