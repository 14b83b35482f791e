"""Chooses which of the messages that leave the prompt stay in view as quotes. Pure policy."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from math import fsum

from unlost.memory.notes import cues
from unlost.memory.notes.statements import SHORT, telling_spans
from unlost.memory.quotes.quoting import quote_of, quote_of_step
from unlost.memory.tool_specs import NAMES
from unlost.messages.message import FORGOTTEN
from unlost.prompt.parts import CountedMessage
from unlost.prompt.quotes import Quote
from unlost.search.text_index import spoken
from unlost.text.languages import content_terms

_PERSONAL = 1.5
_TURNING_BACK = 3.0
_OPENING = 2.0
"""How much more a message counts if it speaks of the user, takes something back, or is the first."""
_VALUE = re.compile(r"[\w-]*\d[\w-]*")
_HALVING_AGE = 4
"""A step with this many after it counts for half."""
_RARE = 4
"""A word that no more messages than this hold marks a subject."""
_SMALL_ROOM = 600
_LINE = 6
"""What a line costs besides its words."""


def steps_in(items: Sequence[CountedMessage]) -> Iterator[list[CountedMessage]]:
    """Each message that calls tools, with its results. The memory tools are left out: they add nothing new."""
    for index, item in enumerate(items):
        if any(call.name not in NAMES for call in item.message.calls) and item.message.text != FORGOTTEN:
            end = index + 1
            while end < len(items) and items[end].message.role == "tool":
                end += 1
            yield list(items[index:end])


def chosen(
    kept: Sequence[Quote],
    leaving: Sequence[CountedMessage],
    noted: Collection[int],
    room: int,
    for_steps: int,
    cost: Callable[[Quote], int],
) -> list[Quote]:
    """What fits of the quotes so far and of the messages that leave now, with the most needed first.

    Args:
        noted: the messages that the notes keep in view.
        for_steps: more room, which only steps may take.
    """
    said = [item for item in leaving if item.message.role == "user" and item.message.text != FORGOTTEN]
    wholes = {quote.seq: quote for quote in kept if not quote.through} | {item.seq: quote_of(item) for item in said}
    wholes = {seq: quote for seq, quote in sorted(wholes.items()) if seq not in noted and quote.text}
    briefs = {item.seq: quote_of(item, telling_spans(spoken(item.message))) for item in said if _is_long(item)}
    words = _best_first([briefs.get(seq, quote) for seq, quote in wholes.items()], cost)
    steps = [*(quote for quote in kept if quote.through), *map(quote_of_step, steps_in(leaving))]
    steps = _steps_best_first(steps, cost)

    # Words are sure of half of the room, or in a very small one of a quarter, and steps of the rest.
    taken: dict[int, Quote] = {}
    used = _take(words, room // 2 if room > _SMALL_ROOM else room // 4, taken, cost)
    room += min(for_steps, sum(map(cost, steps)))
    used += _take(steps, room - used, taken, cost)
    used += _take(words, room - used, taken, cost)

    # What room is left makes excerpts whole.
    for seq in sorted(briefs.keys() & taken.keys(), key=lambda seq: len(wholes[seq].text)):
        if len(wholes[seq].text) < 8 * room and (more := cost(wholes[seq]) - cost(taken[seq])) <= room - used:
            taken[seq] = wholes[seq]
            used += more
    return list(taken.values())


def _is_long(item: CountedMessage) -> bool:
    return len(item.message.text) > SHORT


def _take(quotes: Sequence[Quote], room: int, taken: dict[int, Quote], cost: Callable[[Quote], int]) -> int:
    """Add those that fit to `taken`, and return their tokens."""
    used = 0
    for quote in quotes:
        if quote.seq not in taken and used + (tokens := cost(quote)) <= room:
            taken[quote.seq] = quote
            used += tokens
    return used


def _steps_best_first(steps: Sequence[Quote], cost: Callable[[Quote], int]) -> list[Quote]:
    """By how many values a step holds that no newer one does, for its length. The newest count for most."""
    seen: set[str] = set()
    worths: dict[int, float] = {}
    for age, quote in enumerate(sorted(steps, key=lambda quote: quote.seq, reverse=True)):
        values = set(_VALUE.findall(quote.text))
        worths[quote.seq] = (1 + len(values - seen)) / cost(quote) / (1 + age / _HALVING_AGE)
        seen |= values
    return sorted(steps, key=lambda quote: worths[quote.seq], reverse=True)


def _best_first(quotes: Sequence[Quote], cost: Callable[[Quote], int]) -> list[Quote]:
    """By how much a message says that the others do not, for its length. They are given oldest first.

    A later message on the same subject may undo an earlier one, so it counts for as much and outlasts it.
    """
    terms = [content_terms(quote.text) for quote in quotes]
    holders = Counter(term for found in terms for term in found)
    last_holder: dict[str, int] = {}
    worths: list[float] = []
    for index, quote in enumerate(quotes):
        news = fsum(1 / holders[term] for term in terms[index])
        recency = 1 + index / len(quotes)
        worth = (1 + news) * recency * _weight(quote.text, is_first=index == 0) / (_LINE + cost(quote))
        shared = Counter(last_holder[term] for term in terms[index] if term in last_holder and holders[term] <= _RARE)
        same_subject = [earlier for earlier, count in shared.items() if count > 1 and 3 * count >= len(terms[index])]
        worths.append(max([worth, *(worths[earlier] for earlier in same_subject)]))
        last_holder.update(dict.fromkeys(terms[index], index))
    best = sorted(range(len(quotes)), key=lambda index: (worths[index], index), reverse=True)
    return [quotes[index] for index in best]


def _weight(text: str, *, is_first: bool) -> float:
    weight = _OPENING if is_first else 1.0
    if cues.PERSONAL.is_in(text):
        weight *= _PERSONAL
    if cues.TURNING_BACK.is_in(text):
        weight *= _TURNING_BACK
    return weight
