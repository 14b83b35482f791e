"""A conversation's phases. Each handoff and each reset writes an anchor on the tape, which begins a new phase."""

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
    """A stretch of a conversation, from `Conversation.phases`. A handoff or a reset begins each one but the first.

    Attributes:
        number: The phase's number, from 1. `Conversation.history` takes it.
        name: The name that the handoff gave. The first phase is `"start"`, and one that a reset began is `"reset"`.
        state: The text that the handoff carried over, or an empty string.
        at: When the phase began, in UTC.
        is_reset: Whether a reset began the phase.
        first: The lowest handle that a message of this phase can have.
        last: The highest handle that a message of this phase can have.

    ```python
    import unlost

    chat = unlost.Memory().conversation("c1")
    chat.add({"role": "user", "content": "Plan the move."}, {"role": "assistant", "content": "Done."})
    chat.handoff("build", "The cutover is on 14 March.")
    phase = chat.phases()[-1]
    print(phase.number, phase.name, phase.state)
    ```

    ```output
    2 build The cutover is on 14 March.
    ```
    """

    number: int
    name: str
    state: str
    at: datetime
    is_reset: bool
    first: int
    last: int


def listed(sql: Sql, line: Line) -> list[Phase]:
    """Returns the phases, oldest first. An empty conversation has none."""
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
    """Returns the phases from the last reset on, which are the ones that a model may read."""
    last_reset = max((index for index, phase in enumerate(phases) if phase.is_reset), default=0)
    return phases[last_reset:]


def numbered(phases: Sequence[Phase], number: object) -> Phase:
    for phase in phases:
        if type(number) is int and phase.number == number:
            return phase
    choice = f"Give a number from {phases[0].number} to {phases[-1].number}." if phases else "Nothing is stored yet."
    raise ConfigurationError(f"There is no phase {number!r:.20}. {choice}")


def line_of(phase: Phase, line: Line) -> Line:
    return entries.clipped(line, phase.first - 1, phase.last)


def as_text(sql: Sql, phase: Phase, line: Line) -> str:
    """Returns the phase's state, and then its messages with their days and speakers."""
    state = f"State carried over: {phase.state}" if phase.state else ""
    messages = transcript_of(entries.read(sql, line_of(phase, line), entries.SPOKEN))
    return "\n".join(filter(None, [f"Phase {phase.number}: {phase.name}", state, messages or "(no messages)"]))
