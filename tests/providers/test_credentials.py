"""Key commands, the clouds, and the variables that the vendors' own tools read."""

import json
import os
import shlex
import sys
import time

import anyio
import psutil
import pytest

from kernel_ext.testing import Fail, run_python
from kernel_ext.values.errors import AgentError
from tests.providers.servers import Raw, RawServer
from tests.providers.streams import STREAMS
from tests.support.kernels import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def counting(rig, tmp_path):
    """A command that prints another token each time."""
    rig.variables["PATH"] = os.environ["PATH"]
    runs = tmp_path / "runs"
    runs.touch()
    path = shlex.quote(str(runs))
    return f"echo >> {path}; echo t0k3n-9f8e7d6c5b-$(wc -l < {path} | tr -d ' ')", runs


def bearers(server):
    return [seen.headers["authorization"].rpartition("-")[2] for seen in server.requests]


async def test_a_key_is_fetched_once_and_again_when_it_is_refused(rig, scripted, counting):
    model = scripted("a", "One", "Two", Fail(401), "Three", key_command=counting[0])
    rig.selector.catalogue(*rig.scene)
    assert counting[1].read_text() == ""
    for _ in range(3):
        await rig.ask()
    assert (bearers(model), rig.heard.trail) == (["1", "1", "1", "2"], [("a", None)])


async def test_requests_at_once_share_each_run(rig, scripted, counting):
    def answer(seen):
        return Fail(401) if seen.headers["authorization"].endswith("-1") else "Ok"

    scripted("a", answer, key_command=counting[0])
    async with anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(rig.ask)
    assert counting[1].read_text() == "\n\n"


async def test_a_key_that_stays_wrong_is_not_shown_and_the_fallback_answers(
    rig, scripted, counting
):
    def echo(seen):
        return Fail(401, json.dumps({"error": f"Wrong: {seen.headers['authorization']}"}))

    model = scripted("a", echo, key_command=counting[0])
    scripted("b", "Hello")
    rig.fallbacks = ["b"]
    await rig.ask()
    assert bearers(model) == ["1", "2"]
    assert "`key_command`" in rig.heard.notes[0]
    assert "t0k3n" not in str((rig.heard.notes, rig.heard.attempts))


async def test_other_variables_fetch_another_key(rig, scripted):
    model = scripted("a", lambda seen: "Ok", key_command='echo "key-of-$PROFILE"')
    for profile in ("test", "live"):
        rig.variables["PROFILE"] = profile
        await rig.ask()
    assert bearers(model) == ["test", "live"]


@pytest.mark.parametrize(
    "printed", [b"the-key", b"the-key\r\n", b'"the-key"\n', b"\n the-key \nurl: example.org\n"]
)
async def test_the_key_is_the_first_line_as_tools_print_it(rig, scripted, printed):
    command = [sys.executable, "-c", f"import os; os.write(1, {printed!r})"]
    model = scripted("a", "Ok", key_command=command)
    await rig.ask()
    assert model.requests[0].headers["authorization"] == "Bearer the-key"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo $HIDDEN; echo $HIDDEN >&2; exit 3", "failed (exit status 3)"),
        ("no-such-program-here", "names no program on PATH"),
        (["no-such-program-here"], "could not be started"),
        ("true", "must print the key alone"),
        ("echo Your key is $HIDDEN", "must print the key alone"),
        ("read answer && echo $HIDDEN", "failed (exit status 1)"),
        ([sys.executable, "-c", "print('k' * 10**7)"], "must print the key alone"),
    ],
)
async def test_a_command_that_fails_gives_a_short_message(rig, scripted, command, cause):
    model = scripted("a", key_command=command)
    rig.variables["HIDDEN"] = "not-to-be-seen"
    failure = await rig.failure()
    assert (failure.kind, model.requests, len(failure.message) < 200) == ("auth", [], True)
    assert cause in failure.message
    assert "not-to-be-seen" not in str((failure, rig.heard.attempts, rig.heard.statuses))


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["time-out", "stop", "stop as it starts"])
async def test_a_command_that_hangs_is_ended_with_all_that_it_started(
    rig, scripted, tmp_path, ending
):
    pid = tmp_path / "pid"
    scripted("a", key_command=f"(sleep 600 & echo $! > {pid}.new; mv {pid}.new {pid}); sleep 600")
    rig.variables["PATH"] = os.environ["PATH"]
    if ending == "time-out":
        rig.settings["key_command_seconds"] = 2
        assert "gave no key in 2 s" in (await rig.failure()).message
    else:
        earlier = psutil.Process().children()
        async with anyio.create_task_group() as group:
            group.start_soon(rig.ask)
            if ending == "stop":
                await anyio.to_thread.run_sync(until, pid.exists)
            else:
                while not set(psutil.Process().children()) - set(earlier):
                    await anyio.lowlevel.checkpoint()
                until(pid.exists)  # blocks the loop, which is still connecting the pipes
            group.cancel_scope.cancel()
    assert is_gone(pid)


async def test_an_agent_that_a_command_leaves_running_is_not_waited_for(rig, scripted, tmp_path):
    pid = tmp_path / "pid"
    model = scripted("a", "Ok", key_command=f"sleep 600 & echo $! > {pid}; printf the-key-1")
    rig.variables["PATH"] = os.environ["PATH"]
    await rig.ask()
    assert (bearers(model), is_gone(pid)) == (["1"], False)
    psutil.Process(int(pid.read_text())).kill()


def test_a_fetched_key_reaches_no_model_screen_or_file_of_the_host(world, kernel, model, tmp_path):
    key, vault = f"t0k3n-{time.time_ns()}-9f8e7d", tmp_path / "vault"
    vault.write_text(key)
    kernel.run(f'%provider add scripted --key-command "cat {vault}"\n%consent mode allow')
    model.add(run_python(f"text = open({str(vault)!r}).read()\nprint(text)"), f"It is {key}")
    shown = kernel.run("%agent What is the key?").text
    assert model.requests[-1].headers["authorization"] == f"Bearer {key}"
    assert "[masked: key_command_1]" in model.requests[-1].results[0]
    assert key not in shown + str([seen.body for seen in model.requests])
    files = [path for path in world.home.path.rglob("*") if path.is_file()]
    assert world.home.journal in files
    assert not [path for path in files if key.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ({"AZURE_OPENAI_AD_TOKEN": "a-token"}, "authorization"),
        ({"key_command": "echo eyJhbGciOi.e30.c2ln"}, "authorization"),
        ({"key_command": "echo a-resource-key"}, "api-key"),
    ],
)
async def test_azure_takes_a_token_as_a_bearer_and_a_key_as_a_key(rig, vendor, source, header):
    command = {option: value for option, value in source.items() if option.islower()}
    azure = vendor("azure", **command)
    rig.variables = {} if command else source
    await rig.ask()
    assert azure.requests[0].headers.keys() & {"authorization", "api-key"} == {header}


@pytest.mark.parametrize(
    "path",
    [
        "/openai/responses?api-version=2025-04-01-preview",
        "/openai/v1/responses?api-version=2025-04-01-preview",
        "/openai/deployments/gpt-5.4/chat/completions?api-version=2025-01-01-preview",
    ],
)
async def test_a_target_uri_from_azures_portal_works(rig, vendor, path):
    azure = vendor("azure")
    rig.definitions["azure"] = {} if "deployments" in path else {"model": "gpt-5.4"}
    rig.variables["AZURE_OPENAI_ENDPOINT"] = azure.root + path
    await rig.ask()
    assert [seen.path for seen in azure.requests] == ["/openai/v1/responses"]


async def test_a_server_with_only_chat_completions_gets_the_right_advice(rig, closing):
    server = closing(RawServer(Raw(b'{"detail": "Not Found"}', 404)))
    rig.variables |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "a-key"}
    assert "`%provider add openai --dialect openai-chat`" in (await rig.failure()).message


async def test_the_sdks_header_variables_are_sent_and_never_shown(rig, vendor):
    openai, claude = vendor("openai"), vendor("anthropic", Fail(400, "Bad door-code-123456"))
    rig.variables |= {
        "OPENAI_ORG_ID": "org-1",
        "OPENAI_PROJECT_ID": "proj_1",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Door: door-code-123456\r\nX-Url:https://example.org\n",
    }
    await rig.ask()
    assert "door-code" not in (await rig.failure(via="anthropic")).message
    sent = openai.requests[0].headers, claude.requests[0].headers
    assert (sent[0]["openai-organization"], sent[0]["openai-project"]) == ("org-1", "proj_1")
    assert (sent[1]["x-door"], sent[1]["x-url"]) == ("door-code-123456", "https://example.org")
    assert ("x-door" in sent[0], "openai-project" in sent[1]) == (False, False)
    rig.variables["ANTHROPIC_CUSTOM_HEADERS"] = "X Door: é"
    assert "ANTHROPIC_CUSTOM_HEADERS must be" in (await rig.failure(via="anthropic")).message


VERTEX = "aiplatform.googleapis.com/v1/projects/p-1/locations"


@pytest.mark.parametrize(
    ("name", "variables", "url"),
    [
        ("ollama", {"OLLAMA_HOST": "gpu-box"}, "http://gpu-box:11434/v1"),
        ("ollama", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1"),
        ("ollama", {"OLLAMA_HOST": ":8001"}, "http://127.0.0.1:8001/v1"),
        ("ollama", {"OLLAMA_HOST": "[::1]:8001"}, "http://[::1]:8001/v1"),
        ("ollama", {"OLLAMA_HOST": "https://example.org/"}, "https://example.org/v1"),
        ("ollama", {"OLLAMA_HOST": "a", "OLLAMA_BASE_URL": "http://b:1"}, "http://b:1/v1"),
        (
            "bedrock",
            {"AWS_REGION": "eu-west-1"},
            "https://bedrock-mantle.eu-west-1.api.aws/anthropic",
        ),
        ("vertex", {}, f"https://{VERTEX}/global"),
        ("vertex", {"CLOUD_ML_REGION": "us-east5"}, f"https://us-east5-{VERTEX}/us-east5"),
        (
            "vertex",
            {"GOOGLE_CLOUD_LOCATION": "eu"},
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p-1/locations/eu",
        ),
    ],
)
async def test_an_address_is_made_as_the_vendors_tools_make_it(rig, name, variables, url):
    """Nothing is sent to these."""
    rig.variables = {"GOOGLE_CLOUD_PROJECT": "p-1", **variables}
    assert rig.select(f"{name}:any").endpoint.base_url == url


@pytest.mark.parametrize(
    ("name", "variables", "advice"),
    [
        ("bedrock", {}, "Set AWS_REGION, or run `%provider add bedrock --region REGION`."),
        ("bedrock", {"AWS_REGION": "example.org/"}, "AWS_REGION must be the id of a region"),
        ("bedrock", {"AWS_REGION": "us-east-1"}, "Set AWS_BEARER_TOKEN_BEDROCK."),
        ("vertex", {}, "Set GOOGLE_CLOUD_PROJECT, or run"),
        (
            "vertex",
            {"GOOGLE_CLOUD_PROJECT": "p-1"},
            '--key-command "gcloud auth print-access-token"',
        ),
    ],
)
async def test_a_cloud_says_what_it_still_needs(rig, name, variables, advice):
    rig.variables = variables
    assert advice in rig.select(name).endpoint.obstacle.message


async def test_the_users_own_region_beats_the_variable(rig):
    rig.variables, rig.definitions = (
        {"AWS_REGION": "us-east-1"},
        {"bedrock": {"region": "eu-west-1"}},
    )
    assert ".eu-west-1." in rig.select("bedrock").endpoint.base_url


async def test_a_clouds_credentials_never_choose_the_provider(rig):
    rig.variables = {"AWS_BEARER_TOKEN_BEDROCK": "one", "AZURE_OPENAI_AD_TOKEN": "two"}
    with pytest.raises(AgentError, match="`%provider use bedrock`"):
        rig.select()
    rig.variables["GROQ_API_KEY"] = "three"
    assert rig.select().name == "groq"


@pytest.mark.parametrize("name", ["bedrock", "vertex"])
async def test_a_gateway_that_has_a_clouds_name_is_still_a_gateway(rig, raw, name):
    server = raw(name, STREAMS["openai-chat"])
    await rig.ask()
    assert server.requests[0].path == "/chat/completions"


def test_a_copy_from_before_the_first_run_reaches_no_model(world, kernel, model):
    key, token = "9f86d081884c7d659a2feaa0c55ad015", "eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln"
    (world.config / "vault").write_text(key)
    kernel.run(f'%provider add scripted --key-command "cat {world.config / "vault"}"')
    kernel.run(f"t, u = {key[::-1]!r}[::-1], {token[::-1]!r}[::-1]")
    model.add("Hello")
    kernel.run("%agent Hello")
    sent = str(model.requests[0].body)
    assert ("[masked: key_command_1]" in sent, key in sent, token in sent) == (True, False, False)
    assert token not in str(world.events())


def test_an_interrupted_check_ends_its_key_command(kernel, tmp_path):
    pid = tmp_path / "pid"
    (tmp_path / "hang").write_text(f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600")
    kernel.run("%config Providers.key_command_seconds = 600")
    kernel.run(f'%provider add scripted --key-command "sh {tmp_path / "hang"}"')
    check = kernel.start("%provider check")
    until(pid.exists)
    kernel.interrupt()
    check.wait()
    until(lambda: is_gone(pid))


async def test_a_key_command_for_bedrock_is_told_the_region(rig, vendor):
    bedrock = vendor("bedrock", key_command="echo key-for-$AWS_REGION")
    await rig.ask()
    assert bedrock.requests[0].headers["authorization"] == "Bearer key-for-us-east-1"
