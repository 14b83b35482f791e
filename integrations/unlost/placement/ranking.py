"""Ranks passages by the retriever's scores or a scorer's."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

from unlost.support.calls import call
from unlost.text.words import fact_density

Scores = Literal["auto", "similarity", "distance", "ignore"]
Scorer = Callable[[str, list[str]], Iterable[float] | Awaitable[Iterable[float]]]

_LIKE_SPREAD = 0.1
_LIKE_BEST = 0.02
_LIKE_RANKS = 3


@dataclass(frozen=True, slots=True)
class Ranking:
    order: list[int]
    """Indexes into the input, best first."""
    merit: dict[int, float]
    """The scores that are known, turned so that higher is better."""
    basis: str


def as_score(value: Any) -> float | None:
    """A score as a float, or None if it is missing or no number."""
    try:
        score = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(score) else score


def by_retriever(scores: Sequence[float | None], kind: Scores) -> Ranking:
    """Ties keep their input order, and a passage with no score keeps its input place."""
    known = {index: score for index, score in enumerate(scores) if score is not None and kind != "ignore"}
    if not known:
        return Ranking(list(range(len(scores))), {}, "input order")
    values = list(known.values())
    # Retrievers return the best first, so scores that only rise are distances.
    rising = values[0] < values[-1] and all(a <= b for a, b in pairwise(values))
    distances = kind == "distance" or (kind == "auto" and rising)
    merit = {index: -score if distances else score for index, score in known.items()}
    best = iter(sorted(merit, key=merit.__getitem__, reverse=True))
    order = [next(best) if index in merit else index for index in range(len(scores))]
    return Ranking(order, merit, "distance" if distances else "similarity")


def hits_first(ranking: Ranking, fetched: dict[int, tuple[int, int]]) -> Ranking:
    """Rank the chunks that were fetched around hits after all the rest: the nearest first, and then by their hits."""
    ranks = {index: rank for rank, index in enumerate(ranking.order)}
    around = sorted(fetched, key=lambda index: (fetched[index][0], ranks[fetched[index][1]], index))
    return replace(ranking, order=[*(index for index in ranking.order if index not in fetched), *around])


def by_fusion(scores: Sequence[float | None], searches: Sequence[int | None], kind: Scores) -> Ranking:
    """The input order. A passage's merit is how far it scored below the best of its own search."""
    merit: dict[int, float] = {}
    for search in set(searches):
        members = [index for index, own in enumerate(searches) if own == search]
        known = by_retriever([scores[index] for index in members], kind).merit
        merit |= {members[at]: value - max(known.values()) for at, value in known.items()}
    return Ranking(list(range(len(scores))), merit, "fused searches")


class BadScores(Exception):
    """A scorer did not give one number for each text."""


def scored(scorer: Scorer, query: str, texts: list[str], timeout: float | None) -> list[float]:
    """Raises whatever the scorer raises."""
    answer: Iterable[float] = call(scorer, query, list(texts), timeout=timeout)
    scores = [as_score(value) for value in answer]
    if len(scores) != len(texts) or None in scores:
        raise BadScores
    return [score for score in scores if score is not None]


def by_scorer(indexes: Sequence[int], scores: Sequence[float]) -> Ranking:
    """The order of `indexes` settles ties."""
    merit = dict(zip(indexes, scores, strict=True))
    return Ranking(sorted(merit, key=merit.__getitem__, reverse=True), merit, "scorer")


def facts_first(chosen: dict[int, str], merit: dict[int, float]) -> list[int]:
    """Reorder `chosen`, which comes best first, so that denser passages lead each run of like relevance."""
    finite = [value for value in merit.values() if math.isfinite(value)] or [0.0]
    tolerance = max(_LIKE_SPREAD * (max(finite) - min(finite)), _LIKE_BEST * abs(max(finite)))
    runs: list[list[int]] = []
    for index in chosen:
        if not runs:
            alike = False
        elif index in merit and runs[-1][0] in merit:
            alike = merit[runs[-1][0]] - merit[index] <= tolerance
        else:  # With only ranks to go by, the best stands alone and the rest go in threes.
            alike = len(runs) > 1 and len(runs[-1]) < _LIKE_RANKS
        if alike:
            runs[-1].append(index)
        else:
            runs.append([index])
    return [index for run in runs for index in sorted(run, key=lambda index: -fact_density(chosen[index]))]
