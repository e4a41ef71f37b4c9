"""The host's log: capped in size, and free of the secrets of every kernel."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path
from weakref import WeakSet

from kernel_ext.redaction import Mask

masks: WeakSet[Mask] = WeakSet()


class _Masking(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        for mask in list(masks):
            line = mask.text(line)
        return line


def start(path: Path, limit: int) -> None:
    file = RotatingFileHandler(path, maxBytes=limit, backupCount=1, encoding="utf-8", delay=True)
    file.setFormatter(_Masking("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[file], level=logging.WARNING)
    logging.getLogger("kernel_ext").setLevel(logging.INFO)
    logging.raiseExceptions = False
