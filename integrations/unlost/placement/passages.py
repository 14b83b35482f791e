"""A retrieved passage, as the adapters hand it to the core."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

RANK_KEY = "original_rank"
"""The metadata key under which a result records its place in the input; 1 is the first."""
_NUMBER_KEYS = ("chunk_index", "chunk_number", "chunk_id", "chunk")
_TITLE_KEYS = ("title", "document_title")
_INCIDENTAL_KEYS = {RANK_KEY, "id", "_id", "pk", "uuid", "start_index", "embedding", "vector", *_NUMBER_KEYS}
_SCORE_KEY = re.compile("score|distance|similarity|relevance|certainty", re.IGNORECASE)

Source = frozenset[tuple[str, str]]
"""The metadata that says where a passage is from, as pairs of a key and a value."""


class ChunkPosition(NamedTuple):
    """Where a chunk stands in its document, as far as its splitter recorded that."""

    start: int | None = None
    """The offset of its first character."""
    number: int | None = None
    id: str = ""
    """The id by which its neighbours name it in `previous` and `next`."""
    previous: str | None = None
    next: str | None = None


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    score: float | None = None
    """The retriever's score."""
    render: Callable[[str], str] = str
    """Adds the metadata to this text, or to a part of it, as the model will see it."""
    has_image: bool = False
    search: int | None = None
    """The index of the search that its score is from, if the results of several searches were merged."""
    source: Source = frozenset()
    place: ChunkPosition = field(default_factory=ChunkPosition)
    title: str = ""


def source_of(metadata: Mapping[str, Any], document: str | None = None) -> Source:
    """Returns all of a passage's metadata, apart from what a store, a splitter or a search added."""
    pairs = [(key, repr(value)) for key, value in metadata.items() if not _is_incidental(key, value)]
    if not document and not pairs:
        document = metadata.get("id")  # An id may be only a chunk's, but here it is all that a citation has.
    if document:
        pairs.append(("", str(document)))
    return frozenset(pairs)


def chunk_position_of(metadata: Mapping[str, Any]) -> ChunkPosition:
    """Reads the offset that LangChain's splitters record, and a chunk's number under one of its usual names."""
    return ChunkPosition(_first_index(metadata, ("start_index",)), _first_index(metadata, _NUMBER_KEYS))


def title_of(metadata: Mapping[str, Any]) -> str:
    for key in _TITLE_KEYS:
        title = metadata.get(key)
        if isinstance(title, str):
            return title
    return ""


def _first_index(metadata: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    """Returns the first value under these keys that is a whole number from 0 up."""
    for key in keys:
        value = metadata.get(key)
        if type(value) is int and value >= 0:
            return value
    return None


def _is_incidental(key: object, value: object) -> bool:
    is_score = isinstance(value, int | float) and bool(_SCORE_KEY.search(str(key)))
    return is_score or key in _INCIDENTAL_KEYS
