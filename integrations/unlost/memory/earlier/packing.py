"""Fits quotes into a number of tokens."""

from collections.abc import Iterable, Sequence

from unlost.memory import sections
from unlost.memory.options import Options
from unlost.prompt.parts import Section, Span
from unlost.prompt.quotes import Quote
from unlost.storage.entries import DAY, day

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
