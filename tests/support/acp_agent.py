"""A small agent that speaks ACP. It asks a scripted model, and reaches the kernel through MCP.

Its own tools are `shell` and `patch`, which ask first, `peek`, which does not, and `plan`.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import acp
import httpx
from acp.connection import Connection
from mcp import Client, MCPError, StdioServerParameters

OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
ALWAYS = {"optionId": "always", "name": "Always", "kind": "allow_always"}


class Agent:
    def __init__(self, flags):
        self.flags, self.messages, self.work, self.cost = flags, [], None, 0
        self.model, self.mode, self.tools = "small", "auto", {}

    async def handle(self, method, given, is_notification):
        with (self.flags.folder / "log").open("a") as log:
            print(json.dumps({"pid": os.getpid(), "method": method, **given}), file=log)
        return await getattr(self, method.removeprefix("session/"))(given)

    async def initialize(self, given):
        can = {"loadSession": not self.flags.forgetful, "promptCapabilities": {"image": True}}
        login = {"id": "login", "name": "Log in", "type": "terminal", "args": ["--login"]}
        return {"protocolVersion": 1, "agentCapabilities": can, "authMethods": [login]}

    async def new(self, given):
        if (self.flags.folder / "signed-out").exists():
            raise acp.RequestError.auth_required()
        self.id = given.get("sessionId") or uuid.uuid4().hex
        self.file = self.flags.folder / self.id
        (server,) = given["mcpServers"]
        connected = asyncio.Event()
        self.holding = asyncio.create_task(self.hold(server, connected))
        await connected.wait()
        models = [{"value": name, "name": name} for name in ("small", "large")]
        option = {"id": "m", "name": "Model", "category": "model", "type": "select"}
        modes = [{"id": name, "name": name} for name in ("auto", "default")]
        return {
            "sessionId": self.id,
            "configOptions": [option | {"currentValue": self.model, "options": models}],
            "modes": {"currentModeId": self.mode, "availableModes": modes},
        }

    async def hold(self, server, connected):
        variables = {each["name"]: each["value"] for each in server["env"]}
        # What `startup/sitecustomize.py` needs. Like a real agent, we pass on little else.
        variables |= {k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "TEST_"))}
        start = StdioServerParameters(command=server["command"], args=server["args"], env=variables)
        async with Client(start) as self.kernel:
            self.tools = {tool.name: tool for tool in (await self.kernel.list_tools()).tools}
            connected.set()
            await asyncio.Event().wait()

    async def load(self, given):
        self.cost, self.messages = json.loads((self.flags.folder / given["sessionId"]).read_text())
        opened = await self.new(given)
        for message in self.messages:
            kind = "user_message_chunk" if message["role"] == "user" else "agent_message_chunk"
            await self.say(kind, message["content"])
        return opened

    async def set_mode(self, given):
        self.mode = given["modeId"]
        return {}

    async def set_config_option(self, given):
        if given["value"] not in ("small", "large"):
            raise acp.RequestError.invalid_params()
        self.model = given["value"]
        return {}

    async def cancel(self, given):
        if not self.flags.stubborn:
            self.work.cancel()

    async def prompt(self, given):
        self.remember("user", "\n".join(block.get("text", "<image>") for block in given["prompt"]))
        self.work = asyncio.create_task(self.loop())
        await asyncio.wait([self.work])
        return {"stopReason": "cancelled"} if self.work.cancelled() else self.work.result()

    async def loop(self):
        for number in range(1, 100):
            text, calls = await self.ask_model()
            self.cost += 0.25
            self.remember("assistant", text)
            cost = {"amount": self.cost, "currency": "USD"}
            await self.update("usage_update", used=1, size=9, cost=cost)
            results = await asyncio.gather(*(self.use(**call) for call in calls))
            for result in results:
                self.remember("tool", result)
            if not calls or (self.flags.sulky and "Rejected." in results):
                usage = {"inputTokens": 7 * number, "cachedReadTokens": 3 * number}
                return {"stopReason": "end_turn", "usage": usage | {"outputTokens": 5 * number}}
        raise AssertionError("the script never answers")

    async def ask_model(self):
        text, calls = "", []
        body = {"model": self.model, "messages": self.messages, "tools": list(self.tools)}
        url = f"{self.flags.url}/chat/completions"
        async with (
            httpx.AsyncClient(timeout=None, trust_env=False, verify=False) as http,
            http.stream("POST", url, json=body) as response,
        ):
            if response.is_error:
                return await self.fail((await response.aread()).decode())
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    delta = json.loads(line[6:])["choices"][0]["delta"]
                    calls += [call["function"] for call in delta.get("tool_calls", ())]
                    text += delta.get("content", "")
                    await self.say("agent_message_chunk", delta.get("content"))
                    await self.say("agent_thought_chunk", delta.get("reasoning_content"))
        return text, calls

    async def fail(self, why):
        await self.say("agent_message_chunk", why)
        if not self.flags.fails_quietly:
            raise acp.RequestError(-32603, f"Internal error: {why}")
        status = {"codex": {"threadStatus": {"type": "systemError"}}}
        await self.update("session_info_update", _meta=status)
        return "", []

    async def use(self, name, arguments):
        given, id = json.loads(arguments), uuid.uuid4().hex
        if name == "plan":
            entries = [{"content": k, "status": v, "priority": "low"} for k, v in given.items()]
            await self.update("plan", entries=entries)
            return "Planned."
        call = {"toolCallId": id, "title": f"mcp__kernel__{name}", "kind": "other"}
        if name in ("shell", "peek"):
            kind = "execute" if name == "shell" else "read"
            call |= {"title": given.pop("title", given["command"]), "kind": kind}
        elif name == "patch":
            call |= {"title": "Edit", "kind": "edit", "content": [{"type": "diff", **given}]}
        await self.update("tool_call", **call, rawInput=given, status="in_progress")
        asks = name in ("shell", "patch") or (self.flags.asks_for_all and name != "peek")
        if asks and not await self.may(id):
            await self.update("tool_call_update", toolCallId=id, status="failed")
            return "Rejected."
        result = await self.run(name, given)
        await self.update("tool_call_update", toolCallId=id, status="completed", rawOutput=result)
        return result

    async def may(self, id):
        asked = {
            "sessionId": self.id,
            "toolCall": {"toolCallId": id},
            "options": [ALWAYS, *OPTIONS],
        }
        asking = asyncio.create_task(self.link.send_request("session/request_permission", asked))
        if not (await asyncio.wait([asking], timeout=self.flags.timeout))[0]:
            return False
        outcome = asking.result()["outcome"]
        assert outcome.get("optionId") != "always"
        return outcome.get("optionId") == "allow_once"

    async def run(self, name, given):
        if name == "patch":
            return f"Wrote {Path(given['path']).write_text(given['newText'])}."
        if name in ("shell", "peek"):
            shell = await asyncio.create_subprocess_shell(given["command"], stdout=subprocess.PIPE)
            return (await shell.communicate())[0].decode()
        try:
            result = await self.kernel.call_tool(name, given, self.flags.timeout)
        except MCPError:
            return "Timed out."
        return "\n".join(getattr(block, "text", "<image>") for block in result.content)

    def remember(self, role, content):
        self.messages.append({"role": role, "content": content})
        draft = self.file.with_suffix(".draft")  # a kill must not leave half a conversation
        draft.write_text(json.dumps([self.cost, self.messages]))
        draft.replace(self.file)

    async def say(self, kind, text):
        if text:
            await self.update(kind, content={"type": "text", "text": text})

    async def update(self, variant, **fields):
        update = {"sessionId": self.id, "update": {"sessionUpdate": variant, **fields}}
        acp.schema.SessionNotification.model_validate(update)
        await self.link.send_notification("session/update", update)


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--timeout", type=float, help="of a call to the kernel, or of a question")
    parser.add_argument("--forgetful", action="store_true", help="it cannot load a session")
    parser.add_argument("--asks-for-all", action="store_true", help="also for the kernel's tools")
    parser.add_argument("--sulky", action="store_true", help="a rejection ends its turn")
    parser.add_argument("--fails-quietly", action="store_true", help="as Codex does")
    parser.add_argument("--stubborn", action="store_true", help="it and a child never stop")
    agent = Agent(flags := parser.parse_args())
    if flags.stubborn:
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(999)"], process_group=0)
    reader, writer = await acp.stdio_streams(limit=2**26)
    agent.link = Connection(agent.handle, writer, reader)
    await agent.link.main_loop()
    time.sleep(999 * flags.stubborn)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
