"""A retrieved passage, as the adapters hand it to the core."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

RANK_KEY = "original_rank"
"""The metadata key under which a result records its place in the input; 1 is the first."""
_NUMBER_KEYS = ("chunk_index", "chunk_number", "chunk_id", "chunk")
_TITLE_KEYS = ("title", "document_title")
_INCIDENTAL = {RANK_KEY, "id", "_id", "pk", "uuid", "start_index", "embedding", "vector", *_NUMBER_KEYS}
_SCORE = re.compile("score|distance|similarity|relevance|certainty", re.IGNORECASE)

Source = frozenset[tuple[str, str]]


class ChunkPosition(NamedTuple):
    """Where a chunk stands in its document, as far as its splitter recorded that."""

    start: int | None = None
    """In characters."""
    number: int | None = None
    id: str = ""
    previous: str | None = None
    next: str | None = None


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    score: float | None = None
    """The retriever's score."""
    render: Callable[[str], str] = str
    """What the model is sent for this text or a part of it: the text with its metadata."""
    has_image: bool = False
    search: int | None = None
    """Which of several fused searches its score is from. Fused passages come ranked."""
    source: Source = frozenset()
    place: ChunkPosition = field(default_factory=ChunkPosition)
    title: str = ""


def source_of(metadata: Mapping[str, Any], document: str | None = None) -> Source:
    """What says where a passage is from: all of its metadata but what a store, a splitter or a search added."""
    found = [(key, repr(value)) for key, value in metadata.items() if not _is_incidental(key, value)]
    named = document or (not found and metadata.get("id"))  # An id may be a chunk's, or all that a citation has.
    return frozenset([*found, ("", str(named))] if named else found)


def chunk_position_of(metadata: Mapping[str, Any]) -> ChunkPosition:
    """The offset that LangChain's splitters record, and a chunk's number under one of its usual names."""
    start, *numbers = (
        value if type(value := metadata.get(key)) is int else -1 for key in ("start_index", *_NUMBER_KEYS)
    )
    return ChunkPosition(start if start >= 0 else None, next((number for number in numbers if number >= 0), None))


def title_of(metadata: Mapping[str, Any]) -> str:
    return next((title for key in _TITLE_KEYS if isinstance(title := metadata.get(key), str)), "")


def _is_incidental(key: object, value: object) -> bool:
    return key in _INCIDENTAL or (isinstance(value, int | float) and bool(_SCORE.search(str(key))))
