"""Downloads, by the real fetching process and hub client, from a hub on loopback."""

import json
import sys
import threading

import anyio
import psutil
import pytest

from kernel_ext.providers.local.files import ModelFiles
from kernel_ext.providers.local.hub import choose
from kernel_ext.providers.local.store import HubModel, Store
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from tests.local.hub import Hub
from tests.support.tiny import local_models
from tests.support.world import children_with

pytestmark = pytest.mark.anyio
WEIGHTS = bytes(range(256)) * 100_000


@pytest.fixture
def hub():
    with Hub() as hub:
        hub.repositories["lab/model-GGUF"] = {"model-Q4_K_M.gguf": WEIGHTS, "model-F16.gguf": b"no"}
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.flowing.set()
        hub.shutdown()


@pytest.fixture
def environment(hub, tmp_path):
    """Its llama-server is on PATH, so none is installed, and it is one that cannot start."""
    program = tmp_path / "bin" / "llama-server"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'error: invalid argument: --cache-ram'\nexit 1\n")
    program.chmod(0o755)
    variables = {"HF_ENDPOINT": hub.url, "HOME": str(tmp_path), "PATH": str(program.parent)}
    return Environment(str(tmp_path), sys.executable, variables)


async def fetch(model, environment, status=lambda _: None):
    return (await ModelFiles(model, environment).fetch(status)).weights


async def refusal(model, environment):
    with pytest.raises(AgentError) as raised:
        await fetch(model, environment)
    return str(raised.value)


def fetchers():
    return children_with(psutil.Process(), "cmdline", "model")


async def test_a_download_says_its_size_shows_progress_and_happens_once(hub, environment):
    hub.flowing.clear()
    said = []

    def status(text):
        said.append(text)
        if text.endswith("%"):
            hub.flowing.set()

    weights = await fetch("lab/model-GGUF", environment, status)

    assert weights.read_bytes() == WEIGHTS
    assert said[1] == "Downloading model (26 MB)"
    assert 0 < int(said[2].removeprefix(f"{said[1]}: ").removesuffix("%")) <= 50
    assert ModelFiles("lab/model-GGUF", environment).command_if_present().weights == weights
    assert hub.downloads == ["model-Q4_K_M.gguf"]


async def test_the_publishers_gguf_is_preferred_to_converting(hub, environment):
    hub.repositories["lab/model"] = {"config.json": b"{}", "model.safetensors": b"tensors"}
    await fetch("lab/model", environment)
    assert hub.downloads == ["model-Q4_K_M.gguf"]


async def test_a_cancelled_download_leaves_no_process_and_nothing_that_looks_whole(
    hub, environment
):
    hub.flowing.clear()
    with anyio.CancelScope() as scope:
        await fetch("lab/model-GGUF", environment, lambda text: "%" in text and scope.cancel())

    assert scope.cancelled_caught
    assert not fetchers()
    assert ModelFiles("lab/model-GGUF", environment).command_if_present() is None

    hub.flowing.set()
    weights = await fetch("lab/model-GGUF", environment)
    assert weights.read_bytes() == WEIGHTS
    assert not list(Store.of(environment).folder.rglob("*.partial"))


async def test_two_hosts_share_one_download(hub, environment):
    hub.flowing.clear()

    def status(text):
        if text.startswith("Waiting for another process"):
            hub.flowing.set()

    async with anyio.create_task_group() as hosts:
        for _ in range(2):
            hosts.start_soon(fetch, "lab/model-GGUF", environment, status)

    assert hub.downloads == ["model-Q4_K_M.gguf"]


async def test_a_failed_download_names_the_other_choices(environment):
    message = await refusal("", environment)
    assert "has no unsloth/Qwen3.5-4B-GGUF" in message
    assert "`local:tiny`" in message
    assert "`local` " not in message


async def test_a_hub_that_is_down_is_a_short_error(hub, environment):
    hub.shutdown()
    hub.socket.close()
    message = await refusal("tiny", environment)
    assert message.startswith("ibm-granite/granite-4.0-350m could not be fetched: ")
    assert "refused" in message
    assert "`local` (2.7 GB)" in message


async def test_a_model_that_cannot_be_converted_is_refused_before_its_weights(hub, environment):
    config = json.dumps({"model_type": "bert"}).encode()
    hub.repositories["lab/other"] = {"config.json": config, "model.safetensors": b"tensors"}
    assert "has no GGUF file" in await refusal("lab/other", environment)
    assert hub.downloads == ["config.json"]


async def test_a_kernel_without_the_extra_is_told_what_to_install(environment, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['huggingface_hub'] = None\nprint('Welcome to the cluster')\n"
    )
    environment.variables["PYTHONPATH"] = str(tmp_path)
    assert '%pip install "gguf>=' in await refusal("tiny", environment)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("tinny", "Did you mean `tiny`?"),
        ("../../outside", "There is no local model"),
        ("lab/model:../x", "There is no local model"),
        ("missing.gguf", "There is no file"),
    ],
)
async def test_a_bad_name_is_refused_without_touching_the_cache(model, expected, environment):
    assert expected in await refusal(model, environment)
    assert not Store.of(environment).folder.exists()


async def test_a_server_that_cannot_start_is_quoted(environment, tmp_path):
    (tmp_path / "mine.gguf").touch()
    async with local_models(tmp_path) as models:
        with pytest.raises(AgentError, match=r"mine\.gguf: error: invalid argument: --cache-ram"):
            async with models.serve("mine.gguf", environment, lambda _: None):
                pass


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("exit 1", "it ended with status 1, and logged no error"),
        ("kill -KILL $$", "it ended with status -9, and logged no error"),
        ("echo '0.00.007.067 E no memory'; echo '0.00.007.126 I cleaning up'", ".* E no memory"),
    ],
)
async def test_progress_in_the_log_is_not_given_as_the_cause(ending, cause, environment, tmp_path):
    (tmp_path / "mine.gguf").touch()
    script = f"#!/bin/sh\necho '0.00.006.362 I srv start: setting address family'\n{ending}\n"
    (tmp_path / "bin" / "llama-server").write_text(script)
    async with local_models(tmp_path) as models:
        with pytest.raises(AgentError, match=rf"mine\.gguf: {cause}\. Check"):
            async with models.serve("mine.gguf", environment, lambda _: None):
                pass


FILES = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-IQ4_0.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-Q4_K_M.gguf",
    "Q8_0/m-q8_0-00001-of-00002.gguf",
    "Q8_0/m-q8_0-00002-of-00002.gguf",
]


@pytest.mark.parametrize(
    ("files", "name", "chosen"),
    [
        (FILES, "lab/m", ["m-Q4_K_M.gguf"]),
        (FILES, "lab/m:f16", ["m-F16.gguf"]),
        (FILES, "lab/m:Q8_0", FILES[-2:]),
        (["only.gguf"], "lab/m", ["only.gguf"]),
    ],
)
def test_one_quantization_is_chosen_with_all_its_parts(files, name, chosen):
    assert choose(files, HubModel.named(name)) == chosen


def test_a_missing_quantization_lists_those_on_offer():
    with pytest.raises(AgentError, match=r"no Q4_0 file.*BF16, F16, IQ4_0, Q4_K_M, q8_0"):
        choose(FILES, HubModel.named("lab/m:Q4_0"))


@pytest.mark.parametrize(
    ("variables", "chosen", "folder"),
    [
        ({"XDG_CACHE_HOME": "/scratch"}, "", "/scratch/kernel_ext"),
        ({"XDG_CACHE_HOME": "/scratch"}, "/models", "/models"),
        ({}, "models", "/notebooks/models"),
    ],
)
def test_the_cache_follows_the_asking_kernel(variables, chosen, folder):
    environment = Environment(
        "/notebooks", "python", variables, {"Local": {"cache_folder": chosen}}
    )
    assert str(Store.of(environment).folder) == folder
