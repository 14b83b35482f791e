"""Shortens a passage to the pieces that bear most on the query."""

import math
from collections import Counter
from collections.abc import Sequence

from unlost.placement.segments import GAP, Segment, joined
from unlost.text.words import words
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import fitting_length

_STEM = 5  # Words that begin alike count as one.


def trim(
    pieces: Sequence[Segment], wanted: Sequence[int], room: int, counter: TokenCounter, *, split: bool, skip: bool
) -> str:
    """What fits of the `wanted` pieces, which come best first, each with what it needs; or "" if the best does not.

    Args:
        split: take the start of the best piece if the whole of it is too long.
        skip: go on past a piece that does not fit.
    """
    gap, sizes = counter.text(f" {GAP} "), dict[int, int]()
    chosen: set[int] = set()
    left = room - gap

    def take(*indexes: int) -> bool:
        nonlocal left
        new, cost = set[int](), 0
        for index in set(indexes) - chosen:
            sides = [side for side in (index - 1, index + 1) if 0 <= side < len(pieces)]
            if index not in sizes:
                sizes[index] = counter.text(pieces[index].text)
            cost += sizes[index] + gap * (sum(side not in chosen and side not in new for side in sides) - 1)
            new.add(index)
        if cost > left:
            return False
        chosen.update(new)
        left -= cost
        return True

    if not wanted or left <= 0:
        return ""
    best = pieces[wanted[0]]
    if not (take(wanted[0], *best.frames, *best.needs) or take(wanted[0], *best.frames)):
        return _start_of(pieces, wanted[0], room - gap * (1 + bool(wanted[0])), counter) if split else ""
    for index in wanted[1:]:
        if not take(index, *pieces[index].frames, *pieces[index].needs) and not skip:
            break
    return joined(pieces, chosen)


def by_words(pieces: Sequence[Segment], query: str) -> list[int]:
    """Pieces that share the rarest words with the query come first, then their neighbours, then the earliest."""
    asked = _stems(query)
    shared = [set() if piece.is_frame else _stems(piece.text) & asked for piece in pieces]
    spread = Counter(stem for stems in shared for stem in stems)
    # Short words are mostly function words, unless they are numbers or in a script with no spaces.
    weight = {
        stem: math.log(1 + len(pieces) / count) * (0.2 if stem.isascii() and stem.isalpha() and len(stem) < 4 else 1)
        for stem, count in spread.items()
    }
    # What a heading says counts for each piece under it.
    headed = {index: _stems(piece.text) & asked for index, piece in enumerate(pieces) if piece.is_frame}
    above = [sum(len(headed.get(index, ())) for index in piece.needs) for piece in pieces]
    own = [0.0, *(math.fsum(weight[stem] for stem in stems) for stems in shared), 0.0]
    said = [index for index, piece in enumerate(pieces) if not piece.is_frame] or range(len(pieces))
    return sorted(said, key=lambda index: (-own[index + 1] - above[index], -own[index], -own[index + 2]))


def _start_of(pieces: Sequence[Segment], index: int, room: int, counter: TokenCounter) -> str:
    """Inside its frames, unless they leave it no room."""
    piece = pieces[index]
    for frames in (piece.frames, ()):
        left = room - sum(counter.text(pieces[frame].text) for frame in frames)
        if left > 0 and (start := piece.text[: fitting_length(piece.text, left, counter)].rstrip()):
            end = max(frames, default=0)  # A closing fence, or else nothing follows.
            cut = [*pieces[:index], Segment(f"{start} {GAP}\n"), *pieces[end : end + (end > index)]]
            return joined(cut, {*frames, index, len(cut) - 1})
    return ""


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in words(text.casefold())}
