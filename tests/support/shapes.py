"""Answers of any length, in each of the shapes that models write."""

import random
from itertools import count

TOKEN = 4  # characters

_WORDS = "the mean body mass of each species rises with flipper length in all three years"
_HAN = "每种企鹅的平均体重都随鳍长增加而上升这一趋势在三年中保持不变"
_FUNCTION = '''def scale_{n}(frame: dict, factor: float = {n}.5) -> list:
    """Scale the masses, for a check.

    It is not in place, and if a mass is missing
    then that row is left out.
    """
    # Rows with a mass < {n} are noise.
    return [round(row["mass"] * factor, 2) for row in frame if row["mass"] > {n}]


'''


def answer(shape, tokens):
    """Give the same answer each time."""
    start, part = SHAPES[shape]
    chance, numbers, text = random.Random(0), count(1), start
    while len(text) < tokens * TOKEN:
        text += part(chance, next(numbers))
    return text


def _words(chance, most):
    return " ".join(chance.choices(_WORDS.split(), k=chance.randint(1 + most // 3, most)))


def _sentence(chance, n):
    span = chance.choice(["", "", "", f" **part {n}**", f" `df_{n}`", f" *w{n}*", f" ${n}"])
    return f"{_words(chance, 12).capitalize()}{span} {_words(chance, 8)}. "


def _paragraph(chance, n):
    return "".join(_sentence(chance, n) for _ in range(chance.randint(1, 8))).strip() + "\n\n"


def _prose(chance, n):
    return f"## Part {n}\n\n" * (n % 4 == 1) + _paragraph(chance, n)


def _han(chance, n):
    return "".join(chance.choices(_HAN, k=chance.randint(8, 30))) + "。"


def _row(chance, n):
    return f"| {n} | {_words(chance, 3)} | {chance.random():.2f} | {chance.randint(0, 999)} |\n"


def _nested(chance, n):
    inner = (f"   - {_words(chance, 9)}\n     - {_words(chance, 6)}\n" for _ in range(n % 5))
    return f"1. **Item {n}**: {_words(chance, 14)}\n{''.join(inner)}"


def _steps(chance, n):
    return f"1. {_sentence(chance, n)}\n\n   ```python\n   x = {n}\n   print(x)\n   ```\n\n"


def _formulas(chance, n):
    display = rf"\sum_{{i=1}}^{{{n}}} \frac{{\alpha_i}}{{\sqrt{{\beta + {n}}}}}"
    return f"{_words(chance, 12)} $x_{{{n}}}^2$ and \\(\\mu < {n}\\):\n\n$$\n{display}\n$$\n\n"


def _derivation(chance, n):
    line = rf"f_{{{n}}}(x) &= \frac{{\alpha x^2}}{{\beta}} + \int_0^1 g(t) \, dt \\" + "\n"
    lines = line * chance.randint(5, 50)
    return f"{_sentence(chance, n)}\n\n$$\n\\begin{{aligned}}\n{lines}\\end{{aligned}}\n$$\n\n"


# Each is a start, and a function that gives the next part.
SHAPES = {
    "prose": ("", _prose),
    "one paragraph": ("", _sentence),
    "one word": ("", lambda chance, n: f"w{n}"),
    "numbers": ("", lambda chance, n: f"{n}, "),
    "Chinese": ("", _han),
    "code": ("```python\n", lambda chance, n: _FUNCTION.format(n=n)),
    "JSON": ("```json\n[\n", lambda chance, n: f'  {{"id": {n}, "kind": "a", "ok": true}},\n'),
    "one line of code": ("```python\nmasses = [", lambda chance, n: f"{3000 + n}, "),
    "table": ("| Row | Remark | Share | Count |\n|--:|:--|--:|--:|\n", _row),
    "list": ("", lambda chance, n: f"- {_words(chance, 10)}\n"),
    "nested list": ("", _nested),
    "list with code": ("", _steps),
    "quote": ("", lambda chance, n: f"> {_sentence(chance, n)}\n>\n"),
    "formulas": ("", _formulas),
    "long formulas": ("", _derivation),
}
