"""Rebuilds the sections in which a recorded prompt quoted summaries and older messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from unlost.memory import sections
from unlost.memory.quotes.quoting import Reference, checksum, resolved, seqs_of
from unlost.memory.summaries.log import StoredSummary, summary_in
from unlost.memory.tape.state import Eviction
from unlost.memory.window.recording import Record
from unlost.memory.wording import MemoryWording
from unlost.prompt.parts import Section
from unlost.prompt.quotes import Quote
from unlost.reports.context_map import older_records
from unlost.reports.context_map.older_records import FORGOTTEN, Lookup
from unlost.storage.entries import Entry


class RecordedSections:
    """Rebuilds the quoted sections of any prompt of one conversation. Text that has been forgotten is marked so."""

    def __init__(self, entries: Mapping[int, Entry], look_up: Lookup) -> None:
        self._entries = entries
        self._look_up = look_up
        self._quotes: dict[str, Quote] = {}
        """The same quote stands in many prompts, so each is made once."""

    def rebuild(self, record: Record, wording: MemoryWording) -> dict[str, Section | None]:
        """Returns the sections by their regions. Their tokens are not counted."""
        if not record.layout:
            return older_records.rebuild_sections(record, self._eviction_body(record.summary), self._look_up)
        return {
            "summary": sections.summary_section(self._summaries(record), wording, cites=record.cites),
            "earlier": sections.earlier_section(self._earlier_quotes(record, wording), wording),
            "recalled": sections.recalled_section(self._recalled_quotes(record), wording),
            "reminder": sections.reminder_section(self._resolve_all(record.restated), wording),
        }

    def _summaries(self, record: Record) -> tuple[StoredSummary, ...]:
        phase_start = self._entries[record.anchor].value["after"] if record.anchor else 0
        return tuple(self._summary(summary, phase_start) for summary in record.summaries)

    def _summary(self, seq_or_body: int | Mapping[str, Any], phase_start: int) -> StoredSummary:
        if not isinstance(seq_or_body, int):
            return StoredSummary(**seq_or_body)
        entry = self._entries.get(seq_or_body)
        summary = summary_in(entry, phase_start) if entry else None
        if summary:
            return summary
        written_at = entry.at if entry else 0
        return StoredSummary(phase_start, seq_or_body, FORGOTTEN, written_at, written_at)

    def _earlier_quotes(self, record: Record, wording: MemoryWording) -> list[Quote]:
        """Returns the notes, and those of the eviction's quotes that the prompt showed."""
        references = list(record.earlier)
        eviction = self._eviction_body(record.eviction)
        if eviction:
            chosen = Eviction.of(eviction).quotes
            references += [reference for reference in chosen if seqs_of(reference)[0] not in record.unshown]
        quotes = self._resolve_all(references)
        if record.cites:
            return [sections.cited(quote, wording) for quote in quotes]
        return quotes

    def _recalled_quotes(self, record: Record) -> list[Quote]:
        quotes = self._resolve_all(record.quotes)
        for index in record.adjoining:
            if 0 < index < len(quotes):
                quotes[index] = quotes[index]._replace(previous=quotes[index - 1].seq)
        return quotes

    def _eviction_body(self, seq_or_body: int | Mapping[str, Any] | None) -> Mapping[str, Any]:
        if isinstance(seq_or_body, int):
            body: Mapping[str, Any] = self._entries[seq_or_body].value
            return body
        return seq_or_body or {}

    def _resolve_all(self, references: Sequence[Reference]) -> list[Quote]:
        quotes = []
        for reference in references:
            key = repr(reference)
            if key not in self._quotes:
                self._quotes[key] = self._resolve(reference)
            quotes.append(self._quotes[key])
        return quotes

    def _resolve(self, reference: Reference) -> Quote:
        fields: Mapping[str, Any] = {} if isinstance(reference, int) else reference
        conversation = fields.get("conversation", "")
        seqs = seqs_of(reference)
        items, names = {}, {}
        for seq in seqs:
            found = self._look_up(conversation, seq)
            if found:
                items[seq], names[seq] = found

        quote = resolved(reference, items)
        # A checksum that differs means that the conversation was forgotten, and a new one has taken its id.
        if quote is None or fields.get("checksum") not in (None, checksum(quote.text)):
            return Quote(0, conversation, seqs[0], (), "unknown", FORGOTTEN)
        is_tool_step = bool(quote.through)
        return quote._replace(conversation=conversation, name=quote.name if is_tool_step else names[quote.seq])
