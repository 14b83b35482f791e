"""Shortens a passage to the segments that bear most on the query."""

import math
from collections import Counter
from collections.abc import Sequence

from unlost.placement.segments import GAP, Segment, join_segments
from unlost.text.words import words
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import fitting_length

_STEM_LENGTH = 5
"""Words whose first characters are the same count as one word."""
_SHORT_WORD_LENGTH = 3
_SHORT_WORD_WEIGHT = 0.2
"""Short words count for less, because they are mostly function words such as "the"."""


def trim(
    segments: Sequence[Segment],
    wanted: Sequence[int],
    room: int,
    counter: TokenCounter,
    *,
    may_split: bool,
    may_skip: bool,
) -> str:
    """Returns the wanted segments that fit, each with the segments that it needs. It is empty if the best does not fit.

    Args:
        wanted: The indexes of segments, best first.
        may_split: Whether to take the start of the best segment if the whole of it is too long.
        may_skip: Whether to go on past a segment that does not fit.
    """
    selection = _Selection(segments, room, counter)
    if not wanted or selection.room <= 0:
        return ""
    best, *others = wanted
    frames, needs = segments[best].frames, segments[best].needs
    if not (selection.take(best, *frames, *needs) or selection.take(best, *frames)):
        if not may_split:
            return ""
        gaps = 1 if best == 0 else 2
        return _start_of(segments, best, room - gaps * selection.gap_tokens, counter)
    for index in others:
        fits = selection.take(index, *segments[index].frames, *segments[index].needs)
        if not fits and not may_skip:
            break
    return join_segments(segments, selection.chosen)


class _Selection:
    """The segments that are chosen so far, and the room that they and the marks between them leave."""

    def __init__(self, segments: Sequence[Segment], room: int, counter: TokenCounter) -> None:
        self.gap_tokens = counter.text(f" {GAP} ")
        self.room = room - self.gap_tokens  # With nothing chosen, the whole passage is one gap.
        self.chosen: set[int] = set()
        self._segments = segments
        self._counter = counter
        self._tokens: dict[int, int] = {}

    def take(self, *indexes: int) -> bool:
        """Chooses all of these segments if they fit together, and otherwise none."""
        new: set[int] = set()
        cost = 0
        for index in set(indexes) - self.chosen:
            if index not in self._tokens:
                self._tokens[index] = self._counter.text(self._segments[index].text)
            # The segment replaces the gap that it stood in, and leaves a gap on each side that is not chosen.
            sides = [side for side in (index - 1, index + 1) if 0 <= side < len(self._segments)]
            gaps_left = sum(side not in self.chosen and side not in new for side in sides)
            cost += self._tokens[index] + self.gap_tokens * (gaps_left - 1)
            new.add(index)
        if cost > self.room:
            return False
        self.chosen.update(new)
        self.room -= cost
        return True


def rank_by_words(segments: Sequence[Segment], query: str) -> list[int]:
    """Ranks segments by the rare words that they share with the query. Frames are ranked only if nothing else is there.

    Among segments that score the same, one that follows a match comes first, then one that leads up to a match, and
    then the earliest.
    """
    query_stems = _stems(query)
    shared = [_stems(segment.text) & query_stems for segment in segments]
    content = [index for index, segment in enumerate(segments) if not segment.is_frame]
    segments_with = Counter(stem for index in content for stem in shared[index])
    weights = {stem: _weight(stem, count, len(segments)) for stem, count in segments_with.items()}
    scores = {index: math.fsum(weights[stem] for stem in shared[index]) for index in content}

    def sort_key(index: int) -> tuple[float, float, float]:
        own = scores.get(index, 0.0)
        # A query word in a heading counts for each segment under that heading.
        in_headings = sum(len(shared[other]) for other in segments[index].needs if segments[other].is_frame)
        return -(own + in_headings), -scores.get(index - 1, 0.0), -scores.get(index + 1, 0.0)

    return sorted(content or range(len(segments)), key=sort_key)


def _weight(stem: str, count: int, total: int) -> float:
    rarity = math.log(1 + total / count)
    is_short_word = stem.isascii() and stem.isalpha() and len(stem) <= _SHORT_WORD_LENGTH
    return rarity * _SHORT_WORD_WEIGHT if is_short_word else rarity


def _start_of(segments: Sequence[Segment], index: int, room: int, counter: TokenCounter) -> str:
    """Returns as much of one segment as fits. It stands inside its frames, unless they leave it no room."""
    segment = segments[index]
    for frames in (segment.frames, ()):
        text_room = room - sum(counter.text(segments[frame].text) for frame in frames)
        if text_room <= 0:
            continue
        start = segment.text[: fitting_length(segment.text, text_room, counter)].rstrip()
        if not start:
            continue
        shortened = [*segments[:index], Segment(f"{start} {GAP}\n")]
        last_frame = max(frames, default=0)
        if last_frame > index:  # It is a closing fence.
            shortened.append(segments[last_frame])
        return join_segments(shortened, {*frames, index, len(shortened) - 1})
    return ""


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LENGTH] for word in words(text.casefold())}
