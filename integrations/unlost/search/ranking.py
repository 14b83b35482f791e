"""Scores passages for a query. Pure: the finder fetches, this decides."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import itemgetter

from unlost.storage.entries import DAY
from unlost.storage.passages import Passage
from unlost.text.languages import is_everyday

Scores = dict[int, float]

_PLENTY = 3
_SATURATION = 1.2
_LENGTH_NORMALISATION = 0.25
_MEANING = 0.6
"""The weight of the best vector match, where the best word match has 1."""
DATE_WEIGHT = 1.5
STEM_WEIGHT = 0.7

_NEIGHBOURS = {-2: 0.3, -1: 0.3, 1: 0.5, 2: 0.35}
"""The share of a passage's score that goes to the one at each distance: an answer often shares no word with the
question that it answers, but the message before it does."""
_SAME_DAY = 0.35
"""The share of a day's best score that goes to that day's other candidates: a sitting tends to have one topic."""
_NAMED_SPEAKER = 2.0
"""What is asked about a person was mostly said by that person."""
_ANSWER = 0.6
"""The weight of the best match in long answers, where the best in the user's words has 1."""
_BREVITY = 0.3
"""A score is divided by this power of the passage's length, since a long one takes the room of several."""
_SHORT = 40
_EVERYDAY = 0.3


def rarity(holders: int, total: int) -> float:
    """BM25's inverse document frequency."""
    return math.log(1 + (max(0, total - holders) + 0.5) / (holders + 0.5))


def top(scores: Scores, most: int) -> list[int]:
    """The ids that score highest. Ties go to the newest."""
    return sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)[:most]


def shortlist(holders: Sequence[Sequence[int]], weights: Iterable[float], most: int) -> list[int]:
    """The passages that hold the most and rarest terms."""
    rough: Scores = {}
    for weight, ids in sorted(zip(weights, holders, strict=True), key=itemgetter(0), reverse=True):
        # Once rarer terms have found plenty, commoner ones only tell those apart.
        for passage in ids if len(rough) < _PLENTY * most else rough.keys() & ids:
            rough[passage] = rough.get(passage, 0) + weight
    return top(rough, most)


def commonplace(total: int) -> float:
    """The weight of a term that half of a long conversation holds. Such terms alone do not make a passage relevant."""
    return rarity(total // 2, total) if total >= 20 else 0.0


def by_words(
    passages: Iterable[Passage], weights: Mapping[str, float], mean_length: float, telling: Collection[str]
) -> Scores:
    """BM25, for the passages that hold a `telling` term."""
    scores, is_asked, telling = {}, weights.__contains__, frozenset(telling)
    for passage in passages:
        words = passage.terms.split(" ")
        hits = [*filter(is_asked, words)]
        if not telling.isdisjoint(hits):
            damping, score = _SATURATION * (1 + _LENGTH_NORMALISATION * (len(words) / mean_length - 1)), 0.0
            for term in sorted({*hits}):
                score += weights[term] / (1 + damping / hits.count(term))
            scores[passage.id] = score
    return scores


def is_telling(passage: Passage, asked: Mapping[str, float], enough: float) -> bool:
    """Whether it holds `enough` of a query's words, or a quarter. An everyday word, like "work", counts for less."""
    held = frozenset(passage.terms.split(" "))
    words = {term: _EVERYDAY if is_everyday(term) else 1.0 for term, weight in asked.items() if weight == 1}
    others = [weight for term, weight in asked.items() if term in held and term not in words]
    found = max(sum(worth for term, worth in words.items() if term in held), others.count(STEM_WEIGHT))
    is_from_named_day = DATE_WEIGHT in others
    return is_from_named_day or (found > 0 and found >= min(enough, sum(words.values()) / 4))


def fused(words: Scores, meaning: Scores) -> Scores:
    """The sum of both scores, each as a share of its best."""
    scores: Scores = defaultdict(float)
    for found, weight in ((words, 1.0), (meaning, _MEANING)):
        best = max(found.values(), default=0)
        for passage, score in found.items():
            scores[passage] += weight * score / best
    return scores


def user_first(own: Scores, others: Scores) -> Scores:
    """Each on its own scale: a long answer repeats the user's words so often that it would outscore them."""
    scale = _ANSWER / (max(others.values(), default=0) or 1)
    best = max(own.values(), default=1)
    return {id: score * scale for id, score in others.items()} | {id: score / best for id, score in own.items()}


def with_neighbours(scores: Scores) -> Scores:
    spread: Scores = defaultdict(float, scores)
    for passage, score in scores.items():
        for distance, share in _NEIGHBOURS.items():
            spread[passage + distance] += share * score
    return spread


def in_context(spread: Scores, own: Scores, passages: Sequence[Passage], speakers: Sequence[str]) -> Scores:
    """Adds what the day and the speaker say of each passage. `speakers` are the terms of those the query may name."""
    best: dict[tuple[int, int], float] = defaultdict(float)
    days = [(passage.tape, (passage.at + passage.offset * 10**6) // DAY) for passage in passages]
    for passage, day in zip(passages, days, strict=True):
        if (score := own.get(passage.id, 0)) > best[day]:
            best[day] = score
    named = tuple(f"{speaker} " for speaker in speakers)
    return {
        passage.id: (spread[passage.id] + _SAME_DAY * best[day])
        * (_NAMED_SPEAKER if passage.terms.startswith(named) else 1)
        * (1 if (length := passage.terms.count(" ") + 1) <= _SHORT else (_SHORT / length) ** _BREVITY)
        for passage, day in zip(passages, days, strict=True)
    }
