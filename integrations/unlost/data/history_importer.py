"""Stores another program's conversations. Messages that one starts with already are skipped."""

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

_BATCH = 200


def adopt(sql: Sql, options: Options, histories: Iterable[History], admit: Callable[[Entry], Entry]) -> DataReport:
    names, added, skipped, now = [], 0, 0, entries.now()
    for history in histories:
        with faults_at(history.rows[0].place):
            tape = _tape(sql, history)
        stored = entries.outline(sql, lineage.current(sql, tape), entries.MESSAGES)
        for entry, row in zip(stored, history.rows, strict=False):
            if entry.digest != digest(row.message):
                raise MessageError(
                    f"{row.place}: the conversation {tape.name!r} is stored already, with another message in this "
                    "place. Import under another id, or forget the stored one first."
                )
        new = history.rows[len(stored) :]
        for start in range(0, len(new), _BATCH):
            batch = [admit(_entry(row, now, options, tape.owner)) for row in new[start : start + _BATCH]]
            entries.append(sql, tape.id, tape.head + start, batch)
        names.append(tape.name)
        added, skipped = added + len(new), skipped + len(history.rows) - len(new)
    return DataReport(tuple(names), added, skipped)


def _entry(row: Row, now: int, options: Options, user: str | None) -> Entry:
    at = now if row.at is None else row.at
    offset = options.offset(at, user) if row.offset is None else row.offset
    return message_entry(row.message, at, options, stored_key(row.id) if row.id else None, offset=offset)


def _tape(sql: Sql, history: History) -> Tape:
    tape = ownership.open_for(sql, history.name, history.user)
    if tape.base_id is not None:
        raise MessageError(f"the conversation {tape.name!r} is a fork. Import under another id.")
    if history.user not in (None, tape.owner):
        raise MessageError(f"the conversation {tape.name!r} was started for another user. Import under another id.")
    return tape
