"""What reaches the model, through real kernels and the real host."""

import base64
import io
import json

import PIL.Image
import pytest

from kernel_ext.testing import Fail, call, run_python

FRAME = "import pandas as pd\ndf = pd.DataFrame({'mass': [3750, 3800]})"
PLOT = "import matplotlib.pyplot as plt\nplt.figure(figsize=(20, 10))\nplt.plot(range(9));"


def allowing_kernel(world, vision):
    definitions = {"m": {"base_url": world.model.url, "model": "m", "vision": vision}}
    providers = {"default": "m", "definitions": definitions}
    world.configure(Consent={"mode": "allow"}, Providers=providers)
    return world.kernel()


@pytest.fixture
def kernel(world):
    return allowing_kernel(world, vision=False)


def image_sizes(seen):
    parts = [p for m in seen.messages if isinstance(m["content"], list) for p in m["content"]]
    pictures = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
    return [PIL.Image.open(io.BytesIO(base64.b64decode(picture))).size for picture in pictures]


def test_fix_that_comes_with_the_cell_its_error_and_the_columns(world, model):
    kernel = world.kernel(load=False)
    kernel.run(FRAME)
    kernel.fail("df['weight']")
    kernel.run("%load_ext kernel_ext")
    model.add(lambda seen: "Done.")
    for cell in ("%agent fix that", "%agent thanks", "df['year'] = 2007", "%agent and now?"):
        kernel.run(cell)
    first, second, third = (seen.prompt for seen in model.requests)
    for part in ("In [2]: df['weight']", "KeyError: 'weight'", "2 rows, 1 column: mass (int64)"):
        assert part in first
    assert first.endswith("fix that")
    assert second == "thanks"
    assert "year (int64)" in third
    assert "KeyError" not in third
    assert model.requests[2].messages[:2] == model.requests[0].messages

    kernel.run("%session new")
    kernel.run("%agent again")
    assert "year (int64)" in model.requests[-1].prompt

    kernel.run("%config Context.automatic = False\nprivate = 1")
    kernel.run("%agent quietly")
    assert model.requests[-1].prompt == "quietly"


def test_a_cell_that_is_run_again_is_told_the_same_news(kernel, model):
    model.add(lambda seen: "Done.")
    kernel.run("%agent hello")
    kernel.run(FRAME)
    for _ in range(2):
        kernel.run("%%agent\nwhat is there?", cell="asking")
        assert "mass (int64)" in json.dumps(model.requests[-1].messages)


def test_mentions_instructions_and_inspect_reach_the_model(world, model):
    kernel = allowing_kernel(world, vision=True)
    (world.work / "AGENTS.md").write_text("Answer in grams.")
    (world.work / "notes.txt").write_text("Weighed at dawn.")
    (world.work / ".private").write_text("Not for a loop.")
    PIL.Image.new("RGB", (1600, 800)).save(world.work / "chart.png")
    kernel.run(FRAME)
    model.add(call("inspect", name="df"), call("inspect", name="df.mass"), "Done.", "Done.")
    prompt = "compare @df, @notes.txt and @chart.png for @nobody"
    kernel.run(f"%agent {prompt}")
    seen = model.requests[-1]
    assert "Answer in grams." in seen.messages[0]["content"]
    assert "mean 3775" in seen.prompt
    assert "Weighed at dawn." in seen.prompt
    assert prompt in seen.prompt
    assert image_sizes(seen) == [(800, 400)]
    assert "mean 3775" in seen.results[0]
    assert "not a bare variable name" in seen.results[1]

    kernel.run("kernel_ext.ask('@.private @notes.txt');")
    assert "Weighed at dawn." in model.requests[-1].prompt
    assert "Not for a loop." not in model.requests[-1].prompt


def test_session_context_shows_what_is_then_sent(kernel, model):
    model.add(run_python("6 * 7"), "It is 42.", "Done.")
    kernel.run("%agent multiply")
    kernel.run(FRAME)
    shown = kernel.run("%session context describe @df").text
    kernel.run("%agent describe @df")
    seen = model.requests[-1]
    assert "mass (int64)" in seen.prompt
    position = 0
    for message in seen.messages:
        position = shown.index(message["content"] or "", position)
    assert shown.rstrip().endswith(seen.prompt)


def test_the_context_shown_leaves_out_what_this_model_is_not_sent(world, kernel, model):
    kernel.run("import matplotlib.pyplot as plt\nplt.imsave('map.png', [[0, 1]])")
    shown = {}
    for name, flag in (("blind", ""), ("seeing", "--vision")):
        kernel.run(f"%provider add {name} --base-url {model.url} --model m {flag}")
        shown[name] = kernel.run(f"%provider use {name}\n%session context see @map.png").text
    assert "[image/png]" in shown["seeing"]
    assert "1 image left out" in shown["blind"]
    assert "[image/png]" not in shown["blind"]
    assert "ask_user:" in shown["blind"]
    tiny = kernel.run("%provider use local:tiny\n%session context").text
    assert ("run_python:" in tiny, "ask_user:" in tiny) == (True, False)


def test_secrets_reach_neither_the_model_nor_the_journal(world, model):
    world.configure(Consent={"mode": "allow"})
    kernel = world.kernel(variables={"SERVICE_TOKEN": "zq9-from-the-environment"})
    kernel.run("import os\ncopy = os.environ['SERVICE_TOKEN']\napi_key = 'zq9-typed-in'")
    kernel.fail("raise ValueError(copy)")
    model.add(run_python("print(copy)"), call("inspect", name="copy"), "Done.")
    run = kernel.run("%agent look at @copy and @api_key")
    assert model.requests[-1].results[0] == "[masked: SERVICE_TOKEN]"
    assert "zq9-" not in json.dumps([model.requests[-1].body, run.outputs])
    files = [path for path in world.home.path.rglob("*") if path.is_file()]
    assert any(b"look at @copy" in path.read_bytes() for path in files)
    assert not any(b"zq9-" in path.read_bytes() for path in files)


@pytest.mark.parametrize("vision", [True, False])
def test_the_user_sees_a_plot_and_the_model_a_small_one_or_a_note(world, model, vision):
    model.add(run_python(PLOT), "Plotted.")
    run = allowing_kernel(world, vision).run("%agent plot it")
    assert sum("image/png" in output.get("data", {}) for output in run.outputs) == 1
    seen = model.requests[-1]
    [result] = [message["content"] for message in seen.messages if message["role"] == "tool"]
    assert "The user sees this figure" in result
    assert len(result) < 300
    assert [width for width, _ in image_sizes(seen)] == ([800] if vision else [])


def test_five_megabytes_of_output_leave_the_conversation_usable(kernel, model):
    def answer(seen):
        if len(json.dumps(seen.body)) > 32_000:
            return Fail(413, "request too long")
        return "Done." if seen.results else run_python("print('row\\n' * 1_250_000 + 'end')")

    model.add(answer)
    for _ in range(5):
        run = kernel.run("%agent print it all")
        assert len(json.dumps(run.outputs)) < 100_000
    assert any(len(json.dumps(seen.body)) > 32_000 for seen in model.requests)
    assert "characters left out" in model.requests[-1].results[0]
    assert model.requests[-1].results[0].endswith("end")


def test_the_code_of_a_turn_is_in_the_output_for_a_front_end_that_makes_no_cell(kernel, model):
    model.add(run_python("1 / 0"), run_python("total = 6 * 7"), "Done.")
    kernel.run("%agent compute")
    run = kernel.run("%outcome code")
    assert "total = 6 * 7" in run.text
    assert "1 / 0" not in run.text
    assert "total = 6 * 7" in run.reply["payload"][0]["text"]


def test_a_broken_settings_file_is_named_at_first_use_and_can_be_mended(world, model):
    path = world.config / "jupyter_agent_config.py"
    path.write_text("c.Context.automatik = False")
    kernel = world.kernel()
    assert "Did you mean `automatic`?" in kernel.fail("%agent hello").text
    path.unlink()
    model.add("Hello.")
    assert "Hello." in kernel.run("%agent hello").text
    assert "Did you mean `default`?" in kernel.run("%config Providers.defualt = 'x'").text
