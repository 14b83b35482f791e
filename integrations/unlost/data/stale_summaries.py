"""Finds the summaries that saw a forgotten message. A model may have put it in any words, so none of them stays.

The others stay as they are, and the summarizer fills the gaps at the next eviction, as it does after a failure.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape

Gone = Mapping[int, Sequence[int]]
"""For each tape, the seqs of its forgotten messages in order."""


def mended(
    sql: Sql, tapes: Sequence[Tape], gone: Mapping[int, Collection[int]]
) -> list[tuple[Tape, Entry, dict[str, Any] | None]]:
    """Each summary that has to go, with None, and each eviction that has to change, with its new body."""
    ordered = {tape: sorted(seqs) for tape, seqs in gone.items() if seqs}
    changes = []
    for tape in tapes:
        whole = lineage.ancestry(sql, tape)
        if any(span.tape in ordered for span in whole):
            changes += [(tape, entry, body) for entry, body in _changes(sql, tape, whole, ordered)]
    return changes


def _changes(sql: Sql, tape: Tape, whole: Line, gone: Gone) -> Iterator[tuple[Entry, dict[str, Any] | None]]:
    jumps = lineage.branches(sql, whole)
    for entry in entries.read(sql, lineage.own(tape), ("summary", "eviction")):
        value, path = entry.value, lineage.path(whole, jumps, entry.seq)
        if entry.kind == "summary":
            seen = [(value["after"], value["through"]), *((seq - 1, seq) for seq in value["saw"])]
            if any(_reaches(entries.clipped(path, after, through), gone) for after, through in seen):
                yield entry, None
            continue
        body = dict(value)
        pinned = value["pinned"] and entries.at_seq(sql, whole, value["pinned"])
        if pinned and pinned.kind == "erasure":
            body["pinned"] = None
        if value.get("text") or value.get("base"):  # Formats 1 and 2 kept the summary in the eviction.
            anchor = entries.latest(sql, path, "anchor")
            after = anchor.value["after"] if anchor else 0
            if _reaches(entries.clipped(path, after, value["through"]), gone):
                body.update(text="", base=None, covered=after)
        yield entry, body


def _reaches(line: Line, gone: Gone) -> bool:
    for tape, after, through in line:
        seqs = gone.get(tape, ())
        if bisect_right(seqs, after) < bisect_right(seqs, through):
            return True
    return False
