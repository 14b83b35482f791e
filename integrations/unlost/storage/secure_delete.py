"""Removes rows that hold text, so that a SQLite file keeps no copy of them and is not rewritten as a whole.

`PRAGMA secure_delete` zeroes a row where it stands. But when SQLite moves rows between pages, it can leave copies of
them in unused space, where nothing reaches them later. It moves rows after a DELETE, and after an INSERT into the
middle of a table.

So the two tables that hold text only grow at their ends, and a row is wiped instead of deleted: an UPDATE shrinks it
to an empty one that no query finds. Once enough has been wiped to pay for it, the file is compacted.
"""

import time
from typing import Any, NamedTuple

from unlost.storage.database import Database, Sql

READERS_SECONDS = 5.0
"""How long `scrub` waits for readers to let go of the log."""
_PAUSE_SECONDS = 0.02
_WASTED_SHARE = 1 / 3
"""The file is compacted when the wiped text comes to this share of it."""
_OVERDUE = 2**60
"""A wiped size so large that the next erasure compacts the file."""


class TextTable(NamedTuple):
    """A table that holds text, and the SQL by which its rows are wiped."""

    name: str
    size: str
    """An expression for the size of a row's text."""
    emptied: str
    """The assignments that wipe a row."""
    is_wiped: str
    """The condition that finds wiped rows."""


ENTRIES = TextTable(
    name="unlost_entries",
    size="length(body)",
    emptied="tape = -tape, seq = rowid, kind = '', at = 0, key = NULL, digest = NULL, source = NULL, body = ''",
    is_wiped="tape < 0",
)
PASSAGES = TextTable(
    name="unlost_passages",
    size="length(text) + length(terms)",
    emptied="id = NULL, at = 0, text = '', terms = '', name = ''",
    is_wiped="id IS NULL",
)


def remove(sql: Sql, table: TextTable, where: str, *values: Any) -> None:
    """Removes the rows that match `where`, which has a `?` for each value."""
    if sql.postgres:
        sql.run(f"DELETE FROM {table.name} WHERE {where}", *values)
        return
    size = sql.value(f"SELECT sum({table.size}) FROM {table.name} WHERE {where}", *values)
    if size is not None:
        sql.run(f"UPDATE {table.name} SET {table.emptied} WHERE {where}", *values)
        _set_wiped_size(sql, _wiped_size(sql) + size)


def scrub(database: Database) -> bool:
    """Takes what was removed out of a SQLite file and its log. Returns False if a reader kept the log in use."""
    if database.postgres:
        return True
    if database.read(_is_wasteful):
        _compact(database)
    deadline = time.monotonic() + READERS_SECONDS
    while not database.maintain(_empty_log):
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_SECONDS)
    return True


def _wiped_size(sql: Sql) -> int:
    return int(sql.value("SELECT value FROM unlost_meta WHERE key = 'wiped'") or 0)


def _set_wiped_size(sql: Sql, size: int) -> None:
    sql.run("REPLACE INTO unlost_meta VALUES ('wiped', ?)", str(size))


def _is_wasteful(sql: Sql) -> bool:
    file_size: int = sql.value("PRAGMA page_count") * sql.value("PRAGMA page_size")
    return _wiped_size(sql) > file_size * _WASTED_SHARE


def _compact(database: Database) -> None:
    def delete_wiped_rows(sql: Sql) -> None:
        for table in (ENTRIES, PASSAGES):
            sql.run(f"DELETE FROM {table.name} WHERE {table.is_wiped}")
        sql.run("INSERT INTO unlost_terms (unlost_terms) VALUES ('optimize')")
        # Rows have moved now. Until a VACUUM has dropped their copies, every erasure has to try one.
        _set_wiped_size(sql, _OVERDUE)

    database.write(delete_wiped_rows)
    database.maintain(lambda sql: sql.run("VACUUM"))
    database.write(lambda sql: _set_wiped_size(sql, 0))


def _empty_log(sql: Sql) -> bool:
    """Tries to empty the write-ahead log, and returns whether it did.

    Writers wait while this waits for readers, so it gives up soon. It also gives up if another checkpoint is running.
    """
    usual = sql.value("PRAGMA busy_timeout")
    sql.rows("PRAGMA busy_timeout=100")
    try:
        return not sql.value("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        sql.rows(f"PRAGMA busy_timeout={usual}")
