"""The only statements that change or delete what a tape holds. The caller holds the tape's lock."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, select

from unlost.storage import entries, passages, secure_delete, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry
from unlost.storage.schema import ENTRIES, PASSAGES, TAPES
from unlost.storage.tapes import Tape

_TAPE = delete(TAPES).where(TAPES.c.id == bindparam("tape"))
_SOURCES = select(ENTRIES.c.seq, ENTRIES.c.source).where(ENTRIES.c.tape == bindparam("tape"))


def remove_tape(sql: Sql, tape: Tape) -> None:
    passages.clear(sql, tape)
    secure_delete.remove(sql, secure_delete.ENTRIES, "tape = ?", tape.id)
    sql.run(_TAPE, tape=tape.id)


def remove_written_by(sql: Sql, tape: Tape, sources: Sequence[str]) -> bool:
    """Delete what these conversations wrote on a user's tape, and say whether there was any."""
    doomed = [seq for seq, source in sql.rows(_SOURCES, tape=tape.id) if source in sources]
    for seq in doomed:
        _remove_entry(sql, tape, seq)
    return bool(doomed)


def put(sql: Sql, tape: Tape, entry: Entry) -> None:
    """Store an entry at its seq, which is not past the head, in place of whatever is there."""
    _remove_entry(sql, tape, entry.seq)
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


def _remove_entry(sql: Sql, tape: Tape, seq: int) -> None:
    secure_delete.remove(sql, secure_delete.ENTRIES, "tape = ? AND seq = ?", tape.id, seq)
