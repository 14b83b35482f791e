"""Adds what the conversation found to what the turn found alone. Pure functions.

Every result of the plain search is kept, with its own score. The other searches count only if the turn needs them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from unlost.search.query_plan import QueryPlan
from unlost.text.terms import terms

T = TypeVar("T")

_PASSAGE = 4000  # Characters that are read of each.
_LEAST_SHARE = 0.25
"""The share of its votes that a passage keeps if it has none of the turn's own words."""


@dataclass(frozen=True, slots=True)
class Fused(Generic[T]):
    item: T
    search: int | None
    """The index of the search that its score is from. None if the results are just those of the plain search."""
    scored_as: T
    """The result whose score it takes, which is nearly always itself."""


def fuse(
    plan: QueryPlan,
    results: Sequence[Sequence[T]],
    *,
    key: Callable[[T], Hashable],
    text: Callable[[T], str],
    limit: int | None = None,
) -> list[Fused[T]]:
    """One ranking of the results of `plan.queries`. It has at most one search's worth more than the plain search."""
    plain = [Fused(item, None, item) for item in results[0]]
    if not any(results[1:]):
        return plain[:limit]

    rankings = [_names(found, key) for found in results]
    passages: dict[Hashable, Fused[T]] = {}
    for search, (names, found) in enumerate(zip(rankings, results, strict=True)):
        for name, item in zip(names, found, strict=True):
            passages.setdefault(name, Fused(item, search, item))
    words = {name: frozenset(terms(text(one.item)[:_PASSAGE])) for name, one in passages.items()}
    own = _shares(plan.own_terms, words)

    if plan.is_ambiguous and plain and not any(own.values()):
        # "Is it dear?" cannot be told from "Is it raining?". With the plain search's score, an app's cutoff decides.
        for name in passages.keys() - rankings[0]:
            passages[name] = Fused(passages[name].item, 0, plain[-1].item)
        rankings[0], kept = [], rankings[0]
    elif _is_needed(plan, own, _shares(plan.earlier_terms, words)):
        kept = rankings[0]
        if not plan.own_terms:
            rankings[0] = []  # What "Make that shorter." finds alone is chance, so it goes last.
    else:
        return plain[:limit]

    ranked = _by_votes(rankings, own)
    chosen = {*ranked[: max(limit or 0, *map(len, results))], *kept}
    return [passages[name] for name in dict.fromkeys([*ranked, *kept]) if name in chosen][:limit]


def _names(found: Sequence[T], key: Callable[[T], Hashable]) -> list[Hashable]:
    """What each result is known by in all the searches. Two that one search tells apart stay apart."""
    seen: Counter[Hashable] = Counter()
    names: list[Hashable] = []
    for item in found:
        seen[key(item)] += 1
        names.append((key(item), seen[key(item)]))
    return names


def _is_needed(plan: QueryPlan, own: dict[Hashable, float], earlier: dict[Hashable, float]) -> bool:
    """Whether the turn goes on with the earlier subject. If that is in doubt, some passage has to be about both."""
    if plan.proof is None:
        return True
    return any(own[name] >= plan.proof.own and earlier[name] >= plan.proof.earlier for name in own)


def _by_votes(rankings: Sequence[Sequence[Hashable]], own: dict[Hashable, float]) -> list[Hashable]:
    """Reciprocal rank fusion, in which a passage counts for more as it has more of the turn's own words."""
    votes: defaultdict[Hashable, float] = defaultdict(float)
    for names in rankings:
        for rank, name in enumerate(names, 1):
            votes[name] += (_LEAST_SHARE + (1 - _LEAST_SHARE) * own[name]) / (1 + rank)
    return sorted(votes, key=votes.__getitem__, reverse=True)


def _shares(wanted: frozenset[str], words: dict[Hashable, frozenset[str]]) -> dict[Hashable, float]:
    """How much of `wanted` each passage holds, beside the one that holds most. A rare term weighs more."""
    holders = Counter(term for held in words.values() for term in wanted & held)
    weights = {term: math.log(1 + len(words) / count) for term, count in holders.items()}
    sums = {name: math.fsum(weights[term] for term in wanted & held) for name, held in words.items()}
    most = max(sums.values()) or 1.0
    return {name: value / most for name, value in sums.items()}
