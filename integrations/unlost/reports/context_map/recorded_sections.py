"""Puts the quoted sections of a recorded prompt together again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from unlost.tokens.cutting import Cut


class PastSections:
    """What has been forgotten since is marked so."""

    def __init__(self, stored: Mapping[int, Entry], look_up: Lookup) -> None:
        self._entries = stored
        self._look_up = look_up
        self._quotes: dict[str, Quote] = {}

    def of(self, record: Record, wording: MemoryWording) -> dict[str, Section | None]:
        """By region."""
        if not record.layout:
            return self._of_older(record)
        after = self._entries[record.anchor].value["after"] if record.anchor else 0
        summaries = tuple(self._summary(one, after) for one in record.summaries)
        eviction = Eviction.of(body) if (body := self._body(record.eviction)) else None
        stored = [one for one in eviction.quotes if seqs_of(one)[0] not in record.unshown] if eviction else []
        earlier = self._listed([*record.earlier, *stored])
        if record.cites:
            earlier = [sections.cited(quote, wording) for quote in earlier]
        recalled = self._listed(record.quotes)
        for index in (index for index in record.adjoining if 0 < index < len(recalled)):
            recalled[index] = recalled[index]._replace(previous=recalled[index - 1].seq)
        return {
            "summary": sections.summary_section(summaries, wording, cites=record.cites),
            "earlier": sections.earlier_section(earlier, wording),
            "recalled": sections.recalled_section(recalled, wording),
            "reminder": sections.reminder_section(self._listed(record.restated), wording),
        }

    def _of_older(self, record: Record) -> dict[str, Section | None]:
        summary = older_records.summary_section(self._body(record.summary), record.wording)
        if summary and record.summary_cut:
            summary = replace(summary, body=Cut(*record.summary_cut).apply(summary.body))
        listed = {"recalled": record.recalled, "notes": record.notes, "reminder": record.reminder}
        found = {name: older_records.listing(name, listed[name], self._look_up, record.wording) for name in listed}
        return {"summary": summary, **found}

    def _body(self, eviction: int | Mapping[str, Any] | None) -> Mapping[str, Any]:
        return self._entries[eviction].value if isinstance(eviction, int) else eviction or {}

    def _summary(self, summary: int | Mapping[str, Any], after: int) -> StoredSummary:
        if not isinstance(summary, int):
            return StoredSummary(**summary)
        entry = self._entries.get(summary)
        found = summary_in(entry, after) if entry else None
        return found or StoredSummary(after, summary, FORGOTTEN, entry.at if entry else 0, entry.at if entry else 0)

    def _listed(self, references: Sequence[Reference]) -> list[Quote]:
        for reference in references:
            if repr(reference) not in self._quotes:
                self._quotes[repr(reference)] = self._quote(reference)
        return [self._quotes[repr(reference)] for reference in references]

    def _quote(self, reference: Reference) -> Quote:
        fields: Mapping[str, Any] = {} if isinstance(reference, int) else reference
        other, seqs = fields.get("conversation", ""), seqs_of(reference)
        found = {seq: pair for seq in seqs if (pair := self._look_up(other, seq))}
        quote = resolved(reference, {seq: item for seq, (item, _) in found.items()})
        if quote is None or fields.get("checksum") not in (None, checksum(quote.text)):
            return Quote(0, other, seqs[0], (), "unknown", FORGOTTEN)
        return quote._replace(conversation=other, name=quote.name if quote.through else found[quote.seq][1])
