"""Flags at the start of a `%agent` line."""

import nbformat
import pytest

from kernel_ext.kernel.asking.line import mistyped_flag, split_flags
from kernel_ext.testing import run_python


@pytest.mark.parametrize(
    ("line", "prompt", "meant"),
    [
        ("--bg --var r it's  {x} --bg # why?", "it's  {x} --bg # why?", None),
        ("--provider={names[0] + 'x'} --var='r' Go.", "Go.", None),
        ("--force: what does it do in git?", ..., None),
        ("--replace what does it do?", ..., None),
        ("--var: what is it for?", ..., None),
        ("-- a comment in SQL?", ..., None),
        ("--provder x Go.", ..., "--provider"),
        ("--background Go.", ..., "--bg"),
        ("--bg --vra=r Go.", "--vra=r Go.", "--var"),
    ],
)
def test_only_leading_known_flags_are_taken_and_near_ones_are_noticed(line, prompt, meant):
    rest = split_flags(line)[1]
    assert rest == (line if prompt is ... else prompt)
    assert (mistyped_flag(rest) or (None, None))[1] == meant


def test_flags_act_and_the_rest_is_literal(world, kernel, model):
    model.add(run_python("x = 1"), "Done.", "It overwrites.")
    kernel.run("%consent mode allow\n%config Context.automatic = False")
    kernel.run("%agent --var r --provider scripted it's {x} # why?", "ask")
    assert kernel.value("r.prompt") == "it's {x} # why?"
    assert "Replayed" in kernel.run("%agent --replay --provider scripted it's {x} # why?").text
    kernel.run("%agent --force: what does it do in git?", "git")
    assert model.requests[2].prompt.endswith("--force: what does it do in git?")
    assert "Did you mean `--var`?" in kernel.fail("%agent --vars r Go.").error
    assert "goes after the flags" in kernel.fail("%agent --bg").error
    assert "expected one argument" in kernel.fail("%agent --var").error
    kernel.save()
    assert "no answer" not in kernel.run("%session export plain.ipynb --plain").text
    assert nbformat.read(world.work / "plain.ipynb", 4).cells[1].source == "x = 1"
