"""Forgets everything before a date, in many short transactions, so that other conversations go on meanwhile."""

import time
from collections.abc import Sequence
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
"""On SQLite, a transaction takes on no further conversation after this long."""

_ON_TAPE = ENTRIES.c.tape == bindparam("tape")
_CAN_EXPIRE = ENTRIES.c.kind.in_([literal(kind) for kind in (*entries.MESSAGES, "block", "document", "anchor")])
_IS_SPOKEN = ENTRIES.c.kind.in_([literal(kind) for kind in entries.SPOKEN])
_OLDEST_TIME = select(func.min(ENTRIES.c.at)).where(_ON_TAPE, _CAN_EXPIRE)
_NEWEST_TIME = select(func.max(ENTRIES.c.at)).where(_ON_TAPE, _CAN_EXPIRE)
_COUNT_OLD = select(func.count()).where(_ON_TAPE, _IS_SPOKEN, ENTRIES.c.at < bindparam("before"))

_Place = tuple[int, int]
"""A tape's id and a seq on it."""


def preview(sql: Sql, chosen: Sequence[Tape], before: int) -> DataReport:
    """Counts the messages that `expire` would erase."""
    counts = {tape: sql.value(_COUNT_OLD, tape=tape.id, before=before) for tape in chosen}
    affected = [tape for tape, count in counts.items() if count]
    return DataReport(selection.conversation_ids(affected), sum(counts.values()))


def expire(database: Database, chosen: Sequence[Tape], before: int) -> DataReport | None:
    """Erases what these tapes hold from before a time. Returns None if there was nothing to erase."""
    due = [tape for tape in chosen if database.read(partial(_has_old_entries, tape, before))]
    reports: list[DataReport] = []
    # Writers lock a conversation and then its user's tape, so no transaction here may lock them the other way.
    for kind in ("conversation", "user"):
        waiting = [tape for tape in due if tape.kind == kind]
        while waiting:
            started = time.monotonic()
            results = database.write(partial(_expire_batch, waiting, before))
            reports += [report for report in results if report is not None]
            waiting = waiting[len(results) :]
            if waiting and not database.postgres:
                # SQLite's write lock has no queue, so other writers get it only during a pause.
                time.sleep(time.monotonic() - started)
    if not reports:
        return None
    names = dict.fromkeys(name for report in reports for name in report.conversations)
    return DataReport(tuple(names), sum(report.messages for report in reports))


def _has_old_entries(tape: Tape, before: int, sql: Sql) -> bool:
    oldest = sql.value(_OLDEST_TIME, tape=tape.id)
    return oldest is not None and oldest < before


def _has_new_entries(tape: Tape, before: int, sql: Sql) -> bool:
    newest = sql.value(_NEWEST_TIME, tape=tape.id)
    return newest is not None and newest >= before


def _expire_batch(waiting: Sequence[Tape], before: int, sql: Sql) -> list[DataReport | None]:
    """Handles the first few tapes, and returns a result for each. On PostgreSQL a batch is a single tape."""
    results = []
    deadline = time.monotonic() + _SECONDS_AT_ONCE
    for tape in waiting:
        results.append(_expire_family(sql, tape, before))
        if time.monotonic() > deadline or sql.postgres:
            break
    return results


def _expire_family(sql: Sql, tape: Tape, before: int) -> DataReport | None:
    """Handles a tape together with its bases and forks. If none of them has anything new, they are removed whole."""
    family = tapes.locked_family(sql, tape)
    if tape.kind == "conversation" and not any(_has_new_entries(member, before, sql) for member in family):
        report = DataReport(selection.conversation_ids(family), selection.message_count(sql, family))
        forgotten.remove_tapes(sql, family)
        return report

    editor = TapeEditor(sql, family)
    erased = _erase_old_messages(editor, before)
    _redact_newer_block_versions(editor, before)
    _erase_old_saved_text(editor, before)
    _erase_old_requests(editor, before)
    if not editor.has_changes:
        return None
    changed = editor.finish(ForgottenText(text_of(entry) for entry in erased))
    return DataReport(changed, len(erased))


def _erase_old_messages(editor: TapeEditor, before: int) -> list[Entry]:
    """Removes old turns whole, and returns the messages that it changed.

    In a turn that runs past the date, the old messages become placeholders, so that the turn stays valid.
    """
    question_of, running_past = _find_turns(editor, before)
    erased = []
    for tape, entry in editor.read(*entries.SPOKEN):
        if entry.at >= before:
            continue
        erase = editor.blank if question_of[tape.id, entry.seq] in running_past else editor.remove
        if erase(tape, entry):
            erased.append(entry)
    return erased


def _find_turns(editor: TapeEditor, before: int) -> tuple[dict[_Place, _Place | None], set[_Place | None]]:
    """Returns the question that opens each entry's turn, and the questions whose turns run past the date.

    Entries before the first question have None for theirs.
    """
    question_of: dict[_Place, _Place | None] = {}
    running_past = set()
    for tape in editor.tapes:
        whole = lineage.ancestry(editor.sql, tape)
        jumps = lineage.branches(editor.sql, whole)
        question_by_seq: dict[int, _Place | None] = {}
        for span in whole:
            for entry in entries.outline(editor.sql, (span,), ()):
                place = (span.tape, entry.seq)
                previous = jumps.get(entry.seq, entry.seq - 1)
                question = place if entry.kind == "user" else question_by_seq.get(previous)
                question_by_seq[entry.seq] = question
                question_of[place] = question
                if entry.kind in entries.SPOKEN and entry.at >= before:
                    running_past.add(question)
    return question_of, running_past


def _is_expired_block(before: int, version: Entry) -> bool:
    """A read-only block is the app's own text, so it never expires."""
    is_read_only = version.value and version.value["read_only"]
    return version.at < before and not is_read_only


def _redact_newer_block_versions(editor: TapeEditor, before: int) -> None:
    """Each version of a block is a whole copy, so the lines that old versions added are taken out of newer ones."""
    for tape in editor.tapes:
        versions = list(entries.read(editor.sql, lineage.ancestry(editor.sql, tape), ["block"]))
        stored = {entry.seq: entry for entry in versions}
        for redacted in redaction.later_versions(versions, partial(_is_expired_block, before)):
            is_own = redacted.seq > tape.base_seq
            if is_own and not redacted.value["read_only"]:
                editor.rewrite(tape, stored[redacted.seq], redacted.value)


def _erase_old_saved_text(editor: TapeEditor, before: int) -> None:
    """Removes old documents, and empties old blocks and handoffs. A block keeps its label and its limit."""
    for tape, entry in editor.read("block", "document", "anchor"):
        if entry.at >= before:
            continue
        if entry.kind == "document":
            editor.remove(tape, entry)
        elif entry.kind == "anchor":
            name = entry.value["name"] if entry.value["reset"] else FORGOTTEN
            editor.rewrite(tape, entry, {**entry.value, "name": name, "state": ""})
        elif entry.value and _is_expired_block(before, entry):
            editor.rewrite(tape, entry, {**entry.value, "value": ""})


def _erase_old_requests(editor: TapeEditor, before: int) -> None:
    """An old request holds the passages of its turn, and so may a system message that has since been replaced."""
    in_force = editor.instructions_in_force()
    for tape, entry in editor.read("prompt", "system"):
        if entry.at < before and entry.digest not in in_force:
            editor.remove(tape, entry)
