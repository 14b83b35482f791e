"""Runs a query against the text index and the vector index, and returns ranked passages.

A passage *holds* a term if the term is among its indexed terms. A caller's `admit` function says which passages it can
use: recall, for example, does not admit what the prompt already shows.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import repeat
from typing import NamedTuple

from unlost.search import ranking
from unlost.search.date_terms import mentioned_terms
from unlost.search.ranking import Scores
from unlost.search.vector_search import VectorSearch
from unlost.storage import passages
from unlost.storage.database import Database, Sql
from unlost.storage.passages import Filter, Passage
from unlost.storage.tapes import Tape
from unlost.text.languages import query_terms
from unlost.text.quoting import encodable
from unlost.text.terms import definition_term, speaker_term

Admit = Callable[[Passage], bool]

_HOLDERS_PER_RESULT = 4
"""How many of a term's newest holders are read for each result that is wanted. It bounds the cost of a common word."""
_POOL_FACTORS = (1, 4, 16)
"""If too few matches are admitted, the search is run again for this many times as many."""
_MATCHES_CHECKED = 10
"""How many of the best matches are checked for one that is more than a weak match."""
_LATEST_HOLDERS = 10
_MAX_FREQUENT_TERMS = 20_000
_ANY_DEFINITION = definition_term("")
_CHAT_LINE_TERMS = 65
"""Passages with more terms than this on average are mostly parts of long answers or results, and not chat lines."""


class Query(NamedTuple):
    text: str
    today: date
    """The asker's day, from which "yesterday" is counted."""
    enough: int = 2
    """A passage with this many of the query's words is more than a weak match."""

    def weights(self, *, or_any: bool = False) -> dict[str, float]:
        """Returns the query's terms with their weights. `or_any` keeps the commonest words if there are no others."""
        words, stems = query_terms(self.text, or_any=or_any)
        dates = mentioned_terms(self.text, self.today)
        return (
            dict.fromkeys(words, ranking.WORD_WEIGHT)
            | dict.fromkeys(stems, ranking.STEM_WEIGHT)
            | dict.fromkeys(dates, ranking.DATE_WEIGHT)
        )


class ScoredPassage(NamedTuple):
    score: float
    passage: Passage


@dataclass(frozen=True)
class PassageSearch:
    """The searches over one database."""

    database: Database
    vectors: VectorSearch | None
    frequent: dict[tuple[str, str], float] = field(default_factory=dict)
    """For some tapes and a term that has too many holders to read, the share of their passages that hold it."""

    def search(
        self, query: Query, within: Sequence[Tape], only: Filter, admit: Admit, limit: int
    ) -> tuple[list[ScoredPassage], bool]:
        """Returns the admitted among the `limit` best matches, best first, and whether there may be more matches."""
        run = _SearchRun(self, query, within, admit, query.weights(or_any=True))
        by_words, has_more = run.by_words(only, limit, skip_common=False)
        by_vectors = run.by_vectors(only, limit, catch_up=True)
        scores = ranking.combined(by_words, by_vectors)
        ranked = _ranked(scores, run.admitted(scores).values())
        return ranked, has_more or len(by_vectors) >= limit

    def related(
        self, query: Query, within: Sequence[Tape], only: Filter, admit: Admit, limit: int, *, catch_up: bool
    ) -> list[ScoredPassage]:
        """Returns the matches and the passages around them, best first. If all matches are weak, it returns none.

        Args:
            catch_up: Whether to wait while passages that have no vector yet are embedded.
        """
        run = _SearchRun(self, query, within, admit, query.weights())
        other_kinds = tuple(kind for kind in only.kinds if kind != "user")
        if not has_long_answers(within):
            # `admit` tests the kind too, and leaving it out of the SQL spares a join.
            scores = run.match(only._replace(kinds=()), limit, catch_up=catch_up)
        elif other_kinds and "user" in only.kinds:
            of_user = run.match(only._replace(kinds=("user",)), limit, catch_up=catch_up)
            of_others = run.match(only._replace(kinds=other_kinds), limit, catch_up=False)
            scores = ranking.user_first(of_user, of_others)
        else:
            scores = run.match(only, limit, catch_up=catch_up)
        if not run.has_real_match(scores):
            return []

        spread = ranking.with_neighbours(scores)
        best_ids = ranking.top(spread, limit)
        neighbours = run.admitted([id for id in best_ids if id not in run.matches])
        usable = run.matches | neighbours
        best = [usable[id] for id in best_ids if id in usable]
        speakers = [speaker_term(term) for term in run.weights]
        return _ranked(ranking.in_context(spread, scores, best, speakers), best)

    def has_code(self, within: Sequence[Tape]) -> bool:
        """Tells whether any passage of these tapes defines a function or a class."""
        tapes_now = " ".join(f"{tape.index_key}:{tape.passages}" for tape in within)
        key = tapes_now, _ANY_DEFINITION
        if key not in self.frequent:
            (ids,) = self.database.read(lambda sql: passages.holding(sql, within, [_ANY_DEFINITION], Filter(), 1))
            self.remember_shares({key: len(ids)})
        return bool(self.frequent.get(key, True))  # Another thread may have cleared the cache.

    def latest_holders(self, terms: Sequence[str], within: Sequence[Tape], admit: Admit) -> dict[str, list[Passage]]:
        """For each term, returns the last few admitted passages that hold it, newest first."""
        holders = self.database.read(lambda sql: passages.holding(sql, within, terms, Filter(), _LATEST_HOLDERS))
        admitted = _admitted(self.database, {id for ids in holders for id in ids}, {}, admit)
        latest = {}
        for term, ids in zip(terms, holders, strict=True):
            # The index stores short hashes, so a passage that it lists may hold only another term with the same hash.
            found = [admitted[id] for id in ids if id in admitted and term in admitted[id].terms.split(" ")]
            latest[term] = sorted(found, key=lambda passage: (passage.at, passage.id), reverse=True)
        return latest

    def remember_shares(self, shares: Mapping[tuple[str, str], float]) -> None:
        if len(self.frequent) > _MAX_FREQUENT_TERMS:
            self.frequent.clear()
        self.frequent.update(shares)


class _SearchRun:
    """One query on its way through the indexes. It fetches no passage that it has already read just to admit it."""

    def __init__(
        self, search: PassageSearch, query: Query, within: Sequence[Tape], admit: Admit, weights: dict[str, float]
    ) -> None:
        self.weights = weights
        self.matches: dict[int, Passage] = {}
        """The admitted passages that `match` has found, by their ids."""
        self._search = search
        self._query = query
        self._within = within
        self._admit = admit
        self._total = sum(tape.passages for tape in within)
        self._fetched: dict[int, Passage] = {}
        self._has_vector_match = False

    def match(self, only: Filter, limit: int, *, catch_up: bool) -> Scores:
        """Scores only the admitted matches, so that the others cannot crowd them out or set the scale."""
        for factor in _POOL_FACTORS:
            pool = factor * limit
            by_words, has_more = self.by_words(only, pool, skip_common=True)
            by_vectors = self.by_vectors(only, pool, catch_up=catch_up and factor == 1)
            scored = by_words.keys() | by_vectors.keys()
            admitted = self.admitted(scored)
            self.matches.update(admitted)
            if not admitted.keys().isdisjoint(by_vectors):
                self._has_vector_match = True
            is_exhausted = not has_more and len(by_vectors) < pool
            if is_exhausted or len(admitted) >= min(len(scored), limit) // 2:
                break
        return ranking.combined(self._only_matches(by_words), self._only_matches(by_vectors))

    def has_real_match(self, scores: Scores) -> bool:
        if self._has_vector_match:
            return True
        best = ranking.top(scores, _MATCHES_CHECKED)
        return any(ranking.is_real_match(self.matches[id], self.weights, self._query.enough) for id in best)

    def admitted(self, ids: Collection[int]) -> dict[int, Passage]:
        return _admitted(self._search.database, ids, self._fetched, self._admit)

    def by_vectors(self, only: Filter, limit: int, *, catch_up: bool) -> Scores:
        vectors = self._search.vectors
        if vectors is None or not self._total:
            return {}
        return vectors.similar(encodable(self._query.text), self._within, only, limit, catch_up=catch_up)

    def by_words(self, only: Filter, limit: int, *, skip_common: bool) -> tuple[Scores, bool]:
        """Returns BM25 scores, and whether there may be more matches.

        Args:
            skip_common: Whether to leave out the passages that share only very common terms with the query.
        """
        if not self.weights or not self._total:
            return {}, False
        return self._search.database.read(lambda sql: self._read_by_words(sql, only, limit, skip_common))

    def _read_by_words(self, sql: Sql, only: Filter, limit: int, skip_common: bool) -> tuple[Scores, bool]:
        terms = list(self.weights)
        holders, counts = self._holders(sql, terms, only, limit, skip_common)
        rarities = {term: ranking.rarity(counts[term], self._total) for term in terms if counts[term]}
        weights = {term: self.weights[term] * rarity for term, rarity in rarities.items()}

        holders_of_each = [holders.get(term, []) for term in terms]
        weight_of_each = [weights.get(term, 0) for term in terms]
        shortlisted = passages.fetch(sql, ranking.shortlist(holders_of_each, weight_of_each, limit))
        self._fetched |= {passage.id: passage for passage in shortlisted}

        too_common = ranking.common_term_weight(self._total) if skip_common else 0.0
        required = {term for term in weights if max(weights[term], rarities[term]) > too_common}
        mean_length = sum(tape.words for tape in self._within) / self._total
        return ranking.bm25(shortlisted, weights, mean_length, required), len(shortlisted) >= limit

    def _holders(
        self, sql: Sql, terms: list[str], only: Filter, limit: int, skip_common: bool
    ) -> tuple[dict[str, list[int]], dict[str, int]]:
        """Returns the ids of each term's newest holders, and an estimate of how many holders it has in all.

        With `skip_common`, the holders of frequent terms are used only if the rarer terms find too few passages.
        """
        within, total = self._within, self._total
        scope = f"{within[0].index_key}{len(within)}{only.kinds}"
        cap = _HOLDERS_PER_RESULT * limit

        def read(terms: list[str]) -> dict[str, list[int]]:
            return dict(zip(terms, passages.holding(sql, within, terms, only, cap), strict=True))

        known_shares = {}
        if skip_common:
            for term in terms:
                share = self._search.frequent.get((scope, term), 0)
                if share * total >= cap:
                    known_shares[term] = share
        holders = read([term for term in terms if term not in known_shares])
        rare = {term: ids for term, ids in holders.items() if len(ids) < cap}
        rare_terms_suffice = skip_common and sum(map(len, rare.values())) >= 2 * limit
        if known_shares and not rare_terms_suffice:
            holders.update(read(list(known_shares)))

        counts = {term: round(share * total) for term, share in known_shares.items()}
        counts.update((term, _estimated_holders(ids, cap, within)) for term, ids in holders.items())
        if skip_common:
            self._search.remember_shares({(scope, term): counts[term] / total for term in holders if term not in rare})
        return (rare if rare_terms_suffice else holders), counts

    def _only_matches(self, scores: Scores) -> Scores:
        return {id: score for id, score in scores.items() if id in self.matches}


def has_long_answers(within: Sequence[Tape]) -> bool:
    return sum(tape.words for tape in within) > _CHAT_LINE_TERMS * sum(tape.passages for tape in within)


def _admitted(
    database: Database, ids: Collection[int], fetched: dict[int, Passage], admit: Admit
) -> dict[int, Passage]:
    """Returns those of the passages that exist and are admitted. Any that it has to read are added to `fetched`."""
    missing = [id for id in ids if id not in fetched]
    if missing:
        read = database.read(lambda sql: passages.fetch(sql, missing))
        fetched |= {passage.id: passage for passage in read}
    return {id: fetched[id] for id in ids if id in fetched and admit(fetched[id])}


def _ranked(scores: Scores, found: Iterable[Passage]) -> list[ScoredPassage]:
    pairs = sorted([(scores[passage.id], passage) for passage in found], reverse=True)
    # This is ScoredPassage(*pair) for each pair, without a call in Python for each of up to a thousand passages.
    return list(map(tuple.__new__, repeat(ScoredPassage), pairs))


def _estimated_holders(ids: Sequence[int], cap: int, within: Sequence[Tape]) -> int:
    """Estimates how many passages hold a term. If only its newest holders were read, their density stands for all."""
    if len(ids) < cap:
        return len(ids)
    oldest = min(ids)
    passages_since = 0
    for tape in within:
        newest = passages.passage_id(tape.id, tape.passages)
        passages_since += max(0, min(tape.passages, newest - oldest + 1))
    return len(ids) * sum(tape.passages for tape in within) // max(1, passages_since)
