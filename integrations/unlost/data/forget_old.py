"""Forgets everything before a date, in many short transactions, so that other conversations go on meanwhile."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import bindparam, func, literal, select

from unlost.data import selection
from unlost.data.forgotten_text import ForgottenText
from unlost.data.report import DataReport
from unlost.data.tape_editor import TapeEditor
from unlost.memory.sync import forgotten
from unlost.memory.working import redaction
from unlost.messages.message import FORGOTTEN
from unlost.search.text_index import text_of
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry
from unlost.storage.schema import ENTRIES
from unlost.storage.tapes import Tape

_SECONDS_AT_ONCE = 0.03

_DATED = ENTRIES.c.kind.in_([literal(kind) for kind in (*entries.MESSAGES, "block", "document", "anchor")])
_TIMES = select(func.min(ENTRIES.c.at), func.max(ENTRIES.c.at)).where(ENTRIES.c.tape == bindparam("tape"), _DATED)
_SPOKEN = ENTRIES.c.kind.in_([literal(kind) for kind in entries.SPOKEN])
_OLD = select(func.count()).where(ENTRIES.c.tape == bindparam("tape"), _SPOKEN, ENTRIES.c.at < bindparam("before"))


def foresee(sql: Sql, chosen: Sequence[Tape], before: int) -> DataReport:
    counts = {tape: count for tape in chosen if (count := sql.value(_OLD, tape=tape.id, before=before))}
    return DataReport(selection.names(list(counts)), sum(counts.values()))


def expire(database: Database, chosen: Sequence[Tape], before: int) -> DataReport | None:
    """None if there was nothing to erase."""
    due = [tape for tape in chosen if database.read(partial(_is_due, tape, before))]
    reports: list[DataReport] = []
    # Writers lock a conversation and then its user's tape, so no transaction here may lock them the other way.
    for kind in ("conversation", "user"):
        waiting = [tape for tape in due if tape.kind == kind]
        while waiting:
            started = time.monotonic()
            done = database.write(partial(_some, waiting, partial(_expire, before)))
            reports, waiting = [*reports, *filter(None, done)], waiting[len(done) :]
            if waiting and not database.postgres:
                time.sleep(time.monotonic() - started)  # SQLite's write lock has no queue.
    if not reports:
        return None
    names = dict.fromkeys(name for report in reports for name in report.conversations)
    return DataReport(tuple(names), sum(report.messages for report in reports))


def _is_due(tape: Tape, before: int, sql: Sql) -> bool:
    first = sql.value(_TIMES, tape=tape.id)
    return first is not None and first < before


def _some(waiting: Sequence[Tape], each: Callable[[Sql, Tape], DataReport | None], sql: Sql) -> list[DataReport | None]:
    done, deadline = list[DataReport | None](), time.monotonic() + _SECONDS_AT_ONCE
    for tape in waiting:
        done.append(each(sql, tape))
        if time.monotonic() > deadline or sql.postgres:
            break
    return done


def _expire(before: int, sql: Sql, listed: Tape) -> DataReport | None:
    family = tapes.locked_family(sql, listed)
    lasts = [sql.rows(_TIMES, tape=tape.id)[0][1] for tape in family]
    if all(last is None or last < before for last in lasts) and listed.kind == "conversation":
        report = DataReport(selection.names(family), selection.message_count(sql, family))
        forgotten.remove_tapes(sql, family)
        return report
    revision = TapeEditor(sql, family)
    said = _old_messages(revision, before)
    _old_context(revision, before)
    _old_requests(revision, before)
    if not revision.has_changes:
        return None
    return DataReport(revision.finish(ForgottenText(map(text_of, said))), len(said))


def _old_messages(revision: TapeEditor, before: int) -> list[Entry]:
    """A turn goes whole. In one that runs past the date, the old messages become placeholders."""
    turns: dict[tuple[int, int], tuple[int, int] | None] = {}
    going_on = set()
    for tape in revision.tapes:
        whole, turn_at = lineage.ancestry(revision.sql, tape), dict[int, tuple[int, int] | None]()
        jumps = lineage.branches(revision.sql, whole)
        for span in whole:
            for entry in entries.outline(revision.sql, (span,), ()):
                place, parent = (span.tape, entry.seq), jumps.get(entry.seq, entry.seq - 1)
                turns[place] = turn_at[entry.seq] = place if entry.kind == "user" else turn_at.get(parent)
                if entry.kind in entries.SPOKEN and entry.at >= before:
                    going_on.add(turns[place])
    return [
        entry
        for tape, entry in revision.read(*entries.SPOKEN)
        if entry.at < before
        and (revision.blank if turns[tape.id, entry.seq] in going_on else revision.remove)(tape, entry)
    ]


def _old_context(revision: TapeEditor, before: int) -> None:
    """The app's own stays: its instructions, its read-only blocks, and the rules of the other blocks."""
    sql = revision.sql

    def old(entry: Entry) -> bool:
        return entry.at < before and not (entry.value and entry.value["read_only"])

    for tape in revision.tapes:
        versions = list(entries.read(sql, lineage.ancestry(sql, tape), ["block"]))
        stored = {entry.seq: entry for entry in versions}
        for later in redaction.later_versions(versions, old):
            if later.seq > tape.base_seq and not later.value["read_only"]:
                revision.rewrite(tape, stored[later.seq], later.value)
    for tape, entry in revision.read("block", "document", "anchor"):
        if entry.kind == "block" and old(entry) and entry.value:
            revision.rewrite(tape, entry, {**entry.value, "value": ""})
        elif entry.kind == "document" and entry.at < before:
            revision.remove(tape, entry)
        elif entry.kind == "anchor" and entry.at < before:
            name = entry.value["name"] if entry.value["reset"] else FORGOTTEN
            revision.rewrite(tape, entry, {**entry.value, "name": name, "state": ""})


def _old_requests(revision: TapeEditor, before: int) -> None:
    """An old request holds the passages of its turn, and so may a system message that has since been replaced."""
    in_force = revision.instructions_in_force()
    for tape, entry in revision.read("prompt", "system"):
        if entry.at < before and entry.digest not in in_force:
            revision.remove(tape, entry)
