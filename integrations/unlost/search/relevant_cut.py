"""Cuts a long text so that the parts which a question asks about stay, between its two ends."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from unlost.search.ranking import Scores, by_words, rarity, top, with_neighbours
from unlost.storage.passages import Passage
from unlost.text.markdown import Block, blocks
from unlost.text.questions import END, has_question_mark, questions_in
from unlost.text.sentences import Span
from unlost.text.terms import telling_terms, terms
from unlost.text.units import Outline, Spans, merged, small_units
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import TAIL_SHARE, Cut, fitting_ends, plan_cut

_MATCHES_SHARE = 0.6
"""The most that matches take of a cut's room. The ends get all that they leave."""
_LEAST_ENDS, _LEAST_ENDS_OF_PASTE = 100, 400
"""The ends of a paste hold the request."""
_MARKER = 12
"""About the tokens that mark one more gap."""
_UNIT_BYTES, _SHORT_UNIT_BYTES = 400, 100
"""The size of the units that are ranked. Short ones serve where a unit of dense text, such as JSON, would not fit."""
_WEAK = 0.3
"""What scores less than this share of a question's best match is no match."""
_QUESTION = 3
"""How much more room a line gets for its matches if it has a question mark."""
_MISSES = 8
"""The search ends once so many matches were too large for the room that is left."""
_TRIES = 2
"""The ends may reach over matches that were paid for already, so they get that room back this often."""


def plan_relevant_cut(
    text: str, asked: str, max_tokens: int, counter: TokenCounter, hint: str = "", tail: float = TAIL_SHARE
) -> Cut:
    """A cut of a text that is too long. With no match, or no room for one, it is the plain cut of the middle.

    Args:
        asked: the user's words. They may be the text itself, which is then a paste with a request at one end.
        tail: the tail's share of what the ends get.
    """
    for_ends = _LEAST_ENDS_OF_PASTE if asked == text else _LEAST_ENDS
    for_matches = min(int(_MATCHES_SHARE * max_tokens), max_tokens - for_ends)
    if for_matches <= 2 * _MARKER or not (ranking := _ranking(text, asked, _UNIT_BYTES)).matches:
        return plan_cut(text, max_tokens, counter, hint, tail)
    start, stop = ranking.matches[0]
    if counter.text(text[start:stop]) + _MARKER > for_matches:
        ranking = _ranking(text, asked, _SHORT_UNIT_BYTES)
    outline = Outline(text, ranking.blocks)
    room = max_tokens - counter.text(Cut(0, 0, hint).apply(text))
    first, last = _ends(text, room - for_matches, counter, tail)
    in_middle = (span for span in ranking.matches if span[1] > first[1] and span[0] < last[0])
    kept, used = _fitting(outline, in_middle, for_matches, counter)

    room -= used
    tries = 0
    while kept and room > 0:
        first, last = _ends(text, room, counter, tail)
        cut = Cut.keeping(text, [first, *outline.frames(first), *kept, *outline.frames(last), last], hint)
        excess = counter.text(cut.apply(text)) - max_tokens
        tries += 1
        if excess <= 0 and (tries > _TRIES or -excess <= max_tokens // 50):
            return cut
        room -= excess if tries <= _TRIES else max(excess, room // 20)
    return plan_cut(text, max_tokens, counter, hint, tail)


class _Ranking(NamedTuple):
    matches: list[Span]
    blocks: list[Block]


def _ranking(text: str, asked: str, unit_bytes: int) -> _Ranking:
    known = _remembered(hash((text, asked, unit_bytes)), len(text))
    if not known:
        matches = _best_first(text, asked, unit_bytes)
        known.append(_Ranking(matches, blocks(text) if matches else []))
    return known[0]


@lru_cache(maxsize=64)
def _remembered(digest: int, length: int) -> list[_Ranking]:
    """The place for a text's ranking, as an app with no memory sends the text again and again. It holds no words."""
    return []


def _ends(text: str, max_tokens: int, counter: TokenCounter, tail_share: float) -> tuple[Span, Span]:
    head, tail = fitting_ends(text, max_tokens, counter, tail_share)
    return (0, head), (len(text) - tail, len(text))


def _fitting(outline: Outline, matches: Iterator[Span], room: int, counter: TokenCounter) -> tuple[Spans, int]:
    """The best matches that fit, each in whole sentences or lines, and their tokens."""
    kept: set[Span] = set()
    edges: set[int] = set()
    used = misses = 0
    for match in matches:
        new = [span for span in outline.least(match) if span not in kept]
        tokens = sum(counter.text(outline.text[start:stop]) for start, stop in new)
        tokens += sum(_MARKER for span in new if edges.isdisjoint(span))
        if used + tokens <= room:
            kept.update(new)
            edges.update(*new)
            used += tokens
        elif (misses := misses + 1) == _MISSES:
            break
    return merged(kept), used


def _best_first(text: str, asked: str, unit_bytes: int) -> list[Span]:
    """The units that match, and those around them. The questions take turns, since some are the paste's own lines."""
    questions = {question: found for question in questions_in(asked) if (found := telling_terms(question))}
    if not questions:
        return []
    units = list(small_units(text, unit_bytes))
    edge = END if asked == text else 0  # A request is not its own match.
    passages = [
        Passage(index, 0, 0, start, stop, "", "", " ".join(terms(text[start:stop])))
        for index, (start, stop) in enumerate(units)
        if edge <= start and stop <= len(text) - edge
    ]
    wanted = {term for found in questions.values() for term in found}
    holders = Counter(term for passage in passages for term in wanted.intersection(passage.terms.split(" ")))
    mean_length = sum(passage.terms.count(" ") + 1 for passage in passages) / max(1, len(passages))

    turns: Scores = {}
    for question, found in questions.items():
        weights = {term: rarity(holders[term], len(units)) for term in found}
        telling = [term for term in found if 2 * holders[term] < len(units)]
        scores = by_words(passages, weights, mean_length, telling)
        share = _QUESTION if has_question_mark(question) else 1
        for rank, index in enumerate(_with_context(scores), 1):
            turns[index] = max(turns.get(index, 0), share / rank)
    return [units[index] for index in top(turns, len(turns)) if 0 <= index < len(units)]


def _with_context(scores: Scores) -> list[int]:
    """The matches and their neighbours, best first, and then what stands further around them."""
    least = _WEAK * max(scores.values(), default=0)
    near = with_neighbours({index: score for index, score in scores.items() if score >= least})
    further = with_neighbours(with_neighbours(near))
    return list(dict.fromkeys([*top(near, len(near)), *top(further, len(further))]))
