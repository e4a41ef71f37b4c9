"""Writing text and code into Markdown so that every renderer shows just that.

JupyterLab, nbconvert and GitHub each have a parser of their own. Jupyter's cuts out what looks
like math before it parses, pastes that back into the HTML, and then lets MathJax search the page.
So only forms on which they all agree are written.
"""

import re

from kernel_ext.values.text import printable, visible

MARKUP = re.compile(r"<[^\s=\d]|\][(:\[]|!\[")

_BREAK = re.compile("[\t\n\u2028\u2029]")
_SEPARATOR = re.compile("[\u2028\u2029]")  # these end a line in JavaScript, but not in Python
_SPECIAL = re.compile(
    r"""
      (?P<address> (?:https?://|www\.) [\w./?=%#+:,;&-]+ (?=\ |\Z) )
    | (?P<tex> \\ (?=[\\$(\[{}]|begin|ref|eqref|\Z) )
    | (?P<entity> `| <(?!\ ) | &(?=\#?\w+;) | \](?=\(|\Z) | !\Z )
    | [\\*~|$\[\]] | (?<![^\W_])_ | _(?![^\W_]) | :(?=//) | (?<=www)\.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BLOCK_START = re.compile(r"^ *(?:(\d+)(?=[.)](?: |$))|(?=[#>+=:-]))", re.MULTILINE)
_MISREAD_SPAN = re.compile(r"`|\$\$|\\begin|\\\\[(\[]", re.IGNORECASE)
_SPAN_SYNTAX = re.compile(r"[*~|$\[\]\\]")
_ACTIVE_AS_PROSE = re.compile(
    rf"{MARKUP.pattern}|[`$]|~~~|&#?\w+;|\\(?:\\[(\[]|begin|ref|eqref)", re.IGNORECASE
)
_DOUBLED_DELIMITERS = ((r"\\(", r"\\)"), (r"\\[", r"\\]"))
_CUT_OUT = re.compile(r"\\begin\{|@@\d+@@", re.IGNORECASE)
_SYNTAX = re.compile(r"[\n\t<>&$\\`*_~|@\[\]]")
_LANGUAGE = re.compile(r"(?!mermaid)[a-z][\w+#-]*", re.IGNORECASE | re.ASCII)  # diagrams fetch
_NAMED = {"<": "&lt;", "&": "&amp;"}


def literal(text: str) -> str:
    """Escape the whole text of a paragraph or a table cell."""
    return unblock(words(text.strip(), crowded=text.count("$") > 1, last=True))


def words(text: str, *, crowded: bool, last: bool) -> str:
    """Escape a run of text. `crowded` says that its paragraph has more than one dollar sign."""

    def escape(match: re.Match[str]) -> str:
        found = match[0]
        if match["address"]:
            # A renderer takes all up to the next space into a bare link, markup included.
            whole = (last or match.end() < len(match.string)) and "&#" not in found
            return found if whole and ";" not in found else _entities(found)
        if match["tex"]:
            return "\\\\&#8288;"  # a word joiner keeps MathJax from seeing a delimiter
        if found == "!" and last:
            return found
        if match["entity"]:  # where some renderer overlooks a backslash
            return _NAMED.get(found) or _entities(found)
        # One backslash is for Markdown. The other reaches MathJax, which would pair the signs.
        return "\\\\$" if found == "$" and crowded else "\\" + found

    return _SPECIAL.sub(escape, _one_line(text))


def unblock(paragraph: str) -> str:
    """Keep the lines of an escaped paragraph from starting a heading, list, quote or table."""
    return _BLOCK_START.sub(r"\1\\", paragraph)


def span(code: str, *, wary: bool = True) -> str:
    """Give inline code. `wary` says that a renderer which split the span could expose markup."""
    code = _one_line(code)
    if _MISREAD_SPAN.search(code) or (wary and _SPAN_SYNTAX.search(code)) or not code.strip():
        return f"<code>{_entities(code)}</code>"
    return f"`{code}`"


def fence(code: str, language: str = "") -> str:
    """Give a code block. It must start in the first column, with a blank line on each side."""
    code = _code_lines(code)
    # JupyterLab cuts formulas out of code too, and pastes these back a backslash short.
    if any(start in code and end in code for start, end in _DOUBLED_DELIMITERS):
        return _inert_block(code)
    # JupyterLab loses a formula that it cut out, if highlighting splits the placeholder for it.
    known = None if _CUT_OUT.search(code) else _LANGUAGE.match(language.strip())
    marks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{marks}{known[0] if known else ''}\n{code}\n{marks}"


def nested_fence(code: str, language: str = "") -> str:
    """Give a code block for a list item or a quote.

    Renderers disagree on where those end, so a fence is only for code that is harmless as prose.
    """
    if _ACTIVE_AS_PROSE.search(code):
        return _inert_block(_code_lines(code))
    return fence(code, language)


def _inert_block(code: str) -> str:
    """Give a code block as one line of HTML, in which no renderer can find any syntax."""
    return f"<pre><code>{_SYNTAX.sub(lambda match: f'&#{ord(match[0])};', code)}</code></pre>"


def _code_lines(code: str) -> str:
    return _SEPARATOR.sub(lambda match: visible(match[0]), printable(code)).removesuffix("\n")


def _one_line(text: str) -> str:
    return _BREAK.sub(" ", printable(text))


def _entities(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", text)
