"""Calls the user's embedder, checks what it returns, and learns enough of the model to recognise it."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import mul
from statistics import fmean
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_before_delay, wait_exponential, wait_random

from unlost.search.qdrant.interface import Vector
from unlost.support import client_errors
from unlost.support.calls import call

logger = logging.getLogger("unlost")

Embedder = Callable[[list[str]], Any | Awaitable[Any]]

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
_BACKOFF = wait_exponential(multiplier=0.25, max=30) + wait_random(0, 0.1)


class BadVectorsError(Exception):
    """The embedder did not return one finite vector of one length for each text."""


class RateLimitedError(Exception):
    """The embedder's rate limit outlasted the caller's patience, and the refused calls `took` these seconds."""

    def __init__(self, took: float) -> None:
        super().__init__(took)
        self.took = took


@dataclass(frozen=True)
class AsymmetricEmbedder:
    """An embedder that has a function of its own for a query."""

    embed_documents: Callable[[list[str]], list[Vector]]
    embed_query: Callable[[str], Vector]

    def __call__(self, texts: list[str]) -> list[Vector]:
        return self.embed_documents(texts)


@dataclass(frozen=True)
class Model:
    """An embedding model, known by what it makes of fixed sentences."""

    probes: list[Vector]
    floor: float
    """The cosine below which a passage is taken to be unrelated to a query. Models differ widely in this."""

    @property
    def size(self) -> int:
        return len(self.probes[0])

    @property
    def name(self) -> str:
        return hashlib.sha256(repr([[round(x, 2) for x in probe] for probe in self.probes]).encode()).hexdigest()[:12]

    def are_related(self, one: Vector, other: Vector) -> bool:
        """Whether two documents are nearer to each other than unrelated ones are."""
        return _cosine(one, other) > _floor(self.probes, self.probes)

    def made(self, probes: Sequence[Vector]) -> bool:
        """Hosted models do not repeat themselves to the last digit, so this allows for noise."""
        pairs = zip(self.probes, probes, strict=False)
        return all(a == b or (len(a) == len(b) and _cosine(a, b) >= _SAME_MODEL) for a, b in pairs)


@dataclass
class Embedding:
    """`timeout` bounds one call of the embedder. `patience` is the seconds left for waiting out rate limits."""

    embedder: Embedder
    timeout: float | None
    patience: float

    def identify(self) -> Model:
        probes = self.documents(_PROBES)
        # Where queries are embedded their own way, their cosines with documents are on a scale of their own too.
        asked = [self.query(text) for text in _PROBES[:-1]] if hasattr(self.embedder, "embed_query") else probes
        return Model(probes, _floor(asked, probes))

    def query(self, text: str) -> Vector:
        if embed_query := getattr(self.embedder, "embed_query", None):
            return _checked([self._ask(embed_query, text)], 1)[0]
        return self.documents([text])[0]

    def documents(self, texts: Sequence[str]) -> list[Vector]:
        return _checked(self._ask(self.embedder, list(texts)), len(texts))

    def each(self, texts: Sequence[str], *, again: bool = True) -> list[Vector | None]:
        """Halves a batch that the embedder refuses. A text that it refuses twice, while it takes others, gets None."""
        try:
            return [*self.documents(texts)]
        except Exception as error:
            if isinstance(error, RateLimitedError) or client_errors.is_outage(error):
                raise
            refusal = type(error).__name__
        self.documents(_PROBES[:1])  # If this fails too, it is an outage.
        if half := len(texts) // 2:
            return self.each(texts[:half]) + self.each(texts[half:])
        if again:
            return self.each(texts, again=False)
        logger.warning("The embedder refuses one passage (%s), so only its words find it.", refusal)
        return [None]

    def _ask(self, function: Callable[[Any], Any], given: str | list[str]) -> Any:
        sent = [given] if isinstance(given, str) else given
        out_of_time = stop_before_delay(self.patience)
        retrying = Retrying(
            retry=retry_if_exception(lambda error: client_errors.is_rate_limit(error, *sent)),
            wait=_pause,
            stop=lambda state: out_of_time(state) or state.upcoming_sleep > self.patience,
            sleep=self._sleep,
            retry_error_callback=_give_up,
        )
        return retrying(lambda: call(function, given, timeout=self.timeout))

    def _sleep(self, seconds: float) -> None:
        self.patience -= seconds
        call(asyncio.sleep, seconds)


def _floor(asked: Sequence[Vector], probes: Sequence[Vector]) -> float:
    pairs = combinations(range(len(probes)), 2)
    unrelated = min(_HIGHEST_UNRELATED, max(0.0, fmean(_cosine(asked[a], probes[b]) for a, b in pairs)))
    return unrelated + _RELATED * (1 - unrelated)


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = client_errors.seconds_until(client_errors.retry_after(error), time.time()) if error else None
    return max(asked or 0.0, _BACKOFF(state))


def _give_up(state: RetryCallState) -> None:
    raise RateLimitedError((state.seconds_since_start or 0) - state.idle_for)


def _checked(returned: Any, count: int) -> list[Vector]:
    vectors = [list(map(float, vector)) for vector in returned]
    if len(vectors) != count or not all(v and len(v) == len(vectors[0]) and math.isfinite(sum(v)) for v in vectors):
        raise BadVectorsError
    return vectors


def _cosine(a: Vector, b: Vector) -> float:
    return float(sum(map(mul, a, b))) / (math.hypot(*a) * math.hypot(*b) or 1)
