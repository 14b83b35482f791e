"""The vector index in Qdrant. It is derived from the text index and holds no text.

Each embedding model has a collection. How far a tape has been embedded is a point in that collection, so an index
that was lost, restored or made by another model is filled from where it really stands.
"""

import logging
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from unlost.errors import StorageError
from unlost.search import embedding
from unlost.search.embedding import BadVectorsError, Embedder, Model, Vector
from unlost.search.qdrant import Connection, FolderInUseError, library
from unlost.search.ranking import Scores
from unlost.storage import passages, tapes
from unlost.storage.database import Database
from unlost.storage.passages import Filter, Passage
from unlost.storage.tapes import Tape

logger = logging.getLogger("unlost")

PER_TURN = 1024
"""The most passages that one search waits to have embedded. Later searches go on from there."""
_BATCH = 64
_REST = 20
"""After a failure, vector search rests this many times as long as the failure took, so an outage costs little."""
_MODEL_POINT = str(uuid.UUID(int=0))


class Vectors:
    def __init__(self, database: Database, embedder: Embedder | None, place: Any, timeout: float | None) -> None:
        self._database = database
        self._embedder = embedder
        self._timeout = timeout
        self._connection = Connection(place)
        self._models = library().models
        identity = database.read(lambda sql: sql.value("SELECT value FROM unlost_meta WHERE key = 'id'"))
        self._prefix = f"unlost_{identity}_"
        self._opened: tuple[str, Model] | None = None
        self._query_vector = lru_cache(maxsize=16)(lambda query: self._embed([query])[0])
        self._resting_until = 0.0
        self._last_fault = ""

    def similar(self, query: str, within: Sequence[Tape], only: Filter, most: int, *, catch_up: bool) -> Scores:
        """How far each related passage stands above the level of unrelated text. Empty, with a warning, on failure."""
        found: Scores = {}
        if self._embedder is not None and time.monotonic() >= self._resting_until:
            with self.softly():
                self.catch_up(within if catch_up else (), PER_TURN)
                found = self._similar(query, within, only, most)
        return found

    def catch_up(self, within: Sequence[Tape], most: float = math.inf) -> None:
        if self._embedder is None:
            return
        name, model = self._collection()
        self.purge()
        with self._connection.client() as client:
            marks = client.retrieve(name, [_point(tape, 0) for tape in within]) if within else []
        progress = {mark.payload["key"]: mark.payload["done"] for mark in marks}
        for tape in within:
            done = progress.get(tape.index_key, 0)
            while done < tape.passages and most > 0:
                batch = self._database.read(partial(passages.following, tape=tape, number=done, most=_BATCH))
                if not batch or not self._store(name, model, tape, batch):
                    break
                done, most = passages.number_of(batch[-1].id), most - len(batch)

    def purge(self) -> None:
        """Remove the vectors of tapes that were forgotten or indexed anew, whichever process did that."""
        keys = [key for (key,) in self._database.read(lambda sql: sql.rows("SELECT index_key FROM unlost_purges"))]
        # An index with no collection of this database may be the wrong one, so the list is kept for the right one.
        if keys and self._remove(keys):
            rows = [(key,) for key in keys]
            self._database.write(lambda sql: sql.many("DELETE FROM unlost_purges WHERE index_key = ?", rows))

    def drop(self) -> None:
        with self._connection.client() as client:
            for name in self._collections(client):
                client.delete_collection(name)
        self._opened = None

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def softly(self) -> Iterator[None]:
        """Turn a failure of the embedder or of Qdrant into a warning, one for each outage."""
        started = time.monotonic()
        try:
            yield
            self._last_fault = ""
        except StorageError:
            raise
        except Exception as error:
            now = time.monotonic()
            self._opened = None
            self._query_vector.cache_clear()
            self._resting_until = now + (min(300, _REST * (now - started)) if now - started > 1 else 0)
            if (fault := describe(error)) != self._last_fault:
                logger.warning("%s Search uses the full-text index alone, and vectors are caught up later.", fault)
            self._last_fault = fault

    def _similar(self, query: str, within: Sequence[Tape], only: Filter, most: int) -> Scores:
        (name, model), vector, models = self._collection(), self._query_vector(query[-2000:]), self._models
        ids = {tape.index_key: tape.id for tape in within}
        # Only passages have a time, so this range also leaves out the points that mark progress.
        since = only.since if only.since is not None else -(2**62)
        tests = [
            self._among("key", list(ids)),
            models.FieldCondition(key="at", range=models.Range(gte=since, lt=only.until)),
        ]
        if only.kinds:
            tests.append(self._among("kind", only.kinds))
        with self._connection.client() as client:
            points = client.query_points(name, vector, query_filter=models.Filter(must=tests), limit=most).points
        floor = model.floor
        return {
            passages.passage_id(ids[p.payload["key"]], p.payload["n"]): p.score - floor
            for p in points
            if p.score > floor
        }

    def _store(self, name: str, model: Model, tape: Tape, batch: list[Passage]) -> bool:
        point, key = self._models.PointStruct, tape.index_key
        assert self._embedder is not None
        vectors = embedding.embed_each(self._embedder, [passage.text for passage in batch], self._timeout)
        points = []
        for passage, vector in zip(batch, vectors, strict=True):
            number = passages.number_of(passage.id)
            if vector is not None:
                if len(vector) != model.size:
                    raise BadVectorsError
                payload = {"key": key, "n": number, "kind": passage.kind, "at": passage.at}
                points.append(point(id=_point(tape, number), vector=vector, payload=payload))
        points.append(point(id=_point(tape, 0), vector=[1.0] * model.size, payload={"key": key, "done": number}))
        with self._connection.client() as client:
            client.upsert(name, points)
        now = self._database.read(lambda sql: tapes.by_id(sql, tape.id))
        if now is None or now.index_key != key:  # It was forgotten while the embedder ran.
            self._remove([key])
            return False
        return True

    def _collection(self) -> tuple[str, Model]:
        if opened := self._opened:
            return opened
        assert self._embedder is not None
        model = embedding.identify(self._embedder, self._timeout)
        with self._connection.client() as client:
            existing = self._collections(client)
            for name in existing:
                if any(model.made(point.payload["probes"]) for point in client.retrieve(name, [_MODEL_POINT])):
                    break
            else:
                if existing:
                    logger.warning(
                        "The embedding model has changed, so messages are embedded again as they are needed."
                    )
                name = self._create(client, model)
        self._opened = (name, model)
        return name, model

    def _create(self, client: Any, model: Model) -> str:
        name, models = self._prefix + model.name, self._models
        if not client.collection_exists(name):
            client.create_collection(name, models.VectorParams(size=model.size, distance=models.Distance.COSINE))
        if not self._connection.embedded:
            for field, kind in (("key", "keyword"), ("kind", "keyword"), ("at", "integer")):
                client.create_payload_index(name, field, models.PayloadSchemaType(kind))
        payload = {"probes": model.probes}
        client.upsert(name, [models.PointStruct(id=_MODEL_POINT, vector=[1.0] * model.size, payload=payload)])
        return name

    def _collections(self, client: Any) -> list[str]:
        return sorted(c.name for c in client.get_collections().collections if c.name.startswith(self._prefix))

    def _remove(self, keys: list[str]) -> list[str]:
        """Returns the collections that were searched for them."""
        selector = self._models.FilterSelector(filter=self._models.Filter(must=[self._among("key", keys)]))
        with self._connection.client() as client:
            for name in (names := self._collections(client)):
                client.delete(name, selector)
        return names

    def _among(self, field: str, values: Sequence[str]) -> Any:
        return self._models.FieldCondition(key=field, match=self._models.MatchAny(any=list(values)))

    def _embed(self, texts: Sequence[str]) -> list[Vector]:
        assert self._embedder is not None
        return embedding.embed(self._embedder, texts, self._timeout)


def describe(error: Exception) -> str:
    if isinstance(error, FolderInUseError):
        return (
            f"Another process has the embedded Qdrant index at {error} open. For several workers, run a Qdrant "
            "server and pass its URL as qdrant=."
        )
    if isinstance(error, BadVectorsError):
        return "The embedder must return one finite vector for each text, all of one length."
    return f"The embedder or Qdrant failed ({type(error).__name__})."


def _point(tape: Tape, number: int) -> str:
    return str(uuid.uuid5(uuid.UUID(tape.index_key), str(number)))
