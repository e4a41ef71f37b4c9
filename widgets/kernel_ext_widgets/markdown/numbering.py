"""Keeping the numbers of list items. Markdown itself reads the first, and counts on from there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from markdown_it.token import Token


@dataclass
class _List:
    opening: Token
    written: int | None = None  # the last item's number in the source
    shown: int = 0


def keep_numbers(tokens: Iterable[Token], given: Sequence[int] = ()) -> Iterator[Token]:
    """Start a new list wherever the numbers jump, and note each in its item's `meta`.

    A 1 that follows a 1 is shown as the next number. The first items take the `given` numbers.
    """
    lists: list[_List] = []
    numbers = iter(given)
    for token in tokens:
        if token.type == "ordered_list_open":
            lists.append(_List(token))
            continue  # it is given out with its first item, when its start is known
        if token.type == "ordered_list_close":
            lists.pop()
        elif token.type == "list_item_open" and token.info:
            current, written = lists[-1], int(token.info)
            number = next(
                numbers, current.shown + 1 if written == current.written == 1 else written
            )
            if current.written is None:
                yield _starting_at(number, current.opening)
            elif number != current.shown + 1:
                yield Token("ordered_list_close", "ol", -1, level=token.level - 1, block=True)
                yield _starting_at(number, current.opening)
            current.written, current.shown = written, number
            token.meta["number"] = number
        yield token


def _starting_at(number: int, opening: Token) -> Token:
    return opening.copy(attrs={} if number == 1 else {"start": number})
