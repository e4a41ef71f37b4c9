"""The journal's tables. A journal's format is the number of migrations that it has had.

A released migration is never changed: add another.
"""

APPLICATION_ID = int.from_bytes(b"kext")

MIGRATIONS = (
    """
    CREATE TABLE conversations (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        persistent INTEGER NOT NULL,
        created REAL NOT NULL
    );
    CREATE TABLE bindings (
        key TEXT PRIMARY KEY,
        path TEXT NOT NULL,
        cell TEXT NOT NULL,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE
    );
    CREATE TABLE works (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        open INTEGER NOT NULL
    );
    CREATE INDEX open_works ON works (conversation) WHERE open;
    CREATE TABLE events (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        number INTEGER NOT NULL,
        work INTEGER NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (conversation, number)
    );
    CREATE INDEX events_by_work ON events (work, number);
    CREATE TABLE blobs (
        key TEXT PRIMARY KEY,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        data BLOB NOT NULL
    );
    """,
    "",  # The tables are the same. There are new kinds of event.
)
