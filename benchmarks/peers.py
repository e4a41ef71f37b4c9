"""kernel-ext, Jupyter AI's `%%ai` and a bare httpx call, in real kernels, against one server."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks.bench import MB, Kernel, scripted_server
from kernel_ext.ipc.home import Home

ROOT = Path(__file__).parents[1]
_COLD_RUNS, _WARM_RUNS, _IDLE_SECONDS = 5, 40, 60
# How many times our figure that of `%%ai` must be, at least.
_GOALS = {
    "load, s": 50,
    "load and first turn, s": 8,
    "memory in all, MB": 5,
    "warm turn, ms": 1,
}


@dataclass(frozen=True)
class Contender:
    name: str
    python: Path
    load: str
    ask: str  # a cell, with a place for the prompt

    def cell(self, prompt: str) -> str:
        return self.ask.replace("PROMPT", prompt)


def install(name: str, *packages: object) -> Path:
    """Make a virtual environment with ipykernel, ipywidgets and these packages."""
    folder = ROOT / ".cache" / "benchmarks" / name
    uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / "bin" / "python"
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
    wanted = ["ipykernel", "ipywidgets", *map(str, packages), "--reinstall-package", "kernel-ext"]
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", python, *wanted], check=True)
    return python


def footprint(python: Path) -> tuple[int, float]:
    """Packages, and megabytes with their bytecode."""
    [packages] = python.parents[1].glob("lib/*/site-packages")
    size = sum(path.stat().st_size for path in packages.rglob("*") if path.is_file())
    return len(list(packages.glob("*.dist-info"))), size / MB


@contextmanager
def session(contender: Contender, url: str) -> Iterator[tuple[Kernel, Home]]:
    """A fresh kernel, with no host running and no settings but the provider."""
    with tempfile.TemporaryDirectory() as folder:
        definition = {"bench": {"base_url": url, "model": "m"}}
        Path(folder, "jupyter_agent_config.py").write_text(
            f"c.Providers.definitions = {definition!r}\nc.Providers.default = 'bench'"
        )
        variables = dict(os.environ) | {
            "KERNEL_EXT_HOME": f"{folder}/home",
            "JUPYTER_CONFIG_DIR": folder,
            "IPYTHONDIR": f"{folder}/ipython",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENAI_API_KEY": "not-a-real-key",
            "OPENAI_BASE_URL": url,
        }
        home = Home(Path(folder, "home"))
        with Kernel(contender.python, variables) as kernel:
            try:
                yield kernel, home
            finally:
                if home.address():
                    stop = [contender.python, "-m", "kernel_ext.cli", "stop"]
                    subprocess.run(stop, env=variables, check=True, stdout=subprocess.DEVNULL)


def _host(home: Home) -> list[psutil.Process]:
    return [psutil.Process(address.pid)] if (address := home.address()) else []


def _cold_run(contender: Contender, url: str) -> dict[str, float]:
    with session(contender, url) as (kernel, home):
        before = kernel.process.memory_info().rss
        load = kernel.run(contender.load)
        first = kernel.run(contender.cell("hello"))
        kernel.run(contender.cell("first"))  # slow enough to be drawn in widgets
        added = (kernel.process.memory_info().rss - before) / MB
        host = sum(process.memory_info().rss for process in _host(home)) / MB
    return {
        "load, s": load,
        "load and first turn, s": load + first,
        "memory in the kernel, MB": added,
        "memory in all, MB": added + host,
    }


def cold(contenders: list[Contender], url: str) -> list[dict[str, float]]:
    """The contenders take turns, as in `warm`."""
    rounds = [[_cold_run(each, url) for each in contenders] for _ in range(_COLD_RUNS)]
    return [
        {name: median(run[name] for run in runs) for name in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def warm(contenders: list[Contender], url: str) -> list[float]:
    """The contenders take turns, so that whatever else the machine does meets them alike."""
    with ExitStack() as stack:
        kernels = [stack.enter_context(session(each, url))[0] for each in contenders]
        pairs = list(zip(kernels, contenders, strict=True))
        for kernel, each in pairs:
            kernel.run(each.load)
        rounds = [[k.run(each.cell("hello")) for k, each in pairs] for _ in range(3 + _WARM_RUNS)]
    return [median(times) * 1000 for times in zip(*rounds[3:], strict=True)]


def first_text(contender: Contender, url: str) -> dict[str, float]:
    with session(contender, url) as (kernel, _):
        kernel.run(contender.load)
        delays = []
        for _ in range(5):
            kernel.run(contender.cell("first"))
            stamps = ((at, re.search(rb"T(\d+\.\d+)T", parts[-1])) for at, parts in kernel.messages)
            delays.append(next(at - float(sent[1]) for at, sent in stamps if sent))
    return {"first text after its arrival, ms": median(delays) * 1000}


def endurance(contender: Contender, url: str) -> dict[str, float]:
    """Turn 1,000 against turn 10, and then what the two processes do when left alone."""
    with session(contender, url) as (kernel, home):
        kernel.run(contender.load)
        times = [kernel.run(contender.cell("hello")) * 1000 for _ in range(1050)]
        found = {"turns 6-15, ms": median(times[5:15]), "turns 951-1050, ms": median(times[950:])}
        processes = [kernel.process, *_host(home)]
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(_IDLE_SECONDS)
        for name, process, used in zip(("kernel", "host"), processes, before, strict=True):
            busy = sum(process.cpu_times()[:2]) - used
            found[f"idle {name}, % of a core"] = 100 * busy / _IDLE_SECONDS
    return found


def contenders(url: str) -> list[Contender]:
    post = f"client.post('{url}/chat/completions', json=BODY).json()['choices'][0]['message']"
    body = "{'model': 'm', 'messages': [{'role': 'user', 'content': 'PROMPT'}]}"
    return [
        Contender("kernel-ext", install("ours", ROOT), "%load_ext kernel_ext", "%%agent\nPROMPT"),
        Contender(
            "%%ai",
            install("peer", "jupyter-ai-magic-commands"),
            "%load_ext jupyter_ai_magic_commands",
            "%%ai openai/gpt-4o-mini\nPROMPT",  # OPENAI_BASE_URL leads it to our server
        ),
        Contender(
            "httpx",
            install("httpx", "httpx"),
            "import httpx; client = httpx.Client()",
            post.replace("BODY", body),
        ),
    ]


def measure() -> dict[str, float]:
    found: dict[str, float] = {}

    def add(who: Contender, figures: dict[str, float]) -> None:
        found.update((f"{name}: {who.name}", value) for name, value in figures.items())

    with scripted_server() as url:
        ours, peer, _ = everyone = contenders(url)
        base = footprint(install("base"))
        for each, figures in zip((ours, peer), cold([ours, peer], url), strict=True):
            packages, size = footprint(each.python)
            add(each, {"packages added": packages - base[0], "installed, MB": size - base[1]})
            add(each, figures | first_text(each, url))
        for each, milliseconds in zip(everyone, warm(everyone, url), strict=True):
            add(each, {"warm turn, ms": milliseconds})
        add(ours, endurance(ours, url))
    for name, goal in _GOALS.items():
        ratio = found[f"{name}: {peer.name}"] / found[f"{name}: {ours.name}"]
        found[f"{name}: theirs / ours (goal: {goal} or more)"] = ratio
    return dict(sorted(found.items()))
