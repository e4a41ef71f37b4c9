"""The journal's tables, as the scripts that lead from each format to the next."""

# A journal's format number is how many of these have run on it. Never change one: add another.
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
    """
    ALTER TABLE bindings ADD COLUMN cells TEXT NOT NULL DEFAULT '[]';
    CREATE TABLE executions (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        cell TEXT NOT NULL,
        request TEXT NOT NULL,
        execution TEXT NOT NULL,
        PRIMARY KEY (conversation, cell)
    );
    """,
    "",  # There are new kinds of event.
    "",  # There are new kinds of event, for undo and for grants that end with their task.
    "",  # There are new kinds of event, task and card, for outside agents.
    """
    CREATE TABLE answers (
        id INTEGER PRIMARY KEY,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        work INTEGER NOT NULL,
        key TEXT NOT NULL,
        chosen TEXT NOT NULL,
        author TEXT NOT NULL,
        address TEXT NOT NULL,
        provider TEXT NOT NULL,
        model TEXT NOT NULL,
        text TEXT NOT NULL
    );
    CREATE INDEX answers_by_key ON answers (key);
    CREATE TABLE verdicts (
        work INTEGER NOT NULL REFERENCES works ON DELETE CASCADE,
        row INTEGER NOT NULL,
        answer INTEGER,
        cached INTEGER NOT NULL,
        tokens INTEGER NOT NULL,
        error TEXT,
        PRIMARY KEY (work, row)
    ) WITHOUT ROWID;
    CREATE TABLE tallies (
        work INTEGER PRIMARY KEY REFERENCES works ON DELETE CASCADE,
        tally TEXT NOT NULL
    );
    """,
    # No data moves here. `backlog.py` does that while the host runs, a little at a time.
    """
    ALTER TABLE conversations ADD COLUMN replayed REAL NOT NULL DEFAULT 0;
    ALTER TABLE blobs RENAME TO old_blobs;
    CREATE TABLE blobs (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, data BLOB NOT NULL);
    CREATE TABLE uses (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        event INTEGER NOT NULL,
        blob INTEGER NOT NULL,
        purpose TEXT NOT NULL,
        expires REAL,
        PRIMARY KEY (conversation, event, blob, purpose)
    ) WITHOUT ROWID;
    CREATE INDEX uses_by_blob ON uses (blob);
    CREATE TABLE backlog (
        conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        through INTEGER NOT NULL
    );
    INSERT INTO backlog SELECT id, (
        SELECT coalesce(max(number), 0) FROM events WHERE conversation = id
    ) FROM conversations;
    """,
)
