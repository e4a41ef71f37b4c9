"""`ask_many` against bare httpx and litellm, and how it scales. One server takes 0.2 s a row."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

from benchmarks.bench import MB, scratch_world, server_process
from benchmarks.peers import install
from tests.support.kernels import Kernel
from tests.support.world import World

_LATENCY, _IN_FLIGHT, _ROWS, _ROUNDS = 0.2, 64, 3200, 3
_CROWD = 256  # so many in flight that the client is the limit, and not the server
_ITEMS = "[f'Review {{n}}: ' + 'it came on time and works well. ' * 6 for n in range({})]"
_BARE = """
import asyncio, httpx, sys, time
async def work(client, left):
    for item in left:
        body = {{"model": "m", "messages": [{{"role": "user", "content": f"Mood? {{item}}"}}]}}
        reply = await client.post(f"{{sys.argv[1]}}/chat/completions", json=body)
        assert reply.json()["choices"][0]["message"]["content"] == "good"
async def main():
    clients = [httpx.AsyncClient(verify=False, trust_env=False) for _ in range({in_flight})]
    began, left = time.perf_counter(), iter({items})
    await asyncio.gather(*(work(client, left) for client in clients))
    print(time.perf_counter() - began)
asyncio.run(main())"""
_LITELLM = """
import litellm, sys, time
def ask(items):
    messages = [[{{"role": "user", "content": f"Mood? {{item}}"}}] for item in items]
    return litellm.batch_completion(
        "openai/m", messages, api_base=sys.argv[1], api_key="none", max_workers={in_flight})
ask(["warm"])
began = time.perf_counter()
assert all(reply.choices[0].message.content == "good" for reply in ask({items}))
print(time.perf_counter() - began)"""


def _response(stream: bool) -> bytes:
    head = {"id": "1", "created": 1, "model": "m"}
    usage = {"usage": {"prompt_tokens": 90, "completion_tokens": 1, "total_tokens": 91}}
    said = {"role": "assistant", "content": "good"}
    if stream:
        chunks = [
            head | {"choices": [{"index": 0, "delta": said}]},
            head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]} | usage,
        ]
        body = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    else:
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        body = json.dumps(head | {"choices": [choice]} | usage)
    kind = "text/event-stream" if stream else "application/json"
    headers = f"Content-Type: {kind}\r\nContent-Length: {len(body)}"
    return f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode()


def _serve(pipe: Connection) -> None:
    """The scripted provider has a thread for each connection, which would be the limit here."""
    responses = {stream: _response(stream) for stream in (False, True)}

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
                body = await reader.readexactly(int(length or 0))
                await asyncio.sleep(_LATENCY)
                writer.write(responses[b'"stream":true' in body])
        writer.close()

    async def listen() -> None:
        server = await asyncio.start_server(talk, "127.0.0.1", 0, backlog=1024)
        pipe.send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        await server.serve_forever()

    asyncio.run(listen())


def _rival(python: Path | str, script: str, url: str, world: World, in_flight: int) -> float:
    code = script.format(in_flight=in_flight, items=_ITEMS.format(_ROWS))
    variables = world.variables | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return float(subprocess.check_output([python, "-c", code, url], env=variables).split()[-1])


def _cell(prompt: str, rows: int, in_flight: int = _IN_FLIGHT) -> str:
    """It prints the seconds from the call until the values are at hand."""
    return (
        f"import time, typing\nitems = {_ITEMS.format(rows)}\nbegan = time.perf_counter()\n"
        f"got = kernel_ext.ask_many({prompt!r}, items, returns=typing.Literal['good', 'bad'], "
        f"provider='rows', parallel={in_flight})\n"
        f"assert got.value == ['good'] * {rows}\nprint(time.perf_counter() - began)"
    )


def _ours(kernel: Kernel, prompt: str, rows: int, in_flight: int = _IN_FLIGHT) -> float:
    return float(kernel.run(_cell(prompt, rows, in_flight)).text.split()[-1])


def _turn(kernel: Kernel) -> float:
    code = "import timeit\nprint(timeit.timeit(lambda: kernel_ext.ask('Hi.'), number=1))"
    return float(kernel.run(code).text)


def _at_scale(world: World, kernel: Kernel) -> dict[str, float]:
    other = world.kernel("other.ipynb")
    alone = median(_turn(other) for _ in range(21))
    small, cached = (_ours(kernel, "Small.", 10_000) for _ in range(2))
    run, turns = kernel.start(_cell("Large.", 100_000)), []
    while not run.done:
        turns.append(_turn(other))
        time.sleep(0.5)
    large = float(run.text.split()[-1])
    status = Path(f"/proc/{world.host().pid}/status").read_text()
    return {
        "10,000 rows, s": small,
        "100,000 rows / 10,000": large / small,
        "10,000 rows from the journal, s": cached,
        "the host's peak, MB": int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MB,
        "another conversation's turn alone, ms": alone * 1000,
        "the same beside 100,000 rows, median, ms": median(turns) * 1000,
        "the same, slowest, ms": max(turns) * 1000,
    }


def _race(
    world: World, kernel: Kernel, url: str, litellm: Path, in_flight: int
) -> dict[str, float]:
    rounds = [
        (
            _ours(kernel, f"Round {number} at {in_flight}.", _ROWS, in_flight),
            _rival(sys.executable, _BARE, url, world, in_flight),
            _rival(litellm, _LITELLM, url, world, in_flight),
        )
        for number in range(_ROUNDS)
    ]
    ours, bare, theirs = (_ROWS / median(seconds) for seconds in zip(*rounds, strict=True))
    figures = {
        "ask_many, rows a second": ours,
        "bare httpx": bare,
        "litellm.batch_completion": theirs,
        "ask_many / bare httpx": ours / bare,
        "ask_many / litellm": ours / theirs,
    }
    return {f"{in_flight} in flight: {what}": figure for what, figure in figures.items()}


def measure() -> dict[str, float]:
    litellm = install("litellm", "litellm")
    with server_process(_serve) as url, scratch_world() as world:
        world.settings["Providers"]["definitions"]["rows"] = {"base_url": url, "model": "m"}
        world.configure(Consent={"mode": "allow"})
        world.model.add(lambda seen: "Hello.")
        kernel = world.kernel()
        _ours(kernel, "Warm.", 1)
        scale = _at_scale(world, kernel)
        return {
            **_race(world, kernel, url, litellm, _IN_FLIGHT),
            **_race(world, kernel, url, litellm, _CROWD),
            **scale,
        }
