"""Runs a query against both indexes and returns ranked passages."""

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

_HOLDERS = 4
"""For each passage wanted, how many of a term's newest holders are read. It bounds the cost of a common word."""
_FREQUENT = 20_000
_DEFINES = definition_term("")
_TRIED = 10
_LINES = 65
"""Passages with more terms than this on average are mostly parts of long answers or results, and not chat lines."""


class Query(NamedTuple):
    text: str
    today: date
    """The asker's day, from which "yesterday" is counted."""
    enough: int = 2
    """A passage with this many of its words is no weak match."""

    def weights(self, *, or_any: bool = False) -> dict[str, float]:
        plain, stems = query_terms(self.text, or_any=or_any)
        weights = dict.fromkeys(plain, 1.0) | dict.fromkeys(stems, ranking.STEM_WEIGHT)
        return weights | dict.fromkeys(mentioned_terms(self.text, self.today), ranking.DATE_WEIGHT)


class ScoredPassage(NamedTuple):
    score: float
    passage: Passage


@dataclass(frozen=True)
class PassageSearch:
    database: Database
    vectors: VectorSearch | None
    frequent: dict[tuple[str, str], float] = field(default_factory=dict)
    """For the tapes searched and a term whose holders were too many to read, the share of passages that hold it."""

    def search(
        self, query: Query, within: Sequence[Tape], only: Filter, admit: Callable[[Passage], bool], most: int
    ) -> tuple[list[ScoredPassage], bool]:
        """The admitted among the `most` best matches, best first, and whether there may be more matches."""
        known: dict[int, Passage] = {}
        words, more = self._by_words(query.weights(or_any=True), within, only, most, known, strict=False)
        meaning = self._by_meaning(query.text, within, only, most, catch_up=True)
        scores = ranking.fused(words, meaning)
        return _ranked(scores, self._admitted(scores, known, admit).values()), more or len(meaning) >= most

    def related(
        self,
        query: Query,
        within: Sequence[Tape],
        only: Filter,
        admit: Callable[[Passage], bool],
        most: int,
        *,
        catch_up: bool,
    ) -> list[ScoredPassage]:
        """Matches and the passages around them, best first. If all matches are weak, there are none."""
        by_meaning: set[int] = set()
        terms, known, matched = query.weights(), dict[int, Passage](), dict[int, Passage]()

        def matches(only: Filter, catch_up: bool) -> Scores:
            # What is not admitted, such as the queue, must not crowd out the rest, set the scale or lend a score.
            for pool in (most, 4 * most, 16 * most):
                words, more = self._by_words(terms, within, only, pool, known, strict=True)
                meaning = self._by_meaning(query.text, within, only, pool, catch_up=catch_up and pool == most)
                matched.update(new := self._admitted(scored := words.keys() | meaning.keys(), known, admit))
                by_meaning.update(meaning.keys() & new.keys())
                if not (more or len(meaning) >= pool) or len(new) >= min(len(scored), most) // 2:
                    break
            return ranking.fused(*({id: score for id, score in s.items() if id in matched} for s in (words, meaning)))

        others = tuple(kind for kind in only.kinds if kind != "user")
        if not has_long_answers(within):
            own = matches(only._replace(kinds=()), catch_up)  # `admit` tests the kind, which spares a join.
        elif others and "user" in only.kinds:
            users = matches(only._replace(kinds=("user",)), catch_up)
            own = ranking.user_first(users, matches(only._replace(kinds=others), False))
        else:
            own = matches(only, catch_up)
        is_telling = (ranking.is_telling(matched[id], terms, query.enough) for id in ranking.top(own, _TRIED))
        if not by_meaning and not any(is_telling):
            return []
        spread = ranking.with_neighbours(own)
        best = ranking.top(spread, most)
        matched.update(self._admitted([id for id in best if id not in matched], known, admit))
        near = [matched[id] for id in best if id in matched]
        return _ranked(ranking.in_context(spread, own, near, [speaker_term(term) for term in terms]), near)

    def has_code(self, within: Sequence[Tape]) -> bool:
        """Whether any passage of these tapes defines a function or a class."""
        key = " ".join(f"{tape.index_key}:{tape.passages}" for tape in within), _DEFINES
        if key not in self.frequent:
            (ids,) = self.database.read(lambda sql: passages.holding(sql, within, [_DEFINES], Filter(), 1))
            self._remember([(key, len(ids))])
        return bool(self.frequent.get(key, True))

    def latest_holders(
        self, terms: Sequence[str], within: Sequence[Tape], admit: Callable[[Passage], bool]
    ) -> dict[str, list[Passage]]:
        """For each term, the last few admitted passages that hold it, newest first."""
        holders = self.database.read(lambda sql: passages.holding(sql, within, terms, Filter(), _TRIED))
        admitted = self._admitted({id for ids in holders for id in ids}, {}, admit)
        latest = {}
        for term, ids in zip(terms, holders, strict=True):
            found = [admitted[id] for id in ids if id in admitted and term in admitted[id].terms.split(" ")]
            latest[term] = sorted(found, key=lambda passage: (passage.at, passage.id), reverse=True)
        return latest

    def _remember(self, shares: Iterable[tuple[tuple[str, str], float]]) -> None:
        if len(self.frequent) > _FREQUENT:
            self.frequent.clear()
        self.frequent.update(shares)

    def _by_words(
        self,
        asked: Mapping[str, float],
        within: Sequence[Tape],
        only: Filter,
        most: int,
        known: dict[int, Passage],
        *,
        strict: bool,
    ) -> tuple[Scores, bool]:
        """The scores, and whether there may be more matches. The passages that it reads are put in `known`."""
        terms, total = list(asked), sum(tape.passages for tape in within)
        if not terms or not total:
            return {}, False

        def read(sql: Sql) -> tuple[Scores, bool]:
            holders, counts = self._holders(sql, terms, within, only, most, skip_frequent=strict)
            rarities = {term: ranking.rarity(count, total) for term, count in zip(terms, counts, strict=True) if count}
            weights = {term: asked[term] * rarity for term, rarity in rarities.items()}
            best = passages.fetch(sql, ranking.shortlist(holders, [weights.get(term, 0) for term in terms], most))
            known.update((passage.id, passage) for passage in best)
            mean_length, floor = sum(tape.words for tape in within) / total, strict * ranking.commonplace(total)
            telling = {term for term in weights if max(weights[term], rarities[term]) > floor}
            return ranking.by_words(best, weights, mean_length, telling), len(best) >= most

        return self.database.read(read)

    def _holders(
        self, sql: Sql, terms: list[str], within: Sequence[Tape], only: Filter, most: int, *, skip_frequent: bool
    ) -> tuple[list[list[int]], list[int]]:
        """Each term's newest holders, and how many it has. Frequent terms are read only if rarer ones find few."""
        key, cap = f"{within[0].index_key}{len(within)}{only.kinds}", _HOLDERS * most
        total = sum(tape.passages for tape in within)
        shares = {
            term: share
            for term in terms
            if skip_frequent and (share := self.frequent.get((key, term), 0)) * total >= cap
        }
        asked = [term for term in terms if term not in shares]
        read = dict(zip(asked, passages.holding(sql, within, asked, only, cap), strict=True))
        rare = {term: ids for term, ids in read.items() if len(ids) < cap}
        enough = skip_frequent and sum(map(len, rare.values())) >= 2 * most
        if shares and not enough:
            read.update(zip(shares, passages.holding(sql, within, list(shares), only, cap), strict=True))
        counts = {term: round(share * total) for term, share in shares.items()}
        counts.update((term, _estimate(ids, cap, within)) for term, ids in read.items())
        if skip_frequent:
            self._remember(((key, term), counts[term] / total) for term in read.keys() - rare.keys())
        return [(rare if enough else read).get(term, []) for term in terms], [counts[term] for term in terms]

    def _by_meaning(self, query: str, within: Sequence[Tape], only: Filter, most: int, *, catch_up: bool) -> Scores:
        if self.vectors is None or not any(tape.passages for tape in within):
            return {}
        return self.vectors.similar(encodable(query), within, only, most, catch_up=catch_up)

    def _admitted(
        self, ids: Collection[int], known: dict[int, Passage], admit: Callable[[Passage], bool]
    ) -> dict[int, Passage]:
        if missing := [id for id in ids if id not in known]:
            known.update((p.id, p) for p in self.database.read(lambda sql: passages.fetch(sql, missing)))
        return {id: known[id] for id in ids if id in known and admit(known[id])}


def has_long_answers(within: Sequence[Tape]) -> bool:
    return sum(tape.words for tape in within) > _LINES * sum(tape.passages for tape in within)


def _ranked(scores: Scores, found: Iterable[Passage]) -> list[ScoredPassage]:
    pairs = sorted([(scores[passage.id], passage) for passage in found], reverse=True)
    return list(map(tuple.__new__, repeat(ScoredPassage), pairs))


def _estimate(ids: Sequence[int], most: int, within: Sequence[Tape]) -> int:
    """How many passages hold a term. If only the newest were read, their density stands for the rest."""
    if len(ids) < most:
        return len(ids)
    oldest = min(ids)
    newer = sum(max(0, min(tape.passages, passages.passage_id(tape.id, tape.passages) - oldest + 1)) for tape in within)
    return len(ids) * sum(tape.passages for tape in within) // max(1, newer)
