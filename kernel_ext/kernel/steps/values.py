"""The value that a step ends on: that of an expression, of an assignment, or of a tool."""

from __future__ import annotations

import ast
import io
import sys
import tokenize
from typing import TYPE_CHECKING, Any

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.steps.frames import as_base
from kernel_ext.kernel.steps.objects import TABLES, Preview, kind_of, learn
from kernel_ext.outputs.bundles import Emit

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

Glance: TypeAlias = "Callable[[str, object], str]"  # gives a short `repr` of a variable's value

_GLANCE_CHARACTERS = 2000


def plain_glance(name: str, value: object) -> str:
    return Preview()(value, _GLANCE_CHARACTERS, name=name)


class LastValue:
    """Owns the display hook during a step, and emits its last value without filling `Out`."""

    def __init__(self, shell: Any, emit: Emit, glance: Glance) -> None:
        self._shell, self._emit, self._glance = shell, emit, glance
        self.source = ""  # of the step, as plain Python

    def capture(self, patches: Patches) -> None:
        """Replace IPython's hook, which would fill `Out` and seek a `;` in the user's last cell."""
        hook = self._shell.displayhook
        patches.enter_context(self._shell.display_trap)
        patches.callback(setattr, hook, "exec_result", hook.exec_result)
        patches.divert(sys, "displayhook", self._show_expression)

    def show_assigned(self, statement: ast.stmt) -> None:
        """Show a last assignment. Small models end on `answer = …`, and invent an unseen value."""
        names = _assigned_names(statement)
        if not names or self._is_quiet():
            return
        values = {name: self._shell.user_ns.get(name) for name in names}
        first = values[names[0]]
        if self._shell.ast_node_interactivity == "last_expr_or_assign" and len(names) == 1:
            return  # IPython has shown it
        learn()
        if len(names) == 1 and kind_of(as_base(first)) in TABLES:
            self._show(first)  # its library abridges it
        else:
            lines = (f"{name} = {self._glance(name, value)}" for name, value in values.items())
            self._show_text("\n".join(lines), is_assignment=True)

    def show_returned(self, value: object) -> None:
        if isinstance(value, str):
            self._show_text(value)
        elif value is not None:
            self._show(value)

    def _show_expression(self, value: object) -> None:
        hook = self._shell.displayhook
        hook.check_for_underscore()
        if value is None or self._is_quiet():
            return
        self._show(value)
        hook.fill_exec_result(value)
        keeps_outputs, hook.do_full_cache = hook.do_full_cache, False
        try:
            hook.update_user_ns(value)  # so this sets `_`, `__` and `___`, but not `Out`
        finally:
            hook.do_full_cache = keeps_outputs

    def _is_quiet(self) -> bool:
        """Whether the source ends in a semicolon. IPython 7 can tell that only of a cell."""
        if ";" not in self.source:
            return False
        tokens = tokenize.generate_tokens(io.StringIO(self.source).readline)
        code = [each.string for each in tokens if each.type != tokenize.COMMENT]
        return "".join(code).rstrip().endswith(";")

    def _show(self, value: object) -> None:
        data, metadata = self._shell.display_formatter.format(value)
        if data:
            self._emit("execute_result", {"data": data, "metadata": metadata})

    def _show_text(self, text: str, **transient: bool) -> None:
        if text:
            self._emit("execute_result", {"data": {"text/plain": text}, "transient": transient})


def _assigned_names(statement: ast.stmt) -> list[str]:
    target: ast.expr
    if isinstance(statement, ast.Assign):
        target = statement.targets[0]
    elif isinstance(statement, (ast.AugAssign, ast.AnnAssign)) and statement.value:
        target = statement.target
    else:
        return []
    targets = target.elts if isinstance(target, ast.Tuple) else [target]
    return [each.id for each in targets if isinstance(each, ast.Name)]
