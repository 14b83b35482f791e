"""Fits ranked passages to a token limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from unlost.placement.passages import Passage
from unlost.placement.pruning import Sentences
from unlost.placement.trimming import trim
from unlost.tokens import TokenCounter

SEPARATOR = "\n\n"  # What both frameworks put between passages.
_BARE = {"role": "user", "content": ""}
_IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": ""}}]}


@dataclass(frozen=True, slots=True)
class Priced:
    """A passage, or a part of one, with its tokens as it is sent."""

    index: int
    passage: Passage
    text: str
    tokens: int


@dataclass(frozen=True, slots=True)
class Fitter:
    counter: TokenCounter
    sentences: Sentences
    trims: bool

    def price(self, index: int, passage: Passage, text: str) -> Priced:
        return Priced(index, passage, text, self.counter.text(passage.render(text)) + self._image(passage))

    def total(self, placed: Sequence[Priced]) -> int:
        """The tokens of the joined text, which need not be the sum of its parts'."""
        joined = SEPARATOR.join(item.passage.render(item.text) for item in placed)
        return self.counter.text(joined) + sum(self._image(item.passage) for item in placed) if placed else 0

    def fit(self, ranked: Sequence[Priced], limit: int) -> list[Priced]:
        """The best passages that fit. One that exceeds the limit by itself does not shut out those after it."""
        kept: list[Priced] = []
        room, separator = limit, self.counter.text(SEPARATOR)
        for item in ranked:
            fitted = item if item.tokens <= room else None
            # Part of the best passage is worth more than the whole of a worse one, so it is trimmed regardless.
            if fitted is None and (self.trims or not kept):
                fitted = self._shorten(item, room, split_sentence=not kept)
            if fitted is not None:
                kept.append(fitted)
                room -= fitted.tokens + separator
            if fitted is not item and (fitted is not None or item.tokens <= limit or room <= 0):
                break
        return kept

    def _shorten(self, item: Priced, room: int, *, split_sentence: bool) -> Priced | None:
        for_text = room - self.price(item.index, item.passage, "").tokens
        if for_text <= 0:
            return None
        pieces, wanted = self.sentences.pieces(item.index), self.sentences.best_first(item.index)
        while text := trim(
            pieces, wanted, for_text, self.counter, split=split_sentence, skip=bool(self.sentences.query)
        ):
            shorter = self.price(item.index, item.passage, text)
            if shorter.tokens <= room:
                return shorter
            for_text -= shorter.tokens - room
        return None

    def _image(self, passage: Passage) -> int:
        return self.counter.message(_IMAGE) - self.counter.message(_BARE) if passage.has_image else 0
