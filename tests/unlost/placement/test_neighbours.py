import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unlost.placement.passages import ChunkPosition, Passage, source_of
from unlost.placement.placer import Placer

TEXT = " ".join(f"Step {number} turns valve {number * 7}." for number in range(40))
MANUAL = source_of({"source": "manual"})
CHUNKS = {
    "offsets": lambda n: (TEXT[n * 80 : n * 80 + 79], ChunkPosition(start=n * 80)),
    "overlapping offsets": lambda n: (TEXT[n * 80 : n * 80 + 90], ChunkPosition(start=n * 80)),
    "overlap alone": lambda n: (TEXT[n * 80 : n * 80 + 110], ChunkPosition()),
    "numbers": lambda n: (f"Chunk {n}", ChunkPosition(number=n)),
    "links": lambda n: (f"Chunk {n}", ChunkPosition(id=str(n), next=str(n + 1))),
}


def order(passages, **options):
    return [row.original_rank - 1 for row in Placer(**options).arrange(passages, "q").kept]


def chunk(kind, number, score=None, source=MANUAL):
    text, place = CHUNKS[kind](number)
    return Passage(text, score, source=source, place=place)


@pytest.mark.parametrize("kind", CHUNKS)
def test_neighbours_stand_together_in_reading_order_at_the_rank_of_the_best(kind):
    numbers = [3, 8, 2, 6, 4]
    assert [numbers[index] for index in order([chunk(kind, number) for number in numbers])] == [2, 3, 4, 6, 8]


@pytest.mark.parametrize("kind", [kind for kind in CHUNKS if kind != "links"])
def test_chunks_of_two_documents_are_no_neighbours(kind):
    assert order([chunk(kind, 3), chunk(kind, 2, source=source_of({"source": "other"}))]) == [0, 1]


@pytest.mark.parametrize(("room", "expected"), [(1, [6]), (2, [6, 1]), (4, [5, 6, 7, 1]), (6, [5, 6, 7, 0, 1, 2])])
def test_hits_get_room_before_the_chunks_that_were_fetched_around_them(room, expected):
    numbers = [0, 1, 2, 4, 5, 6, 7]
    passages = [chunk("links", number, {1: 0.6, 6: 0.9}.get(number)) for number in numbers]
    assert [numbers[index] for index in order(passages, max_tokens=2 * room, tokenizer=str.split)] == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.none() | st.floats(0, 1), *[st.sampled_from("012345")] * 2), max_size=6))
def test_any_links_lose_no_passage(chunks):
    passages = [
        Passage(f"Chunk {n}", score, place=ChunkPosition(id=str(n), previous=previous, next=following))
        for n, (score, previous, following) in enumerate(chunks)
    ]
    assert sorted(order(passages)) == list(range(len(passages)))
