"""Terminal IPython, where a card is a prompt."""

import sys

import pexpect

from kernel_ext.testing import Say, call, run_python


def test_cards_are_prompts_and_model_text_cannot_steer_the_terminal(world, model):
    model.add(
        run_python("x = 'no'"),
        call("ask_user", question="Which?", options=["red", "blue"]),
        run_python("x = 6 * 7"),
        Say("It is \x1b]0;owned\x07 done.", chunk=4, delay=0.01),
    )
    command = ["-m", "IPython", "--simple-prompt", "--no-banner", "--ext", "kernel_ext"]
    with pexpect.spawn(sys.executable, command, env=world.variables, encoding="utf-8") as shell:
        for awaited, typed in (
            ("In [1]", "%agent go on?"),
            ("Allow?", "n not that"),
            ("Your answer:", "2"),
            ("Allow?", "y"),
            ("In [2]", "x + 1"),
        ):
            shell.expect_exact(awaited, timeout=60)
            printed = shell.before
            shell.sendline(typed)
        shell.expect_exact("43")
    assert "It is ⟨U+001B⟩]0;owned⟨U+0007⟩ done." in printed
    assert model.requests[0].prompt.endswith("\n\ngo on?")
    assert model.requests[-1].results == ["The user denied this call. not that", "blue", "x = 42"]
