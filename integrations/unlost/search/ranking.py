"""Scores passages for a query. Pure: the finder fetches, this decides."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest

from unlost.storage.passages import Passage

Scores = dict[int, float]

_SATURATION = 1.2
_LENGTH_NORMALISATION = 0.4
_MEANING = 0.8
"""The weight of the best vector match, where the best word match has 1."""

NEIGHBOURS = {-2: 0.2, -1: 0.35, 1: 0.5, 2: 0.3}
"""The share of a passage's score that goes to the one at each distance: an answer often shares no word with the
question that it answers, but the message before it does."""


def rarity(holders: int, total: int) -> float:
    """BM25's inverse document frequency."""
    return math.log(1 + (max(0, total - holders) + 0.5) / (holders + 0.5))


def shortlist(holders: Sequence[Sequence[int]], weights: Iterable[float], most: int) -> list[int]:
    """The passages that hold the most and rarest terms. Ties go to the newest."""
    rough: Scores = defaultdict(float)
    for ids, weight in zip(holders, weights, strict=True):
        for passage in ids:
            rough[passage] += weight
    return [passage for _, passage in nlargest(most, zip(rough.values(), rough, strict=True))]


def by_words(passages: Iterable[Passage], weights: Mapping[str, float], mean_length: float) -> Scores:
    """BM25."""
    scores = {}
    for passage in passages:
        words = passage.terms.split(" ")
        if shared := weights.keys() & words:
            damping = _SATURATION * (1 + _LENGTH_NORMALISATION * (len(words) / mean_length - 1))
            scores[passage.id] = math.fsum(weights[term] / (1 + damping / words.count(term)) for term in shared)
    return scores


def telling(words: Scores, total: int) -> bool:
    """False if even the best passage only shares words that half of a long conversation holds."""
    return total < 20 or max(words.values(), default=0) > rarity(total // 2, total) / (1 + _SATURATION) * 1.25


def fused(words: Scores, meaning: Scores) -> Scores:
    """The sum of both scores, each as a share of its best."""
    scores: Scores = defaultdict(float)
    for found, weight in ((words, 1.0), (meaning, _MEANING)):
        best = max(found.values(), default=0)
        for passage, score in found.items():
            scores[passage] += weight * score / best
    return scores


def with_neighbours(scores: Scores) -> Scores:
    spread: Scores = defaultdict(float, scores)
    for passage, score in scores.items():
        for distance, share in NEIGHBOURS.items():
            spread[passage + distance] += share * score
    return spread
