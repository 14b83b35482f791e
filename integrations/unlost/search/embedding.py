"""Calls the user's embedder, checks what it returns, and learns enough of the model to recognise it."""

import hashlib
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import mul
from statistics import fmean
from typing import Any

from unlost.calls import call

logger = logging.getLogger("unlost")

Embedder = Callable[[list[str]], Any | Awaitable[Any]]
Vector = list[float]

# Sentences with nothing in common. How alike a model finds them is its level for "unrelated".
_PROBES = [
    "Granite forms when magma cools slowly underground.",
    "Please send the invoice by Friday!",
    "Our goalkeeper saved two penalties",
    "Why does this loop never end?",
]
_RELATED = 0.2
_HIGHEST_UNRELATED = 0.8
_SAME_MODEL = 0.995


class BadVectorsError(Exception):
    """The embedder did not return one finite vector of one length for each text."""


@dataclass(frozen=True)
class Model:
    """An embedding model, known by what it makes of fixed sentences."""

    probes: list[Vector]

    @property
    def size(self) -> int:
        return len(self.probes[0])

    @property
    def name(self) -> str:
        return hashlib.sha256(repr([[round(x, 2) for x in probe] for probe in self.probes]).encode()).hexdigest()[:12]

    @property
    def floor(self) -> float:
        """The cosine below which a passage is taken to be unrelated to a query. Models differ widely in this."""
        unrelated = min(_HIGHEST_UNRELATED, max(0.0, fmean(_cosine(*pair) for pair in combinations(self.probes, 2))))
        return unrelated + _RELATED * (1 - unrelated)

    def made(self, probes: Sequence[Vector]) -> bool:
        """Hosted models do not repeat themselves to the last digit, so this allows for noise."""
        pairs = zip(self.probes, probes, strict=False)
        return all(a == b or (len(a) == len(b) and _cosine(a, b) >= _SAME_MODEL) for a, b in pairs)


def identify(embedder: Embedder, timeout: float | None) -> Model:
    return Model(embed(embedder, _PROBES, timeout))


def embed(embedder: Embedder, texts: Sequence[str], timeout: float | None) -> list[Vector]:
    returned: Any = call(embedder, list(texts), timeout=timeout)
    vectors = [list(map(float, vector)) for vector in returned]
    if len(vectors) != len(texts) or not all(
        v and len(v) == len(vectors[0]) and math.isfinite(sum(v)) for v in vectors
    ):
        raise BadVectorsError
    return vectors


def embed_each(embedder: Embedder, texts: Sequence[str], timeout: float | None) -> list[Vector | None]:
    """Halves a batch that the embedder refuses. A text that it refuses twice, while it takes others, gets None."""
    try:
        return [*embed(embedder, texts, timeout)]
    except TimeoutError:
        raise
    except Exception:
        embed(embedder, _PROBES[:1], timeout)  # If this fails too, it is an outage.
    if half := len(texts) // 2:
        return embed_each(embedder, texts[:half], timeout) + embed_each(embedder, texts[half:], timeout)
    try:
        return [*embed(embedder, texts, timeout)]
    except Exception as error:
        logger.warning("The embedder refuses one passage (%s), so only its words find it.", type(error).__name__)
        return [None]


def _cosine(a: Vector, b: Vector) -> float:
    return float(sum(map(mul, a, b))) / (math.hypot(*a) * math.hypot(*b) or 1)
