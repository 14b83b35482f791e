"""Finds the summaries whose writer saw a forgotten message. A model may have put it in any words, so they all go.

The other summaries stay. The summarizer fills the gaps at the next eviction, as it does after a failure.
"""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape

_SortedSeqs = Mapping[int, Sequence[int]]
"""For each tape's id, the seqs of its forgotten messages in rising order."""


class Change(NamedTuple):
    tape: Tape
    entry: Entry
    new_body: dict[str, Any] | None
    """None means that the entry has to be removed."""


def find(sql: Sql, tapes: Sequence[Tape], erased_messages: Mapping[int, Collection[int]]) -> list[Change]:
    """Returns each summary that has to go, and each eviction with the body that it must have now."""
    erased = {tape_id: sorted(seqs) for tape_id, seqs in erased_messages.items() if seqs}
    changes = []
    for tape in tapes:
        whole = lineage.ancestry(sql, tape)
        if not any(span.tape in erased for span in whole):
            continue
        jumps = lineage.branches(sql, whole)
        for entry in entries.read(sql, lineage.own(tape), ("summary", "eviction")):
            path = lineage.path(whole, jumps, entry.seq)
            if entry.kind == "eviction":
                changes.append(Change(tape, entry, _mended_eviction(sql, entry.value, whole, path, erased)))
            elif _saw_erased(entry.value, path, erased):
                changes.append(Change(tape, entry, None))
    return changes


def _saw_erased(summary: dict[str, Any], path: Line, erased: _SortedSeqs) -> bool:
    seen = [entries.clipped(path, summary["after"], summary["through"])]
    seen += [entries.clipped(path, seq - 1, seq) for seq in summary["saw"]]
    return any(_holds_erased(line, erased) for line in seen)


def _mended_eviction(sql: Sql, body: dict[str, Any], whole: Line, path: Line, erased: _SortedSeqs) -> dict[str, Any]:
    if body["pinned"]:
        question = entries.at_seq(sql, whole, body["pinned"])
        if question and question.kind == "erasure":
            body["pinned"] = None
    if body.get("text") or body.get("base"):  # Formats 1 and 2 kept one summary of the whole phase in the eviction.
        anchor = entries.latest(sql, path, "anchor")
        phase_start = anchor.value["after"] if anchor else 0
        if _holds_erased(entries.clipped(path, phase_start, body["through"]), erased):
            body.update(text="", base=None, covered=phase_start)
    return body


def _holds_erased(line: Line, erased: _SortedSeqs) -> bool:
    for span in line:
        seqs = erased.get(span.tape, ())
        if bisect_right(seqs, span.after) < bisect_right(seqs, span.through):
            return True
    return False
