"""Stores the conversations that another program kept. Messages that are stored already are skipped."""

from collections.abc import Callable, Iterable

from unlost.data.files import faults_at
from unlost.data.report import DataReport
from unlost.data.sources.history import History, Row
from unlost.errors import MessageError
from unlost.memory.options import Options
from unlost.memory.tape import ownership
from unlost.memory.tape.state import digest, message_entry
from unlost.memory.writing import stored_key
from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape

_MESSAGES_PER_INSERT = 200


def import_histories(
    sql: Sql, options: Options, histories: Iterable[History], prepare: Callable[[Entry], Entry]
) -> DataReport:
    """Appends each history's new messages to its conversation. `prepare` returns an entry as it is to be stored."""
    now = entries.now()
    names = []
    added = skipped = 0
    for history in histories:
        with faults_at(history.rows[0].place):
            tape = _open_tape(sql, history)
        new_rows = _new_rows(sql, tape, history)
        for start in range(0, len(new_rows), _MESSAGES_PER_INSERT):
            rows = new_rows[start : start + _MESSAGES_PER_INSERT]
            batch = [prepare(_entry_for(row, now, options, tape.owner)) for row in rows]
            entries.append(sql, tape.id, tape.head + start, batch)
        names.append(tape.name)
        added += len(new_rows)
        skipped += len(history.rows) - len(new_rows)
    return DataReport(tuple(names), added, skipped)


def _open_tape(sql: Sql, history: History) -> Tape:
    tape = ownership.open_for(sql, history.name, history.user)
    if tape.base_id is not None:
        raise MessageError(f"the conversation {tape.name!r} is a fork. Import under another id.")
    if history.user not in (None, tape.owner):
        raise MessageError(f"the conversation {tape.name!r} was started for another user. Import under another id.")
    return tape


def _new_rows(sql: Sql, tape: Tape, history: History) -> list[Row]:
    """Returns the rows after those that are stored. The history and the tape must start with the same messages."""
    stored = entries.outline(sql, lineage.current(sql, tape), entries.MESSAGES)
    for entry, row in zip(stored, history.rows, strict=False):
        if entry.digest != digest(row.message):
            raise MessageError(
                f"{row.place}: the conversation {tape.name!r} is stored already, with another message in this "
                "place. Import under another id, or forget the stored one first."
            )
    return history.rows[len(stored) :]


def _entry_for(row: Row, now: int, options: Options, user: str | None) -> Entry:
    at = now if row.at is None else row.at
    offset = options.offset(at, user) if row.offset is None else row.offset
    key = stored_key(row.id) if row.id else None
    return message_entry(row.message, at, options, key, offset=offset)
