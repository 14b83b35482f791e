"""Which entries make up a conversation.

Every entry follows the one before it, with two exceptions: a fork's first entry follows a place on its base, and a
`branch` entry follows the place that it names. A conversation is the path back from its tape's head.
"""

from bisect import bisect_right

from unlost.storage import entries, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Line, Span
from unlost.storage.tapes import Tape


def ancestry(sql: Sql, tape: Tape) -> Line:
    """Every entry that the tape has or inherits, on any branch."""
    spans = [Span(tape.id, tape.base_seq, tape.head)]
    while base := tapes.base_of(sql, tape):
        through = spans[-1].after
        spans.append(Span(base.id, min(base.base_seq, through), through))
        tape = base
    return tuple(reversed(spans))


def own(tape: Tape) -> Line:
    """The entries that a tape does not inherit."""
    return (Span(tape.id, tape.base_seq, tape.head),)


def branches(sql: Sql, whole: Line) -> dict[int, int]:
    """For each branch entry, in order, the place that it follows."""
    return {entry.seq: entry.value["to"] for entry in entries.read(sql, whole, ["branch"])}


def path(whole: Line, jumps: dict[int, int], tip: int) -> Line:
    """The line that ends at `tip`."""
    starts, spans = list(jumps), list[Span]()
    while tip > 0:
        index = bisect_right(starts, tip)
        start = starts[index - 1] if index else 1
        spans.extend(reversed(entries.clipped(whole, start - 1, tip)))
        tip = min(jumps[start], start - 1) if index else 0
    return tuple(reversed(spans))


def current(sql: Sql, tape: Tape) -> Line:
    whole = ancestry(sql, tape)
    return path(whole, branches(sql, whole), tape.head)


def extended(line: Line, tape: int, after: int, through: int) -> Line:
    if line and line[-1].tape == tape and line[-1].through == after:
        return (*line[:-1], Span(tape, line[-1].after, through))
    return (*line, Span(tape, after, through))
