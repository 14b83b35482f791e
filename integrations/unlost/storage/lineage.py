"""Works out which entries make up a conversation that has forks or branches.

Every entry follows the one before it, with two exceptions. A fork's first entry follows a place on the tape that it
was forked from, its base. A `branch` entry, which an edit or a regenerated reply adds, follows the seq that it names.
A conversation is the path back from its tape's last entry, the head.

    seq    1      2       3      4       5              6      7
    kind   user   reply   user   reply   branch to 2    user   reply

Here the user edited the second question. `ancestry` gives 1 to 7, and `current` gives 1 to 2 and 5 to 7.
"""

from bisect import bisect_right

from unlost.storage import entries, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Line, Span
from unlost.storage.tapes import Tape


def ancestry(sql: Sql, tape: Tape) -> Line:
    """Returns every entry that the tape has or inherits, on any branch."""
    spans = [Span(tape.id, tape.base_seq, tape.head)]
    while base := tapes.base_of(sql, tape):
        through = spans[-1].after
        spans.append(Span(base.id, min(base.base_seq, through), through))
        tape = base
    return tuple(reversed(spans))


def own(tape: Tape) -> Line:
    """Returns the entries that a tape does not inherit, on any branch."""
    return (Span(tape.id, tape.base_seq, tape.head),)


def branches(sql: Sql, whole: Line) -> dict[int, int]:
    """Maps the seq of each branch entry, in rising order, to the seq that it follows."""
    return {entry.seq: entry.value["to"] for entry in entries.read(sql, whole, ["branch"])}


def path(whole: Line, jumps: dict[int, int], tip: int) -> Line:
    """Returns the line that ends at the seq `tip`. `whole` comes from `ancestry`, and `jumps` from `branches`."""
    branch_seqs = list(jumps)
    backwards: list[Span] = []
    while tip > 0:
        branches_up_to_tip = bisect_right(branch_seqs, tip)
        if not branches_up_to_tip:
            backwards.extend(reversed(entries.clipped(whole, 0, tip)))
            break
        branch = branch_seqs[branches_up_to_tip - 1]
        backwards.extend(reversed(entries.clipped(whole, branch - 1, tip)))
        tip = min(jumps[branch], branch - 1)
    return tuple(reversed(backwards))


def current(sql: Sql, tape: Tape) -> Line:
    """Returns the conversation as it stands, without the branches that were abandoned."""
    whole = ancestry(sql, tape)
    return path(whole, branches(sql, whole), tape.head)


def extended(line: Line, tape: int, after: int, through: int) -> Line:
    """Returns a line with one more span at its end, which is joined to the last one if they touch."""
    if line and line[-1].tape == tape and line[-1].through == after:
        return (*line[:-1], Span(tape, line[-1].after, through))
    return (*line, Span(tape, after, through))
