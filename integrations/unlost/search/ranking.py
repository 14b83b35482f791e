"""The arithmetic that scores stored passages for a query. `PassageSearch` reads the passages that it needs."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import itemgetter

from unlost.storage.entries import DAY
from unlost.storage.passages import Passage
from unlost.text.languages import is_everyday

Scores = dict[int, float]
"""Each passage's score, by its id. Neighbouring passages have consecutive ids."""

# The weights of the three kinds of query term. `is_real_match` tells the kinds apart by them.
WORD_WEIGHT = 1.0
STEM_WEIGHT = 0.7
DATE_WEIGHT = 1.5

_BM25_K1 = 1.2
_BM25_B = 0.25
_MIN_PASSAGES_FOR_COMMON_TERMS = 20
"""Among fewer passages than this, no term counts as too common to match."""
_SHORTLIST_SURPLUS = 3
"""Once there are this many candidates for each place on the shortlist, commoner terms add no more."""
_EVERYDAY_WORD_WORTH = 0.3
_VECTOR_WEIGHT = 0.6
"""The weight of the best vector match, where the best word match has 1."""
_ANSWER_WEIGHT = 0.6
"""The weight of the best match in long answers, where the best match in the user's words has 1."""
_NEIGHBOUR_SHARES = ((-2, 0.3), (-1, 0.3), (1, 0.5), (2, 0.35))
"""Each distance, with the share of a passage's score that goes to the passage that far from it. An answer often shares
no word with a query, while the message before it does."""
_SAME_DAY_SHARE = 0.35
"""The share of a day's best score that goes to that day's other candidates, because a day tends to have one topic."""
_NAMED_SPEAKER_FACTOR = 2.0
"""What a question asks about a person was mostly said by that person."""
_SHORT_PASSAGE_TERMS = 40
_LENGTH_PENALTY = 0.3
"""The score of a longer passage is divided by this power of its length, because it takes the room of several."""


def rarity(holders: int, total: int) -> float:
    """Returns BM25's inverse document frequency for a term that `holders` of `total` passages have."""
    return math.log(1 + (max(0, total - holders) + 0.5) / (holders + 0.5))


def common_term_weight(total: int) -> float:
    """Returns the weight of a term that half of all passages have. Such terms alone do not make a passage relevant."""
    if total < _MIN_PASSAGES_FOR_COMMON_TERMS:
        return 0.0
    return rarity(total // 2, total)


def top(scores: Scores, limit: int) -> list[int]:
    """Returns the ids that score highest. Ties go to the newest passage."""
    newest_first = sorted(scores, reverse=True)
    return sorted(newest_first, key=scores.__getitem__, reverse=True)[:limit]


def shortlist(holders: Sequence[Sequence[int]], weights: Iterable[float], limit: int) -> list[int]:
    """Picks the passages that have the most and the rarest terms, from the ids that hold each term and its weight."""
    rough_scores: Scores = {}
    for weight, ids in sorted(zip(weights, holders, strict=True), key=itemgetter(0), reverse=True):
        has_plenty = len(rough_scores) >= _SHORTLIST_SURPLUS * limit
        for id in ids:
            if id in rough_scores:
                rough_scores[id] += weight
            elif not has_plenty:
                rough_scores[id] = weight
    return top(rough_scores, limit)


def bm25(
    passages: Iterable[Passage], weights: Mapping[str, float], mean_length: float, required: Collection[str]
) -> Scores:
    """Scores the passages that have at least one of the `required` terms."""
    scores = {}
    required = frozenset(required)
    for passage in passages:
        terms = passage.terms.split(" ")
        counts: dict[str, int] = {}
        for term in terms:
            if term in weights:
                counts[term] = counts.get(term, 0) + 1
        if required.isdisjoint(counts):
            continue
        damping = _BM25_K1 * (1 + _BM25_B * (len(terms) / mean_length - 1))
        score = 0.0
        for term in sorted(counts):  # A fixed order gives the same sum in every process.
            score += weights[term] / (1 + damping / counts[term])
        scores[passage.id] = score
    return scores


def is_real_match(passage: Passage, weights: Mapping[str, float], enough: float) -> bool:
    """Tells whether a passage has `enough` of a query's words, or a quarter of them, or is from a day that it names.

    An everyday word, such as "work", counts as part of a word. Stems may stand in for the words.
    """
    held = frozenset(passage.terms.split(" "))
    words = {
        term: _EVERYDAY_WORD_WORTH if is_everyday(term) else 1.0
        for term, weight in weights.items()
        if weight == WORD_WEIGHT
    }
    held_weights = [weight for term, weight in weights.items() if term in held]
    if DATE_WEIGHT in held_weights:
        return True
    words_held = sum(worth for term, worth in words.items() if term in held)
    found = max(words_held, held_weights.count(STEM_WEIGHT))
    return found > 0 and found >= min(enough, sum(words.values()) / 4)


def combined(by_words: Scores, by_vectors: Scores) -> Scores:
    """Adds up the two kinds of score, each as a share of the best of its kind."""
    scores: Scores = defaultdict(float)
    for found, weight in ((by_words, 1.0), (by_vectors, _VECTOR_WEIGHT)):
        best = max(found.values(), default=0)
        for passage_id, score in found.items():
            scores[passage_id] += weight * score / best
    return scores


def user_first(of_user: Scores, of_others: Scores) -> Scores:
    """Scales the two groups separately. A long answer repeats the user's words so often that it would outscore them."""
    others_scale = _ANSWER_WEIGHT / (max(of_others.values(), default=0) or 1)
    users_best = max(of_user.values(), default=1)
    scores = {id: score * others_scale for id, score in of_others.items()}
    return scores | {id: score / users_best for id, score in of_user.items()}


def with_neighbours(scores: Scores) -> Scores:
    """Gives the passages around each match a share of its score."""
    spread: Scores = defaultdict(float, scores)
    for passage_id, score in scores.items():
        for distance, share in _NEIGHBOUR_SHARES:
            spread[passage_id + distance] += share * score
    return spread


def in_context(spread: Scores, own: Scores, passages: Sequence[Passage], speakers: Sequence[str]) -> Scores:
    """Adjusts each passage's score for its day, its speaker and its length.

    Args:
        spread: The scores with the neighbours' shares.
        own: The scores without those shares.
        speakers: The terms of the speakers whom the query may name.
    """
    days = [(passage.tape, (passage.at + passage.offset * 10**6) // DAY) for passage in passages]
    best_of_day: dict[tuple[int, int], float] = defaultdict(float)
    for passage, day in zip(passages, days, strict=True):
        score = own.get(passage.id, 0)
        if score > best_of_day[day]:
            best_of_day[day] = score

    speaker_prefixes = tuple(f"{speaker} " for speaker in speakers)  # A passage's first term is its speaker's.
    scores = {}
    for passage, day in zip(passages, days, strict=True):
        score = spread[passage.id] + _SAME_DAY_SHARE * best_of_day[day]
        if passage.terms.startswith(speaker_prefixes):
            score *= _NAMED_SPEAKER_FACTOR
        length = passage.terms.count(" ") + 1
        if length > _SHORT_PASSAGE_TERMS:
            score *= (_SHORT_PASSAGE_TERMS / length) ** _LENGTH_PENALTY
        scores[passage.id] = score
    return scores
