"""The only statements that change or delete what a tape holds. The caller holds the tape's lock."""

from collections.abc import Sequence

from unlost.storage import entries, passages, tapes
from unlost.storage.database import Database, Sql, marks
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape

_ONE = "DELETE FROM unlost_entries WHERE tape = ? AND seq = ?"


def remove_tape(sql: Sql, tape: Tape) -> None:
    passages.clear(sql, tape)
    sql.run("DELETE FROM unlost_entries WHERE tape = ?", tape.id)
    sql.run("DELETE FROM unlost_tapes WHERE id = ?", tape.id)


def remove_written_by(sql: Sql, tape: Tape, sources: Sequence[str]) -> bool:
    """Delete what these conversations wrote on a user's tape, and say whether there was any."""
    written = sql.rows("SELECT seq, source FROM unlost_entries WHERE tape = ? AND source IS NOT NULL", tape.id)
    doomed = [(tape.id, seq) for seq, source in written if source in sources]
    sql.many(_ONE, doomed)
    return bool(doomed)


def put(sql: Sql, tape: Tape, entry: Entry) -> None:
    """Store an entry at its seq, which is not past the head, in place of whatever is there."""
    sql.run(_ONE, tape.id, entry.seq)
    sql.run(
        f"INSERT INTO unlost_entries (tape, {', '.join(Entry._fields)}) VALUES (?, {marks(entry)})", tape.id, *entry
    )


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
        sql.run("DELETE FROM unlost_passages")
        for tape in tapes.every(sql):
            passages.clear(sql, tape)

    if not database.postgres:
        database.write(clear_all)
        return
    for tape in database.read(tapes.every):
        database.write(lambda sql: clear(sql, tape))  # noqa: B023 - called at once


def drop_deleted_terms(sql: Sql) -> None:
    """FTS5 only marks a term as deleted, until its segments are merged."""
    if not sql.postgres:
        sql.run("INSERT INTO unlost_terms (unlost_terms) VALUES ('optimize')")


def scrub(database: Database) -> bool:
    """Take deleted bytes out of a SQLite file and its log. False if a reader kept the log from being emptied."""
    if database.path is None:
        return True
    # secure_delete is not enough: a row that was once moved between pages can leave a copy in a page's free space.
    database.read(lambda sql: sql.run("VACUUM"))
    return not database.read(lambda sql: sql.value("PRAGMA wal_checkpoint(TRUNCATE)"))
