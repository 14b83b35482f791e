"""Chooses the notes that a prompt restates beside the question."""

from collections.abc import Sequence

from unlost.memory import sections
from unlost.memory.earlier.packing import Packing
from unlost.memory.notes.stored_notes import DOUBTFUL, ScannedMessage, StoredNote
from unlost.memory.options import Options
from unlost.memory.working.notes import ActiveNote
from unlost.prompt.parts import Section, Turn

_MOST_RESTATED = 3
_LEAST_TOKENS, _MOST_TOKENS = 120, 250


def room_for(spare: int, limit: int) -> int:
    """The reminder gets a twentieth of the prompt's limit, within fixed bounds, if that much is spare."""
    return min(spare, max(_LEAST_TOKENS, limit // 20), _MOST_TOKENS)


def restatable(notes: Sequence[ActiveNote]) -> list[StoredNote]:
    """Returns the notes that the summarizer judged or the app corrected, unless an evicted message might undo them."""
    vouched_for = [one.note for one in notes if one.note.status == "judged"]
    return [note for note in vouched_for if all(sequel.strength < DOUBTFUL for sequel in note.sequels)]


def at_tail(notes: Sequence[StoredNote], turns: Sequence[Turn], room: int, options: Options) -> Section | None:
    """Restates instructions, and the asker's own notes on the question's subject, unless a turn might undo them."""
    recent = [ScannedMessage.of(turn.user.whole) for turn in turns if turn.user]
    question_terms = recent[-1].terms if recent else frozenset()
    asker = recent[-1].quote.name if recent else ""

    def is_relevant(note: StoredNote) -> bool:
        is_askers = not asker or note.quote.name == asker
        return note.kind == "instruction" or (is_askers and not question_terms.isdisjoint(note.terms))

    relevant = [note for note in reversed(notes) if is_relevant(note)]
    relevant.sort(key=lambda note: len(question_terms & note.terms), reverse=True)

    heading = sections.tokens_of(sections.reminder_section((), options.wording), options)
    packing = Packing(room - heading, options)
    for note in relevant:
        if len(packing.quotes) < _MOST_RESTATED and not _might_be_undone(note, recent):
            packing.take(note.alone)
    if not packing.quotes:
        return None
    return sections.counted(sections.reminder_section(packing.quotes, options.wording), options)


def _might_be_undone(note: StoredNote, recent: Sequence[ScannedMessage]) -> bool:
    for message in recent:
        came_before = not note.quote.conversation and 0 < message.quote.seq < note.quote.seq
        if not came_before and message.bearing_on(note) >= DOUBTFUL:
            return True
    return False
