"""Stores the lines of an export. What the database holds already is skipped, and what differs from it is refused."""

from collections.abc import Callable, Mapping
from typing import Any

from unlost.data import entry_schemas, export_format
from unlost.data.entry_schemas import damaged
from unlost.data.export_format import TapeHeading
from unlost.data.report import DataReport
from unlost.errors import MessageError
from unlost.memory.tape.local_files import IMPORTED
from unlost.storage import entries, erasing, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Span
from unlost.storage.tapes import Tape

_KINDS_ON_USER_TAPE = ("block", "document", "erasure")
_CHARACTERS_PER_INSERT = 2**20
_CHARACTERS_BESIDE_BODY = 500
"""What an entry takes in memory apart from its body, roughly."""


class ExportImporter:
    """Give `take` each line of the file in order, and then call `finish`. A file may hold several exports."""

    def __init__(self, sql: Sql, prepare: Callable[[Entry], Entry]) -> None:
        self._sql = sql
        self._prepare = prepare
        self._in_export = False
        self._writer: _TapeWriter | None = None
        self._tape_count = 0
        self._entry_count = 0
        self._conversations: list[str] = []
        self._added = 0
        self._skipped = 0

    def take(self, record: Any) -> None:
        marker = export_format.marker(record)
        if marker == "export":
            self._start_export(record)
        elif not self._in_export:
            raise MessageError("this line is outside an export's first and last lines. Remove it, or export again.")
        elif marker == "tape":
            self._start_tape(record)
        elif marker == "end":
            self._end_export(record)
        else:
            self._add_entry(record)

    def finish(self) -> DataReport:
        if self._in_export:
            raise MessageError("the export is cut short: its closing line is missing. Copy or export it again.")
        return DataReport(tuple(dict.fromkeys(self._conversations)), self._added, self._skipped)

    def _start_export(self, record: Mapping[str, Any]) -> None:
        if self._in_export:
            raise MessageError("a new export starts here, and the one before it is cut short. Export it again.")
        export_format.check_header(record)
        self._in_export = True
        self._tape_count = 0
        self._entry_count = 0

    def _start_tape(self, record: Mapping[str, Any]) -> None:
        self._close_tape()
        heading = export_format.read_heading(record)
        self._writer = _TapeWriter(self._sql, heading)
        self._tape_count += 1
        if heading.kind == "conversation":
            self._conversations.append(heading.name)

    def _add_entry(self, record: Any) -> None:
        if self._writer is None:
            raise damaged("the tape's line before this entry")
        entry, value = export_format.read_entry(record)
        is_new = self._writer.add(self._prepare(entry), value)
        self._entry_count += 1
        if entry.kind not in entries.MESSAGES:
            return
        if is_new:
            self._added += 1
        else:
            self._skipped += 1

    def _end_export(self, record: Mapping[str, Any]) -> None:
        if record.get("tapes") != self._tape_count or record.get("entries") != self._entry_count:
            raise MessageError(
                f"the export has {self._tape_count} tapes and {self._entry_count} entries, and its closing line counts "
                "otherwise, so lines were lost or added. Copy or export it again."
            )
        self._close_tape()
        self._in_export = False

    def _close_tape(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer = None


class _TapeWriter:
    """Stores the entries of one tape of an export, in batches."""

    def __init__(self, sql: Sql, heading: TapeHeading) -> None:
        self._sql = sql
        self._tape = _lock_or_create(sql, heading)
        self._last_seq = heading.base_seq
        self._pending: list[Entry] = []
        self._pending_characters = 0
        self._kinds_by_seq: dict[int, str | None] = {}
        self._filled_a_gap = False

    def add(self, entry: Entry, value: Any) -> bool:
        """Stores an entry unless the tape has it, and returns whether it was new."""
        if self._tape.kind == "erased":
            return self._add_traces(entry, value)
        self._check_place(entry)
        if entry.seq <= self._tape.head:
            self._last_seq = entry.seq
            return self._merge_with_stored(entry)

        for seq, kinds in entry_schemas.references(entry, value):
            if self._kind_at(seq) not in kinds:
                raise damaged(f"an earlier entry that this {entry.kind} entry names")
        self._last_seq = entry.seq
        self._pending.append(entry)
        self._pending_characters += len(entry.body) + _CHARACTERS_BESIDE_BODY
        if self._pending_characters > _CHARACTERS_PER_INSERT:
            self._flush()
        return True

    def close(self) -> None:
        self._flush()
        if self._filled_a_gap:
            head = max(self._tape.head, self._last_seq)
            erasing.mark_rewritten(self._sql, self._tape._replace(head=head))

    def _check_place(self, entry: Entry) -> None:
        # A user's tape has gaps where entries were erased, or were left out of one conversation's export.
        is_user_tape = self._tape.kind == "user"
        leaves_gap = entry.seq > self._last_seq + 1
        if entry.seq <= self._last_seq or (leaves_gap and not is_user_tape):
            raise MessageError(
                f"entry {entry.seq} follows entry {self._last_seq}, so lines were lost, repeated or moved. "
                "Export again."
            )
        if is_user_tape and entry.kind not in _KINDS_ON_USER_TAPE:
            raise damaged("the kind of this entry of a user's tape")

    def _add_traces(self, entry: Entry, value: Any) -> bool:
        """Two databases may each have erased messages under one conversation's id. The traces of both are kept."""
        if entry.kind != "erasure" or "messages" not in value:
            raise damaged("this entry of an erased conversation")
        stored_entries = entries.read(self._sql, lineage.ancestry(self._sql, self._tape))
        if any(stored.value == value for stored in stored_entries):
            return False
        entries.append(self._sql, self._tape.id, self._tape.head, [entry])
        self._tape = self._tape._replace(head=self._tape.head + 1)
        return True

    def _merge_with_stored(self, entry: Entry) -> bool:
        """Handles an entry at a seq that the tape has passed. It is new only if it fills a gap on a user's tape."""
        tape = self._tape
        stored = entries.at_seq(self._sql, (Span(tape.id, 0, tape.head),), entry.seq)
        if tape.kind == "user":
            if entry.kind == "erasure":
                return False
            if stored is None or stored.kind == "erasure":
                erasing.put(self._sql, tape, entry)
                self._filled_a_gap = True
                return True
            if entry.kind == "block":  # Forgetting takes text out of later versions, so the bodies may differ.
                entry = entry._replace(body=stored.body)
        if stored is None or not (_are_same(stored, entry) or self._was_forgotten(stored, entry)):
            raise _conflict(tape, f"differs from the file at entry {entry.seq}")
        return False

    def _was_forgotten(self, stored: Entry, entry: Entry) -> bool:
        """Returns whether the stored entry is what `forget` left of the file's. An import does not undo that."""
        if stored.at != entry.at or stored.kind not in (entry.kind, "erasure"):
            return False
        later = (Span(self._tape.id, entry.seq, self._tape.head),)
        return entries.latest(self._sql, later, "erasure") is not None

    def _kind_at(self, seq: int) -> str | None:
        if seq not in self._kinds_by_seq:
            self._flush()
            whole = lineage.ancestry(self._sql, self._tape._replace(head=self._last_seq))
            entry = entries.at_seq(self._sql, whole, seq)
            self._kinds_by_seq[seq] = entry.kind if entry else None
        return self._kinds_by_seq[seq]

    def _flush(self) -> None:
        entries.restore(self._sql, self._tape.id, self._pending)
        self._pending = []
        self._pending_characters = 0


def _lock_or_create(sql: Sql, heading: TapeHeading) -> Tape:
    base = None
    if heading.base is not None:
        base = tapes.find(sql, "conversation", heading.base, lock=True)
        if base is None or base.head < heading.base_seq or base.owner != heading.owner:
            raise damaged(f"the conversation {heading.base!r}, which this one was forked from,")
    tape = tapes.lock_or_create(sql, heading.kind, heading.name, heading.owner, base, heading.base_seq)
    base_id = base.id if base else None
    if (tape.owner, tape.base_id, tape.base_seq) != (heading.owner, base_id, heading.base_seq):
        raise _conflict(tape, "has another user or base than the file gives it")
    return tape


def _are_same(stored: Entry, entry: Entry) -> bool:
    if (stored.kind, stored.at, stored.key) != (entry.kind, entry.at, entry.key):
        return False
    # The source of a message that names local files depends on whether its import trusted them.
    if stored.source != entry.source and IMPORTED not in (stored.source, entry.source):
        return False
    return stored.body == entry.body or bool(stored.value == entry.value)


def _conflict(tape: Tape, how: str) -> MessageError:
    what = "the conversation" if tape.kind == "conversation" else "the archive and shared blocks of the user"
    return MessageError(
        f"what is stored as {what} {tape.name!r} {how}. Import into another database, or forget the stored one first."
    )
