"""Stores the lines of an export. What the database holds already is skipped, and what differs from it is refused."""

from collections.abc import Callable, Mapping
from typing import Any

from unlost.data import entry_schemas, export_format
from unlost.data.export_format import Heading
from unlost.data.report import DataReport
from unlost.errors import MessageError
from unlost.memory.tape.local_files import IMPORTED
from unlost.storage import entries, erasing, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Span
from unlost.storage.tapes import Tape

_SHARED_KINDS = ("block", "document", "erasure")
_BATCH_CHARACTERS = 2**20


class Restorer:
    def __init__(self, sql: Sql, admit: Callable[[Entry], Entry]) -> None:
        self._sql = sql
        self._admit = admit
        self._open = False
        self._tape: _TapeWriter | None = None
        self._tapes = self._entries = 0
        self._conversations: dict[str, None] = {}
        self._added = self._skipped = 0

    def take(self, record: Any) -> None:
        marker = export_format.marker(record)
        if marker == "export" and not self._open:  # Exports may follow one another in a file.
            export_format.check_header(record)
            self._open, self._tapes, self._entries = True, 0, 0
        elif marker == "export":
            raise MessageError("a new export starts here, and the one before it is cut short. Export it again.")
        elif not self._open:
            raise MessageError("this line is outside an export's first and last lines. Remove it, or export again.")
        elif marker == "tape":
            self._close_tape()
            heading = export_format.read_heading(record)
            self._tape, self._tapes = _TapeWriter(self._sql, heading), self._tapes + 1
            if heading.kind == "conversation":
                self._conversations[heading.name] = None
        elif marker == "end":
            self._end(record)
        elif self._tape is None:
            raise entry_schemas.damaged("the tape's line before this entry")
        else:
            entry, value = export_format.read_entry(record)
            new, is_message = self._tape.add(self._admit(entry), value), entry.kind in entries.MESSAGES
            self._entries += 1
            self._added += is_message and new
            self._skipped += is_message and not new

    def finish(self) -> DataReport:
        if self._open:
            raise MessageError("the export is cut short: its closing line is missing. Copy or export it again.")
        return DataReport(tuple(self._conversations), self._added, self._skipped)

    def _end(self, record: Mapping[str, Any]) -> None:
        if (record.get("tapes"), record.get("entries")) != (self._tapes, self._entries):
            raise MessageError(
                f"the export has {self._tapes} tapes and {self._entries} entries, and its closing line counts "
                "otherwise, so lines were lost or added. Copy or export it again."
            )
        self._close_tape()
        self._open = False

    def _close_tape(self) -> None:
        if self._tape:
            self._tape.close()
        self._tape = None


class _TapeWriter:
    def __init__(self, sql: Sql, heading: Heading) -> None:
        self._sql = sql
        self._tape = _opened(sql, heading)
        self._last = heading.base_seq
        self._pending: list[Entry] = []
        self._characters = 0
        self._kinds: dict[int, str | None] = {}
        self._rewritten = False

    def add(self, entry: Entry, value: Any) -> bool:
        """Whether the entry is new."""
        tape, shared = self._tape, self._tape.kind == "user"
        if tape.kind == "erased":
            return self._add_traces(entry, value)
        # A user's tape has gaps where entries were erased, or were left out of one conversation's export.
        if entry.seq <= self._last or (entry.seq != self._last + 1 and not shared):
            raise MessageError(
                f"entry {entry.seq} follows entry {self._last}, so lines were lost, repeated or moved. Export again."
            )
        if shared and entry.kind not in _SHARED_KINDS:
            raise entry_schemas.damaged("the kind of this entry of a user's tape")
        references = entry_schemas.references(entry, value) if entry.seq > tape.head else ()
        if any(self._kind_at(seq) not in kinds for seq, kinds in references):
            raise entry_schemas.damaged(f"an earlier entry that this {entry.kind} entry names")
        self._last = entry.seq
        if entry.seq <= tape.head:
            return self._among_stored(entry)
        self._pending.append(entry)
        self._characters += len(entry.body) + 500
        if self._characters > _BATCH_CHARACTERS:
            self._flush()
        return True

    def close(self) -> None:
        self._flush()
        if self._rewritten:
            erasing.mark_rewritten(self._sql, self._tape._replace(head=max(self._tape.head, self._last)))

    def _add_traces(self, entry: Entry, value: Any) -> bool:
        """Two databases may each have erased messages under one id. The traces of both are kept."""
        if entry.kind != "erasure" or "messages" not in value:
            raise entry_schemas.damaged("this entry of an erased conversation")
        if any(stored.value == value for stored in entries.read(self._sql, lineage.ancestry(self._sql, self._tape))):
            return False
        entries.append(self._sql, self._tape.id, self._tape.head, [entry])
        self._tape = self._tape._replace(head=self._tape.head + 1)
        return True

    def _among_stored(self, entry: Entry) -> bool:
        tape = self._tape
        stored = entries.at_seq(self._sql, (Span(tape.id, 0, tape.head),), entry.seq)
        if tape.kind == "user":
            if entry.kind == "erasure":
                return False
            if stored is None or stored.kind == "erasure":
                erasing.put(self._sql, tape, entry)
                self._rewritten = True
                return True
            if entry.kind == "block":  # Forgetting takes text out of later versions, and that stands.
                entry = entry._replace(body=stored.body)
        if stored is None or not (_same(stored, entry) or self._forgot(stored, entry)):
            raise _conflict(tape, f"differs from the file at entry {entry.seq}")
        return False

    def _forgot(self, stored: Entry, entry: Entry) -> bool:
        """Whether the stored entry is what forgetting has left of the file's. That stands."""
        later = (Span(self._tape.id, entry.seq, self._tape.head),)
        alike = stored.at == entry.at and stored.kind in (entry.kind, "erasure")
        return alike and entries.latest(self._sql, later, "erasure") is not None

    def _kind_at(self, seq: int) -> str | None:
        if seq not in self._kinds:
            self._flush()
            whole = lineage.ancestry(self._sql, self._tape._replace(head=self._last))
            entry = entries.at_seq(self._sql, whole, seq)
            self._kinds[seq] = entry.kind if entry else None
        return self._kinds[seq]

    def _flush(self) -> None:
        entries.restore(self._sql, self._tape.id, self._pending)
        self._pending, self._characters = [], 0


def _opened(sql: Sql, heading: Heading) -> Tape:
    base = None if heading.base is None else tapes.find(sql, "conversation", heading.base, lock=True)
    if heading.base is not None and (base is None or base.head < heading.base_seq or base.owner != heading.owner):
        raise entry_schemas.damaged(f"the conversation {heading.base!r}, which this one was forked from,")
    tape = tapes.lock_or_create(sql, heading.kind, heading.name, heading.owner, base, heading.base_seq)
    if (tape.owner, tape.base_id, tape.base_seq) != (heading.owner, base and base.id, heading.base_seq):
        raise _conflict(tape, "has another user or base than the file gives it")
    return tape


def _same(stored: Entry, entry: Entry) -> bool:
    if (stored.kind, stored.at, stored.key) != (entry.kind, entry.at, entry.key):
        return False
    if stored.source != entry.source and IMPORTED not in (stored.source, entry.source):
        return False
    return stored.body == entry.body or bool(stored.value == entry.value)


def _conflict(tape: Tape, how: str) -> MessageError:
    what = "the conversation" if tape.kind == "conversation" else "the archive and shared blocks of the user"
    return MessageError(
        f"what is stored as {what} {tape.name!r} {how}. Import into another database, or forget the stored one first."
    )
