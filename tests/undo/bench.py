"""Undo's history on a real IPython shell in this process, with no host."""

from kernel_ext.kernel.execution.tools import run_code
from kernel_ext.kernel.undo.history import History
from kernel_ext.kernel.undo.survey import forecast
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings

IMPORTS = "import numpy as np, pandas as pd, polars as pl, collections, random"


class Bench:
    def __init__(self, shell):
        self.shell, self.names = shell, shell.user_ns
        self.settings = Settings()
        self.history = History(shell, lambda: self.settings)
        self.turns = 0
        self.cell(IMPORTS)

    def cell(self, source):
        """Run a cell of the user's."""
        self.shell.run_cell(source, store_history=True).raise_error()

    def value(self, expression):
        return eval(expression, self.names)

    def turn(self, *steps, may_fail=False):
        """Run the agent's steps, and give the effect of the last."""
        self.turns += 1
        for code in steps:
            effect = self.step(code, may_fail=may_fail)
        self.history.seal()
        return effect

    def step(self, code, *, may_fail=False):
        transcript = Transcript(2000, Mask({}))
        with self.history.watching(self.turns, [code], None, transcript.note_effect):
            run_code(self.shell, code, transcript, lambda: None)
        result = transcript.result()
        assert may_fail or not result.is_error, result.text
        assert not any("could not be watched" in line for line in result.effect.lasting)
        return result.effect

    def undo(self, turn=None, *, force=False):
        return self.history.restore(turn or self.turns, (), force)

    def forecast(self, code):
        return forecast(self.shell, [code], None, self.settings.undo)
