"""Running the agent's code in the user's namespace, with its output going to a transcript.

`shell.run_cell` will not do: nested in a cell it cannot await, and its errors become that cell's.
"""

import ast
import inspect
import itertools
import linecache
from collections.abc import Callable
from types import CodeType

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.notebook.describe import glance, is_table
from kernel_ext.kernel.redirect import Redirect, wait_for
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.values.base import Json

_numbers = itertools.count(1)


def run_code(
    shell: InteractiveShell, code: str, transcript: Transcript, on_output: Callable[[], None]
) -> None:
    """Run IPython code. Only an interrupt is raised; `on_output` is called often, so be quick."""
    _run(shell, lambda: _execute(shell, code), transcript, on_output)


def run_function(
    shell: InteractiveShell,
    function: Callable[[], object],
    transcript: Transcript,
    on_output: Callable[[], None],
) -> None:
    """Call a function as `run_code` runs code. What it returns is its last output."""

    def call() -> Json | None:
        value = function()
        if inspect.isawaitable(value):
            value = wait_for(value)
        return _text(value) if isinstance(value, str) else _formatted(shell, value)

    _run(shell, call, transcript, on_output)


def _run(
    shell: InteractiveShell,
    action: Callable[[], Json | None],
    transcript: Transcript,
    on_output: Callable[[], None],
) -> None:
    def as_a_cell() -> None:
        shell.events.trigger("pre_execute")
        try:
            if value := action():
                redirect.emit("execute_result", value)
        finally:
            shell.events.trigger("post_execute")  # matplotlib shows its figures now

    with interrupts.held(), Redirect(shell, transcript, on_output) as redirect:
        try:
            interrupts.allowing(as_a_cell)
            if redirect.interrupted:
                raise KeyboardInterrupt
        except BaseException as error:
            redirect.emit_error(error)
            if redirect.interrupted or isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt from None


def _execute(shell: InteractiveShell, code: str) -> Json | None:
    source, file = shell.transform_cell(code), f"<agent-{next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    tree = ast.parse(source, file)
    last = tree.body[-1] if tree.body and not source.rstrip().endswith(";") else None
    if not isinstance(last, ast.Expr):
        _evaluate(shell, _compile(tree, file))
        return _assigned(shell, last)
    tree.body.pop()
    # Both are compiled first, so that a syntax error means that nothing ran.
    statements, expression = _compile(tree, file), _compile(ast.Expression(last.value), file)
    _evaluate(shell, statements)
    return _formatted(shell, _evaluate(shell, expression))


def _compile(tree: ast.Module | ast.Expression, file: str) -> CodeType:
    mode = "exec" if isinstance(tree, ast.Module) else "eval"
    compiled: CodeType = compile(tree, file, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    return compiled


def _evaluate(shell: InteractiveShell, code: CodeType) -> object:
    value = eval(code, shell.user_global_ns, shell.user_ns)
    return wait_for(value) if code.co_flags & inspect.CO_COROUTINE else value


def _assigned(shell: InteractiveShell, statement: ast.stmt | None) -> Json | None:
    """Small models end on `answer = …`, and make a figure up if they are shown none."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets), *_]):
            pass
        case (
            ast.Assign([target, *_]) | ast.AugAssign(target) | ast.AnnAssign(target, _, ast.expr())
        ):
            targets = [target]
        case _:
            return None
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    values = {name: shell.user_ns.get(name) for name in names}
    if len(names) == 1 and is_table(values[names[0]]):  # its library abridges it
        return _formatted(shell, values[names[0]])
    return _text("\n".join(f"{name} = {glance(name, value)}" for name, value in values.items()))


def _formatted(shell: InteractiveShell, value: object) -> Json | None:
    if value is None:
        return None
    assert shell.display_formatter
    data, metadata = shell.display_formatter.format(value)
    return {"data": data, "metadata": metadata} if data else None


def _text(text: str) -> Json | None:
    return {"data": {"text/plain": text}} if text else None
