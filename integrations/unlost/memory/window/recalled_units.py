"""Turns the passages that recall found into whole units: a message, a section, a block, or a call with its outcome."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from unlost.memory import sections
from unlost.memory.earlier.packing import Packing
from unlost.memory.lookup.message_search import SearchScope
from unlost.memory.options import Options
from unlost.memory.quotes.quoting import item_from, quote_of, quote_of_step
from unlost.prompt.parts import CountedMessage, Section
from unlost.prompt.quotes import Quote
from unlost.search.text_index import WHOLE_MESSAGE, spoken
from unlost.storage import entries
from unlost.storage.passages import Passage
from unlost.text.breaks import PASSAGE_BYTES
from unlost.text.thinking import thinking_end
from unlost.text.units import GAP, Outline, Spans, excerpt, merged

_SHORTEST_LINE = 12
_MISSES = 8
_LEADING = 2
_REPEATED = 5
"""So many of the best matches stand beside the question even if the head of the prompt shows them too."""
_ANSWERS = 5
"""Long answers are sure of the room divided by this, since one section takes as much as several messages."""
_LARGE_UNIT = 3
"""Only the leading matches may take more than the room divided by this, unless it cannot be made smaller."""
_READ_AHEAD = 4
"""The characters of passages that are read at once, for each token of room."""

_Key = tuple[int, int]
"""A message's tape and seq."""


@dataclass
class RecallResult:
    """What recall found for one question. Its messages are read when a prompt has room for them."""

    scope: SearchScope | None = None
    hits: Sequence[Passage] = ()
    """Best first."""
    sequels: Mapping[int, Sequence[Quote]] = field(default_factory=dict)
    """By a message's seq, the later ones that might undo it. It is never recalled without them."""
    _items: dict[_Key, CountedMessage | None] = field(default_factory=dict)
    _outlines: dict[_Key, Outline] = field(default_factory=dict)
    _last: tuple[object, Section | None] = (None, None)

    def section(self, room: int, head: Section | None, options: Options, *, for_best: int = 0) -> Section | None:
        """The best that fit, less what the `head` shows. The best alone may take `for_best` tokens, if that is more."""
        if not self.hits:
            return None
        basis = room, id(head), for_best
        if self._last[0] != basis:
            self._last = basis, self._packed(room, max(room, for_best), head, options)
        return self._last[1]

    def own_seqs(self) -> set[int]:
        """Of the conversation at hand."""
        return {hit.seq for hit in self.hits if self.scope and not self.scope.name_of(hit.tape)}

    def _packed(self, room: int, most: int, head: Section | None, options: Options) -> Section | None:
        empty = sections.recalled_section((), options.wording)
        packing = Packing(most - sections.tokens_of(empty, options), options)
        gap = options.measure(f"{GAP}\n")
        misses = in_answers = 0
        # Once long answers have had their share, their further hits wait for all the others.
        waiting = deque((index, hit, False) for index, hit in enumerate(self.hits))
        while waiting:
            index, hit, has_waited = waiting.popleft()
            if head and index == _REPEATED:
                packing.count_as_shown(head)
            is_answer = _is_from_long_answer(hit)
            if is_answer and index >= _LEADING and in_answers > room // _ANSWERS and not has_waited:
                waiting.append((index, hit, True))
                continue
            if not hit.terms.endswith(WHOLE_MESSAGE) and (hit.tape, hit.seq) not in self._items:
                self._read_from(index, room)
            taken, left = len(packing.quotes), packing.left
            keep_free = gap + (most - room if taken else 0)
            if not self._take(hit, packing, keep_free, None if index < _LEADING else room // _LARGE_UNIT):
                misses += 1
            packing.left -= gap * (len(packing.quotes) - taken)
            in_answers += left - packing.left if is_answer else 0
            if misses > _MISSES or (packing.quotes and packing.left - (most - room) < _SHORTEST_LINE):
                break

        quotes = self._in_sequence(packing.quotes)
        while quotes:
            if (section := sections.counted(empty.listing(quotes), options)).tokens <= most:
                return section
            quotes.pop()
        return None

    def _take(self, hit: Passage, packing: Packing, keep_free: int, largest: int | None) -> bool:
        """Add the largest unit around the passage that fits."""
        assert self.scope is not None
        name = self.scope.name_of(hit.tape)
        sequels = () if name else self.sequels.get(hit.seq, ())
        if packing.shows(name, hit.seq, (hit.start, hit.start + len(hit.text.rstrip()))):
            return True
        for quote, is_divisible in self._units(hit):
            if name or hit.kind == "tool":
                quote = quote._replace(conversation=name, name=hit.name if hit.kind == "tool" else quote.name)
            if is_divisible and largest and (len(quote.text) > 8 * largest or packing.cost(quote) > largest):
                continue
            if packing.take(*sequels, quote, keep_free=keep_free):
                return True
        return False

    def _units(self, hit: Passage) -> Iterator[tuple[Quote, bool]]:
        """From the largest, each with whether a smaller one would still be whole."""
        if hit.terms.endswith(WHOLE_MESSAGE):
            whole = ((0, hit.stop),)
            yield Quote(hit.at, "", hit.seq, whole, hit.kind, excerpt(hit.text, whole), hit.name, hit.offset), False
            return
        key = hit.tape, hit.seq
        if (item := self._items[key]) is None:
            return
        if item.message.calls:
            step = [item, *self._results(hit)]
            yield quote_of_step(step, in_full=True), True
            yield quote_of_step(step), False
            return
        text = spoken(item.message)
        first = thinking_end(text) if hit.kind == "assistant" else 0
        if len(text) - first <= len(hit.text) or len(text.encode(errors="replace")) <= PASSAGE_BYTES:
            yield quote_of(item, ((first, len(text)),)), False
            return
        if key not in self._outlines:
            self._outlines[key] = Outline(text[first:])
        outline, span = self._outlines[key], (max(0, hit.start - first), hit.stop - first)

        def quoted(spans: Spans) -> Quote:
            return quote_of(item, merged((first + start, first + stop) for start, stop in spans))

        if hit.kind in ("user", "anchor"):
            yield quote_of(item), True
        yield quoted(outline.section(span)), True
        yield quoted(outline.whole_blocks(span)), not outline.holds_code_or_table(span)
        yield quoted(outline.least(span)), False

    def _read_from(self, index: int, room: int) -> None:
        """Read the messages of so many hits as may fill the room."""
        assert self.scope is not None
        wanted: dict[int, set[int]] = {}
        left = _READ_AHEAD * room
        for hit in self.hits[index:]:
            if not hit.terms.endswith(WHOLE_MESSAGE):
                wanted.setdefault(hit.tape, set()).add(hit.seq)
            if (left := left - len(hit.text)) < 0:
                break
        for tape, seqs in wanted.items():
            seqs = {seq for seq in seqs if (tape, seq) not in self._items}
            self._items.update(((tape, seq), None) for seq in seqs)
            for entry in self.scope.entries_at(tape, seqs):
                if entry.kind in entries.SEARCHED:
                    self._items[tape, entry.seq] = item_from(entry)

    def _results(self, hit: Passage) -> list[CountedMessage]:
        assert self.scope is not None
        line = entries.clipped(self.scope.line_of(hit.tape), hit.seq)
        found = self.scope.database.read(
            lambda sql: list(takewhile(lambda entry: entry.kind == "tool", entries.read(sql, line, entries.SPOKEN)))
        )
        return [item_from(entry) for entry in found]

    def _in_sequence(self, quotes: Sequence[Quote]) -> list[Quote]:
        """Each with the message before it, where that is known. Neighbouring passages have neighbouring ids."""
        assert self.scope is not None
        seqs = {hit.id: hit.seq for hit in self.hits}
        quoted = {quote.seq for quote in quotes}
        before = {}
        for hit in self.hits:
            if hit.seq in quoted and seqs.get(hit.id - 1, hit.seq) != hit.seq:
                before[self.scope.name_of(hit.tape), hit.seq] = seqs[hit.id - 1]
        places = [(quote, before.get((quote.conversation, quote.seq))) for quote in quotes]
        return [quote._replace(previous=previous) if previous else quote for quote, previous in places]


def _is_from_long_answer(hit: Passage) -> bool:
    return hit.kind != "user" and (hit.start > 0 or len(hit.text) > PASSAGE_BYTES // 2)
