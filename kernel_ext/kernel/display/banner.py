"""The kernel's side of the page's banner, which draws attention to a card that is out of sight."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kernel_ext.kernel.document.pages import Pages
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext_widgets.actions import Actions

if TYPE_CHECKING:
    from kernel_ext_widgets.cards import CardsView


class Banner:
    """Tells the pages which tasks wait on a card. Owns a view of the cards, if a page lacks one."""

    def __init__(self, pages: Pages, actions: Actions, repaint: Callable[[], None]) -> None:
        self._pages, self._actions, self._repaint = pages, actions, repaint
        self._is_wanted = False
        self._view: CardsView | None = None
        pages.listeners.append(self._take)

    def show(self, cards: Sequence[Card]) -> None:
        self._is_wanted &= bool(cards)
        old = None if self._is_wanted else self._view
        if self._is_wanted:
            from kernel_ext_widgets.cards import CardsView

            self._view = self._view or CardsView(self._actions)
            self._view.show(cards)
        else:
            self._view = None
        listed = [{"id": card.id, "task": card.root} for card in cards]
        self._pages.state("cards", cards=listed, view=self._view.model_id if self._view else "")
        if old:
            old.close()

    def close(self) -> None:
        self.show(())

    def _take(self, page: str, data: Json) -> None:
        if data["verb"] == "cardless":
            self._is_wanted = True
            self._repaint()
