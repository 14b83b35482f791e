"""A conversation's phases: the stretches between its anchors, which handoffs and resets set."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from unlost.errors import ConfigurationError
from unlost.memory.quotes.quoting import transcript_of
from unlost.memory.tape.state import Anchor
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Line


@dataclass(frozen=True)
class Phase:
    """A row of `Conversation.phases`. Each but the first begins at an anchor."""

    number: int
    """From 1. `Conversation.history` takes it."""
    name: str
    """The handoff's. That of the first phase is "start", and that of one after a reset is "reset"."""
    state: str
    """What the handoff carried over."""
    at: datetime
    is_reset: bool
    first: int
    last: int
    """It holds the messages whose handles are from `first` to `last`."""


def listed(sql: Sql, line: Line) -> list[Phase]:
    """Oldest first. An empty conversation has none."""
    opening = next(entries.read(sql, line), None)
    if opening is None:
        return []
    anchors = [Anchor("start", "", 0, opening.at)]
    anchors += [Anchor(**entry.value) for entry in entries.read(sql, line, ["anchor"])]
    ends = [*(anchor.after for anchor in anchors[1:]), line[-1].through]
    return [
        Phase(number, anchor.name, anchor.state, entries.from_stamp(anchor.at), anchor.reset, anchor.after + 1, end)
        for number, (anchor, end) in enumerate(zip(anchors, ends, strict=True), 1)
    ]


def since_reset(phases: Sequence[Phase]) -> Sequence[Phase]:
    """Those that a model may read."""
    return phases[max((index for index, phase in enumerate(phases) if phase.is_reset), default=0) :]


def numbered(phases: Sequence[Phase], number: object) -> Phase:
    for phase in phases:
        if type(number) is int and phase.number == number:
            return phase
    choice = f"Give a number from {phases[0].number} to {phases[-1].number}." if phases else "Nothing is stored yet."
    raise ConfigurationError(f"There is no phase {number!r:.20}. {choice}")


def line_of(phase: Phase, line: Line) -> Line:
    return entries.clipped(line, phase.first - 1, phase.last)


def as_text(sql: Sql, phase: Phase, line: Line) -> str:
    """Its state, and then its messages with their days and speakers."""
    state = f"State carried over: {phase.state}" if phase.state else ""
    messages = transcript_of(entries.read(sql, line_of(phase, line), entries.SPOKEN))
    return "\n".join(filter(None, [f"Phase {phase.number}: {phase.name}", state, messages or "(no messages)"]))
