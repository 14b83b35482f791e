"""The only statements that change or delete what a tape holds. The caller holds the tape's lock."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import bindparam, delete, select

from unlost.storage import entries, passages, secure_delete, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry
from unlost.storage.schema import ENTRIES, PASSAGES, TAPES
from unlost.storage.tapes import Tape

_DELETE_TAPE = delete(TAPES).where(TAPES.c.id == bindparam("tape"))
_SOURCES = select(ENTRIES.c.seq, ENTRIES.c.source).where(ENTRIES.c.tape == bindparam("tape"))


def remove_tape(sql: Sql, tape: Tape) -> None:
    passages.clear(sql, tape)
    secure_delete.remove(sql, secure_delete.ENTRIES, "tape = ?", tape.id)
    sql.run(_DELETE_TAPE, tape=tape.id)


def remove_written_by(sql: Sql, tape: Tape, sources: Sequence[str]) -> bool:
    """Deletes what these conversations wrote on a user's tape, and returns whether there was anything."""
    seqs = [seq for seq, source in sql.rows(_SOURCES, tape=tape.id) if source in sources]
    for seq in seqs:
        _remove_entry(sql, tape, seq)
    return bool(seqs)


def put(sql: Sql, tape: Tape, entry: Entry) -> None:
    """Stores an entry in place of whatever is at its seq. The seq must not be past the tape's head."""
    _remove_entry(sql, tape, entry.seq)
    sql.run(entries.INSERT, tape.id, *entry)


def mark_rewritten(sql: Sql, tape: Tape) -> None:
    """Makes every process load a tape anew and index it anew. Call it after changing the tape's past."""
    entries.append(sql, tape.id, tape.head, [Entry.new("erasure", {})])
    passages.clear(sql, tape)


def clear_index(database: Database) -> None:
    """Empties the text index, which may be damaged, and lists all vectors for removal."""
    if database.postgres:
        for tape in database.read(tapes.every):  # One at a time, so that the other conversations go on.
            database.write(partial(_clear_index_of, tape))
    else:
        database.write(_clear_sqlite_index)


def _clear_index_of(listed: Tape, sql: Sql) -> None:
    tape = tapes.find(sql, listed.kind, listed.name, lock=True)
    if tape is not None:
        passages.clear(sql, tape)


def _clear_sqlite_index(sql: Sql) -> None:
    # FTS5 deletes a row by being told its terms, which a damaged index may not match. So it is emptied at once.
    sql.run("INSERT INTO unlost_terms (unlost_terms) VALUES ('delete-all')")
    sql.run(delete(PASSAGES))
    for tape in tapes.every(sql):
        passages.clear(sql, tape)


def _remove_entry(sql: Sql, tape: Tape, seq: int) -> None:
    secure_delete.remove(sql, secure_delete.ENTRIES, "tape = ? AND seq = ?", tape.id, seq)
