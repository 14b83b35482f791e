"""Gives the retriever's passages their part of the prompt's one budget. Pure policy."""

from collections.abc import Sequence
from typing import NamedTuple

from unlost.memory.options import Options
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer
from unlost.prompt.passages import NO_PASSAGES, Passages


class Chosen(NamedTuple):
    passages: Passages = NO_PASSAGES
    indexes: Sequence[int] = ()
    """Which of the retriever's texts each passage is."""


def chosen(texts: Sequence[str], question: str, free: int, history: int, options: Options) -> Chosen:
    """All the passages if they fit beside the history, and otherwise the best that fit their share.

    Args:
        texts: best first.
        free: the tokens that the passages and the history have together.
        history: the tokens that the history would take.
    """

    def placed(listed: Sequence[str]) -> Passages:
        return Passages.of(listed, options.passage_layout, options.wording.passages, options.counter)

    room = max(free - history, int(options.passages_share * free))
    if (everything := placed(texts)).tokens <= room:
        return Chosen(everything, range(len(texts)))

    numbers_and_tags = placed([""] * len(texts)).tokens
    limit = max(1, room // 2, room - numbers_and_tags)
    placer = Placer(max_tokens=limit, tokenizer=options.counter, order="best-first", deduplicate=False)
    kept = placer.arrange([Passage(text) for text in texts], question).kept
    passages = placed([row.text for row in kept]).within(room, options.counter)
    return Chosen(passages, [row.original_rank - 1 for row in kept])
