"""Ranks passages by the retriever's scores or by a scorer's. Every passage is named by its index in the input."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

from unlost.placement.neighbours import NearestHit
from unlost.support.calls import call
from unlost.text.words import fact_density

ScoreKind = Literal["auto", "similarity", "distance", "ignore"]
Scorer = Callable[[str, list[str]], Iterable[float] | Awaitable[Iterable[float]]]

# Two passages are about as relevant if their scores differ by no more than one of these.
_ALIKE_SHARE_OF_RANGE = 0.1
_ALIKE_SHARE_OF_BEST = 0.02
_ALIKE_RANKS = 3
"""Without scores, this many passages in a row count as about as relevant."""


@dataclass(frozen=True, slots=True)
class Ranking:
    order: list[int]
    """The passages, best first."""
    relevance: dict[int, float]
    """The scores that are known. A distance is negated, so that higher is always better."""
    ranked_by: str


class BadScoresError(Exception):
    """A scorer did not give one number for each text."""


def as_score(value: Any) -> float | None:
    """Returns a score as a float, or None if it is missing or is not a number."""
    try:
        score = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(score) else score


def run_scorer(scorer: Scorer, query: str, texts: list[str], timeout: float | None) -> list[float]:
    """Returns one score for each text. An exception of the scorer's own is passed on."""
    returned: Iterable[float] = call(scorer, query, list(texts), timeout=timeout)
    scores = [as_score(value) for value in returned]
    if len(scores) != len(texts) or None in scores:
        raise BadScoresError
    return [score for score in scores if score is not None]


def by_retriever(scores: Sequence[float | None], kind: ScoreKind) -> Ranking:
    """Ranks by the retriever's scores. Ties keep their order, and a passage with no score keeps its place."""
    known = {index: score for index, score in enumerate(scores) if score is not None}
    if not known or kind == "ignore":
        return Ranking(list(range(len(scores))), {}, "input order")
    if kind == "auto":
        # Retrievers return the best first, so scores that only rise are distances.
        kind = "distance" if _only_rise(list(known.values())) else "similarity"
    relevance = known
    if kind == "distance":
        relevance = {index: -score for index, score in known.items()}
    best_first = iter(sorted(relevance, key=relevance.__getitem__, reverse=True))
    order = [next(best_first) if index in relevance else index for index in range(len(scores))]
    return Ranking(order, relevance, kind)


def by_fusion(scores: Sequence[float | None], searches: Sequence[int | None], kind: ScoreKind) -> Ranking:
    """Keeps the order of passages that several searches found, since they were ranked when they were merged.

    Scores from different searches cannot be compared, so each is measured from the best of its own search.
    """
    relevance: dict[int, float] = {}
    for search in set(searches):
        members = [index for index, found_by in enumerate(searches) if found_by == search]
        within_search = by_retriever([scores[index] for index in members], kind).relevance
        best = max(within_search.values(), default=0.0)
        for member, score in within_search.items():
            relevance[members[member]] = score - best
    return Ranking(list(range(len(scores))), relevance, "fused searches")


def by_scorer(indexes: Sequence[int], scores: Sequence[float]) -> Ranking:
    """Ranks by a scorer's scores. The order of `indexes` settles ties."""
    relevance = dict(zip(indexes, scores, strict=True))
    return Ranking(sorted(relevance, key=relevance.__getitem__, reverse=True), relevance, "scorer")


def hits_first(ranking: Ranking, nearest: dict[int, NearestHit]) -> Ranking:
    """Moves the chunks that were fetched around hits to the end: the nearest first, then by the rank of their hits."""
    ranks = {index: rank for rank, index in enumerate(ranking.order)}
    hits = [index for index in ranking.order if index not in nearest]
    fetched = sorted(nearest, key=lambda index: (nearest[index].distance, ranks[nearest[index].hit], index))
    return replace(ranking, order=hits + fetched)


def facts_first(texts: dict[int, str], relevance: dict[int, float]) -> list[int]:
    """Reorders passages that come best first. Among those about as relevant, the one with denser facts leads."""
    finite = [score for score in relevance.values() if math.isfinite(score)] or [0.0]
    best, worst = max(finite), min(finite)
    tolerance = max(_ALIKE_SHARE_OF_RANGE * (best - worst), _ALIKE_SHARE_OF_BEST * abs(best))
    groups: list[list[int]] = []
    for index in texts:
        if not groups:
            is_alike = False
        elif index in relevance and groups[-1][0] in relevance:
            is_alike = relevance[groups[-1][0]] - relevance[index] <= tolerance
        else:  # With only ranks to go by, the best stands alone and the rest go in threes.
            is_alike = len(groups) > 1 and len(groups[-1]) < _ALIKE_RANKS
        if is_alike:
            groups[-1].append(index)
        else:
            groups.append([index])

    order = []
    for group in groups:
        order += sorted(group, key=lambda index: fact_density(texts[index]), reverse=True)
    return order


def _only_rise(scores: Sequence[float]) -> bool:
    return scores[0] < scores[-1] and all(earlier <= later for earlier, later in pairwise(scores))
