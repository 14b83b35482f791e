"""Fits quotes into a number of tokens."""

from collections.abc import Iterable, Sequence

from unlost.memory import sections
from unlost.memory.options import Options
from unlost.prompt.parts import Section, Span
from unlost.prompt.quotes import Quote
from unlost.storage.entries import DAY, day

_MOST_CHARACTERS_PER_TOKEN = 12
_SHORTEST_LINE = 6

_SpansByMessage = dict[tuple[str, int], list[Span]]
"""The parts of each message that are shown, by the message's conversation and seq."""


class Packing:
    """Collects quotes for as long as they fit a number of tokens. A heading for each day is counted too."""

    def __init__(self, room: int, options: Options, *, cites: bool = False) -> None:
        """With `cites`, each excerpt is given the handle of its message."""
        self.quotes: list[Quote] = []
        self.left = room
        self._cites = cites
        self._wording = options.wording
        self._measure = options.measure
        self._days: set[int] = set()
        self._shown_here: _SpansByMessage = {}
        self._shown_elsewhere: _SpansByMessage = {}

    def count_as_shown(self, section: Section) -> None:
        """Keeps what another section of the prompt shows from being taken again."""
        if Packing not in section.derived:
            shown: _SpansByMessage = {}
            _add_spans(shown, section.passages)
            section.derived[Packing] = shown
        self._shown_elsewhere = section.derived[Packing]

    def shows(self, conversation: str, seq: int, spans: Iterable[Span]) -> bool:
        """Whether the prompt already quotes all of these parts of a message."""
        key = conversation, seq
        if key not in self._shown_here and key not in self._shown_elsewhere:
            return False
        shown = [*self._shown_here.get(key, ()), *self._shown_elsewhere.get(key, ())]
        return all(any(first <= start and stop <= end for first, end in shown) for start, stop in spans)

    def take_each(self, groups: Iterable[Sequence[Quote]], keep_free: int = 0) -> None:
        """Takes each group of quotes that fits whole."""
        for group in groups:
            if self.left - keep_free < _SHORTEST_LINE:
                break
            self.take(*group, keep_free=keep_free)

    def cost(self, quote: Quote) -> int:
        return self._measure(f"{quote.line}\n")

    def take(self, *quotes: Quote, keep_free: int = 0) -> bool:
        """Adds all of these quotes if they fit, or else none. Returns whether they fit."""
        room = self.left - keep_free
        new = []
        new_days = set()
        tokens = 0
        for quote in quotes:
            if self.shows(quote.conversation, quote.seq, quote.spans):
                continue
            if len(quote.text) > _MOST_CHARACTERS_PER_TOKEN * (room - tokens):  # It cannot fit, so skip the counting.
                return False
            shown = sections.cited(quote, self._wording) if self._cites else quote
            new.append(shown)
            tokens += self.cost(shown)
            day_number = quote.local // DAY
            if day_number not in self._days and day_number not in new_days:
                new_days.add(day_number)
                tokens += self._measure(f"[{day(quote.local)}]\n")
            if tokens > room:  # The other quotes need not be counted.
                break
        if tokens > room:
            return False
        self.left -= tokens
        self._days |= new_days
        self.quotes += new
        _add_spans(self._shown_here, new)
        return True


def _add_spans(shown: _SpansByMessage, quotes: Iterable[Quote]) -> None:
    for quote in quotes:
        shown.setdefault((quote.conversation, quote.seq), []).extend(quote.spans)
