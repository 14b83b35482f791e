"""Finds the chunks that follow one another in a document. They are read together, so they are placed together.

Every chunk is named by its index in the input.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from unlost.placement.passages import Passage

_MAX_STRIPPED = 4
"""How many characters a splitter may have stripped between two chunks."""
_MIN_OVERLAP = 24
"""How many characters two chunks without offsets must share to count as neighbours."""
_MAX_COMPARED = 100
"""How many chunks of one source are compared for overlaps. The work grows with the square of this number."""

_Pair = tuple[int, int]
"""A chunk, and the chunk that may follow it."""


class NearestHit(NamedTuple):
    """The scored chunk that an unscored one was fetched for."""

    distance: int
    hit: int


def successors(passages: Sequence[Passage], indexes: Iterable[int]) -> dict[int, int]:
    """Maps each chunk to the one that follows it. The links form chains, which never fork or loop."""
    chunks = {index: passages[index] for index in indexes}
    following: dict[int, int] = {}
    # Each chunk starts as a chain of its own. Only a chain's two ends can be linked further.
    first_by_last = {index: index for index in chunks}
    last_by_first = {index: index for index in chunks}
    for before, after in _candidate_pairs(chunks):
        are_ends = before in first_by_last and after in last_by_first
        if are_ends and first_by_last[before] != after:
            following[before] = after
            first = first_by_last.pop(before)
            last = last_by_first.pop(after)
            first_by_last[last] = first
            last_by_first[first] = last
    return following


def neighbour_groups(ranked: Sequence[int], following: dict[int, int]) -> list[list[int]]:
    """Gathers neighbours into groups in reading order. Each group takes the rank of its best chunk."""
    ungrouped = set(ranked)
    preceding = {after: before for before, after in following.items() if before in ungrouped}
    groups: list[list[int]] = []
    for index in ranked:
        if index not in ungrouped:
            continue
        group = [index]
        while group[0] in preceding:
            group.insert(0, preceding[group[0]])
        while following.get(group[-1]) in ungrouped:
            group.append(following[group[-1]])
        ungrouped.difference_update(group)
        groups.append(group)
    return groups


def nearest_hits(scores: Sequence[float | None], following: dict[int, int]) -> dict[int, NearestHit]:
    """Maps each unscored chunk that a retriever fetched around a hit to the nearest hit."""
    nearest: dict[int, NearestHit] = {}
    for group in neighbour_groups(range(len(scores)), following):
        hits = [(place, index) for place, index in enumerate(group) if scores[index] is not None]
        for place, index in enumerate(group):
            if hits and scores[index] is None:
                nearest[index] = min(NearestHit(abs(place - hit_place), hit) for hit_place, hit in hits)
    return nearest


def _candidate_pairs(chunks: dict[int, Passage]) -> Iterator[_Pair]:
    """Yields the pairs that may be neighbours, the surest first."""
    yield from _pairs_by_link(chunks)
    by_source: defaultdict[Hashable, dict[int, Passage]] = defaultdict(dict)
    for index, chunk in chunks.items():
        by_source[chunk.source][index] = chunk
    for source, members in by_source.items():
        yield from _pairs_by_offset(members, is_known_source=bool(source))
        if source:
            yield from _pairs_by_number(members)
        yield from _pairs_by_overlap(members)


def _pairs_by_link(chunks: dict[int, Passage]) -> Iterator[_Pair]:
    index_by_id = {chunk.place.id: index for index, chunk in chunks.items() if chunk.place.id}
    for index, chunk in chunks.items():
        if chunk.place.previous in index_by_id:
            yield index_by_id[chunk.place.previous], index
        if chunk.place.next in index_by_id:
            yield index, index_by_id[chunk.place.next]


def _pairs_by_offset(chunks: dict[int, Passage], *, is_known_source: bool) -> Iterator[_Pair]:
    starts = sorted((chunk.place.start, index) for index, chunk in chunks.items() if chunk.place.start is not None)
    for (start, before), (later_start, after) in pairwise(starts):
        text, later_text = chunks[before].text, chunks[after].text
        offset = later_start - start
        if 0 < offset < len(text):
            # The offsets say that the chunks overlap, so their texts can confirm it.
            are_neighbours = later_text.startswith(text[offset:]) or text.startswith(later_text, offset)
        else:
            are_neighbours = is_known_source and len(text) <= offset <= len(text) + _MAX_STRIPPED
        if are_neighbours:
            yield before, after


def _pairs_by_number(chunks: dict[int, Passage]) -> Iterator[_Pair]:
    numbers = sorted((chunk.place.number, index) for index, chunk in chunks.items() if chunk.place.number is not None)
    for (number, before), (later_number, after) in pairwise(numbers):
        if later_number == number + 1:
            yield before, after


def _pairs_by_overlap(chunks: dict[int, Passage]) -> Iterator[_Pair]:
    without_offset = [index for index, chunk in chunks.items() if chunk.place.start is None][:_MAX_COMPARED]
    for after in without_offset:
        later_text = chunks[after].text.strip()
        for before in without_offset:
            if before != after and _runs_into(chunks[before].text.rstrip(), later_text):
                yield before, after


def _runs_into(text: str, later_text: str) -> bool:
    """Tells whether the end of `text` is the start of `later_text`."""
    opening = later_text[:_MIN_OVERLAP]
    start = text.find(opening, 1)
    while start > 0 and not later_text.startswith(text[start:]):
        start = text.find(opening, start + 1)
    overlap = len(text) - start
    return start > 0 and _MIN_OVERLAP <= overlap < len(later_text)
