"""The scripted provider that ships with the package."""

import pytest

from kernel_ext.testing import Say, ScriptedProvider, call, run_python
from kernel_ext.values.messages import Prompt, Result

pytestmark = pytest.mark.anyio


async def test_entries_are_played_in_order_until_the_script_runs_out(rig, scripted):
    server = scripted("a", "One", run_python("1 + 1"))
    server.add(call("inspect", name="df"), call("inspect", '{"na'), Say("Cu", stop="length"))
    one, code, named, garbled, cut = [await rig.ask() for _ in range(5)]
    assert (one.text, cut.stop) == ("One", "length")
    assert (code.calls[0].name, code.calls[0].arguments) == ("run_python", {"code": "1 + 1"})
    assert (named.calls[0].arguments, garbled.calls[0].raw) == ({"name": "df"}, '{"na')
    assert "no entry left for request 6" in (await rig.failure()).message


async def test_a_function_sees_the_prompt_and_the_results_since(rig, scripted):
    scripted("a", lambda seen: f"{seen.prompt} {seen.results}" if seen.results else run_python("1"))
    history = []
    for prompt, result in (("First", "1"), ("Second", "2")):
        reply = await rig.ask(*history, Prompt(prompt))
        history += [Prompt(prompt), reply, Result(result, call=reply.calls[0].id)]
    assert (await rig.ask(*history)).text == "Second ['2']"


async def test_a_mistake_in_the_function_is_shown(rig, scripted):
    scripted("a", lambda seen: seen.results[0])
    assert "The script raised IndexError" in (await rig.failure()).message


async def test_closing_drops_kept_connections_too(rig, scripted):
    server = scripted("a", "One", "Two")
    await rig.ask()
    server.close()
    assert "refused" in (await rig.failure()).message


def test_use_needs_ipython(monkeypatch):
    monkeypatch.setattr("IPython.core.getipython.get_ipython", lambda: None)
    with ScriptedProvider() as server, pytest.raises(RuntimeError, match="load_ext"):
        server.use()
