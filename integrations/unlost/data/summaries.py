"""Replaces the summaries that saw a forgotten message. A model may have put it in any words, so none of them stays."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from unlost.memory.options import Options
from unlost.memory.tape.state import item_of, newest
from unlost.memory.window.extractive import extract
from unlost.messages import FORGOTTEN
from unlost.prompt.parts import CountedMessage
from unlost.storage import entries, lines
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape

_OLDER_MESSAGES = 1000
_LEAST_TOKENS = 50


def mended(
    sql: Sql, tapes: Sequence[Tape], gone: Mapping[int, Collection[int]], options: Options
) -> list[tuple[Tape, Entry, dict[str, Any]]]:
    """Each such eviction with its new body, which goes back to the last summary that did not see the messages.

    One that a conversation now shows also gets an extract of what came since. The summarizer then catches up, as it
    does after a failure.
    """
    ordered = {tape: sorted(seqs) for tape, seqs in gone.items() if seqs}
    bodies: dict[tuple[int, int], tuple[Tape, Entry, dict[str, Any]]] = {}
    by_id = {tape.id: tape for tape in tapes}
    for tape in tapes:
        whole = lines.ancestry(sql, tape)
        if not any(span.tape in ordered for span in whole):
            continue
        shown = entries.latest(sql, lines.current(sql, tape), "eviction")
        for entry, line, clean in _tainted(sql, whole, ordered):
            home = next(span.tape for span in whole if entry.seq <= span.through)
            if entry == shown or home == tape.id:
                body = {**entry.value, **clean}
                if entry == shown:
                    body.update(_extracted(sql, line, clean, entry.value["text"], options))
                pinned = body["pinned"] and entries.at_seq(sql, whole, body["pinned"])
                body["pinned"] = pinned.seq if pinned and pinned.kind != "erasure" else None
                bodies[home, entry.seq] = by_id[home], entry, body
    return list(bodies.values())


def _tainted(sql: Sql, whole: Line, gone: Mapping[int, list[int]]) -> Iterator[tuple[Entry, Line, dict[str, Any]]]:
    """Evictions that saw one of `gone`, each with the line that it stands for and the last summary that did not."""
    jumps, starts = lines.branches(sql, whole), list[Entry]()
    for entry in entries.read(sql, whole, ("eviction", "anchor")):
        if entry.kind == "eviction":
            path = lines.path(whole, jumps, entry.seq)
            earlier = [one for one in starts if any(span.after < one.seq <= span.through for span in path)]
            floor = next((one.value["after"] for one in reversed(earlier) if one.kind == "anchor"), 0)
            line = entries.clipped(path, floor, entry.value["through"])
            if any(_reaches(gone.get(span.tape, []), span.after, span.through) for span in line):
                last = earlier[-1].value if earlier and earlier[-1].kind == "eviction" else {"covered": floor}
                text = last.get("text", "")
                base = text if last.get("base") is None else last["base"]
                yield entry, line, {"text": text, "base": base, "covered": last["covered"]}
                continue
        starts.append(entry)


def _reaches(seqs: list[int], after: int, through: int) -> bool:
    return bisect_right(seqs, after) < bisect_right(seqs, through)


def _extracted(sql: Sql, line: Line, clean: Mapping[str, Any], old: str, options: Options) -> dict[str, Any]:
    def merged(earlier: str, items: Sequence[CountedMessage]) -> str:
        kept = [item.message for item in items if item.message.text != FORGOTTEN]
        return extract(earlier, kept, max(options.counter.text(old), _LEAST_TOKENS), options.counter)

    base, covered = clean["base"], clean["covered"]
    recent, more = newest(sql, entries.clipped(line, covered), options)
    if more:  # The summarizer's catching up does not reach these.
        read = entries.read(sql, entries.clipped(line, covered, recent[0].seq - 1), ("user", "assistant"))
        older = [item_of(entry, options) for entry in islice(read, _OLDER_MESSAGES)]
        base, covered = merged(base, older), recent[0].seq - 1
    first = next(entries.read(sql, line, entries.SPOKEN), None)
    return {"text": merged(base, recent), "base": base, "covered": covered, **({"first_at": first.at} if first else {})}
