"""Puts the notes and the other earlier words together, within their part of the prompt. Pure policy."""

from collections.abc import Iterable, Iterator, Sequence

from unlost.memory.options import Options
from unlost.memory.tape.state import State
from unlost.memory.window import sections
from unlost.memory.window.allocation import HeadLimits
from unlost.memory.working.notes import ActiveNote
from unlost.memory.working.noting import by_priority
from unlost.prompt.parts import Section, Span
from unlost.prompt.quotes import Quote
from unlost.storage.entries import DAY, day

_NOTES_SHARE = 0.6
"""What the notes are sure of. They also get what the other words leave."""
_MOST_CHARACTERS = 12
"""In a token."""
_SHORTEST_LINE = 6


class Packing:
    """Quotes that fit a number of tokens, with their days' headings, in the order in which they were taken."""

    def __init__(self, room: int, options: Options, *, cites: bool = False) -> None:
        """`cites` gives each excerpt its handle."""
        self._wording = options.wording if cites else None
        self.quotes: list[Quote] = []
        self.left = room
        self._measure = options.measure
        self._days: set[int] = set()
        self._by_message: dict[tuple[str, int], list[Span]] = {}
        self._elsewhere: dict[tuple[str, int], list[Span]] = {}

    def count_as_shown(self, section: Section) -> None:
        """What another part of the prompt shows is not taken again."""
        if Packing not in section.derived:
            section.derived[Packing] = by_message = dict[tuple[str, int], list[Span]]()
            for quote in section.passages:
                by_message.setdefault((quote.conversation, quote.seq), []).extend(quote.spans)
        self._elsewhere = section.derived[Packing]

    def shows(self, conversation: str, seq: int, *spans: Span) -> bool:
        key = conversation, seq
        if key not in self._by_message and key not in self._elsewhere:
            return False
        shown = [*self._by_message.get(key, ()), *self._elsewhere.get(key, ())]
        return all(any(first <= start and stop <= end for first, end in shown) for start, stop in spans)

    def take_each(self, groups: Iterable[Sequence[Quote]], keep_free: int = 0) -> None:
        for group in groups:
            if self.left - keep_free < _SHORTEST_LINE:
                break
            self.take(*group, keep_free=keep_free)

    def cost(self, quote: Quote) -> int:
        return self._measure(f"{quote.line}\n")

    def take(self, *quotes: Quote, keep_free: int = 0) -> bool:
        """Add all of them, or none."""
        new, days, tokens = [], set(), 0
        for quote in quotes:
            if self.shows(quote.conversation, quote.seq, *quote.spans):
                continue
            if len(quote.text) > _MOST_CHARACTERS * (self.left - keep_free - tokens):  # It need not be counted.
                return False
            new.append(sections.cited(quote, self._wording) if self._wording else quote)
            tokens += self.cost(new[-1])
            if (number := quote.local // DAY) not in self._days and number not in days:
                days.add(number)
                tokens += self._measure(f"[{day(quote.local)}]\n")
        if tokens > self.left - keep_free:
            return False
        self.left -= tokens
        self._days |= days
        self.quotes += new
        for quote in new:
            self._by_message.setdefault((quote.conversation, quote.seq), []).extend(quote.spans)
        return True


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
