"""Hashing a value part by part, however deep it is and whatever refers to what."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from kernel_ext.kernel.serialize.fingerprints.objects import describe
from kernel_ext.kernel.serialize.fingerprints.shape import Shape, literal

# How far down to look for something that tells the members of a set apart.
_DEPTHS = (1, 2, 4, 8, 16)


class Fingerprint(NamedTuple):
    digest: str
    exact: bool  # If so, a different digest is sure to mean a different value.


def fingerprint(value: object) -> Fingerprint:
    return _Walk().run(value)


class _Walk:
    """Owns the total hash, and a token for each object visited, by which its holders refer to it.

    An immutable object's token is the hash of its parts, so equal ones are interchangeable. One
    that is mutable or contains itself is numbered instead, and its parts go into the total hash.
    """

    def __init__(self) -> None:
        self._total = hashlib.sha256()
        self._exact = True
        self._tokens: dict[int, str] = {}  # These are by `id`, and empty while not yet known.
        self._alive: list[object] = []  # Python would give a dropped object's `id` to another.
        self._count = 0
        self._outlines = _Outlines()

    def run(self, value: object) -> Fingerprint:
        root = (value,)
        stack = [self._visit(root)]
        while stack:
            if (part := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._visit(part))
        self._total.update(self._tokens[id(root)].encode())
        return Fingerprint(self._total.hexdigest(), self._exact)

    def _visit(self, value: object) -> Iterator[object]:
        """Yield each part that must be visited first, since recursion would limit the depth."""
        shape, tokens = describe(value), self._tokens
        self._exact &= shape.exact
        self._alive.append(value)
        tokens[id(value)] = self._next_number() if shape.mutable else ""
        hasher = hashlib.sha256(shape.kind.encode())
        for part in shape.parts if shape.ordered else self._sorted(list(shape.parts)):
            if (token := literal(part)) is None:
                if id(part) not in tokens:
                    yield part
                token = tokens[id(part)] = tokens[id(part)] or self._next_number()
            hasher.update(f"\n{token}".encode())
        if number := tokens[id(value)]:
            self._total.update(f"{number}={hasher.hexdigest()}\n".encode())
        else:
            tokens[id(value)] = hasher.hexdigest()

    def _next_number(self) -> str:
        self._count += 1
        return f"#{self._count}"

    def _sorted(self, members: list[object]) -> list[object]:
        """Find an order that is the same in every kernel, before the members are numbered."""
        for depth in _DEPTHS:
            keys = [self._outlines.of(member, depth) for member in members]
            if len(set(keys)) == len(keys):
                break
        else:
            # Members that look alike may come in any order, unless the walk has met them before.
            met = [self._tokens.get(id(member), "") for member in members]
            keys = [key + token for key, token in zip(keys, met, strict=True)]
            self._exact = False
        return [members[index] for index in sorted(range(len(keys)), key=keys.__getitem__)]


class _Outlines:
    """Hashes of the top levels of objects. Cycles and the order of the walk do not affect them."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, Shape, dict[int, str]]] = {}

    def of(self, value: object, depth: int) -> str:
        if (text := literal(value)) is not None:
            return text
        if depth == 0:
            return ""
        if id(value) not in self._known:
            self._known[id(value)] = value, describe(value), {}
        _, shape, by_depth = self._known[id(value)]
        if depth not in by_depth:
            parts = [self.of(part, depth - 1) for part in shape.parts]
            lines = [shape.kind, *(parts if shape.ordered else sorted(parts))]
            by_depth[depth] = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        return by_depth[depth]
