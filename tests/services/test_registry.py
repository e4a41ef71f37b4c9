import sys

import anyio
import pytest

from kernel_ext import plugin
from kernel_ext.agent.tools.base import KernelTool
from kernel_ext.agent.tools.files import ReadFile
from kernel_ext.host import mcp
from kernel_ext.host.plugins.registry import Registry


def make_tool(name, nature="long", base=plugin.HostTool):
    members = {"spec": plugin.ToolSpec(name, "", {}), "nature": nature, "run": None}
    return type("Outside", (base,), members | {"__module__": "acme"})()


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


def said(registry):
    return [f"{each.owner}: {each.subject} {each.message}" for each in registry.diagnostics]


def test_a_fault_that_recurs_in_other_words_keeps_its_latest_and_ousts_no_other(registry):
    registry.diagnose("acme", "tool a", "is slow")
    for second in range(100):
        registry.diagnose("acme", "tool b", f"failed at {second}")
    latest = [f"acme: tool b failed at {second}" for second in range(90, 100)]
    assert said(registry) == ["acme: tool a is slow", *latest]


def test_a_plugin_that_fails_half_way_leaves_only_a_diagnostic(registry):
    def register(door):
        door.add_service("cache", object())
        door.add_tool(make_tool("lookup"))
        door.add_toolbox(object())
        door.add_dialect("acme", object())
        sys.exit("no licence")

    registry.install("kernel-ext", lambda door: door.add_tool(ReadFile()))
    registry.install("acme", register)
    assert [tool.spec.name for tool in registry.tools] == ["read_file"]
    assert (registry.services, registry.toolboxes, registry.dialects) == ([], [], {})
    assert said(registry) == ["acme: plug-in failed to load: SystemExit: no licence"]


def test_an_async_register_is_reported_and_not_passed_over(registry):
    async def register(door):
        door.add_tool(make_tool("lookup"))

    registry.install("acme", register)
    assert "plain `def`" in said(registry)[0]


def test_a_taken_name_stays_with_its_first_owner_and_costs_only_that_item(registry):
    first, second = make_tool("x"), make_tool("x")

    def register(item, door):
        door.add_service("x", item)
        door.add_tool(item)
        door.add_dialect("x", item)

    registry.install("one", lambda door: register(first, door))
    registry.install("two", lambda door: (register(second, door), door.add_tool(make_tool("y"))))
    assert registry.services[0].service is registry.tools[0] is registry.dialects["x"] is first
    assert [tool.spec.name for tool in registry.tools] == ["x", "y"]
    assert said(registry) == [
        f"two: {kind} x was left out: its name is taken" for kind in ("service", "tool", "dialect")
    ]


@pytest.mark.anyio
@pytest.mark.parametrize(
    "tool",
    [
        make_tool("delegate", "delegation"),
        make_tool("two words"),
        make_tool("in_kernel", base=KernelTool),
    ],
)
async def test_an_unfit_tool_is_refused_directly_and_through_a_toolbox(registry, tool):
    async def toolbox(environment, note):
        return [tool, make_tool("fine")]

    registry.install("acme", lambda door: (door.add_tool(tool), door.add_toolbox(toolbox)))
    tools = await registry.toolboxes[0](plugin.Environment("", ""), print)
    assert registry.tools == []
    assert [each.spec.name for each in tools] == ["fine"]
    [diagnostic] = registry.diagnostics
    assert diagnostic.subject == f"tool {tool.spec.name}"


@pytest.mark.anyio
@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_broken_toolbox_is_noted_each_turn_and_diagnosed_once(registry, fault):
    async def toolbox(environment, note):
        if fault == "raises":
            raise KeyError("token")
        await anyio.sleep_forever()

    registry.install("acme", lambda door: door.add_toolbox(toolbox))
    environment = plugin.Environment("", "", settings={"Host": {"service_seconds": 0.01}})
    notes = []
    for _ in range(2):
        assert await registry.toolboxes[0](environment, notes.append) == []
    assert len(notes) == 2
    assert [each.owner for each in registry.diagnostics] == ["acme"]


def test_a_built_in_service_keeps_its_name_even_when_it_registers_later(registry):
    registry.install("acme", lambda door: door.add_service("mcp", object()))
    registry.install("kernel-ext", mcp.register)
    assert [entry.owner for entry in registry.services] == ["kernel-ext"]
    assert said(registry) == ["acme: service mcp was left out: its name is taken"]
