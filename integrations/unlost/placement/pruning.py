"""Scores the segments of passages, and drops those that do not bear on the question."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from unlost.placement.passages import Passage
from unlost.placement.segments import Segment, join_segments, segments_of
from unlost.placement.trimming import rank_by_words

_MAX_SCORED = 64
"""How many segments of one passage the scorer reads. Of more, it reads those that share most words with the query."""
_OPENING_BONUS = 1.0
"""Added to the score of a passage's first sentence, which tends to say what the rest is about."""


@dataclass
class SegmentRanker:
    """Ranks the segments of one run's passages. Each passage is split and scored at most once.

    `index` is always a passage's index, and `number` is a segment's index within its passage.
    """

    passages: Sequence[Passage]
    query: str
    score: Callable[[list[str]], list[float] | None] | None
    """Scores some texts. It returns None if the scorer failed, and is then not called again."""
    _segments: dict[int, list[Segment]] = field(default_factory=dict)
    _scores: dict[int, dict[int, float]] = field(default_factory=dict)

    def segments(self, index: int) -> list[Segment]:
        if index not in self._segments:
            self._segments[index] = segments_of(self.passages[index].text)
        return self._segments[index]

    def best_first(self, index: int) -> list[int]:
        """Ranks the segments that pruning has left of a passage. With no scorer it ranks them by their words."""
        self._score_segments([index])
        scores = self._scores.get(index)
        if not scores:
            return rank_by_words(self.segments(index), self.query)
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def prune(self, indexes: Sequence[int], gap: float) -> dict[int, str]:
        """Drops the segments that score more than `gap` below the best segment of all the passages.

        Returns:
            The remaining text of each passage that lost something. It is empty if the passage lost everything.
        """
        prunable = [index for index in indexes if not self.passages[index].has_image]
        self._score_segments(prunable)
        best = max((max(scores.values()) for scores in self._scores.values() if scores), default=0.0)
        texts = {}
        for index in prunable:
            scores = self._scores.get(index)
            if not scores:
                continue
            passing = {number: score for number, score in scores.items() if score >= best - gap}
            self._scores[index] = passing
            if not passing:
                texts[index] = ""
                continue
            segments = self.segments(index)
            kept = set(passing)
            for number in passing:
                kept.update(segments[number].frames, segments[number].needs)
            if any(number not in kept and not segment.is_frame for number, segment in enumerate(segments)):
                texts[index] = join_segments(segments, kept)
        return texts

    def _score_segments(self, indexes: Sequence[int]) -> None:
        """Scores the segments of those passages that have no scores yet, in one call of the scorer."""
        if self.score is None:
            return
        to_score: dict[int, list[int]] = {}
        texts: list[str] = []
        for index in indexes:
            if index not in self._scores:
                to_score[index] = sorted(rank_by_words(self.segments(index), self.query)[:_MAX_SCORED])
                texts.extend(self._text_for_scorer(index, number) for number in to_score[index])
        scores = self.score(texts) if texts else []
        if scores is None:
            self.score = None
            return
        unassigned = iter(scores)
        for index, numbers in to_score.items():
            self._scores[index] = {number: next(unassigned) for number in numbers}
            opens_with_prose = numbers and not self.segments(index)[numbers[0]].frames
            if opens_with_prose:
                self._scores[index][numbers[0]] += _OPENING_BONUS

    def _text_for_scorer(self, index: int, number: int) -> str:
        """Puts a segment under its title, headings and table header, because it may not name its own subject."""
        passage = self.passages[index]
        segments = self.segments(index)
        related = (*segments[number].needs, *segments[number].frames)
        frames = {other for other in related if segments[other].is_frame}
        text = "".join(segments[other].text for other in sorted({*frames, number})).strip()
        rendered = passage.render(text)
        if passage.title in passage.render(""):
            return rendered
        return f"Title: {passage.title}\n{rendered}"
