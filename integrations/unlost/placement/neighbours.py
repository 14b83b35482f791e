"""Chunks that follow one another in a document. They are read together, so they are placed together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from unlost.placement.passages import Passage

_SPACE = 4  # The characters that a splitter may have stripped between two chunks.
_OVERLAP = 24  # Where chunks have no offsets, the fewest characters that show an overlap.
_MOST_COMPARED = 100


def successors(passages: Sequence[Passage], indexes: Iterable[int]) -> dict[int, int]:
    """For each chunk, the one that it runs into. The links form chains, with no fork and no ring."""
    chosen = {index: passages[index] for index in indexes}
    following: dict[int, int] = {}
    heads, tails = {index: index for index in chosen}, {index: index for index in chosen}
    for before, after in _pairs(chosen):
        if before in heads and after in tails and heads[before] != after:
            following[before] = after
            head, tail = heads.pop(before), tails.pop(after)
            heads[tail], tails[head] = head, tail
    return following


def units(ranked: Sequence[int], following: dict[int, int]) -> list[list[int]]:
    """Runs of neighbours in reading order, each at the rank of its best chunk."""
    present = set(ranked)
    preceding = {after: before for before, after in following.items() if before in present}
    found: list[list[int]] = []
    for index in ranked:
        if index in present:
            unit = [index]
            while unit[0] in preceding:
                unit.insert(0, preceding[unit[0]])
            while following.get(unit[-1]) in present:
                unit.append(following[unit[-1]])
            present.difference_update(unit)
            found.append(unit)
    return found


def fetched(scores: Sequence[float | None], following: dict[int, int]) -> dict[int, tuple[int, int]]:
    """The unscored chunks that were fetched around a hit, each with its distance from the nearest, and that hit."""
    around: dict[int, tuple[int, int]] = {}
    for unit in units(range(len(scores)), following):
        hits = [(at, index) for at, index in enumerate(unit) if scores[index] is not None]
        for at, index in enumerate(unit):
            if hits and scores[index] is None:
                around[index] = min((abs(at - place), hit) for place, hit in hits)
    return around


def _pairs(chosen: dict[int, Passage]) -> Iterator[tuple[int, int]]:
    """Candidates, the surest first."""
    named = {passage.place.id: index for index, passage in chosen.items() if passage.place.id}
    documents: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, passage in chosen.items():
        documents[passage.source].append(index)
        if passage.place.previous in named:
            yield named[passage.place.previous], index
        if passage.place.next in named:
            yield index, named[passage.place.next]
    for source, members in documents.items():
        starts = sorted((start, index) for index in members if (start := chosen[index].place.start) is not None)
        for (start, before), (later, after) in pairwise(starts):
            if _adjoin(chosen[before].text, later - start, chosen[after].text, known_source=bool(source)):
                yield before, after
        numbers = sorted((number, index) for index in members if (number := chosen[index].place.number) is not None)
        yield from ((one, other) for (n, one), (m, other) in pairwise(numbers) if source and m == n + 1)
        loose = [index for index in members if chosen[index].place.start is None][:_MOST_COMPARED]
        for after in loose if len(loose) > 1 else ():
            text = chosen[after].text.strip()
            yield from ((one, after) for one in loose if one != after and _overlap(chosen[one].text.rstrip(), text))


def _adjoin(text: str, offset: int, later: str, *, known_source: bool) -> bool:
    if 0 < offset < len(text):
        return later.startswith(text[offset:]) or text.startswith(later, offset)
    return known_source and len(text) <= offset <= len(text) + _SPACE


def _overlap(text: str, later: str) -> bool:
    at = text.find(later[:_OVERLAP], 1)
    while at > 0 and not later.startswith(text[at:]):
        at = text.find(later[:_OVERLAP], at + 1)
    return at > 0 and len(later) > len(text) - at >= _OVERLAP
