"""The prompt, the tools and the facts that a model of each tier gets."""

import json

import pytest

from kernel_ext.providers.definition import Definition
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.testing import Fail, run_python

FRAME = "import pandas as pd\ndf = pd.DataFrame({'sex': ['male', 'female'] * 2})"


def system(seen):
    return seen.messages[0]["content"]


def tools(seen):
    return {tool["function"]["name"]: tool["function"] for tool in seen.body.get("tools", ())}


@pytest.mark.parametrize(
    ("name", "model", "tier"),
    [
        ("local", "tiny", "small"),
        ("local", "", "full"),
        ("local", "ibm-granite/granite-4.0-350m:Q8_0", "small"),
        ("ollama", "gemma3:270m", "small"),
        ("vllm", "Qwen/Qwen3-0.6B", "small"),
        ("vllm", "Qwen2.5-7B-Instruct-1M", "full"),
        ("ollama", "solar:10.7b", "full"),
        ("work", "tiny", "full"),
        ("openai", "gpt-5.4-mini", "full"),
    ],
)
def test_a_model_is_of_the_full_tier_unless_it_is_known_to_be_tiny(name, model, tier):
    assert Endpoint(name, model, Definition()).tier == tier
    assert Endpoint(name, model, Definition(tier="full")).tier == "full"


def test_each_tier_gets_its_own_prompt_tools_and_facts(world, kernel, model):
    model.add(lambda seen: "Done.")
    kernel.run(FRAME)
    kernel.run(f"%provider add little --base-url {model.url} --model m --tier small")
    kernel.run("%%agent --provider little\nFirst.")
    kernel.run("%agent Second.")
    small, full = model.requests
    assert "never import or load the data again" in system(small)
    assert [(name, tool["description"]) for name, tool in tools(small).items()] == [
        ("run_python", "Run Python code in the notebook and get its output.")
    ]
    assert small.prompt.endswith("1 column: sex (str)\n\nFirst.")
    assert "careful data analyst" in system(full)
    assert "never import" not in system(full)
    assert ["ask_many" in system(seen) for seen in (small, full)] == [False, True]
    assert all(word in tools(full)["run_python"]["description"] for word in ("%pip", "8,000"))
    for fact in ("Values in df: sex: 'female', 'male'", f"Working folder: {world.work}", "pandas "):
        assert fact in full.prompt


def test_a_child_is_told_the_facts_too(world, kernel, model):
    model.add("Done.")
    kernel.run("%%delegate\nSay so.")
    assert f"working folder is {world.work}. You have up to 25 replies" in system(model.requests[0])


def test_a_fallback_gets_the_prompt_of_its_own_tier(world, kernel, model):
    spare = world.provider("Done.")
    model.add(Fail(401))
    kernel.run(f"%provider add spare --base-url {spare.url} --model gemma3:270m")
    kernel.run("%provider fallback spare\n%agent Hello.")
    assert (len(tools(model.requests[0])) > 1, list(tools(spare.requests[0]))) == (
        True,
        ["run_python"],
    )


def test_each_request_begins_with_the_whole_of_the_one_before(world, kernel, model):
    model.add(lambda seen: "Done." if seen.results else run_python("n = 1"))
    kernel.run("%consent mode allow\n%config Agent.max_steps = 3\n%agent First.")
    kernel.run(f"{FRAME}\n%cd ..")
    kernel.run("%agent Second.")
    kernel.restart()
    kernel.run("%load_ext kernel_ext\n%consent mode allow\n%agent Third.")
    assert len(model.requests) == 6
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert after.messages[: len(before.messages)] == before.messages
        assert after.body["tools"] == before.body["tools"]


def test_the_model_is_told_when_its_replies_run_out(kernel, model):
    model.add(*[run_python("1")] * 4, "I did not finish.")
    kernel.run("%consent mode allow\n%config Agent.max_steps = 5\n%agent Go.")
    assert "up to 5 replies" in model.requests[0].prompt
    *early, last = model.requests[-1].results
    assert early == ["1", "1\n[You have 3 replies left.]", "1\n[You have 2 replies left.]"]
    assert "your last reply" in last
    assert kernel.value("[call.result for call in kernel_ext.outcome().tool_calls]") == ["1"] * 4


def test_a_model_without_tools_is_told_so_and_so_is_the_user(kernel, model):
    refusal = Fail(400, json.dumps({"error": {"message": "gemma does not support tools"}}))
    model.add(lambda seen: refusal if tools(seen) else "Use df.mean().")
    for _ in range(2):
        shown = kernel.run("%agent What is the mean?").text
        assert ("Use df.mean()." in shown, "takes no tools" in shown) == (True, True)
    assert (len(model.requests), "You have no tools" in system(model.requests[-1])) == (3, True)


def test_a_context_too_small_for_the_full_prompt_gets_the_small_one(kernel, model):
    refusal = Fail(400, "the request exceeds the available context size (1024 tokens)")
    model.add(lambda seen: refusal if len(json.dumps(seen.body)) > 3000 else "Fits.")
    shown = kernel.run("%agent Hello.").text
    assert ("Fits." in shown, "too small a context for the full prompt" in shown) == (True, True)
