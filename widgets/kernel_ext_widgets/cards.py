"""The open cards, grouped by tool, with one of each group shown at a time."""

import threading
from collections.abc import Sequence
from functools import partial

import kernel_ext.system.upgrade  # noqa: F401  (a running 0.1.0 imports this module late)
from kernel_ext.values.cards import Card
from kernel_ext_widgets.actions import Actions
from kernel_ext_widgets.card import CardView
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Box, Button, Html, style_sheet


class CardsView:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._groups: dict[tuple[int, str], _Group] = {}
        self._lock = threading.Lock()
        self._closed = False
        self.widget = Box("kx kx-cards", [style_sheet()])
        self.model_id: str = self.widget.model_id

    def show(self, cards: Sequence[Card]) -> None:
        # An emptied group keeps its place: a page redraws all that follows a removed child, and
        # would lose what is being typed there.
        with self._lock:
            if self._closed:
                return
            sorted_in: dict[tuple[int, str], list[Card]] = {key: [] for key in self._groups}
            for card in cards:
                sorted_in.setdefault((card.root, card.tool), []).append(card)
            for key, members in sorted_in.items():
                if key not in self._groups:
                    self._groups[key] = _Group(self._actions, self._lock)
                    self.widget.children += (self._groups[key].widget,)
                self._groups[key].show(members)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for group in self._groups.values():
                group.show(())
            self.widget.close()


class _Group:
    """The cards for one tool. The one that is shown stays until it is answered or paged past."""

    def __init__(self, actions: Actions, lock: threading.Lock) -> None:
        self._actions = actions
        self._lock = lock
        self._cards: dict[str, Card] = {}
        self._views: dict[str, CardView] = {}  # those seen so far, which keep their edits
        self._current = ""
        self._pager: Box | None = None
        self.widget = Box("kx-group")

    def show(self, cards: Sequence[Card]) -> None:
        self._cards = {card.id: card for card in cards}
        if self._current not in self._cards:
            self._current = next(iter(self._cards), "")
        self._draw()
        for gone in self._views.keys() - self._cards.keys():
            self._views.pop(gone).widget.close()
        if self._pager and len(self._cards) < 2:
            self._pager.close()
            self._pager = None

    def _draw(self) -> None:
        children = []
        if card := self._cards.get(self._current):
            if card.id not in self._views:
                self._views[card.id] = CardView(card, self._actions)
            children.append(self._views[card.id].widget)
            if len(self._cards) > 1:
                children.append(self._draw_pager(card))
        self.widget.children = tuple(children)

    def _draw_pager(self, card: Card) -> Box:
        if self._pager is None:
            turners = [
                Button(label, partial(self._page, by), "kx-quiet")
                for label, by in (("Previous", -1), ("Next", 1))
            ]
            self._pager = Box("kx-pager", [Html(), *turners])
        place = list(self._cards).index(card.id) + 1
        self._pager.children[
            0
        ].value = (
            f"{place:,} of {len(self._cards):,} waiting for <code>{html.exact(card.tool)}</code>"
        )
        return self._pager

    def _page(self, by: int) -> None:
        with self._lock:
            if ids := list(self._cards):
                self._current = ids[(ids.index(self._current) + by) % len(ids)]
                self._draw()
