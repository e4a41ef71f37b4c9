"""The kernel's side of the page's banner, which draws attention to a card that is out of sight."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernel_ext.kernel.document.pages import Pages
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext_widgets.actions import Actions

if TYPE_CHECKING:
    from kernel_ext_widgets.cards import CardsView


class Banner:
    """Tells the pages which tasks wait on a card. Owns a view of the cards, if a page lacks one."""

    def __init__(self, pages: Pages, actions: Actions) -> None:
        self._pages, self._actions = pages, actions
        self._lock = threading.Lock()
        self._cards: Sequence[Card] = ()
        self._view: CardsView | None = None
        pages.listeners.append(self._take)

    def show(self, cards: Sequence[Card]) -> None:
        with self._lock:
            self._cards = tuple(cards)
            self._state()

    def close(self) -> None:
        self.show(())

    def _take(self, page: str, data: Json) -> None:
        if data["verb"] == "cardless":
            from kernel_ext_widgets.cards import CardsView

            with self._lock:
                if self._cards and self._view is None:
                    self._view = CardsView(self._actions)
                    self._state()

    def _state(self) -> None:
        if self._view and self._cards:
            self._view.show(self._cards)
        view = self._view.model_id if self._view and self._cards else ""
        cards = [{"id": card.id, "task": card.root} for card in self._cards]
        self._pages.state("cards", cards=cards, view=view)
        if self._view and not self._cards:
            self._view.close()
            self._view = None
