import subprocess
import sys

import nbformat

from kernel_ext.values import events as e
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Attempt, Usage
from kernel_ext.values.runs import Assignment, Plan
from kernel_ext_widgets import saved
from tests.widgets.tasks import Story, display, stdout

FIGURE = {"image/png": "aGk=", "text/plain": "<Figure>"}


def markdown(outputs):
    return "\n\n".join(output["data"].get("text/markdown", "") for output in outputs)


def test_a_plain_answer_is_kept_as_written_above_its_footer():
    [output] = saved.outputs(Story().says("It is **42**.").ends())
    assert output["data"] == {
        "text/markdown": "It is **42**.\n\n*scripted · demo*",
        "text/plain": "It is **42**.\n\nscripted · demo",
    }


def test_code_outputs_and_figures_are_kept_in_order_as_valid_displays():
    error = {"output_type": "error", "ename": "KeyError", "evalue": "'a'", "traceback": []}
    story = Story().runs("plot()", stdout("10%\r\x1b[1m100%\n"), display(FIGURE), error, text="So:")
    outputs = saved.outputs(story.says("Done.").ends())
    assert [output.get("text") or output["data"]["text/plain"] for output in outputs] == [
        "So:\n\nplot()",
        "100%",
        "<Figure>",
        "KeyError: 'a'\n",
        "Done.\n\nscripted · demo",
    ]
    assert outputs[2]["data"] == FIGURE
    assert [output.get("name") for output in outputs] == [None, None, None, "stderr", None]
    nbformat.v4.new_code_cell(outputs=outputs)  # validates


def test_an_edit_a_denial_and_a_call_that_never_ran_are_told_apart():
    story = Story().calls(code="old").asks().decides(arguments={"code": "new"}).claims().returns()
    story.calls(code="rm").asks().decides("deny", text="no <b>").returns("denied", is_error=True)
    task = story.calls(code="later").asks().ends("cancelled")
    assert markdown(saved.outputs(task)).split("\n\n") == [
        "```python\nnew\n```",
        "*Edited before it ran*",
        "```python\nrm\n```",
        "*Denied: no &lt;b>*",
        "```python\nlater\n```",
        "*Not run*",
        "*Stopped · scripted · demo*",
    ]


def test_a_failed_turn_keeps_its_partial_text_and_its_error_only_on_request():
    task = Story().ends("failed", partial="Half an ans", error=Failure("server", "HTTP 530"))
    assert markdown(saved.outputs(task)) == "Half an ans\n\n*Failed · scripted · demo*"
    assert "> HTTP 530" in markdown(saved.outputs(task, with_error=True))


def test_the_footer_names_the_provider_that_answered():
    task = Story().says("Hi", provider="backup", model="small").ends()
    assert markdown(saved.outputs(task)).endswith("*backup · small, in place of scripted*")


def test_ids_times_and_tokens_reach_the_metadata_only():
    def told(id, tokens):
        attempt = Attempt("scripted", "demo", id / 10, Usage(tokens, tokens))
        story = Story(id=id, began=id * 1000.0).then(e.Attempted, attempt)
        return saved.outputs(story.runs("1", stdout("1")).says("One.").ends())

    first, second = told(1, 10), told(2, 20)
    assert [output["data"] for output in first] == [output["data"] for output in second]
    assert second[-1]["metadata"]["kernel_ext"].items() >= {"id": 2, "input_tokens": 20}.items()


def test_a_large_run_is_a_bounded_table_that_still_lists_its_failures():
    children = [Story("child", label=f"f{n}").says("fine | ok").ends() for n in range(1199)]
    children.append(Story("child", label="last").ends("failed", error=Failure("died", "It died")))
    run = Story("run", plan=Plan((Assignment("f"),) * 1200)).ends("failed")
    lines = markdown(saved.outputs(run, children)).splitlines()
    assert lines[0] == "1,200 children: 1,199 completed, 1 failed"
    assert sum(line.startswith("|") for line in lines) == 202
    assert {r"| 1 | f0 | completed | fine \| ok |", "| 1200 | last | failed | It died |"} < {*lines}


def test_cancelled_children_do_not_crowd_results_out_of_the_table():
    children = [Story("child", label="f").ends("cancelled") for _ in range(200)]
    children.append(Story("child", label="last").says("fine").ends())
    run = Story("run", plan=Plan((Assignment("f"),) * 201)).ends("cancelled")
    assert "| 201 | last | completed | fine |" in markdown(saved.outputs(run, children))


def test_the_text_views_import_no_widgets_and_plain_text_needs_no_parser():
    code = (
        "import sys; from kernel_ext_widgets import reports, saved, terminal\n"
        "from tests.widgets.tasks import Story\n"
        "saved.outputs(Story().runs('a < b').says('It is *so*.').ends())\n"
        "print({'ipywidgets', 'markdown_it', 'pygments'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
