"""Which notes a prompt restates beside the question. Only a model or the app can vouch for one. Pure policy."""

from collections.abc import Sequence

from unlost.memory import sections
from unlost.memory.earlier.packing import Packing
from unlost.memory.notes.stored_notes import DOUBTFUL, Said, StoredNote
from unlost.memory.options import Options
from unlost.memory.working.notes import ActiveNote
from unlost.prompt.parts import Section, Turn

_RESTATED = 3


def restatable(notes: Sequence[ActiveNote]) -> list[StoredNote]:
    """Those that the summarizer judged or the app set, and on which no message that has left casts doubt."""
    vouched_for = [one.note for one in notes if one.note.status == "judged"]
    return [note for note in vouched_for if all(sequel.strength < DOUBTFUL for sequel in note.sequels)]


def at_tail(notes: Sequence[StoredNote], turns: Sequence[Turn], room: int, options: Options) -> Section | None:
    """Instructions, and the asker's notes on the question's subject, unless a recent message doubts them."""
    recent = [Said.of(turn.user.whole) for turn in turns if turn.user]
    asked = recent[-1].terms if recent else frozenset()
    asker = recent[-1].quote.name if recent else ""
    own = {note.key for note in notes if note.quote.name == asker or not asker}
    bearing = [
        note for note in reversed(notes) if note.kind == "instruction" or (asked & note.terms and note.key in own)
    ]
    bearing.sort(key=lambda note: len(asked & note.terms), reverse=True)

    packing = Packing(room - sections.tokens_of(sections.reminder_section((), options.wording), options), options)
    for note in bearing:
        later = (said for said in recent if not 0 < said.quote.seq < note.quote.seq or note.quote.conversation)
        if len(packing.quotes) < _RESTATED and all(said.bearing_on(note) < DOUBTFUL for said in later):
            packing.take(note.alone)
    if not packing.quotes:
        return None
    return sections.counted(sections.reminder_section(packing.quotes, options.wording), options)
