"""The system prompt: short, as small models follow few instructions, and stable, for caching."""

from kernel_ext.values.environment import Environment

# A small model copies the shape of a lone example, so there are several, each of another shape.
_NOTEBOOK = """\
You are a data science assistant in the user's Jupyter notebook.
To answer a question about data, call run_python with short code, then state the result.
The user's cells have already run and their variables exist. \
Use them: never import or load the data again.
Examples of code, for a DataFrame named sales:
Top price? sales['price'].max()
How many sales in each shop? sales['shop'].value_counts()
How many cost over 5? (sales['price'] > 5).sum()
Mean price by shop? sales.groupby('shop')['price'].mean()"""

# Items are of any type, so examples would mislead here.
_CHILD = """\
You do one task for a data scientist, in a Python kernel of your own.
The variable `item`, if the task shows it, and the shared variables that it names already exist. \
Use them: never create them again.
Call run_python with code that assigns the answer to `result`, then state the answer."""


def system_prompt(environment: Environment, *, child: bool = False) -> str:
    parts = [_CHILD if child else _NOTEBOOK, environment.instructions.strip()]
    return "\n\n".join(filter(None, parts))
