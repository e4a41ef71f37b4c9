"""Markdown that streams. Finished pieces are frozen, so only a short end is ever sent again."""

from collections.abc import Sequence
from dataclasses import replace

from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.cuts import Piece, cut
from kernel_ext_widgets.parts import Column, MathHtml

_LONGEST_END = 1200
_COLOURED = 8000  # highlighting doubles the bytes, so a longer answer has it only once saved


class Prose:
    """Owns the widgets of one streaming text, which it draws at the end of a column."""

    def __init__(self, column: Column) -> None:
        self.length = 0
        self._column = column
        self._pieces: list[MathHtml] = []
        self._live: MathHtml | None = None
        self._end = Piece()
        self._source: Sequence[str] = ()
        self._taken = 0

    def show(self, source: Sequence[str]) -> None:
        """Draw a list that only grows. Another list that begins with the same text carries on."""
        taken = len(source)
        if source is self._source:
            news = "".join(source[self._taken : taken])
        else:
            drawn, whole = "".join(self._source[: self._taken]), "".join(source[:taken])
            if not whole.startswith(drawn):
                self._erase()
            news = whole[self.length :]
        self._source, self._taken = source, taken
        if news:
            self._add(news)

    def _erase(self) -> None:
        for piece in self._pieces:
            self._column.remove(piece)
        self._pieces, self._live, self._end, self.length = [], None, Piece(), 0

    def _add(self, news: str) -> None:
        self.length += len(news)
        self._end = replace(self._end, text=self._end.text + news.replace("\r", ""))
        if len(self._end.text) > _LONGEST_END and (halves := cut(self._end)):
            finished, self._end = halves
            self._draw(finished, self._end.within)
            self._live = None
        if self._end.text:
            self._draw(self._end, "")

    def _draw(self, piece: Piece, within: str) -> None:
        body = html.render(piece.tokens(), colour=self.length <= _COLOURED)
        joints = [
            f"kx-{side}-{kind}" for side, kind in (("from", piece.within), ("to", within)) if kind
        ]
        value = f'<div class="{" ".join(joints)}">{body}</div>'
        if self._live:
            self._live.value = value
        else:
            self._live = MathHtml("kx-prose jp-RenderedHTMLCommon rendered_html", value=value)
            self._pieces.append(self._live)
            self._column.append(self._live)
