"""Searches stored passages by meaning. The vectors are derived from the text index, and Qdrant holds no text.

Each embedding model has its own collection. Besides a point for each passage, a collection has one *marker* point for
each tape, which says how far that tape has been embedded. So an index that was lost, restored from a backup or made by
another model is filled from where it really stands.
"""

import logging
import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from cachetools import FIFOCache

from unlost.errors import StorageError
from unlost.search.embedding import BadVectorsError, Embedder, EmbedderClient, EmbeddingModel, RateLimitedError
from unlost.search.qdrant.connection import Connection
from unlost.search.qdrant.interface import Index, Point, QdrantError, Vector
from unlost.search.ranking import Scores
from unlost.search.vector_errors import describe_vector_error
from unlost.storage import passages, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.passages import Filter, Passage
from unlost.storage.tapes import Tape

logger = logging.getLogger("unlost")

PER_TURN = 1024
"""The most passages that one search waits to have embedded. Later searches go on from there."""
TURN_PATIENCE = 5.0
"""The seconds for which a turn waits out a rate limit. While the limit lasts, later turns do not wait."""
_MAX_BATCH_SIZE = 64
_QUERY_CHARACTERS = 2000
_QUICK_FAILURE_SECONDS = 1
_PAUSE_FACTOR = 20
"""After a slower failure, vector search pauses for this many times its duration, so an outage costs little."""
_MAX_PAUSE_SECONDS = 300
_MODEL_POINT_ID = str(uuid.UUID(int=0))
"""The point whose payload identifies a collection's model."""
_MARKER_NUMBER = 0
"""A tape's marker has the id that its passage number 0 would have. Passages are numbered from 1."""


class VectorSearch:
    """Keeps the vectors of one database up to date, and searches them. With no embedder it can only delete them."""

    def __init__(self, database: Database, embedder: Embedder | None, place: Any, timeout: float | None) -> None:
        self._database = database
        self._embedder = embedder
        self._timeout = timeout
        self._connection = Connection(place)
        database_id = database.read(lambda sql: sql.value("SELECT value FROM unlost_meta WHERE key = 'id'"))
        self._prefix = f"unlost_{database_id}_"
        self._model: EmbeddingModel | None = None
        self._collection_name: str | None = None
        self._collection_pid = os.getpid()

        # The keys of both caches are hashes, so that they hold none of a user's words.
        self._query_vectors: FIFOCache[int, Vector] = FIFOCache(maxsize=16)
        self._related_texts: FIFOCache[int, bool] = FIFOCache(maxsize=1024)
        self._cache_lock = threading.Lock()

        self._batch_size = _MAX_BATCH_SIZE
        self._is_rate_limited = False
        self._paused_until = 0.0
        self._progressed_at = 0.0
        self._last_fault = ""

    def similar(self, query: str, within: Sequence[Tape], only: Filter, limit: int, *, catch_up: bool) -> Scores:
        """Scores each related passage by how far its cosine exceeds that of unrelated text.

        If the embedder or Qdrant fails, this logs a warning and returns what it has, which is usually nothing.
        """
        found: Scores = {}
        if not self._is_available():
            return found
        with self.softly():
            client = self._client()
            name, model = self._collection(client)
            # The query goes first. A backlog may use up the rate limit, and what is embedded can still be searched.
            vector = self._query_vector(client, query[-_QUERY_CHARACTERS:])
            rate_limit = None
            try:
                self._catch_up(within if catch_up else (), PER_TURN, lambda: client)
            except RateLimitedError as error:
                rate_limit = error
            found = self._nearest(name, model, vector, within, only, limit)
            if rate_limit:
                raise rate_limit
        return found

    def related(self, one: str, other: str) -> bool | None:
        """Tells whether two texts are about one subject. If the embedder fails, this warns and returns None."""
        key = hash((one, other))
        with self._cache_lock:
            are_related = self._related_texts.get(key)  # Each turn of a task asks about the earlier turns again.
        if are_related is None and self._is_available():
            with self.softly():
                client = self._client()
                are_related = self._identified(client).are_related(*client.documents([one, other]))
                with self._cache_lock:
                    self._related_texts[key] = are_related
        return are_related

    def catch_up(self, within: Sequence[Tape], most: float = math.inf, *, patience: float | None = None) -> None:
        """Embeds the new passages of these tapes.

        Args:
            most: About how many passages to embed before stopping.
            patience: The seconds for which each batch waits out a rate limit. By default it is as long as a turn waits.
        """
        if self._embedder is not None:
            self._catch_up(within, most, partial(self._client, patience))

    def purge(self) -> None:
        """Removes the vectors of what was forgotten or indexed anew, whichever process did that.

        The database keeps a list of them. Each row is a tape's index key, or `KEY:NUMBER` for one of its passages.
        """
        rows = self._database.read(lambda sql: sql.rows("SELECT index_key FROM unlost_purges"))
        if not rows:
            return
        collections = self._remove([listed for (listed,) in rows])
        # An index with no collection of this database may be the wrong one, so the list is kept for the right one.
        if collections:
            self._database.write(lambda sql: sql.many("DELETE FROM unlost_purges WHERE index_key = ?", rows))

    def drop(self) -> None:
        """Deletes all of this database's collections."""
        with self._connection.index() as index:
            for name in index.collections(self._prefix):
                index.drop(name)
        self._model = self._collection_name = None

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def softly(self) -> Iterator[None]:
        """Turns a failure of the embedder or of Qdrant into a warning. One outage gives one warning."""
        started = time.monotonic()
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            self._is_rate_limited = isinstance(error, RateLimitedError)
            self._forget_what_may_be_stale(error)
            self._pause_after(error, started)
            self._warn_once(error)
        else:
            self._last_fault = ""
            self._is_rate_limited = False

    def _forget_what_may_be_stale(self, error: Exception) -> None:
        if isinstance(error, RateLimitedError):
            return
        self._collection_name = None
        if not isinstance(error, QdrantError):  # The embedder may now serve another model.
            self._model = None
            self._forget_queries()

    def _pause_after(self, error: Exception, started: float) -> None:
        now = time.monotonic()
        wasted = now - max(started, self._progressed_at)  # Work that went well before the failure does not count.
        if isinstance(error, RateLimitedError):
            wasted = error.took
        self._paused_until = now
        if wasted > _QUICK_FAILURE_SECONDS:
            self._paused_until += min(_MAX_PAUSE_SECONDS, _PAUSE_FACTOR * wasted)

    def _warn_once(self, error: Exception) -> None:
        fault = describe_vector_error(error)
        if fault != self._last_fault:
            extent = "for what is not embedded yet" if self._is_rate_limited else "alone"
            logger.warning("%s Search uses the full-text index %s, and vectors are caught up later.", fault, extent)
        self._last_fault = fault

    def _is_available(self) -> bool:
        return self._embedder is not None and time.monotonic() >= self._paused_until

    def _client(self, patience: float | None = None) -> EmbedderClient:
        assert self._embedder is not None
        if not patience:
            patience = 0 if self._is_rate_limited else TURN_PATIENCE
        return EmbedderClient(self._embedder, self._timeout, patience)

    def _catch_up(self, within: Sequence[Tape], most: float, client_for_batch: Callable[[], EmbedderClient]) -> None:
        name, model = self._collection(client_for_batch())
        self.purge()
        marker_ids = [_point_id(tape.index_key, _MARKER_NUMBER) for tape in within]
        with self._connection.index() as index:
            markers = index.payloads(name, marker_ids) if marker_ids else []
        done_by_key = {marker["key"]: marker["done"] for marker in markers}

        for tape in within:
            done = done_by_key.get(tape.index_key, 0)
            while done < tape.passages and most > 0:
                batch = self._database.read(partial(passages.following, tape=tape, number=done, most=self._batch_size))
                if not batch:
                    break
                vectors = self._embed(client_for_batch(), batch)
                tape_remains = self._store(name, model, tape, batch, vectors)
                if not tape_remains:
                    break
                done = passages.number_of(batch[-1].id)
                most -= len(batch)

    def _nearest(
        self, name: str, model: EmbeddingModel, vector: Vector, within: Sequence[Tape], only: Filter, limit: int
    ) -> Scores:
        if len(vector) != model.size:
            raise BadVectorsError
        tape_ids = {tape.index_key: tape.id for tape in within}
        with self._connection.index() as index:
            # The tapes' markers may be among the results. Filtering them out in Qdrant would cost half as much again.
            found = index.nearest(name, vector, list(tape_ids), only, limit + len(tape_ids), model.floor)
        scores: Scores = {}
        for payload, cosine in found:
            is_passage = "n" in payload
            if is_passage and cosine > model.floor and len(scores) < limit:
                scores[passages.passage_id(tape_ids[payload["key"]], payload["n"])] = cosine - model.floor
        return scores

    def _query_vector(self, client: EmbedderClient, query: str) -> Vector:
        with self._cache_lock:
            vector = self._query_vectors.get(hash(query))
        if vector is None:
            vector = client.query(query)
            with self._cache_lock:
                self._query_vectors[hash(query)] = vector
        return vector

    def _forget_queries(self) -> None:
        with self._cache_lock:
            self._query_vectors.clear()

    def _embed(self, client: EmbedderClient, batch: list[Passage]) -> list[Vector | None]:
        """Embeds a batch. A rate limit halves the next one, since a limit on tokens may never admit a full one."""
        try:
            vectors = client.documents_or_none([passage.text for passage in batch])
        except RateLimitedError:
            self._batch_size = max(1, len(batch) // 2)
            raise
        self._batch_size = min(_MAX_BATCH_SIZE, self._batch_size + 1)
        return vectors

    def _store(
        self, name: str, model: EmbeddingModel, tape: Tape, batch: list[Passage], vectors: list[Vector | None]
    ) -> bool:
        """Stores a batch's vectors, and tells whether their tape is still there."""
        key = tape.index_key
        points = []
        for passage, vector in zip(batch, vectors, strict=True):
            if vector is None:
                continue
            if len(vector) != model.size:
                raise BadVectorsError
            number = passages.number_of(passage.id)
            payload = {"key": key, "n": number, "kind": passage.kind, "at": passage.at}
            points.append(Point(_point_id(key, number), vector, payload))
        progress = {"key": key, "done": passages.number_of(batch[-1].id)}
        marker = Point(_point_id(key, _MARKER_NUMBER), [1.0] * model.size, progress)
        with self._connection.index() as index:
            index.upsert(name, points, marker)

        # Some of the passages may have been forgotten while the embedder ran.
        forgotten = self._database.read(partial(_forgotten, tape, batch))
        if forgotten:
            self._remove(forgotten)
        self._progressed_at = time.monotonic()
        return key not in forgotten

    def _identified(self, client: EmbedderClient) -> EmbeddingModel:
        model = self._model or client.identify()
        self._model = model
        return model

    def _collection(self, client: EmbedderClient) -> tuple[str, EmbeddingModel]:
        """Returns the name of the collection for the embedder's model, and that model."""
        model = self._identified(client)
        name = self._collection_name
        if name is None or self._collection_pid != os.getpid():  # A forked child may have an index of its own.
            with self._connection.index() as index:
                name = self._find_or_create_collection(index, model)
            self._collection_name = name
            self._collection_pid = os.getpid()
            self._progressed_at = time.monotonic()
        return name, model

    def _find_or_create_collection(self, index: Index, model: EmbeddingModel) -> str:
        existing = index.collections(self._prefix)
        for name in existing:
            if any(model.made(payload["probes"]) for payload in index.payloads(name, [_MODEL_POINT_ID])):
                return name
        if existing:
            logger.warning("The embedding model has changed, so messages are embedded again as they are needed.")
        name = self._prefix + model.name
        index.create(name, Point(_MODEL_POINT_ID, [1.0] * model.size, {"probes": model.probes}))
        return name

    def _remove(self, listed: list[str]) -> list[str]:
        """Deletes the points that these rows of the purge list name, and returns the collections that it looked in."""
        keys, ids = [], []
        for row in listed:
            key, _, number = row.partition(":")
            if number:
                ids.append(_point_id(key, int(number)))
            else:
                keys.append(key)
        self._forget_queries()
        with self._connection.index() as index:
            collections = index.collections(self._prefix)
            for name in collections:
                index.remove(name, keys, ids)
        return collections


def _forgotten(tape: Tape, batch: list[Passage], sql: Sql) -> list[str]:
    """Returns those of the passages that are gone, as rows of the purge list."""
    current = tapes.by_id(sql, tape.id)
    if current is None or current.index_key != tape.index_key:
        return [tape.index_key]
    ids = {passage.id for passage in batch}
    gone = ids - {passage.id for passage in passages.fetch(sql, ids)}
    return [f"{tape.index_key}:{passages.number_of(id)}" for id in gone]


def _point_id(key: str, number: int) -> str:
    return str(uuid.uuid5(uuid.UUID(key), str(number)))
