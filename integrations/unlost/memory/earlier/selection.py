"""Chooses which of the evicted messages and steps stay in view as quotes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from math import fsum

from unlost.memory.notes import cues
from unlost.memory.notes.statements import SHORT_MESSAGE, key_spans
from unlost.memory.quotes.quoting import quote_of, quote_of_step
from unlost.memory.tool_specs import NAMES
from unlost.messages.message import FORGOTTEN
from unlost.prompt.parts import CountedMessage
from unlost.prompt.quotes import Quote
from unlost.search.text_index import spoken
from unlost.text.languages import content_terms

_PERSONAL_WEIGHT = 1.5
_TAKES_BACK_WEIGHT = 3.0
_FIRST_MESSAGE_WEIGHT = 2.0
"""How much more a message counts if it speaks of the user, takes something back, or is the first."""
_VALUE = re.compile(r"[\w-]*\d[\w-]*")
_HALVING_AGE = 4
"""A step counts for half once this many steps have followed it."""
_RARE = 4
"""A word that no more than this many messages hold marks a subject."""
_SMALL_ROOM = 600
_LINE_OVERHEAD = 6
"""The tokens that a quote costs besides its words."""
_CHARACTERS_PER_TOKEN = 8
"""A text with more characters than this for each token of room is not worth counting."""

Cost = Callable[[Quote], int]


def steps_in(items: Sequence[CountedMessage]) -> Iterator[list[CountedMessage]]:
    """Yields each message that calls tools, with its results. Calls of the memory tools add nothing and are skipped."""
    for index, item in enumerate(items):
        if any(call.name not in NAMES for call in item.message.calls) and item.message.text != FORGOTTEN:
            end = index + 1
            while end < len(items) and items[end].message.role == "tool":
                end += 1
            yield list(items[index:end])


def chosen(
    kept: Sequence[Quote],
    leaving: Sequence[CountedMessage],
    shown_as_notes: Collection[int],
    room: int,
    room_for_steps: int,
    cost: Cost,
) -> list[Quote]:
    """Returns the quotes that fit, with the most needed first.

    Args:
        kept: The quotes that earlier evictions chose. They compete with the new ones.
        leaving: The messages that are evicted now.
        shown_as_notes: The seqs of messages that the notes keep in view, and that need no quote.
        room_for_steps: Extra room, which only steps may take.
    """
    said = [item for item in leaving if item.message.role == "user" and item.message.text != FORGOTTEN]
    candidates = {quote.seq: quote for quote in kept if not quote.through}
    candidates.update((item.seq, quote_of(item)) for item in said)
    whole = {seq: quote for seq, quote in sorted(candidates.items()) if seq not in shown_as_notes and quote.text}
    long_messages = [item for item in said if len(item.message.text) > SHORT_MESSAGE]
    excerpts = {item.seq: quote_of(item, key_spans(spoken(item.message))) for item in long_messages}
    words = _words_best_first([excerpts.get(seq, quote) for seq, quote in whole.items()], cost)

    steps = [quote for quote in kept if quote.through]
    steps += [quote_of_step(step) for step in steps_in(leaving)]
    steps = _steps_best_first(steps, cost)

    # The user's words get a first share, then the steps get the rest, and then the words get what the steps leave.
    taken: dict[int, Quote] = {}
    first_share = room // 2 if room > _SMALL_ROOM else room // 4
    used = _take(words, first_share, taken, cost)
    room += min(room_for_steps, sum(map(cost, steps)))
    used += _take(steps, room - used, taken, cost)
    used += _take(words, room - used, taken, cost)

    # Any room that is still left turns excerpts into whole messages, the shortest first.
    for seq in sorted(excerpts.keys() & taken.keys(), key=lambda seq: len(whole[seq].text)):
        if len(whole[seq].text) >= _CHARACTERS_PER_TOKEN * room:
            continue
        extra = cost(whole[seq]) - cost(taken[seq])
        if extra <= room - used:
            taken[seq] = whole[seq]
            used += extra
    return list(taken.values())


def _take(quotes: Sequence[Quote], room: int, taken: dict[int, Quote], cost: Cost) -> int:
    """Adds the quotes that fit to `taken`, and returns their tokens."""
    used = 0
    for quote in quotes:
        if quote.seq in taken:
            continue
        tokens = cost(quote)
        if used + tokens <= room:
            taken[quote.seq] = quote
            used += tokens
    return used


def _steps_best_first(steps: Sequence[Quote], cost: Cost) -> list[Quote]:
    """Ranks steps by how many values they hold that no newer step does, for their length. Newer ones count for more."""
    seen: set[str] = set()
    worths: dict[int, float] = {}
    newest_first = sorted(steps, key=lambda quote: quote.seq, reverse=True)
    for age, quote in enumerate(newest_first):
        values = set(_VALUE.findall(quote.text))
        worths[quote.seq] = (1 + len(values - seen)) / cost(quote) / (1 + age / _HALVING_AGE)
        seen |= values
    return sorted(steps, key=lambda quote: worths[quote.seq], reverse=True)


def _words_best_first(quotes: Sequence[Quote], cost: Cost) -> list[Quote]:
    """Ranks messages, given oldest first, by how much each says that the others do not, for its length.

    A later message on the same subject may undo an earlier one. So it is worth at least as much, and is kept longer.
    """
    terms_by_quote = [content_terms(quote.text) for quote in quotes]
    frequency = Counter(chain.from_iterable(terms_by_quote))
    last_quote_with: dict[str, int] = {}
    worths: list[float] = []
    for index, (quote, terms) in enumerate(zip(quotes, terms_by_quote, strict=True)):
        novelty = fsum(1 / frequency[term] for term in terms)
        recency = 1 + index / len(quotes)
        worth = (1 + novelty) * recency * _weight(quote.text, is_first=index == 0) / (_LINE_OVERHEAD + cost(quote))

        related = [last_quote_with[term] for term in last_quote_with.keys() & terms if frequency[term] <= _RARE]
        for earlier in related:
            shared = related.count(earlier)
            is_same_subject = shared > 1 and 3 * shared >= len(terms)
            if is_same_subject:
                worth = max(worth, worths[earlier])
        worths.append(worth)
        last_quote_with.update(dict.fromkeys(terms, index))
    best = sorted(range(len(quotes)), key=lambda index: (worths[index], index), reverse=True)
    return [quotes[index] for index in best]


def _weight(text: str, *, is_first: bool) -> float:
    weight = _FIRST_MESSAGE_WEIGHT if is_first else 1.0
    if cues.PERSONAL.is_in(text):
        weight *= _PERSONAL_WEIGHT
    if cues.TAKING_BACK.is_in(text):
        weight *= _TAKES_BACK_WEIGHT
    return weight
