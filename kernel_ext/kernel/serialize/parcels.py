"""Copying the values of `--map` and `--share`, as they are when a run starts."""

import dataclasses
import hashlib
import inspect
import io
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import suppress
from typing import Any

import cloudpickle

from kernel_ext.kernel.serialize.fingerprints import fingerprint
from kernel_ext.kernel.serialize.pickling import Bounded, TooLarge
from kernel_ext.settings.delegation import Delegation
from kernel_ext.values.errors import AgentError, explain
from kernel_ext.values.runs import CHECK, Parcel

_LONGEST = 500


def pack_items(iterable: object, settings: Delegation) -> tuple[Parcel, ...]:
    """Copy each element, and read no further than the limits allow."""
    parcels: list[Parcel] = []
    room = settings.max_bytes
    for index, item in enumerate(_elements(iterable, settings)):
        if index == settings.max_items:
            raise _too_many(settings)
        try:
            parcels.append(_pack(item, label_of(item), room))
        except TooLarge:
            raise _too_large("The `--map` items", settings) from None
        except Exception as error:
            raise _unpicklable(f"Item {index} of `--map`", item, error) from None
        room -= len(parcels[-1].data)
    if not parcels:
        spent = " An iterator can be read only once." if isinstance(iterable, Iterator) else ""
        raise AgentError(f"`--map` is empty, so there is nothing to delegate.{spent}")
    if isinstance(iterable, set | frozenset):  # their order differs from kernel to kernel
        parcels.sort(key=lambda parcel: (parcel.label, parcel.fingerprint))
    return tuple(parcels)


def pack_shared(
    values: Mapping[str, object], settings: Delegation, check: object = None
) -> Parcel | None:
    """Copy the values as one, so that those that refer to each other still do."""
    if not values and check is None:
        return None
    for name in values:
        if not (isinstance(name, str) and name.isidentifier()):
            raise AgentError(f"`--share` takes names of variables, and {name!r} is not one.")
        if name in ("item", "result"):
            raise AgentError(f"`{name}` has its own meaning in a child. Share it by another name.")
    label = ", ".join(f"`{name}` ({type(value).__name__})" for name, value in values.items())
    if check is not None:
        values = {**values, CHECK: (check, _wants_item(check))}
    try:
        return _pack(dict(sorted(values.items())), label, settings.max_bytes)
    except TooLarge:
        raise _too_large("The `--share` values", settings) from None
    except Exception as error:
        name = next((name for name in values if not _can_pickle(values[name])), next(iter(values)))
        what, value = ("The check", check) if name == CHECK else (f"`{name}`", values[name])
        raise _unpicklable(what, value, error) from None


def _wants_item(check: object) -> bool:
    """Whether a check takes the keyword `item`, beside the result."""
    if not callable(check):
        raise AgentError(f"`--check` takes a function, and got {type(check).__name__}.")
    try:
        signature = inspect.signature(check)
    except ValueError:  # a built-in, such as `bool`
        return False
    if inspect.iscoroutinefunction(check) or inspect.isgeneratorfunction(check):
        raise AgentError("`--check` takes a plain function, not one that awaits or yields.")
    for given in ({"item": None}, {}):
        with suppress(TypeError):
            signature.bind(None, **given)
            return bool(given)
    raise AgentError("The check must take `(result)` or `(result, item)`.")


def _elements(iterable: object, settings: Delegation) -> Iterator[object]:
    kind = type(iterable).__name__
    if isinstance(iterable, str | bytes | bytearray):
        raise AgentError(
            f"`--map` got a {kind}, which would make a child for each character. "
            "Give it a list, such as `text.splitlines()`."
        )
    if kind == "DataFrame":
        raise AgentError(
            "`--map` got a DataFrame, which would make a child for each column. Give it a list "
            'of rows or groups, such as `df.to_dict("records")`, or pass the table with `--share`.'
        )
    if not isinstance(iterable, Iterable):
        raise AgentError(f"`--map` needs a list or another iterable, and got {kind}.")
    if isinstance(iterable, Sequence | Set | Mapping) and _length(iterable) > settings.max_items:
        raise _too_many(settings)
    try:
        # Not `yield from`, which would close the user's generator when we stop reading.
        for item in iterable:  # noqa: UP028
            yield item
    except Exception as error:
        raise AgentError(f"Reading the `--map` items failed. {explain(error, 200)}") from None


def _length(collection: Sized) -> float:
    try:
        return len(collection)
    except OverflowError:
        return float("inf")


def _pack(value: object, label: str, room: int) -> Parcel:
    buffer = io.BytesIO()
    cloudpickle.dump(value, Bounded(buffer.write, room))
    data = buffer.getvalue()
    try:
        return Parcel(label, data, *fingerprint(value))
    except Exception:  # An object that pickles but cannot be described must still be delegated.
        return Parcel(label, data, hashlib.sha256(data).hexdigest(), exact=False)


def _can_pickle(value: object) -> bool:
    try:
        cloudpickle.dump(value, Bounded(len, float("inf")))
    except Exception:
        return False
    return True


def _too_many(settings: Delegation) -> AgentError:
    return AgentError(
        f"`--map` has more than {settings.max_items:,} items, or is endless. "
        "Take a part of it, or raise `Delegation.max_items`."
    )


def _too_large(what: str, settings: Delegation) -> AgentError:
    return AgentError(
        f"{what} take more than {settings.max_bytes:,} bytes. Save the data to a file and pass "
        "its path, or raise `Delegation.max_bytes`."
    )


def _unpicklable(what: str, value: object, error: Exception) -> AgentError:
    return AgentError(
        f"{what} ({type(value).__name__}) cannot be pickled, so it cannot be copied to a child. "
        f"{explain(error, 200)}\nPass what it is made from, such as a path or a URL."
    )


def label_of(item: object) -> str:
    """Give a short `repr`. A long one loses its middle, since paths often differ at the end."""
    try:
        text = _Brief().repr(item)
    except Exception:
        return f"<{type(item).__name__}>"
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[:half]}…{text[1 - half :]}"


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = _LONGEST
        self.maxdict = self.maxlist = self.maxtuple = 20
        self.maxlevel = 3

    def repr_instance(self, value: Any, level: int) -> str:
        """A record's own repr has no limit on depth, and one long field would hide the others."""
        if (names := _shown_fields(type(value))) is None:
            return super().repr_instance(value, level)
        if level <= 0:
            return f"{type(value).__name__}(...)"
        inner = _Brief()
        inner.maxstring = inner.maxother = max(_LONGEST // (len(names) + 1), 40)
        fields = [f"{name}={inner.repr1(getattr(value, name), level - 1)}" for name in names]
        return f"{type(value).__name__}({', '.join(fields)})"


def _shown_fields(kind: Any) -> list[str] | None:
    """Give None unless it is a named tuple or a dataclass whose repr Python has generated."""
    show = kind.__repr__
    if hasattr(kind, "_fields") and getattr(show, "__module__", None) == "collections":
        return list(kind._fields)
    if "__dataclass_fields__" in vars(kind) and hasattr(vars(kind).get("__repr__"), "__wrapped__"):
        return [field.name for field in dataclasses.fields(kind) if field.repr]
    return None
