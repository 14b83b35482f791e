"""Fits ranked passages to a token limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from unlost.placement.passages import Passage
from unlost.placement.pruning import SegmentRanker
from unlost.placement.trimming import trim
from unlost.tokens import TokenCounter

SEPARATOR = "\n\n"
"""What both frameworks put between passages."""
_EMPTY_MESSAGE = {"role": "user", "content": ""}
_IMAGE_MESSAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": ""}}]}


@dataclass(frozen=True, slots=True)
class CountedPassage:
    """A passage, or what is left of one, with the tokens that it takes in the prompt."""

    index: int
    """The passage's index in the input."""
    passage: Passage
    text: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Fitter:
    """Counts passages, and chooses those that fit."""

    counter: TokenCounter
    ranker: SegmentRanker
    fills_room: bool
    """Whether the first passage that does not fit is trimmed to fill the rest of the room."""

    def count(self, index: int, passage: Passage, text: str) -> CountedPassage:
        tokens = self.counter.text(passage.render(text)) + self._image_tokens(passage)
        return CountedPassage(index, passage, text, tokens)

    def total(self, placed: Sequence[CountedPassage]) -> int:
        """Counts the joined text, which may take more or fewer tokens than the sum of its parts."""
        if not placed:
            return 0
        joined = SEPARATOR.join(item.passage.render(item.text) for item in placed)
        return self.counter.text(joined) + sum(self._image_tokens(item.passage) for item in placed)

    def fit(self, ranked: Sequence[CountedPassage], limit: int) -> list[CountedPassage]:
        """Takes passages, best first, until one does not fit."""
        kept: list[CountedPassage] = []
        room = limit
        separator_tokens = self.counter.text(SEPARATOR)
        for item in ranked:
            if item.tokens <= room:
                kept.append(item)
                room -= item.tokens + separator_tokens
                continue
            # Part of the best passage is worth more than the whole of a worse one, so the best is always trimmed.
            is_best = not kept
            if self.fills_room or is_best:
                trimmed = self._trimmed(item, room, may_split_sentence=is_best)
                if trimmed is not None:
                    kept.append(trimmed)
                    break
            # A passage that exceeds the whole limit by itself does not shut out those after it.
            if item.tokens <= limit or room <= 0:
                break
        return kept

    def _trimmed(self, item: CountedPassage, room: int, *, may_split_sentence: bool) -> CountedPassage | None:
        metadata_tokens = self.count(item.index, item.passage, "").tokens
        text_room = room - metadata_tokens
        if text_room <= 0:
            return None
        segments = self.ranker.segments(item.index)
        wanted = self.ranker.best_first(item.index)
        may_skip = bool(self.ranker.query)  # With no query the opening is kept, and it should have no holes.
        while text := trim(segments, wanted, text_room, self.counter, may_split=may_split_sentence, may_skip=may_skip):
            trimmed = self.count(item.index, item.passage, text)
            if trimmed.tokens <= room:
                return trimmed
            text_room -= trimmed.tokens - room
        return None

    def _image_tokens(self, passage: Passage) -> int:
        if not passage.has_image:
            return 0
        return self.counter.message(_IMAGE_MESSAGE) - self.counter.message(_EMPTY_MESSAGE)
