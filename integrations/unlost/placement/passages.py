"""A retrieved passage, as the adapters hand it to the core."""

from collections.abc import Callable
from dataclasses import dataclass

RANK_KEY = "original_rank"
"""The metadata key under which a result records its place in the input; 1 is the first."""


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    score: float | None = None
    """The retriever's score."""
    render: Callable[[str], str] = str
    """What the model is sent for this text or a part of it: the text with its metadata."""
    has_image: bool = False
