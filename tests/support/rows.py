"""Scripting the model of a map."""

import json
import threading

from kernel_ext.testing import Fail, Say

QUOTA = Fail(429, json.dumps({"error": {"code": "insufficient_quota", "message": "No credit."}}))


def item_of(seen):
    first = next(message for message in seen.messages if message["role"] == "user")
    return first["content"].partition("\n\nItem:\n")[2]


def shouts(seen):
    return item_of(seen).upper()


def asked(model):
    return [item_of(seen) for seen in model.requests]


def words(number):
    return [f"w{each}" for each in range(number)]


class Holding:
    """Answers the first few items at once, and each later one only after `release`."""

    def __init__(self, free):
        self._free, self._gate = set(words(free)), threading.Event()
        self.release = self._gate.set

    def __call__(self, seen):
        return Say(shouts(seen), gate=None if item_of(seen) in self._free else self._gate)
