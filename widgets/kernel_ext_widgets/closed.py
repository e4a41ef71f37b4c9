"""Keeping quiet about a page's messages to a widget that we have just closed.

One click is a message to its button and another to its field, and the first can close the card.
The warning about the second would go to the page's log, or to a model as a step's output.
"""

import logging
from collections import deque

recent: deque[str] = deque(maxlen=1000)  # the ids of their comms


def _is_news(record: logging.LogRecord) -> bool:
    arguments = record.args if isinstance(record.args, tuple) else ()
    return not (record.msg == "No such comm: %s" and arguments[0] in recent)


logging.getLogger("Comm").addFilter(_is_news)
