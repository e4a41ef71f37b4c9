"""Help, completion, and choosing providers."""

import threading

from kernel_ext.testing import Fail, Say, run_python


def test_every_magic_has_help_with_an_example(kernel):
    for magic in (
        "%%agent",
        "%agent",
        "%%delegate",
        "%provider",
        "%consent",
        "%outcome",
        "%session",
    ):
        [page] = kernel.run(f"{magic}?").reply["payload"]
        assert "Example:" in page["data"]["text/plain"], magic


def test_subcommands_flags_and_ids_complete(world, kernel, model):
    assert kernel.complete("%session at") == ["attach"]
    assert kernel.complete("%%agent --re") == ["--replay", "--returns"]
    assert kernel.complete("%%delegate --bg --pa") == ["--parallel"]
    assert kernel.complete("%provider use anth") == ["anthropic"]
    assert kernel.complete("%provider add x --dialect gem") == ["gemini"]
    assert kernel.complete("%%agent --provider scr") == ["scripted"]
    assert kernel.complete("%provider use local:t") == ["tiny"]
    assert world.host() is None
    model.add(run_python("1"))
    kernel.run("%%agent --bg\ngo")
    card = world.card()
    kernel.button("Allow")
    assert kernel.complete("%consent allow ") == [card.id]
    assert kernel.complete("%session cancel ") == [str(card.work)]


def test_a_comment_after_arguments_is_dropped_but_not_one_in_a_prompt(kernel, model):
    model.add("One.", "Two.")
    kernel.run("%session use 'plan # 2'  # Monday's {1 / 0}\n%provider use scripted # for now")
    kernel.run("%%agent --var first  # --bg\nhi")
    kernel.run("%agent what does # mean")
    assert model.requests[1].prompt.endswith("what does # mean")
    assert "`plan # 2`" in kernel.run("%session # which?\n%outcome list # all").text
    kernel.run("last = %outcome  # of the two")
    assert kernel.value("first.text, last.text") == ("One.", "Two.")


def test_a_fallback_answers_and_the_view_says_why(world, kernel, model):
    model.add(lambda seen: Fail(530))
    spare = world.provider(run_python("1"), "From the spare.")
    kernel.run(f"%provider add spare --base-url {spare.url} --model m\n%provider fallback spare")
    run = kernel.run("%consent mode allow\n%agent hi\no = %outcome")
    assert run.text.count("530") == 1
    assert kernel.value("o.provider, o.answered_by") == ("scripted", "spare")
    assert "cooling down" in kernel.run("%provider").text


def test_the_choice_and_its_chain_outlast_kernel_and_host(world, kernel):
    first, second = world.provider(lambda seen: Fail(401)), world.provider("Second.")
    for name, server in (("first", first), ("second", second)):
        kernel.run(f"%provider add {name} --base-url {server.url} --model m-{name}")
    kernel.run("%provider use first\n%provider fallback second")
    world.kill_host()
    kernel.restart()
    assert "Second." in kernel.run("%load_ext kernel_ext\n%agent hi").text
    assert [seen.body["model"] for seen in first.requests + second.requests] == [
        "m-first",
        "m-second",
    ]


def test_one_turn_can_use_another_provider(world, kernel, model):
    other = world.provider("From the other.")
    model.add("From the default.")
    kernel.run(f"%provider add other --base-url {other.url} --model m")
    assert "From the other." in kernel.run("%%agent --provider other:big\nhi").text
    assert "From the default." in kernel.run("%agent hi").text
    assert other.requests[0].body["model"] == "big"


def test_a_changed_key_and_base_url_count_from_the_next_turn(world, kernel):
    old, new = world.provider("Old."), world.provider("New.")
    for server, key in ((old, "old-key-123456"), (new, "new-key-123456")):
        kernel.run(f"import os\nos.environ.update(VLLM_BASE_URL={server.url!r}, MINE={key!r})")
        kernel.run("%provider add vllm --key-env MINE --model m\n%provider use vllm\n%agent hi")
        assert server.requests[0].headers["authorization"] == f"Bearer {key}"


def test_a_cut_stream_is_replaced_and_no_tool_runs_twice(kernel, model):
    gate = threading.Event()
    cut = Say("Wrong start and so on", gate=gate, gate_at=11, cut=True)
    model.add(run_python("runs.append(1)"), cut, "Right.")
    run = kernel.start("runs = []\n%consent mode allow\n%agent go")
    kernel.sees("Wrong start")
    gate.set()
    assert "Wrong" not in run.wait().text
    assert kernel.value("runs, kernel_ext.outcome().text") == ([1], "Right.")


def test_list_models_and_check_report_on_a_provider(kernel, model):
    assert "groq" in kernel.run("%provider list").text
    assert "scripted-model" in kernel.run("%provider models").text
    model.add(Fail(401, '{"error": {"message": "bad key"}}'))
    assert "bad key" in kernel.run("%provider check").text
