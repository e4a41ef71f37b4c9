"""Presets, definitions, listings, checks and prices."""

import json
import sys

import pytest

from kernel_ext.providers.definition import Definitions
from kernel_ext.settings.agents import AGENTS
from kernel_ext.settings.presets import PRESETS
from kernel_ext.testing import Fail, Say, call
from kernel_ext.values.errors import AgentError
from tests.providers.servers import Raw, RawServer
from tests.providers.streams import STREAMS

pytestmark = pytest.mark.anyio
BEARER, CHAT = "authorization", "/chat/completions"
VENDORS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY", BEARER, "/responses"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "x-api-key", "/v1/messages"),
    "gemini": (
        "GOOGLE_GEMINI_BASE_URL",
        "GEMINI_API_KEY",
        "x-goog-api-key",
        "/v1beta/models/any:streamGenerateContent?alt=sse",
    ),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "api-key", "/openai/v1/responses"),
    "openrouter": ("OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", BEARER, CHAT),
    "groq": ("GROQ_BASE_URL", "GROQ_API_KEY", BEARER, "/openai/v1" + CHAT),
    "mistral": ("MISTRAL_BASE_URL", "MISTRAL_API_KEY", BEARER, "/v1" + CHAT),
    "deepseek": ("DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY", BEARER, CHAT),
    "xai": ("XAI_BASE_URL", "XAI_API_KEY", BEARER, CHAT),
    "ollama": ("OLLAMA_BASE_URL", "OLLAMA_API_KEY", BEARER, "/v1" + CHAT),
    "vllm": ("VLLM_BASE_URL", "VLLM_API_KEY", BEARER, "/v1" + CHAT),
    "llama.cpp": ("LLAMA_CPP_BASE_URL", "LLAMA_API_KEY", BEARER, "/v1" + CHAT),
}


def refusal(action, *arguments):
    with pytest.raises(AgentError) as caught:
        action(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"local", "bedrock", "vertex"}))
async def test_a_preset_follows_its_variables_from_turn_to_turn(rig, closing, name):
    url_variable, key_variable, header, path = VENDORS[name]
    rig.variables = {other[1]: "not-this-key" for other in VENDORS.values()}
    for key in ("first-key", "second-key"):
        server = closing(RawServer(STREAMS[PRESETS[name].get("dialect", "openai-chat")]))
        rig.variables |= {url_variable: f"{server.url}/", key_variable: key}
        assert rig.select(f"{name}:any").endpoint.base_url.startswith(server.url)
        await rig.ask(via=f"{name}:any")
        (seen,) = server.requests
        assert (seen.path, seen.headers[header].removeprefix("Bearer ")) == (path, key)
        assert "not-this-key" not in str(seen.headers)


async def test_an_anthropic_token_goes_as_a_bearer(rig, closing):
    server = closing(RawServer(STREAMS["anthropic"]))
    rig.definitions["anthropic"] = {"base_url": server.url}
    rig.variables["ANTHROPIC_AUTH_TOKEN"] = "a-token"
    await rig.ask()
    assert server.requests[0].headers["authorization"] == "Bearer a-token"
    assert "x-api-key" not in server.requests[0].headers


async def test_with_none_chosen_only_a_lone_vendor_key_decides(rig):
    assert "%provider use local" in refusal(rig.select)
    rig.variables |= {"GOOGLE_API_KEY": "one", "GEMINI_API_KEY": "two", "GROQ_API_KEY": " "}
    assert (rig.select().name, rig.select().endpoint.key) == ("gemini", "one")
    rig.variables["GROQ_API_KEY"] = "three"
    assert "`%provider use gemini` or `%provider use groq`" in refusal(rig.select)


async def test_a_conversation_overrides_the_settings_which_override_a_preset(rig):
    rig.settings["definitions"] = {"groq": {"model": "set", "base_url": "http://set.test/x"}}
    rig.definitions["groq"] = {"model": "added", "dialect": None}
    rig.variables |= {"GROQ_BASE_URL": "http://variable.test", "GROQ_API_KEY": "key"}
    (row,) = rig.selector.report(*rig.scene)
    assert (row.model, row.url, row.ok) == ("added", "http://set.test/x", True)


async def test_the_name_local_can_be_given_to_a_server_of_ones_own(rig, scripted):
    scripted("local", "Mine")
    assert (await rig.ask()).text == "Mine"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"base_ulr": "x"}, "Did you mean `base_url`?"),
        ({"dialect": "antropic"}, "Did you mean `anthropic`?"),
        ({"base_url": "localhost:8000"}, "must look like"),
        ({"base_url": "http://a.test:port"}, "must look like"),
        ({"base_url": "http://[::1"}, "must look like"),
        ({"base_url": None}, "needs a base URL"),
        ({"model": None}, "has no default model"),
        ({"context_tokens": "many"}, "context_tokens"),
        ({"silence_seconds": 0}, "above 0"),
        ({"base_url": "https://me:hunter2@a.test"}, "no credentials"),
        ({"base_url": "https://a.test?api_key=hunter2"}, "no credentials"),
        ({"key_env": "sk-hunter2"}, "not the key itself"),
        ({"key_env": "gsk_hunter2Ab3dEf6hIj9kLm2nOp5q"}, "not the key itself"),
        ({"api_key": "hunter2"}, "name that in `key_env`"),
    ],
)
async def test_a_wrong_definition_is_refused_without_repeating_a_secret(rig, options, said):
    rig.define("a", "http://a.test", **options)
    message = refusal(rig.selector.validate, *rig.scene)
    assert said in message
    assert "hunter2" not in message


async def test_a_mistyped_name_gets_a_suggestion(rig):
    assert "Did you mean `openai`?" in refusal(rig.select, "opnai:gpt")
    rig.fallbacks = ["grok"]
    assert "Did you mean `groq`?" in refusal(rig.selector.validate, *rig.scene)


async def test_a_missing_key_can_be_set_later_and_the_catalogue_says_which(rig):
    rig.primary, rig.settings["definitions"] = "groq", {"broken": {"modle": "x"}}
    rig.selector.validate(*rig.scene)
    rows = {row.name: row.status for row in rig.selector.catalogue(*rig.scene)}
    assert rows.keys() == {"broken", *PRESETS, *AGENTS}
    assert (rows["groq"], rows["azure"]) == ("Set GROQ_API_KEY.", "Set AZURE_OPENAI_ENDPOINT.")
    assert "Did you mean `model`?" in rows["broken"]


async def test_key_variables_include_those_of_a_definition_with_a_mistake(rig):
    rig.definitions["a"] = {"key_env": "DOOR", "header_env": {"X-Id": "BADGE"}, "oops": 1}
    secret = Definitions(*rig.scene).secret_variables
    assert secret >= {"DOOR", "BADGE", "GOOGLE_API_KEY", "ANTHROPIC_AUTH_TOKEN"}


@pytest.mark.parametrize(
    ("dialect", "listing", "path"),
    [
        ("openai-chat", {"data": [{"id": "y"}, {"id": "x"}]}, "/models"),
        ("anthropic", {"data": [{"id": "y"}, {"id": "x"}]}, "/v1/models?limit=1000"),
        (
            "gemini",
            {
                "models": [
                    {"name": "models/x"},
                    {"name": "models/y", "supportedGenerationMethods": ["generateContent"]},
                    {"name": "models/z", "supportedGenerationMethods": ["embedContent"]},
                ]
            },
            "/v1beta/models?pageSize=1000",
        ),
    ],
)
async def test_models_are_listed_before_one_is_named(rig, raw, dialect, listing, path):
    server = raw("a", json.dumps(listing).encode(), Raw(b"{}"), dialect=dialect, model=None)
    assert await rig.selector.models(*rig.scene, "a") == ["x", "y"]
    assert server.requests[0].path == path
    with pytest.raises(AgentError, match="no list of models"):
        await rig.selector.models(*rig.scene, None)


async def test_a_check_asks_each_provider_once_for_a_call_and_explains_failures(rig, scripted):
    good = scripted("a", call("ping", text="hello"))
    scripted("b", "I have no tools")
    scripted("c", Fail(530))
    scripted("d", key_env="UNSET_KEY")
    rig.fallbacks = ["b", "c", "d"]
    rows = await rig.selector.check(*rig.scene, None, lambda status: None)
    assert [row.ok for row in rows] == [True, False, False, False]
    assert good.requests[0].body["tools"][0]["function"]["name"] == "ping"
    assert "no valid tool call" in rows[1].status
    assert [row.status for row in rows[2:]] == ["server: HTTP 530.", "auth: Set UNSET_KEY."]


async def test_a_good_check_uses_the_chosen_model_and_ends_its_cooling_down(rig, scripted):
    server = scripted("a", Fail(401), call("ping", text="hello"))
    rig.primary = "a:chosen"
    await rig.failure()
    await rig.selector.check(*rig.scene, "a", lambda status: None)
    assert server.requests[1].body["model"] == "chosen"
    assert rig.selector.report(*rig.scene)[0].status == "ready"


@pytest.mark.parametrize(
    ("name", "options", "cost"),
    [
        ("a", {"model": "gpt-4o", "price_as": "openai"}, pytest.approx(0.0045)),
        ("a", {"model": "unheard-of", "price_as": "openai"}, None),
        ("a", {"model": "gpt-4o"}, None),
        ("openai", {"model": "gpt-4o", "dialect": "openai-chat"}, None),
    ],
)
async def test_a_cost_is_known_or_unknown_but_never_zero(rig, scripted, name, options, cost):
    scripted(name, Fail(500), Say("Hello", usage=(1000, 200)), **options)
    await rig.ask()
    failed, good = (attempt.usage for attempt in rig.heard.attempts)
    assert (failed.tokens, good.input_tokens, good.output_tokens) == (0, 1000, 200)
    assert (failed + good).cost == cost


async def test_without_the_prices_extra_the_cost_is_unknown(rig, scripted, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    scripted("a", "Hello", model="gpt-4o", price_as="openai")
    await rig.ask()
    assert rig.heard.attempts[0].usage.cost is None
