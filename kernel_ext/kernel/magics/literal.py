"""Keeping IPython from reading a prompt as Python: `why?` would open help, and `>>>` vanish."""

import re

_CELL = re.compile(r"\s*%%(agent|delegate)(?:[ \t]+(.*?))?\s*")
_LINE = re.compile(r"(\s*)%(agent|consent|session(?= +(?:context|tell) ))[ \t]+(\S.*?)\r?\n?")


def keep_literal(lines: list[str]) -> list[str]:
    """An input transformer. It turns our magics into plain calls before any other sees them."""
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if lines and (cell := _CELL.fullmatch(lines[first])):
        body = "".join(lines[first + 1 :]) or "\n"
        return [f"get_ipython().run_cell_magic({cell[1]!r}, {cell[2] or ''!r}, {body!r})\n"]
    if lines and lines[first].lstrip().startswith("%%"):
        return lines
    kept: list[str] = []
    for line in lines:
        if (magic := _LINE.fullmatch(line)) and not _is_inside_python(kept):
            line = f"{magic[1]}get_ipython().run_line_magic({magic[2]!r}, {magic[3]!r})\n"
        kept.append(line)
    return kept


def _is_inside_python(before: list[str]) -> bool:
    """Whether a string or a bracket is open, where `%agent` is text or the `%` operator."""
    import tokenize

    code = (line for line in before if not line.lstrip().startswith(("%", "!")))
    try:
        for _ in tokenize.generate_tokens(lambda: next(code, "")):
            pass
    except (tokenize.TokenError, SyntaxError):
        return True
    return False
