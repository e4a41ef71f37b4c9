"""The system prompt. It is short because small models follow little, and stable for caching."""

from kernel_ext.values.environment import Environment

_NOTEBOOK = "You are a data science assistant in the user's Jupyter notebook."

_CHILD = """\
You do one task for a data scientist, in a Python kernel of your own.
`item`, if your task shows one, and the shared variables that it names are already bound.
Leave the value that the task asks for in a variable named `result`."""

_METHOD = """\
To answer, call run_python, read its output, then reply briefly.
The variables are already loaded: use them, and never create them again or make up data.
Give only numbers that your code printed."""


def system_prompt(environment: Environment, *, child: bool = False) -> str:
    parts = [_CHILD if child else _NOTEBOOK, _METHOD, environment.instructions.strip()]
    return "\n\n".join(filter(None, parts))
