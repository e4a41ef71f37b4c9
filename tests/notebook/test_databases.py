"""SQLite files and connections in mentions and `inspect`."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from kernel_ext.kernel.context.describe import inspect_name
from kernel_ext.kernel.context.mentions import mentions
from kernel_ext.settings.context import Context
from kernel_ext.system import sqlite_schema

SHOP = """
CREATE TABLE people (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT);
CREATE TABLE "order items" (who REFERENCES people(id), 价格 REAL);
CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n) SELECT i FROM n;
INSERT INTO people (name) VALUES ('Ann'), ('Bo');
"""
SCHEMA = """\
table "order items", 0 rows: who (refers to people.id), 价格 (REAL)
table people, 2 rows: id (INTEGER, primary key), name (TEXT)
view endless: i"""


def shop(path, mode="delete"):
    connection = sqlite3.connect(path)
    connection.executescript(f"PRAGMA journal_mode = {mode}; {SHOP}")
    return connection


def mentioned(path):
    return mentions(f'@"{path.name}"', {}, path.parent, Context(), within=None).text


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("name", ["db.sqlite", "what? 100% #1"])
def test_a_file_gives_its_schema_and_is_left_as_it_was(tmp_path, mode, name):
    shop(tmp_path / name, mode).close()
    before = contents(tmp_path)
    assert mentioned(tmp_path / name) == f"@{name} is a SQLite database.\n{SCHEMA}"
    assert contents(tmp_path) == before


def test_what_is_still_in_the_log_is_read_or_said_to_be_missing(tmp_path):
    (copy := tmp_path / "copy").mkdir()
    with closing(shop(tmp_path / "a.db", "wal")):
        assert SCHEMA in mentioned(tmp_path / "a.db")
        for name in ("a.db", "a.db-wal"):
            (copy / name).write_bytes((tmp_path / name).read_bytes())
    before = contents(copy)
    assert "still in a.db-wal are not included" in mentioned(copy / "a.db")
    assert contents(copy) == before


def test_a_locked_file_says_so_and_its_owner_keeps_the_lock(tmp_path):
    with closing(shop(path := tmp_path / "a.db")) as owner:
        owner.execute("BEGIN EXCLUSIVE")
        assert "database is locked" in mentioned(path)
        write = f"import sqlite3; sqlite3.connect({str(path)!r}, 0).execute('BEGIN IMMEDIATE')"
        other = subprocess.run([sys.executable, "-c", write], capture_output=True, text=True)
        assert "database is locked" in other.stderr


def test_a_damaged_file_says_so_and_text_stays_text(tmp_path):
    shop(path := tmp_path / "a.db").close()
    path.write_bytes(path.read_bytes()[:100] + b"\xff" * 5000)
    assert "could not be read: database disk image is malformed" in mentioned(path)
    path.write_text("x" * 512)
    assert "is a file that holds" in mentioned(path)


def test_a_count_that_is_not_finished_is_marked(tmp_path, monkeypatch):
    shop(path := tmp_path / "a.db").close()
    monkeypatch.setattr(sqlite_schema, "_MOST_ROWS", 1)
    assert "table people, more than 1 rows: id" in sqlite_schema.of_file(path, 2000)
    monkeypatch.setattr(sqlite_schema, "_COUNTING_SECONDS", -1)
    assert "table people, rows not counted: id" in sqlite_schema.of_file(path, 2000)


def test_a_large_schema_is_bounded_and_counts_the_rest():
    with closing(sqlite3.connect(":memory:")) as connection:
        for number in range(300):
            connection.execute(f"CREATE TABLE t{number} ({', '.join(f'c{n}' for n in range(99))})")
        text = inspect_name({"conn": connection}, "conn")
    assert len(text) < 6000
    assert f"\n{300 - text.count('table t')} more: t1" in text


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_connection_gives_its_schema_and_is_left_as_it_was(tmp_path, in_memory):
    calls = []
    with closing(shop(":memory:" if in_memory else tmp_path / "a.db")) as connection:
        connection.row_factory = connection.text_factory = spy = lambda *_: calls.append(1)
        assert inspect_name({"conn": connection}, "conn").endswith(SCHEMA)
        assert not connection.in_transaction
        connection.execute("INSERT INTO people (name) VALUES ('Cy')")
        text = inspect_name({"conn": connection}, "conn")
        assert ("3 rows" if in_memory else "not committed yet are not included") in text
        assert connection.in_transaction
        assert (calls, connection.text_factory) == ([], spy)
    assert "closed database" in inspect_name({"conn": connection}, "conn")
