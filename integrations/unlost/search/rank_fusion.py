"""Merges the results of a turn's queries into one ranking.

The *plain search* is the first query, which is the turn alone. All of its results are kept, each with its own score.
The results of the other queries are added only if the turn needs them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from unlost.search.query_plan import QueryPlan
from unlost.text.terms import terms

T = TypeVar("T")

_CHARACTERS_READ = 4000
_MIN_VOTE_SHARE = 0.25
"""The share of its votes that a passage keeps if it has none of the turn's own words."""

_Overlaps = dict[Hashable, float]
"""How many of some terms each passage has, from 0 for none to 1 for the passage that has the most."""


@dataclass(frozen=True, slots=True)
class Fused(Generic[T]):
    """One result in the merged ranking."""

    item: T
    search: int | None
    """The index of the search that its score is from. It is None if all results are from the plain search."""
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
    """Ranks the results of `plan.queries`. It adds at most one search's worth of results to the plain search.

    Args:
        results: The results of each query, best first.
        key: Returns what identifies a result across the searches.
        text: Returns a result's text.
        limit: The most results to return.
    """
    plain = [Fused(item, None, item) for item in results[0]]
    if not any(results[1:]):
        return plain[:limit]

    rankings = [_ids(found, key) for found in results]
    passages: dict[Hashable, Fused[T]] = {}
    for search, (ids, found) in enumerate(zip(rankings, results, strict=True)):
        for id, item in zip(ids, found, strict=True):
            passages.setdefault(id, Fused(item, search, item))
    passage_terms = {id: frozenset(terms(text(fused.item)[:_CHARACTERS_READ])) for id, fused in passages.items()}
    own_overlaps = _overlaps(plan.own_terms, passage_terms)

    plain_ids, *other_rankings = rankings
    if plan.is_ambiguous and plain and not any(own_overlaps.values()):
        # No passage has the turn's words, so "Is it dear?" cannot be told from "Is it raining?". The added passages
        # take the score of the plain search's last result, which leaves the decision to the app's similarity cutoff.
        for id in passages.keys() - plain_ids:
            passages[id] = Fused(passages[id].item, 0, plain[-1].item)
        voting = other_rankings
    elif not _continues_subject(plan, own_overlaps, _overlaps(plan.earlier_terms, passage_terms)):
        return plain[:limit]
    elif plan.own_terms:
        voting = rankings
    else:
        voting = other_rankings  # What "Make that shorter." finds by itself is chance, so those results go last.

    ranked = _by_votes(voting, own_overlaps)
    longest_search = max(map(len, results))
    chosen = {*ranked[: max(limit or 0, longest_search)], *plain_ids}
    in_order = dict.fromkeys([*ranked, *plain_ids])
    return [passages[id] for id in in_order if id in chosen][:limit]


def _ids(found: Sequence[T], key: Callable[[T], Hashable]) -> list[Hashable]:
    """Gives each result an id. If one search returns two results with the same key, they get different ids."""
    seen: Counter[Hashable] = Counter()
    ids: list[Hashable] = []
    for item_key in map(key, found):
        seen[item_key] += 1
        ids.append((item_key, seen[item_key]))
    return ids


def _continues_subject(plan: QueryPlan, own: _Overlaps, earlier: _Overlaps) -> bool:
    """Tells whether the turn goes on with the earlier subject. If that is in doubt, a passage must be about both."""
    required = plan.required_overlap
    if required is None:
        return True
    return any(own[id] >= required.own and earlier[id] >= required.earlier for id in own)


def _by_votes(rankings: Sequence[Sequence[Hashable]], own: _Overlaps) -> list[Hashable]:
    """Ranks by reciprocal rank fusion. A passage's votes count for more as it has more of the turn's own words."""
    votes: defaultdict[Hashable, float] = defaultdict(float)
    for ids in rankings:
        for rank, id in enumerate(ids, 1):
            weight = _MIN_VOTE_SHARE + (1 - _MIN_VOTE_SHARE) * own[id]
            votes[id] += weight / (1 + rank)
    return sorted(votes, key=votes.__getitem__, reverse=True)


def _overlaps(wanted: frozenset[str], passage_terms: dict[Hashable, frozenset[str]]) -> _Overlaps:
    """Measures how many of the `wanted` terms each passage has. A term that few passages have weighs more."""
    shared = {id: wanted & held for id, held in passage_terms.items()}
    holders = Counter(term for found in shared.values() for term in found)
    weights = {term: math.log(1 + len(shared) / count) for term, count in holders.items()}
    totals = {id: math.fsum(weights[term] for term in found) for id, found in shared.items()}
    best = max(totals.values()) or 1.0
    return {id: total / best for id, total in totals.items()}
