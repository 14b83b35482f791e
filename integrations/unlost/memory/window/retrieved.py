"""Chooses which of the retriever's passages fit into the budget that they share with the history."""

from collections.abc import Sequence
from typing import NamedTuple

from unlost.memory.options import Options
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer
from unlost.prompt.passages import NO_PASSAGES, Passages


class Chosen(NamedTuple):
    passages: Passages = NO_PASSAGES
    indexes: Sequence[int] = ()
    """The index of each chosen passage among the retriever's texts."""


def chosen(texts: Sequence[str], question: str, free: int, history: int, options: Options) -> Chosen:
    """Chooses all the passages if they fit beside the history, and otherwise the best that fit their share.

    Args:
        texts: The passages, best first.
        free: The tokens that the passages and the history have together.
        history: The tokens that the history would take.
    """

    def placed(listed: Sequence[str]) -> Passages:
        return Passages.of(listed, options.passage_layout, options.wording.passages, options.counter)

    room = max(free - history, int(options.passages_share * free))
    everything = placed(texts)
    if everything.tokens <= room:
        return Chosen(everything, range(len(texts)))

    numbers_and_tags = placed([""] * len(texts)).tokens
    # This allows for the numbers of all the passages, though fewer are sent, so it takes at most half of the room.
    limit = max(1, room // 2, room - numbers_and_tags)
    placer = Placer(max_tokens=limit, tokenizer=options.counter, order="best-first", deduplicate=False)
    kept = placer.arrange([Passage(text) for text in texts], question).kept
    passages = placed([row.text for row in kept]).within(room, options.counter)
    return Chosen(passages, [row.original_rank - 1 for row in kept])
