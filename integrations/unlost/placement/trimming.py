"""Shortens a passage to the whole sentences that bear most on the query."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from unlost.placement.cutting import fitting_length
from unlost.placement.words import sentences, words
from unlost.tokens import TokenCounter

GAP = "…"
_STEM = 5  # Words that begin alike count as one.


def trim(text: str, query: str, room: int, counter: TokenCounter, *, split_sentence: bool) -> str:
    """What fits of `text`, in its own order and with each gap marked, or "" if nothing does.

    With `split_sentence`, the start of the best sentence is taken if the whole of it is too long.
    """
    pieces = sentences(text)
    wanted = _by_relevance(pieces, query)
    gap = counter.text(f" {GAP} ")
    if not pieces or room <= gap:
        return ""
    chosen: set[int] = set()
    left = room - gap
    for index in wanted:
        open_sides = (index > 0 and index - 1 not in chosen) + (index < len(pieces) - 1 and index + 1 not in chosen)
        cost = counter.text(pieces[index]) + gap * (open_sides - 1)
        if cost <= left:
            chosen.add(index)
            left -= cost
        elif not chosen:
            lead = f"{GAP} " if index else ""
            length = fitting_length(pieces[index], room - gap * (1 + bool(lead)), counter) if split_sentence else 0
            return f"{lead}{pieces[index][:length].rstrip()} {GAP}" if pieces[index][:length].strip() else ""
        elif not query:
            break
    return "".join(_with_gaps(pieces, chosen)).strip()


def _by_relevance(pieces: Sequence[str], query: str) -> list[int]:
    """Sentences that share the rarest words with the query come first, then their neighbours, then the earliest."""
    asked = _stems(query)
    shared = [_stems(piece) & asked for piece in pieces]
    spread = Counter(stem for stems in shared for stem in stems)
    # Short words are mostly function words, unless they are numbers or in a script with no spaces.
    weight = {
        stem: math.log(1 + len(pieces) / count) * (0.2 if stem.isascii() and stem.isalpha() and len(stem) < 4 else 1)
        for stem, count in spread.items()
    }
    own = [0.0, *(math.fsum(weight[stem] for stem in stems) for stems in shared), 0.0]
    return sorted(range(len(pieces)), key=lambda index: (-own[index + 1], -own[index], -own[index + 2]))


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in words(text.casefold())}


def _with_gaps(pieces: Sequence[str], chosen: set[int]) -> Iterable[str]:
    for index, piece in enumerate(pieces):
        if index in chosen:
            yield piece
        elif index == 0 or index - 1 in chosen:
            yield f"{GAP} "
