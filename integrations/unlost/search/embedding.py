"""Calls the user's embedder, checks what it returns, and works out which model it is."""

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

# Sentences with nothing in common. Their vectors identify a model, and show how similar it finds unrelated texts.
_PROBES = [
    "Granite forms when magma cools slowly underground.",
    "Please send the invoice by Friday!",
    "Our goalkeeper saved two penalties",
    "Why does this loop never end?",
]
_RELATED_SHARE = 0.2
"""Two texts are related if their cosine is this share of the way from that of unrelated texts up to 1."""
_MAX_UNRELATED_COSINE = 0.8
_SAME_MODEL_COSINE = 0.995
_BACKOFF = wait_exponential(multiplier=0.25, max=30) + wait_random(0, 0.1)


class BadVectorsError(Exception):
    """The embedder did not return one finite vector of one length for each text."""


class RateLimitedError(Exception):
    """The embedder's rate limit lasted longer than the caller could wait. `took` is the refused calls' own seconds."""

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
class EmbeddingModel:
    """An embedding model, known by the vectors that it gives the fixed sentences."""

    probes: list[Vector]
    floor: float
    """The cosine below which a passage is taken to be unrelated to a query. Models differ widely in this."""

    @property
    def size(self) -> int:
        return len(self.probes[0])

    @property
    def name(self) -> str:
        """A short hash of the probes' vectors, which names the model's collection."""
        rounded = [[round(value, 2) for value in probe] for probe in self.probes]
        return hashlib.sha256(repr(rounded).encode()).hexdigest()[:12]

    def are_related(self, one: Vector, other: Vector) -> bool:
        """Tells whether two documents are nearer to each other than unrelated ones are."""
        return _cosine(one, other) > _match_floor(self.probes, self.probes)

    def made(self, probes: Sequence[Vector]) -> bool:
        """Tells whether this model made these vectors. It allows for noise, since hosted models vary a little."""
        pairs = zip(self.probes, probes, strict=False)
        return all(a == b or (len(a) == len(b) and _cosine(a, b) >= _SAME_MODEL_COSINE) for a, b in pairs)


@dataclass
class EmbedderClient:
    """Calls an embedder for one piece of work, and waits out its rate limits for a while."""

    embedder: Embedder
    timeout: float | None
    """The most seconds that one call may take."""
    patience: float
    """The seconds that are left for waiting out rate limits."""

    def identify(self) -> EmbeddingModel:
        probes = self.documents(_PROBES)
        as_queries = probes
        if hasattr(self.embedder, "embed_query"):
            # If queries are embedded in their own way, their cosines with documents have their own scale too.
            as_queries = [self.query(text) for text in _PROBES[:-1]]
        return EmbeddingModel(probes, _match_floor(as_queries, probes))

    def query(self, text: str) -> Vector:
        if embed_query := getattr(self.embedder, "embed_query", None):
            return _checked([self._call_with_retries(embed_query, text)], 1)[0]
        return self.documents([text])[0]

    def documents(self, texts: Sequence[str]) -> list[Vector]:
        return _checked(self._call_with_retries(self.embedder, list(texts)), len(texts))

    def documents_or_none(self, texts: Sequence[str], *, may_retry: bool = True) -> list[Vector | None]:
        """Embeds a batch. A text gets None if the embedder refuses it twice while it accepts other texts.

        A batch that is refused is halved until the text at fault stands alone.
        """
        try:
            return [*self.documents(texts)]
        except Exception as error:
            if isinstance(error, RateLimitedError) or client_errors.is_outage(error):
                raise
            refusal = type(error).__name__
        self.documents(_PROBES[:1])  # If this fails too, it is an outage.
        if len(texts) > 1:
            half = len(texts) // 2
            return self.documents_or_none(texts[:half]) + self.documents_or_none(texts[half:])
        if may_retry:
            return self.documents_or_none(texts, may_retry=False)
        logger.warning("The embedder refuses one passage (%s), so only its words find it.", refusal)
        return [None]

    def _call_with_retries(self, function: Callable[[Any], Any], given: str | list[str]) -> Any:
        sent = [given] if isinstance(given, str) else given
        out_of_time = stop_before_delay(self.patience)
        retrying = Retrying(
            retry=retry_if_exception(lambda error: client_errors.is_rate_limit(error, *sent)),
            wait=_seconds_to_wait,
            stop=lambda state: out_of_time(state) or state.upcoming_sleep > self.patience,
            sleep=self._sleep,
            retry_error_callback=_give_up,
        )
        return retrying(lambda: call(function, given, timeout=self.timeout))

    def _sleep(self, seconds: float) -> None:
        self.patience -= seconds
        call(asyncio.sleep, seconds)


def _match_floor(queries: Sequence[Vector], documents: Sequence[Vector]) -> float:
    """Works out the lowest cosine of a match, from the probes embedded as queries and as documents."""
    pairs = combinations(range(len(documents)), 2)
    mean_cosine = fmean(_cosine(queries[one], documents[other]) for one, other in pairs)
    unrelated = min(_MAX_UNRELATED_COSINE, max(0.0, mean_cosine))
    return unrelated + _RELATED_SHARE * (1 - unrelated)


def _seconds_to_wait(state: RetryCallState) -> float:
    """Backs off, for at least as long as the server's Retry-After asks."""
    error = state.outcome and state.outcome.exception()
    retry_after = client_errors.seconds_until(client_errors.retry_after(error), time.time()) if error else None
    return max(retry_after or 0.0, _BACKOFF(state))


def _give_up(state: RetryCallState) -> None:
    raise RateLimitedError((state.seconds_since_start or 0) - state.idle_for)


def _checked(returned: Any, count: int) -> list[Vector]:
    vectors = [list(map(float, vector)) for vector in returned]
    if len(vectors) != count:
        raise BadVectorsError
    for vector in vectors:
        if not vector or len(vector) != len(vectors[0]) or not math.isfinite(sum(vector)):
            raise BadVectorsError
    return vectors


def _cosine(a: Vector, b: Vector) -> float:
    return float(sum(map(mul, a, b))) / (math.hypot(*a) * math.hypot(*b) or 1)
