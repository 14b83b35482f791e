"""The vector index in Qdrant. It is derived from the text index and holds no text.

Each embedding model has a collection. How far a tape has been embedded is a point in that collection, so an index
that was lost, restored or made by another model is filled from where it really stands.
"""

import logging
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from unlost.errors import StorageError
from unlost.search.embedding import BadVectorsError, Embedder, Embedding, Model, RateLimitedError
from unlost.search.qdrant.connection import Connection
from unlost.search.qdrant.interface import Point, QdrantError, Vector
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
_BATCH = 64
_QUERIES = 16
_VERDICTS = 1024
_REST = 20
"""After a failure, vector search rests this many times as long as the failure took, so an outage costs little."""
_MODEL_POINT = str(uuid.UUID(int=0))


class VectorSearch:
    def __init__(self, database: Database, embedder: Embedder | None, place: Any, timeout: float | None) -> None:
        self._database = database
        self._embedder = embedder
        self._timeout = timeout
        self._connection = Connection(place)
        identity = database.read(lambda sql: sql.value("SELECT value FROM unlost_meta WHERE key = 'id'"))
        self._prefix = f"unlost_{identity}_"
        self._model: Model | None = None
        self._name: str | None = None
        self._named_in = os.getpid()
        self._queries: dict[int, Vector] = {}
        """The last few queries' vectors, by the hash of their text."""
        self._verdicts: dict[int, bool] = {}
        """Whether two texts were related, by their hash. Each turn of a task asks about the earlier ones again."""
        self._batch = _BATCH
        self._limited = False
        self._resting_until = self._progressed_at = 0.0
        self._last_fault = ""

    def similar(self, query: str, within: Sequence[Tape], only: Filter, most: int, *, catch_up: bool) -> Scores:
        """How far each related passage stands above the level of unrelated text. Empty, with a warning, on failure."""
        found: Scores = {}
        if self._embedder is not None and time.monotonic() >= self._resting_until:
            with self.softly():
                embedding = self._embedding()
                name, model = self._collection(embedding)
                # The query goes first: a backlog may use up the rate limit, and what is embedded can still be found.
                vector = self._query_vector(embedding, query[-2000:])
                limited = None
                try:
                    self._catch_up(within if catch_up else (), PER_TURN, lambda: embedding)
                except RateLimitedError as error:
                    limited = error
                found = self._similar(name, model, vector, within, only, most)
                if limited:
                    raise limited
        return found

    def related(self, one: str, other: str) -> bool | None:
        """Whether two texts are about one subject. None, with a warning, on failure."""
        key = hash((one, other))
        verdict = self._verdicts.get(key)
        if verdict is None and self._embedder is not None and time.monotonic() >= self._resting_until:
            with self.softly():
                embedding = self._embedding()
                model = self._model = self._model or embedding.identify()
                verdict = model.are_related(*embedding.documents([one, other]))
                self._verdicts = dict([*self._verdicts.items(), (key, verdict)][-_VERDICTS:])
        return verdict

    def catch_up(self, within: Sequence[Tape], most: float = math.inf, *, patience: float | None = None) -> None:
        """Embed these tapes' new passages. Each batch waits out a rate limit for `patience`, by default a turn's."""
        if self._embedder is not None:
            self._catch_up(within, most, partial(self._embedding, patience))

    def purge(self) -> None:
        """Remove the vectors of what was forgotten or indexed anew, whichever process did that.

        Each row of the list is a tape's index key, or `KEY:NUMBER` for one of its passages.
        """
        rows = self._database.read(lambda sql: sql.rows("SELECT index_key FROM unlost_purges"))
        # An index with no collection of this database may be the wrong one, so the list is kept for the right one.
        if rows and self._remove([listed for (listed,) in rows]):
            self._database.write(lambda sql: sql.many("DELETE FROM unlost_purges WHERE index_key = ?", rows))

    def drop(self) -> None:
        with self._connection.index() as index:
            for name in index.collections(self._prefix):
                index.drop(name)
        self._model = self._name = None

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def softly(self) -> Iterator[None]:
        """Turn a failure of the embedder or of Qdrant into a warning, one for each outage."""
        started = time.monotonic()
        try:
            yield
            self._last_fault, self._limited = "", False
        except StorageError:
            raise
        except Exception as error:
            now, started = time.monotonic(), max(started, self._progressed_at)  # Work that went well earns no rest.
            self._limited = isinstance(error, RateLimitedError)
            if isinstance(error, RateLimitedError):
                started = now - error.took
            elif isinstance(error, QdrantError):
                self._name = None
            else:  # The model may have changed.
                self._model = self._name = None
                self._queries = {}
            self._resting_until = now + (min(300, _REST * (now - started)) if now - started > 1 else 0)
            if (fault := describe_vector_error(error)) != self._last_fault:
                alone = "for what is not embedded yet" if self._limited else "alone"
                logger.warning("%s Search uses the full-text index %s, and vectors are caught up later.", fault, alone)
            self._last_fault = fault

    def _catch_up(self, within: Sequence[Tape], most: float, embedding: Callable[[], Embedding]) -> None:
        name, model = self._collection(embedding())
        self.purge()
        with self._connection.index() as index:
            marks = index.payloads(name, [_point(tape.index_key, 0) for tape in within]) if within else []
        progress = {mark["key"]: mark["done"] for mark in marks}
        for tape in within:
            done = progress.get(tape.index_key, 0)
            while done < tape.passages and most > 0:
                batch = self._database.read(partial(passages.following, tape=tape, number=done, most=self._batch))
                if not batch or not self._store(name, model, tape, batch, self._embed(embedding(), batch)):
                    break
                done, most = passages.number_of(batch[-1].id), most - len(batch)

    def _similar(
        self, name: str, model: Model, vector: Vector, within: Sequence[Tape], only: Filter, most: int
    ) -> Scores:
        if len(vector) != model.size:
            raise BadVectorsError
        ids = {tape.index_key: tape.id for tape in within}
        with self._connection.index() as index:
            # Each tape's mark may be among them. To filter those out would cost half as much again as the search.
            found = index.nearest(name, vector, list(ids), only, most + len(ids), model.floor)
        matches = [(payload, score) for payload, score in found if "n" in payload and score > model.floor][:most]
        return {
            passages.passage_id(ids[payload["key"]], payload["n"]): score - model.floor for payload, score in matches
        }

    def _query_vector(self, embedding: Embedding, query: str) -> Vector:
        if (vector := self._queries.get(hash(query))) is None:
            vector = embedding.query(query)
            self._queries = dict([*self._queries.items(), (hash(query), vector)][-_QUERIES:])
        return vector

    def _embed(self, embedding: Embedding, batch: list[Passage]) -> list[Vector | None]:
        """A whole batch may be more than a limit on tokens ever lets through, so a limit halves the next one."""
        try:
            vectors = embedding.each([passage.text for passage in batch])
        except RateLimitedError:
            self._batch = max(1, len(batch) // 2)
            raise
        self._batch = min(_BATCH, self._batch + 1)
        return vectors

    def _store(self, name: str, model: Model, tape: Tape, batch: list[Passage], vectors: list[Vector | None]) -> bool:
        key, points = tape.index_key, []
        for passage, vector in zip(batch, vectors, strict=True):
            number = passages.number_of(passage.id)
            if vector is not None:
                if len(vector) != model.size:
                    raise BadVectorsError
                payload = {"key": key, "n": number, "kind": passage.kind, "at": passage.at}
                points.append(Point(_point(key, number), vector, payload))
        with self._connection.index() as index:
            index.upsert(name, points, Point(_point(key, 0), [1.0] * model.size, {"key": key, "done": number}))
        if forgotten := self._database.read(partial(_forgotten, tape, batch)):  # While the embedder ran.
            self._remove(forgotten)
        self._progressed_at = time.monotonic()
        return key not in forgotten

    def _collection(self, embedding: Embedding) -> tuple[str, Model]:
        model = self._model = self._model or embedding.identify()
        if (name := self._name) and self._named_in == os.getpid():  # A forked child may have an index of its own.
            return name, model
        with self._connection.index() as index:
            existing = index.collections(self._prefix)
            for name in existing:
                if any(model.made(payload["probes"]) for payload in index.payloads(name, [_MODEL_POINT])):
                    break
            else:
                if existing:
                    logger.warning(
                        "The embedding model has changed, so messages are embedded again as they are needed."
                    )
                name = self._prefix + model.name
                index.create(name, Point(_MODEL_POINT, [1.0] * model.size, {"probes": model.probes}))
        self._name, self._named_in, self._progressed_at = name, os.getpid(), time.monotonic()
        return name, model

    def _remove(self, listed: list[str]) -> list[str]:
        """Returns the collections that were searched for them."""
        parts = [row.partition(":") for row in listed]
        keys = [key for key, _, number in parts if not number]
        ids = [_point(key, int(number)) for key, _, number in parts if number]
        self._queries = {}
        with self._connection.index() as index:
            for name in (names := index.collections(self._prefix)):
                index.remove(name, keys, ids)
        return names

    def _embedding(self, patience: float | None = None) -> Embedding:
        assert self._embedder is not None
        return Embedding(self._embedder, self._timeout, patience or (0 if self._limited else TURN_PATIENCE))


def _forgotten(tape: Tape, batch: list[Passage], sql: Sql) -> list[str]:
    """What is gone of these passages, in the form of the purge list."""
    now = tapes.by_id(sql, tape.id)
    if now is None or now.index_key != tape.index_key:
        return [tape.index_key]
    ids = {passage.id for passage in batch}
    gone = ids - {passage.id for passage in passages.fetch(sql, ids)}
    return [f"{tape.index_key}:{passages.number_of(id)}" for id in gone]


def _point(key: str, number: int) -> str:
    return str(uuid.uuid5(uuid.UUID(key), str(number)))
