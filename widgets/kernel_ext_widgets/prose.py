"""Markdown that streams. Finished pieces are frozen, so only a short end is ever sent again."""

from collections.abc import Sequence
from dataclasses import replace

from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.cuts import cut
from kernel_ext_widgets.markdown.pieces import Piece
from kernel_ext_widgets.parts import Column, Html, MathHtml

_CLASSES = "kx-prose jp-RenderedHTMLCommon rendered_html"
_LARGEST, _LARGEST_RAW = 2400, 1000  # bytes of a widget that is still sent again


class Prose:
    """Owns the widgets of one streaming text, which it draws at the end of a column."""

    def __init__(self, column: Column) -> None:
        self.length = 0
        self._column = column
        self._pieces: list[MathHtml] = []
        self._live: MathHtml | None = None
        self._end = Piece()
        self._raw: list[Html] = []  # the part of the end that `_live` does not show yet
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

    def finish(self) -> None:
        """No more text will come."""
        if self._raw:
            self._draw(self._end)

    def _erase(self) -> None:
        for piece in (*self._pieces, *self._raw):
            self._column.remove(piece)
        self._pieces, self._raw, self._live, self._end, self.length = [], [], None, Piece(), 0

    def _add(self, news: str) -> None:
        self.length += len(news)
        news, shown = news.replace("\r", ""), len(self._end.text)
        self._end = replace(self._end, text=self._end.text + news)
        drawn = _size(self._live.value) if self._live else 0
        if halves := cut(self._end, shown, drawn + _size(news)):
            finished, self._end = halves
            self._draw(finished)
            self._live = None
        elif drawn >= _LARGEST:
            self._draw_raw(news)
            return
        self._draw(self._end)

    def _draw(self, piece: Piece) -> None:
        if self._live:
            self._live.value = piece.html()
        else:
            self._live = MathHtml(_CLASSES, value=piece.html())
            self._pieces.append(self._live)
            self._column.append(self._live)
        while self._raw:
            self._column.remove(self._raw.pop())

    def _draw_raw(self, news: str) -> None:
        """What cannot be cut, such as a long formula, goes on as plain text until it is whole."""
        if self._raw and _size(self._raw[-1].value) < _LARGEST_RAW:
            self._raw[-1].value += html.text(news)
        else:
            self._raw.append(Html("kx-prose kx-raw", value=html.text(news)))
            self._column.append(self._raw[-1])


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
