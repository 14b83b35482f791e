"""Puts the notes and the other earlier words together, within their part of the prompt. Pure policy."""

from collections.abc import Iterator, Sequence

from unlost.memory import sections
from unlost.memory.allocation import HeadLimits
from unlost.memory.earlier.packing import Packing
from unlost.memory.notes.stored_notes import by_priority
from unlost.memory.options import Options
from unlost.memory.tape.state import State
from unlost.memory.working.notes import ActiveNote
from unlost.prompt.parts import Section
from unlost.prompt.quotes import Quote

_NOTES_SHARE = 0.6
"""What the notes are sure of. They also get what the other words leave."""


def of_notes(notes: Sequence[ActiveNote], room: int, options: Options, *, cites: bool = False) -> Packing:
    """The notes that fit their share of the room."""
    packing = Packing(room, options, cites=cites)
    packing.take_each(_groups(notes), keep_free=int((1 - _NOTES_SHARE) * room))
    return packing


def section(
    state: State, notes: Sequence[ActiveNote], limits: HeadLimits, options: Options, *, cites: bool
) -> Section | None:
    """The most needed come first. What might undo a note comes before it, so the note is never left without it."""
    room = limits.earlier - sections.tokens_of(sections.earlier_section((), options.wording), options)
    pinned = state.eviction.pinned if state.eviction else None
    notes = [one for one in notes if one.note.quote.seq != pinned or one.note.quote.conversation]
    noted = {note.quote.seq for note in state.noted.notes} if options.notes else set()

    packing = of_notes(notes, room, options, cites=cites)
    packing.left += min(limits.steps, sum(packing.cost(quote) for quote in state.earlier if quote.through))
    packing.take_each([quote] for quote in state.earlier if quote.seq not in noted)
    packing.take_each(_groups(notes))
    if not packing.quotes:
        return None
    return sections.counted(sections.earlier_section(packing.quotes, options.wording), options)


def _groups(notes: Sequence[ActiveNote]) -> Iterator[list[Quote]]:
    for note in by_priority([one.note for one in notes]):
        yield [*(sequel.quote for sequel in note.sequels), note.quote]
