"""Turns the passages that recall found into whole units: a message, a section, a block, or a call with its outcome."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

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

_SHORTEST_LINE_TOKENS = 12
_MAX_MISSES = 8
"""Packing ends once more hits than this did not fit."""
_LEADING_HITS = 2
"""This many of the best hits are free of the two limits below."""
_LONG_ANSWER_PARTS = 5
"""Once hits in long answers have taken one part in this many of the room, further ones wait for all the other hits."""
_LARGE_UNIT_PARTS = 3
"""A unit may take only one part in this many of the room, unless it cannot be made smaller."""
_REPEATED_HITS = 5
"""This many of the best hits stand beside the question even if the head of the prompt shows them too."""
_READ_AHEAD = 4
"""How many characters of passages are read in one query, for each token of room."""
_MAX_CHARACTERS_PER_TOKEN = 8

_MessageKey = tuple[int, int]
"""A message's tape and seq."""


class _Unit(NamedTuple):
    """One way to quote a hit."""

    quote: Quote
    is_divisible: bool
    """Whether a smaller unit would still be whole. Part of a table or of a block of code would not be."""


@dataclass
class RecallResult:
    """What recall found for one question. The hits' messages are read only when a prompt has room for them."""

    scope: SearchScope | None = None
    hits: Sequence[Passage] = ()
    """The passages, best first."""
    sequels: Mapping[int, Sequence[Quote]] = field(default_factory=dict)
    """For a message's seq, the later messages that might undo it. The message is never recalled without them."""
    _items: dict[_MessageKey, CountedMessage | None] = field(default_factory=dict)
    _outlines: dict[_MessageKey, Outline] = field(default_factory=dict)
    _last_section: tuple[object, Section | None] = (None, None)

    def section(self, room: int, head: Section | None, options: Options, *, for_best: int = 0) -> Section | None:
        """Quotes the best hits that fit, or returns None if none does.

        Args:
            room: The most tokens that the section may take.
            head: The quotes at the head of the prompt. Only the very best hits may repeat those.
            for_best: The tokens that the best hit alone may take, if that is more than `room`.
        """
        if not self.hits:
            return None
        key = room, id(head), for_best
        if self._last_section[0] != key:
            self._last_section = key, self._new_section(room, max(room, for_best), head, options)
        return self._last_section[1]

    def own_seqs(self) -> set[int]:
        """Returns the seqs of the hits that are from this conversation, and not from the user's others."""
        own_tapes = self.scope.own if self.scope else ()
        return {hit.seq for hit in self.hits if hit.tape in own_tapes}

    def _new_section(self, room: int, max_tokens: int, head: Section | None, options: Options) -> Section | None:
        empty = sections.recalled_section((), options.wording)
        packing = Packing(max_tokens - sections.tokens_of(empty, options), options)
        self._pack(packing, room, max_tokens - room, head, gap_tokens=options.measure(f"{GAP}\n"))

        # Packing counts each quote by itself. The whole section may come out larger, and then the weakest quotes go.
        quotes = self._with_previous_seqs(packing.quotes)
        while quotes:
            section = sections.counted(empty.listing(quotes), options)
            if section.tokens <= max_tokens:
                return section
            quotes.pop()
        return None

    def _pack(self, packing: Packing, room: int, extra_for_best: int, head: Section | None, *, gap_tokens: int) -> None:
        """Adds the hits to `packing`, best first, until it is full."""
        misses = 0
        long_answer_tokens = 0
        waiting = deque((rank, hit, False) for rank, hit in enumerate(self.hits))
        while waiting:
            rank, hit, was_deferred = waiting.popleft()
            if head and rank == _REPEATED_HITS:
                packing.count_as_shown(head)
            is_leading = rank < _LEADING_HITS
            is_from_long_answer = _is_from_long_answer(hit)
            answers_had_their_share = long_answer_tokens > room // _LONG_ANSWER_PARTS
            if is_from_long_answer and answers_had_their_share and not is_leading and not was_deferred:
                waiting.append((rank, hit, True))
                continue
            if not hit.terms.endswith(WHOLE_MESSAGE) and (hit.tape, hit.seq) not in self._items:
                self._read_from(rank, room)

            quotes_before, left_before = len(packing.quotes), packing.left
            keep_free = gap_tokens + extra_for_best if quotes_before else gap_tokens
            unit_limit = None if is_leading else room // _LARGE_UNIT_PARTS
            if not self._take(hit, packing, keep_free, unit_limit):
                misses += 1
            packing.left -= gap_tokens * (len(packing.quotes) - quotes_before)
            if is_from_long_answer:
                long_answer_tokens += left_before - packing.left

            is_full = packing.quotes and packing.left - extra_for_best < _SHORTEST_LINE_TOKENS
            if is_full or misses > _MAX_MISSES:
                break

    def _take(self, hit: Passage, packing: Packing, keep_free: int, unit_limit: int | None) -> bool:
        """Adds the largest unit around the hit that fits, and tells whether the prompt now shows the hit."""
        assert self.scope is not None
        other_conversation = self.scope.name_of(hit.tape)
        if packing.shows(other_conversation, hit.seq, [(hit.start, hit.start + len(hit.text.rstrip()))]):
            return True
        sequels = () if other_conversation else self.sequels.get(hit.seq, ())
        for quote, is_divisible in self._units(hit):
            if hit.kind == "tool":
                quote = quote._replace(conversation=other_conversation, name=hit.name)
            elif other_conversation:
                quote = quote._replace(conversation=other_conversation)
            if is_divisible and unit_limit:
                is_far_too_long = len(quote.text) > _MAX_CHARACTERS_PER_TOKEN * unit_limit  # It need not be counted.
                if is_far_too_long or packing.cost(quote) > unit_limit:
                    continue
            if packing.take(*sequels, quote, keep_free=keep_free):
                return True
        return False

    def _units(self, hit: Passage) -> Iterator[_Unit]:
        """Yields the ways to quote a hit, from the largest to the smallest."""
        if hit.terms.endswith(WHOLE_MESSAGE):
            whole = ((0, hit.stop),)
            quote = Quote(hit.at, "", hit.seq, whole, hit.kind, excerpt(hit.text, whole), hit.name, hit.offset)
            yield _Unit(quote, is_divisible=False)
            return
        item = self._items[hit.tape, hit.seq]
        if item is None:
            return
        if item.message.calls:
            step = [item, *self._results(hit)]
            yield _Unit(quote_of_step(step, in_full=True), is_divisible=True)
            yield _Unit(quote_of_step(step), is_divisible=False)
        else:
            yield from self._units_of_text(hit, item)

    def _units_of_text(self, hit: Passage, item: CountedMessage) -> Iterator[_Unit]:
        text = spoken(item.message)
        body_start = thinking_end(text) if hit.kind == "assistant" else 0
        is_one_passage = len(text) - body_start <= len(hit.text) or len(text.encode(errors="replace")) <= PASSAGE_BYTES
        if is_one_passage:
            yield _Unit(quote_of(item, ((body_start, len(text)),)), is_divisible=False)
            return

        key = hit.tape, hit.seq
        if key not in self._outlines:
            self._outlines[key] = Outline(text[body_start:])
        outline = self._outlines[key]
        span = max(0, hit.start - body_start), hit.stop - body_start

        def quoted(spans_in_body: Spans) -> Quote:
            return quote_of(item, merged((body_start + start, body_start + stop) for start, stop in spans_in_body))

        if hit.kind in ("user", "anchor"):
            yield _Unit(quote_of(item), is_divisible=True)
        yield _Unit(quoted(outline.section(span)), is_divisible=True)
        yield _Unit(quoted(outline.whole_blocks(span)), is_divisible=not outline.holds_code_or_table(span))
        yield _Unit(quoted(outline.least(span)), is_divisible=False)

    def _read_from(self, rank: int, room: int) -> None:
        """Reads the messages of the hits from this rank on, as many as may fill the room."""
        assert self.scope is not None
        wanted: dict[int, set[int]] = {}
        left = _READ_AHEAD * room
        for hit in self.hits[rank:]:
            if not hit.terms.endswith(WHOLE_MESSAGE):
                wanted.setdefault(hit.tape, set()).add(hit.seq)
            left -= len(hit.text)
            if left < 0:
                break
        for tape, seqs in wanted.items():
            seqs = {seq for seq in seqs if (tape, seq) not in self._items}
            self._items.update(((tape, seq), None) for seq in seqs)
            for entry in self.scope.entries_at(tape, seqs):
                if entry.kind in entries.SEARCHED:
                    self._items[tape, entry.seq] = item_from(entry)

    def _results(self, hit: Passage) -> list[CountedMessage]:
        """Reads the tool results that follow a hit's message."""
        assert self.scope is not None
        line = entries.clipped(self.scope.line_of(hit.tape), hit.seq)
        found = self.scope.database.read(
            lambda sql: list(takewhile(lambda entry: entry.kind == "tool", entries.read(sql, line, entries.SPOKEN)))
        )
        return [item_from(entry) for entry in found]

    def _with_previous_seqs(self, quotes: Sequence[Quote]) -> list[Quote]:
        """Tells each quote which message came before it, so that no gap is marked between two that are neighbours.

        That is known where the passage before a hit, whose id is one lower, is a hit too.
        """
        assert self.scope is not None
        seq_by_id = {hit.id: hit.seq for hit in self.hits}
        quoted_seqs = {quote.seq for quote in quotes}
        previous_seqs = {}
        for hit in self.hits:
            if hit.seq in quoted_seqs:
                previous = seq_by_id.get(hit.id - 1, hit.seq)
                if previous != hit.seq:
                    previous_seqs[self.scope.name_of(hit.tape), hit.seq] = previous

        linked = []
        for quote in quotes:
            previous = previous_seqs.get((quote.conversation, quote.seq), 0)
            linked.append(quote._replace(previous=previous) if previous else quote)
        return linked


def _is_from_long_answer(hit: Passage) -> bool:
    return hit.kind != "user" and (hit.start > 0 or len(hit.text) > PASSAGE_BYTES // 2)
