"""Scores the sentences of passages, and drops those that do not bear on the question."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from unlost.placement.passages import Passage
from unlost.placement.segments import Segment, joined, segments_of
from unlost.placement.trimming import by_words

_MOST_SCORED = 64  # In one passage. Beyond that, those that share most words with the query are scored.
_OPENING = 1.0  # Added to the score of a passage's first sentence, which tends to say what the rest is about.


@dataclass
class Sentences:
    """The pieces of one run's passages. Each passage is split, and scored, at most once."""

    passages: Sequence[Passage]
    query: str
    score: Callable[[list[str]], list[float] | None] | None
    """Gives None if the scorer failed. It is then not asked again."""
    _pieces: dict[int, list[Segment]] = field(default_factory=dict)
    _scores: dict[int, dict[int, float]] = field(default_factory=dict)

    def pieces(self, index: int) -> list[Segment]:
        if index not in self._pieces:
            self._pieces[index] = segments_of(self.passages[index].text)
        return self._pieces[index]

    def best_first(self, index: int) -> list[int]:
        """The pieces of a passage that pruning has left, by the scorer or else by their words."""
        self._judge([index])
        scores = self._scores.get(index)
        return (
            sorted(scores, key=scores.__getitem__, reverse=True) if scores else by_words(self.pieces(index), self.query)
        )

    def pruned(self, indexes: Sequence[int], gap: float) -> dict[int, str]:
        """What is left of each passage that has a sentence more than `gap` below the best of all; "" for nothing."""
        judged = [index for index in indexes if not self.passages[index].has_image]
        self._judge(judged)
        least = max((score for scores in self._scores.values() for score in scores.values()), default=0.0) - gap
        texts = {}
        for index in filter(self._scores.get, judged):
            pieces = self.pieces(index)
            left = self._scores[index] = {at: score for at, score in self._scores[index].items() if score >= least}
            chosen = {needed for at in left for needed in (at, *pieces[at].frames, *pieces[at].needs)}
            if any(at not in chosen and not piece.is_frame for at, piece in enumerate(pieces)) or not left:
                texts[index] = joined(pieces, chosen) if left else ""
        return texts

    def _judge(self, indexes: Sequence[int]) -> None:
        if self.score is None:
            return
        asked: Mapping[int, list[int]] = {
            index: sorted(by_words(self.pieces(index), self.query)[:_MOST_SCORED])
            for index in indexes
            if index not in self._scores
        }
        texts = [self._alone(index, at) for index, places in asked.items() for at in places]
        if (scores := self.score(texts) if texts else []) is None:
            self.score = None
            return
        given = iter(scores)
        for index, places in asked.items():
            self._scores[index] = {at: next(given) for at in places}
            if places and not self.pieces(index)[places[0]].frames:
                self._scores[index][places[0]] += _OPENING

    def _alone(self, index: int, at: int) -> str:
        """A piece as the scorer reads it: under its title, headings and header, since it may not name its subject."""
        passage, pieces = self.passages[index], self.pieces(index)
        above = [one for one in (*pieces[at].needs, *pieces[at].frames) if pieces[one].is_frame]
        text = "".join(pieces[one].text for one in sorted({*above, at})).strip()
        shown = passage.render(text)
        return shown if passage.title in passage.render("") else f"Title: {passage.title}\n{shown}"
