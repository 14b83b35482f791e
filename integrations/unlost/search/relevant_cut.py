"""Cuts a text that is too long. It keeps the two ends, and between them the parts that a question asks about."""

import threading
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cachetools import LRUCache, cached

from unlost.search.ranking import Scores, bm25, rarity, top, with_neighbours
from unlost.storage.passages import Passage
from unlost.text.markdown import Block, blocks
from unlost.text.questions import END_LENGTH, has_question_mark, questions_in
from unlost.text.sentences import Span
from unlost.text.terms import telling_terms, terms
from unlost.text.units import Outline, Spans, merged, small_units
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import TAIL_SHARE, Cut, fitting_ends, plan_cut

_MATCHES_SHARE = 0.6
"""The most that the matches take of a cut's room. The ends get all that they leave."""
_MIN_END_TOKENS = 100
_MIN_END_TOKENS_OF_PASTE = 400
"""The ends of a pasted text need more room, because they hold the user's request."""
_GAP_MARKER_TOKENS = 12
"""About how many tokens it takes to mark one more gap."""
_UNIT_BYTES = 400
"""The size of the units that are ranked."""
_SHORT_UNIT_BYTES = 100
"""The size that is used instead if the best unit would not fit, as happens with dense text such as JSON."""
_WEAK_SHARE = 0.3
"""A unit that scores less than this share of a question's best match is no match."""
_QUESTION_MARK_FACTOR = 3
"""How much more room a line of the request gets for its matches if it has a question mark."""
_MAX_MISSES = 8
"""The search for matches ends once this many were too large for the room that is left."""
_MAX_REFILLS = 2
"""The ends may reach over matches whose tokens were already counted. They get that room back up to this often."""


class _Ranking(NamedTuple):
    matches: list[Span]
    """The units that match, best first."""
    blocks: list[Block]
    """The text's Markdown blocks, which are kept so that the text is not parsed again."""


def plan_relevant_cut(
    text: str, asked: str, max_tokens: int, counter: TokenCounter, hint: str = "", tail: float = TAIL_SHARE
) -> Cut:
    """Plans the cut of a text. If nothing matches, or no match fits, it only cuts out the middle.

    Args:
        asked: The user's words. They may be the text itself, which is then a paste with a request at one end.
        hint: What the mark of a gap tells the model about the missing text.
        tail: The tail's share of the room that the ends get.
    """
    for_ends = _MIN_END_TOKENS_OF_PASTE if asked == text else _MIN_END_TOKENS
    for_matches = min(int(_MATCHES_SHARE * max_tokens), max_tokens - for_ends)
    ranking = _ranking_for_room(text, asked, for_matches, counter)
    if ranking is None:
        return plan_cut(text, max_tokens, counter, hint, tail)

    outline = Outline(text, ranking.blocks)
    room = max_tokens - counter.text(Cut(0, 0, hint).apply(text))
    (_, middle_start), (middle_stop, _) = _ends(text, room - for_matches, counter, tail)
    in_middle = ((start, stop) for start, stop in ranking.matches if stop > middle_start and start < middle_stop)
    kept, kept_tokens = _fitting_matches(outline, in_middle, for_matches, counter)

    # The ends get the rest of the room. A cut's size is known only once it is applied, so this adjusts and retries.
    room -= kept_tokens
    tries = 0
    while kept and room > 0:
        first, last = _ends(text, room, counter, tail)
        cut = Cut.keeping(text, [first, *outline.frames(first), *kept, *outline.frames(last), last], hint)
        excess = counter.text(cut.apply(text)) - max_tokens
        tries += 1
        may_refill = tries <= _MAX_REFILLS
        is_nearly_full = -excess <= max_tokens // 50
        if excess <= 0 and (is_nearly_full or not may_refill):
            return cut
        room -= excess if may_refill else max(excess, room // 20)
    return plan_cut(text, max_tokens, counter, hint, tail)


def _ranking_for_room(text: str, asked: str, room: int, counter: TokenCounter) -> _Ranking | None:
    """Ranks units that are small enough for the room. It returns None if there is no match or hardly any room."""
    if room <= 2 * _GAP_MARKER_TOKENS:
        return None
    ranking = _ranking(text, asked, _UNIT_BYTES)
    if not ranking.matches:
        return None
    start, stop = ranking.matches[0]
    if counter.text(text[start:stop]) + _GAP_MARKER_TOKENS > room:
        return _ranking(text, asked, _SHORT_UNIT_BYTES)
    return ranking


def _ranking_key(text: str, asked: str, unit_bytes: int) -> tuple[int, int]:
    """The key is a hash, so that the cache holds none of a user's words."""
    return hash((text, asked, unit_bytes)), len(text)


@cached(LRUCache(maxsize=64), key=_ranking_key, lock=threading.Lock())
def _ranking(text: str, asked: str, unit_bytes: int) -> _Ranking:
    """This is cached because an app with no memory sends the same long text on every turn."""
    matches = _matches_best_first(text, asked, unit_bytes)
    return _Ranking(matches, blocks(text) if matches else [])


def _ends(text: str, max_tokens: int, counter: TokenCounter, tail_share: float) -> tuple[Span, Span]:
    head, tail = fitting_ends(text, max_tokens, counter, tail_share)
    return (0, head), (len(text) - tail, len(text))


def _fitting_matches(outline: Outline, matches: Iterator[Span], room: int, counter: TokenCounter) -> tuple[Spans, int]:
    """Returns the best matches that fit, each widened to whole sentences or lines, and the tokens that they take."""
    kept: set[Span] = set()
    kept_edges: set[int] = set()
    used = misses = 0
    for match in matches:
        new = [span for span in outline.least(match) if span not in kept]
        new_gaps = sum(kept_edges.isdisjoint(span) for span in new)
        tokens = sum(counter.text(outline.text[start:stop]) for start, stop in new) + new_gaps * _GAP_MARKER_TOKENS
        if used + tokens <= room:
            kept.update(new)
            kept_edges.update(*new)
            used += tokens
        else:
            misses += 1
            if misses == _MAX_MISSES:
                break
    return merged(kept), used


def _matches_best_first(text: str, asked: str, unit_bytes: int) -> list[Span]:
    """Returns the units that match, and those around them.

    Each possible question ranks the units by itself, and the rankings are interleaved. Some of the questions are only
    the first or last lines of the paste, and their matches must not crowd out those of the real one.
    """
    terms_by_question = {question: telling_terms(question) for question in questions_in(asked)}
    wanted: set[str] = set().union(*terms_by_question.values())
    if not wanted:
        return []
    units = list(small_units(text, unit_bytes))
    margin = END_LENGTH if asked == text else 0  # A request at one end of the text must not match itself.
    passages = [
        Passage(
            id=index, seq=0, at=0, start=start, stop=stop, kind="", text="", terms=" ".join(terms(text[start:stop]))
        )
        for index, (start, stop) in enumerate(units)
        if margin <= start and stop <= len(text) - margin
    ]
    holders: Counter[str] = Counter()
    for passage in passages:
        holders.update(wanted.intersection(passage.terms.split(" ")))
    mean_length = sum(passage.terms.count(" ") + 1 for passage in passages) / max(1, len(passages))

    priorities: Scores = {}
    for question, question_terms in terms_by_question.items():
        weights = {term: rarity(holders[term], len(units)) for term in question_terms}
        uncommon = [term for term in question_terms if 2 * holders[term] < len(units)]
        scores = bm25(passages, weights, mean_length, required=uncommon)
        factor = _QUESTION_MARK_FACTOR if has_question_mark(question) else 1
        for rank, index in enumerate(_with_context(scores), 1):
            priorities[index] = max(priorities.get(index, 0), factor / rank)
    return [units[index] for index in top(priorities, len(priorities)) if 0 <= index < len(units)]


def _with_context(scores: Scores) -> list[int]:
    """Lists the matches and their neighbours, best first, and then the units that stand further around them."""
    floor = _WEAK_SHARE * max(scores.values(), default=0)
    near = with_neighbours({index: score for index, score in scores.items() if score >= floor})
    further = with_neighbours(with_neighbours(near))
    return list(dict.fromkeys([*top(near, len(near)), *top(further, len(further))]))
