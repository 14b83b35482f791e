"""Selects passages and puts them in order. This is the whole policy of both frameworks' rerankers."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from unlost.errors import ConfigurationError
from unlost.placement.duplicates import find_duplicates
from unlost.placement.explanation import PlacedPassage, Placement
from unlost.placement.fitting import CountedPassage, Fitter
from unlost.placement.neighbours import nearest_hits, neighbour_groups, successors
from unlost.placement.options import PlacementOptions, within_noise
from unlost.placement.ordering import place
from unlost.placement.passages import Passage
from unlost.placement.profile import PositionProfile
from unlost.placement.pruning import SegmentRanker
from unlost.placement.ranking import (
    BadScoresError,
    Ranking,
    ScoreKind,
    as_score,
    by_fusion,
    by_retriever,
    by_scorer,
    facts_first,
    hits_first,
    run_scorer,
)
from unlost.tokens.budget import QUESTION_SHARE

logger = logging.getLogger("unlost")


class Placer(PlacementOptions):
    """The reranker without a framework."""

    def arrange(self, passages: Sequence[Passage], query: str | None = None) -> Placement:
        return arrange(self, passages, query, how_to_pass_query="Pass the query to arrange().")


def arrange(
    options: PlacementOptions,
    passages: Sequence[Passage],
    query: str | None,
    *,
    how_to_pass_query: str,
    history_tokens: int | None = None,
) -> Placement:
    """Decides what becomes of each passage. It blocks while the scorer runs.

    Args:
        how_to_pass_query: The advice in the error that is raised if there is a scorer but no query.
        history_tokens: The size of the history that the passages will be sent with, if that is known.
    """
    if options.scorer is not None and query is None:
        raise ConfigurationError(f"The scorer needs the query, but only passages arrived. {how_to_pass_query}")
    run = _PlacementRun(options, passages, query or "")
    run.drop_duplicates()
    run.rank_with_scorer()
    run.drop_weak_passages()
    candidates = run.prune()
    layout = run.lay_out(candidates, history_tokens)
    return run.explain(layout)


class _Layout(NamedTuple):
    placed: list[CountedPassage]
    """The passages to send, in the order of the prompt."""
    tokens: int
    limit: int | None


class _PlacementRun:
    """The steps of one call of `arrange`, and what they hand on. Every passage is named by its index in the input."""

    def __init__(self, options: PlacementOptions, passages: Sequence[Passage], query: str) -> None:
        self.options = options
        self.passages = passages
        self.query = query
        self.scores = [as_score(passage.score) for passage in passages]
        self.ranking = _input_ranking(passages, self.scores, options.scores)
        self.ranked = self.ranking.order
        """The passages that are not duplicates, best first."""
        self.dropped: dict[int, str] = {}
        """The reason why each passage was dropped before the limit was applied."""
        self.pruned_texts: dict[int, str] = {}
        self.notes: list[str] = []
        self.segment_ranker = SegmentRanker(passages, query, score=None)
        self.fitter = Fitter(options._counter, self.segment_ranker, options.trim)
        self.whole = [self.fitter.count(index, passage, passage.text) for index, passage in enumerate(passages)]

    def drop_duplicates(self) -> None:
        if not self.options.deduplicate:
            return
        for index, original in find_duplicates(self.passages, self.ranked).items():
            self.dropped[index] = f"repeats input {original + 1}"
        self.ranked = [index for index in self.ranked if index not in self.dropped]

    def rank_with_scorer(self) -> None:
        if self.options.scorer is None or not self.ranked:
            return
        texts = [self.passages[index].render(self.passages[index].text) for index in self.ranked]
        fallback = "the retriever's ranking is used, without max_gap or prune"
        scores = _score(self.options, self.query, self.notes, fallback, texts)
        if not scores:
            return
        self.ranking = by_scorer(self.ranked, scores)
        self.ranked = self.ranking.order
        self.scores = [self.ranking.relevance.get(index) for index in range(len(self.passages))]
        if self.query:
            fallback = "no sentence is pruned, and trimming goes by the query's words"
            self.segment_ranker.score = partial(_score, self.options, self.query, self.notes, fallback)

    def drop_weak_passages(self) -> None:
        max_gap = self.options.max_gap
        # The gap is in the scorer's units, so it cannot be applied to the retriever's scores.
        scorer_failed = self.options.scorer is not None and self.ranking.ranked_by != "scorer"
        if max_gap is None or not self.ranked or scorer_failed:
            return
        relevance = self.ranking.relevance
        scored = [index for index in self.ranked if index in relevance]
        if not scored:
            _warn(self.notes, "max_gap dropped nothing, because the passages have no scores. Pass a scorer.")
            return
        best = max(relevance[index] for index in scored)
        for index in scored:
            if relevance[index] < best - max_gap:
                self.dropped[index] = f"{best - relevance[index]:.3g} below the best"

    def prune(self) -> list[CountedPassage]:
        """Drops weak sentences, and returns what is left of the passages, best first."""
        selected = [index for index in self.ranked if index not in self.dropped]
        if self.options.prune is not None:
            self.pruned_texts = self.segment_ranker.prune(selected, self.options.prune)
        candidates = []
        for index in selected:
            text = self.pruned_texts.get(index)
            if text is None:
                candidates.append(self.whole[index])
            elif text:
                candidates.append(self.fitter.count(index, self.passages[index], text))
            else:
                self.dropped[index] = "pruned"
        return candidates

    def lay_out(self, candidates: list[CountedPassage], history_tokens: int | None) -> _Layout:
        """Fits and orders the passages. A budget's share for passages applies only if they do not all fit."""
        budget, max_tokens = self.options.budget, self.options.max_tokens
        if budget is None:
            return self._layout_within(candidates, max_tokens)

        if history_tokens is None:  # A history of unknown size gets as much as its restatement may take.
            history_tokens = int(budget.max_tokens * budget.recap)
        everything = self._layout_within(candidates, limit=None)
        limit = budget.max_tokens - int(budget.max_tokens * QUESTION_SHARE) - history_tokens
        if everything.tokens > limit:
            limit = int(budget.max_tokens * budget.passages)
        if max_tokens is not None:
            limit = min(limit, max_tokens)
        if everything.tokens <= limit:
            return everything._replace(limit=limit)
        return self._layout_within(candidates, limit)

    def explain(self, layout: _Layout) -> Placement:
        if self.passages and not layout.placed:
            advice = "Raise the limit, or send less metadata."
            _warn(self.notes, f"No passage fits in {layout.limit} tokens, even trimmed. {advice}")
        order: str = self.options.order
        profile = self.options.profile
        if isinstance(profile, PositionProfile):
            if profile.exceeds_noise:
                order = "profile"
            else:
                self.notes.append(within_noise(profile))

        ranks = {index: rank for rank, index in enumerate(self.ranked, 1)}
        sent = {item.index for item in layout.placed}
        rows = [self._row(item, ranks.get(item.index), position) for position, item in enumerate(layout.placed, 1)]
        rows += [self._row(item, ranks.get(item.index), None) for item in self.whole if item.index not in sent]
        return Placement(tuple(rows), layout.tokens, layout.limit, order, self.ranking.ranked_by, tuple(self.notes))

    def _layout_within(self, candidates: list[CountedPassage], limit: int | None) -> _Layout:
        following = successors(self.passages, (item.index for item in candidates))
        if limit is None:
            placed = self._in_prompt_order(candidates, following)
            return _Layout(placed, self.fitter.total(placed), limit)
        room = limit
        while True:
            kept = self.fitter.fit(candidates, room)
            placed = self._in_prompt_order(kept, following)
            tokens = self.fitter.total(placed)
            if tokens <= limit:
                return _Layout(placed, tokens, limit)
            # The joined text costs more than its parts. Give up the excess, but at most one passage at a time.
            room -= max(1, min(tokens - limit, kept[-1].tokens))

    def _in_prompt_order(self, kept: list[CountedPassage], following: dict[int, int]) -> list[CountedPassage]:
        by_index = {item.index: item for item in kept}
        best_first = list(by_index)
        if self.options.favor_facts:
            best_first = facts_first({item.index: item.text for item in kept}, self.ranking.relevance)
        profile = self.options.profile
        order = profile if isinstance(profile, PositionProfile) else self.options.order
        groups = place(neighbour_groups(best_first, following), order)
        return [by_index[index] for group in groups for index in group]

    def _row(self, item: CountedPassage, rank: int | None, position: int | None) -> PlacedPassage:
        index = item.index
        fate: Literal["kept", "trimmed", "dropped"]
        if position is None:
            fate, reason = "dropped", self.dropped.get(index, "over the limit")
        elif item is self.whole[index]:
            fate, reason = "kept", ""
        elif item.text == self.pruned_texts.get(index):
            fate, reason = "trimmed", "pruned"
        else:
            fate, reason = "trimmed", "over the limit"
        return PlacedPassage(
            original_rank=index + 1,
            rank=rank,
            position=position,
            score=self.scores[index] if self.ranking.relevance else None,
            tokens=0 if position is None else item.tokens,
            original_tokens=self.whole[index].tokens,
            fate=fate,
            reason=reason,
            text=item.text,
        )


def _score(
    options: PlacementOptions, query: str, notes: list[str], fallback: str, texts: list[str]
) -> list[float] | None:
    """Runs the scorer. If it fails, this returns None, with a warning that ends in `fallback`."""
    assert options.scorer is not None
    try:
        return run_scorer(options.scorer, query, texts, options.scorer_timeout)
    except BadScoresError:
        cause = "it must return one number for each text"
    except Exception as error:
        cause = type(error).__name__
    _warn(notes, f"The scorer failed ({cause}), so {fallback}.")
    return None


def _warn(notes: list[str], note: str) -> None:
    logger.warning("%s", note)
    notes.append(note)


def _input_ranking(passages: Sequence[Passage], scores: Sequence[float | None], kind: ScoreKind) -> Ranking:
    """Ranks passages by what came with them."""
    nearest = {}
    if 0 < scores.count(None) < len(scores):
        nearest = nearest_hits(scores, successors(passages, range(len(passages))))
    searches = [passage.search for passage in passages]
    if any(search is not None for search in searches):
        return hits_first(by_fusion(scores, searches, kind), nearest)
    if nearest and kind == "auto":
        # A retriever that fetches neighbours returns reading order, so rising scores are no sign of distances.
        kind = "similarity"
    return hits_first(by_retriever(scores, kind), nearest)
