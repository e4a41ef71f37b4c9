"""Reading the schema of a SQLite file, in a process of its own.

Closing a file drops every lock that its process holds on it. So even a look at the first bytes,
taken here, would unlock a database that the user's kernel is writing. A process can also be ended
on time, whatever the file holds.
"""

import subprocess
import sys
from pathlib import Path

_SCRIPT = Path(__file__).with_name("sqlite_schema.py")
_SECONDS = 10
_SMALLEST_PAGE = 512
_SUFFIXES = (".db", ".db3", ".sqlite", ".sqlite3")


def schema(path: Path, room: int) -> str | None:
    """Describe a database in about `room` characters. None if the file is not SQLite's."""
    size, is_named_so = path.stat().st_size, path.suffix.lower() in _SUFFIXES
    if not size or (size % _SMALLEST_PAGE and not is_named_so):
        return None
    command = [sys.executable, "-I", "-S", str(_SCRIPT), str(path.resolve()), str(room)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"Its tables could not be read in {_SECONDS} seconds." if is_named_so else None
    return done.stdout.decode() or None
