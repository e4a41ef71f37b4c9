"""The service, with the real llama-server and the tiny model."""

import stat
from pathlib import Path

import anyio
import httpx
import msgspec
import psutil
import pytest

from kernel_ext.values.environment import OWNER_VARIABLE
from kernel_ext.values.errors import AgentError
from tests.support import tiny
from tests.support.world import children_with

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.model,
    pytest.mark.xdist_group("model"),
    pytest.mark.timeout(1200),
]


@pytest.fixture
def environment(tmp_path):
    tiny.require_tiny()
    return tiny.environment(tmp_path, {OWNER_VARIABLE: "this test"}, context_tokens=8192)


def servers():
    return children_with(psutil.Process(), "name", "llama-server")


async def serve(models, environment, model="tiny", status=lambda _: None):
    async with models.serve(model, environment, status) as served:
        return served


def complete(served, key):
    transport = httpx.HTTPTransport(uds=served.socket)
    with httpx.Client(transport=transport, base_url=served.base_url, timeout=None) as client:
        body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return client.post("/v1/chat/completions", json=body, headers=headers).status_code


@pytest.mark.parametrize("transport", ["unix", "tcp"])
async def test_callers_share_one_server_behind_a_key_until_the_stop(
    transport, environment, tmp_path
):
    settings = {**environment.settings, "Host": {"transport": transport}}
    environment = msgspec.structs.replace(environment, settings=settings)
    async with tiny.local_models(tmp_path) as models:
        async with anyio.create_task_group() as callers:
            for _ in range(4):
                callers.start_soon(serve, models, environment)
        said = []
        served = await serve(models, environment, status=said.append)

        [server] = servers()
        assert not said
        assert "--ctx-size 8192" in " ".join(server.cmdline())
        assert [complete(served, key) for key in ("", "wrong", served.key)] == [401, 401, 200]
        assert served.key not in f"{served} {server.cmdline()}"
        assert server.environ()[OWNER_VARIABLE] == "this test"
        if transport == "unix":
            assert stat.S_IMODE(Path(served.socket).parent.stat().st_mode) == 0o700
        else:
            assert {link.laddr.ip for link in server.net_connections()} == {"127.0.0.1"}

    assert not servers()
    assert transport == "tcp" or not Path(served.socket).parent.exists()


async def test_a_dead_server_is_started_again(environment, tmp_path):
    async with tiny.local_models(tmp_path) as models:
        await serve(models, environment)
        [first] = servers()
        first.kill()

        served = await serve(models, environment)

        assert complete(served, served.key) == 200
        assert len(servers()) == 1


async def test_a_cancelled_load_leaves_no_server(environment, tmp_path):
    async with tiny.local_models(tmp_path) as models:
        for turns in range(40):  # of the event loop: the first few are inside the spawn
            async with anyio.create_task_group() as caller:
                caller.start_soon(serve, models, environment)
                while not (started := servers()):
                    await anyio.lowlevel.checkpoint()
                for _ in range(turns % 8):
                    await anyio.lowlevel.checkpoint()
                caller.cancel_scope.cancel()
            assert not any(server.is_running() for server in started)


async def test_a_load_that_takes_too_long_names_the_setting(environment, tmp_path):
    async with tiny.local_models(tmp_path) as models:
        with pytest.raises(AgentError, match=r"Local\.start_seconds"):
            await serve(models, tiny.environment(tmp_path, start_seconds=0))
        assert not servers()


async def test_a_file_that_is_no_model_is_a_short_error(environment, tmp_path):
    (tmp_path / "page.gguf").write_text("<html>Please log in</html>")
    # On a busy machine, the server's log can break off after any line.
    cause = "(error loading model|.* invalid magic characters|it ended with status 1,)"
    async with tiny.local_models(tmp_path) as models:
        with pytest.raises(AgentError, match=rf"could not serve page\.gguf: {cause}.*whole GGUF"):
            await serve(models, environment, "page.gguf")
