"""The only statements that change or delete what a tape holds. The caller holds the tape's lock."""

import time
from collections.abc import Sequence
from functools import partial

from sqlalchemy import bindparam, delete, select

from unlost.storage import entries, passages, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry
from unlost.storage.schema import ENTRIES, PASSAGES, TAPES
from unlost.storage.tapes import Tape

READERS_SECONDS = 5.0
_MERGED_PAGES = 200
_PAUSE_SECONDS = 0.02  # In which writers that wait get their turn.

_OF_TAPE = ENTRIES.c.tape == bindparam("tape")
_ALL = delete(ENTRIES).where(_OF_TAPE)
_ONE = _ALL.where(ENTRIES.c.seq == bindparam("seq"))
_TAPE = delete(TAPES).where(TAPES.c.id == bindparam("tape"))
_SOURCES = select(ENTRIES.c.seq, ENTRIES.c.source).where(_OF_TAPE)


def remove_tape(sql: Sql, tape: Tape) -> None:
    passages.clear(sql, tape)
    sql.run(_ALL, tape=tape.id)
    sql.run(_TAPE, tape=tape.id)


def remove_written_by(sql: Sql, tape: Tape, sources: Sequence[str]) -> bool:
    """Delete what these conversations wrote on a user's tape, and say whether there was any."""
    doomed = [{"tape": tape.id, "seq": seq} for seq, source in sql.rows(_SOURCES, tape=tape.id) if source in sources]
    sql.many(_ONE, doomed)
    return bool(doomed)


def put(sql: Sql, tape: Tape, entry: Entry) -> None:
    """Store an entry at its seq, which is not past the head, in place of whatever is there."""
    sql.run(_ONE, tape=tape.id, seq=entry.seq)
    sql.run(entries.INSERT, tape.id, *entry)


def mark_rewritten(sql: Sql, tape: Tape) -> None:
    """After a tape's past has changed: every process loads it anew, and it is indexed anew."""
    entries.append(sql, tape.id, tape.head, [Entry.new("erasure", {})])
    passages.clear(sql, tape)


def clear_index(database: Database) -> None:
    """Empty the text index without trusting it, and list all vectors for removal."""

    def clear(sql: Sql, listed: Tape) -> None:
        if tape := tapes.find(sql, listed.kind, listed.name, lock=True):
            passages.clear(sql, tape)

    def clear_all(sql: Sql) -> None:
        sql.run("INSERT INTO unlost_terms (unlost_terms) VALUES ('delete-all')")
        sql.run(delete(PASSAGES))
        for tape in tapes.every(sql):
            passages.clear(sql, tape)

    if not database.postgres:
        database.write(clear_all)
        return
    for tape in database.read(tapes.every):
        database.write(lambda sql: clear(sql, tape))  # noqa: B023 - called at once


def scrub(database: Database) -> bool:
    """Take deleted bytes out of a SQLite file and its log. False if a reader kept the log from being emptied."""
    if database.path is None:
        return True
    # FTS5 only marks a term as deleted, until its segments are merged. A negative count starts a merge of them all.
    pages = -_MERGED_PAGES
    while database.write(partial(_merge_terms, pages)):
        pages = _MERGED_PAGES
        time.sleep(_PAUSE_SECONDS)
    # secure_delete is not enough: a row that was once moved between pages can leave a copy in a page's free space.
    database.maintain(lambda sql: sql.run("VACUUM"))
    deadline = time.monotonic() + READERS_SECONDS
    while not database.maintain(_empty_log):
        if time.monotonic() > deadline:
            return False
        time.sleep(_PAUSE_SECONDS)
    return True


def _merge_terms(pages: int, sql: Sql) -> bool:
    """Whether it had work for all of its pages, so that there may be more."""
    before = sql.value("SELECT total_changes()")
    sql.run("INSERT INTO unlost_terms (unlost_terms, rank) VALUES ('merge', ?)", pages)
    return bool(sql.value("SELECT total_changes()") - before > abs(pages))


def _empty_log(sql: Sql) -> bool:
    """Writers wait while this waits for readers, so it gives up soon. It also does if another checkpoint is on."""
    usual = sql.value("PRAGMA busy_timeout")
    sql.rows("PRAGMA busy_timeout=100")
    try:
        return not sql.value("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        sql.rows(f"PRAGMA busy_timeout={usual}")
