"""Lays out the section of earlier messages: the notes, and the other quotes from evicted turns."""

from collections.abc import Sequence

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
"""The share of the section that the notes get first. They also get whatever the other quotes leave."""


def section(
    state: State, notes: Sequence[ActiveNote], limits: HeadLimits, options: Options, *, cites: bool
) -> Section | None:
    """Returns the section, with its quotes listed from the most needed to the least."""
    pinned = state.eviction.pinned if state.eviction else None  # That question is still in the prompt.
    notes = [one for one in notes if one.note.quote.seq != pinned or one.note.quote.conversation]
    packing = pack_notes(notes, limits, options, cites=cites)

    step_tokens = sum(packing.cost(quote) for quote in state.earlier if quote.through)
    packing.left += min(limits.steps, step_tokens)
    with_notes = seqs_with_notes(state, options)
    packing.take_each([quote] for quote in state.earlier if quote.seq not in with_notes)
    packing.take_each(_with_sequels(notes))
    if not packing.quotes:
        return None
    return sections.counted(sections.earlier_section(packing.quotes, options.wording), options)


def pack_notes(notes: Sequence[ActiveNote], limits: HeadLimits, options: Options, *, cites: bool = False) -> Packing:
    """Begins the section with the notes that fit their share of it."""
    heading = sections.tokens_of(sections.earlier_section((), options.wording), options)
    room = limits.earlier - heading
    packing = Packing(room, options, cites=cites)
    groups = _with_sequels(notes)
    packing.take_each(groups[:1])  # In a small window, even the first note may need more than that share.
    packing.take_each(groups[1:], keep_free=int((1 - _NOTES_SHARE) * room))
    return packing


def seqs_with_notes(state: State, options: Options) -> set[int]:
    """Returns the messages that hold notes. They are quoted only as notes, so that a removed note does not return."""
    return {note.quote.seq for note in state.noted.notes} if options.notes else set()


def _with_sequels(notes: Sequence[ActiveNote]) -> list[Sequence[Quote]]:
    """Returns each note with the messages that might undo it, so that it is never left in a prompt without them."""
    return [note.quotes for note in by_priority([one.note for one in notes])]
