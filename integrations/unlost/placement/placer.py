"""Select, then place: the whole policy of both post-processors."""

import logging
from collections.abc import Sequence
from functools import partial

from unlost.errors import ConfigurationError
from unlost.placement.duplicates import find_duplicates
from unlost.placement.explanation import PlacedPassage, Placement
from unlost.placement.fitting import Fitter, Priced
from unlost.placement.neighbours import fetched, successors, units
from unlost.placement.options import PlacementOptions, within_noise
from unlost.placement.ordering import place
from unlost.placement.passages import Passage
from unlost.placement.profile import PositionProfile
from unlost.placement.pruning import Sentences
from unlost.placement.ranking import (
    BadScores,
    Ranking,
    Scores,
    as_score,
    by_fusion,
    by_retriever,
    by_scorer,
    facts_first,
    hits_first,
    scored,
)
from unlost.tokens.budget import QUESTION_SHARE

logger = logging.getLogger("unlost")


class Placer(PlacementOptions):
    """The post-processor with no framework."""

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
    """Rank, drop duplicates, select, prune, fit and place. It blocks while the scorer runs.

    `history_tokens` is the size of the history that the passages will be sent with, if that is known.
    """
    if options.scorer is not None and query is None:
        raise ConfigurationError(f"The scorer needs the query, but only passages arrived. {how_to_pass_query}")
    notes: list[str] = []
    score = partial(_scores, options, query or "", notes)
    scores = [as_score(passage.score) for passage in passages]
    ranking = _by_input(passages, scores, options.scores)
    repeats = find_duplicates(passages, ranking.order) if options.deduplicate else {}
    reasons = {index: f"repeats input {original + 1}" for index, original in repeats.items()}
    ranked = [index for index in ranking.order if index not in reasons]

    if options.scorer is not None and ranked:
        texts = [passages[index].render(passages[index].text) for index in ranked]
        if given := score("the retriever's ranking is used, without max_gap or prune", texts):
            ranking = by_scorer(ranked, given)
            ranked, scores = ranking.order, [ranking.merit.get(index) for index in range(len(passages))]
    judged = ranking.basis == "scorer"
    if options.max_gap is not None and ranked and (options.scorer is None or judged):
        reasons |= _far_below(ranking, ranked, options.max_gap, notes)

    by_sentence = partial(score, "no sentence is pruned, and trimming goes by the query's words")
    sentences = Sentences(passages, query or "", by_sentence if judged and query else None)
    fitter = Fitter(options._counter, sentences, options.trim)
    whole = [fitter.price(index, passage, passage.text) for index, passage in enumerate(passages)]
    selected = [index for index in ranked if index not in reasons]
    pruned = {} if options.prune is None else sentences.pruned(selected, options.prune)
    reasons |= {index: "pruned" for index, text in pruned.items() if not text}
    priced = [
        fitter.price(index, passages[index], pruned[index]) if index in pruned else whole[index]
        for index in selected
        if index not in reasons
    ]
    placed, tokens, limit = _place_within_limits(options, fitter, priced, ranking, history_tokens)
    reasons |= {item.index: "pruned" for item in placed if item.text == pruned.get(item.index)}
    if passages and not placed:
        _warn(notes, f"No passage fits in {limit} tokens, even trimmed. Raise the limit, or send less metadata.")

    order: str = options.order
    if isinstance(options.profile, PositionProfile):
        if options.profile.exceeds_noise:
            order = "profile"
        else:
            notes.append(within_noise(options.profile))
    rows = _rows(whole, placed, ranked, scores if ranking.merit else [None] * len(whole), reasons)
    return Placement(rows, tokens, limit, order, ranking.basis, tuple(notes))


def _by_input(passages: Sequence[Passage], scores: Sequence[float | None], kind: Scores) -> Ranking:
    mixed = 0 < scores.count(None) < len(scores)
    around = fetched(scores, successors(passages, range(len(passages)))) if mixed else {}
    if any(passage.search is not None for passage in passages):
        ranking = by_fusion(scores, [passage.search for passage in passages], kind)
    else:  # What fetches neighbours puts them all in reading order, so scores that rise are then no sign of distances.
        ranking = by_retriever(scores, "similarity" if around and kind == "auto" else kind)
    return hits_first(ranking, around)


def _scores(
    options: PlacementOptions, query: str, notes: list[str], instead: str, texts: list[str]
) -> list[float] | None:
    try:
        return scored(options.scorer, query, texts, options.scorer_timeout) if options.scorer is not None else None
    except Exception as error:
        cause = "it must return one number for each text" if isinstance(error, BadScores) else type(error).__name__
        _warn(notes, f"The scorer failed ({cause}), so {instead}.")
        return None


def _far_below(ranking: Ranking, ranked: Sequence[int], max_gap: float, notes: list[str]) -> dict[int, str]:
    merit = {index: ranking.merit[index] for index in ranked if index in ranking.merit}
    if not merit:
        _warn(notes, "max_gap dropped nothing, because the passages have no scores. Pass a scorer.")
        return {}
    best = max(merit.values())
    return {index: f"{best - value:.3g} below the best" for index, value in merit.items() if value < best - max_gap}


def _place_within_limits(
    options: PlacementOptions, fitter: Fitter, ranked: list[Priced], ranking: Ranking, history_tokens: int | None
) -> tuple[list[Priced], int, int | None]:
    """The passages to send, their tokens, and the limit that applied. A budget's share applies only if not all fit."""
    budget, limit = options.budget, options.max_tokens
    if budget is not None:
        everything, tokens = _fit_and_place(options, fitter, ranked, ranking, limit=None)
        # A history of unknown size gets as much as its restatement may take.
        history = int(budget.max_tokens * budget.recap) if history_tokens is None else history_tokens
        allowed = budget.max_tokens - int(budget.max_tokens * QUESTION_SHARE) - history
        if tokens > allowed:
            allowed = int(budget.max_tokens * budget.passages)
        limit = allowed if limit is None else min(limit, allowed)
        if tokens <= limit:
            return everything, tokens, limit
    placed, tokens = _fit_and_place(options, fitter, ranked, ranking, limit)
    return placed, tokens, limit


def _fit_and_place(
    options: PlacementOptions, fitter: Fitter, ranked: list[Priced], ranking: Ranking, limit: int | None
) -> tuple[list[Priced], int]:
    order = options.profile if isinstance(options.profile, PositionProfile) else options.order
    following = successors(fitter.sentences.passages, (item.index for item in ranked))
    room = limit
    while True:
        kept = ranked if room is None else fitter.fit(ranked, room)
        by_index = {item.index: item for item in kept}
        best_first = list(by_index)
        if options.favor_facts:
            best_first = facts_first({item.index: item.text for item in kept}, ranking.merit)
        placed = [by_index[index] for unit in place(units(best_first, following), order) for index in unit]
        tokens = fitter.total(placed)
        if limit is None or room is None or tokens <= limit:
            return placed, tokens
        # The joined text costs more than its parts. Give up the excess, but at most one passage at a time.
        room -= max(1, min(tokens - limit, kept[-1].tokens))


def _rows(
    whole: Sequence[Priced],
    placed: Sequence[Priced],
    ranked: Sequence[int],
    scores: Sequence[float | None],
    reasons: dict[int, str],
) -> tuple[PlacedPassage, ...]:
    ranks = {index: rank for rank, index in enumerate(ranked, 1)}
    positions = {item.index: position for position, item in enumerate(placed, 1)}

    def row(item: Priced) -> PlacedPassage:
        index, sent = item.index, item.index in positions
        intact = sent and item is whole[index]
        return PlacedPassage(
            original_rank=index + 1,
            rank=ranks.get(index),
            position=positions.get(index),
            score=scores[index],
            tokens=item.tokens if sent else 0,
            original_tokens=whole[index].tokens,
            fate="kept" if intact else "trimmed" if sent else "dropped",
            reason="" if intact else reasons.get(index, "over the limit"),
            text=item.text,
        )

    return tuple(map(row, [*placed, *(item for item in whole if item.index not in positions)]))


def _warn(notes: list[str], note: str) -> None:
    logger.warning("%s", note)
    notes.append(note)
