"""The vector index behind a QdrantClient: on a server, in the client's local mode, or wherever a user's own points."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from qdrant_client import QdrantClient, models

from unlost.search.qdrant.interface import INDEXED_FIELDS, FolderInUseError, Payload, Point, Vector
from unlost.storage.passages import Filter

_PAGE_SIZE = 4096


def on_server(url: str) -> QdrantClient:
    return QdrantClient(url=url, api_key=os.environ.get("QDRANT_API_KEY", "").strip() or None, timeout=5)


def in_local_mode(folder: Path | None) -> QdrantClient:
    """Opens qdrant-client's own embedded index. It serves if the engine is missing, and to convert its folders."""
    if folder is None:
        return QdrantClient(":memory:")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ResourceWarning)
            warnings.filterwarnings("ignore", "Local mode is not recommended")
            return QdrantClient(path=str(folder), force_disable_check_same_thread=True)
    except RuntimeError as error:
        if "already accessed" in str(error):
            raise FolderInUseError(folder) from None
        raise


def is_local(client: QdrantClient) -> bool:
    return type(client._client).__name__ == "QdrantLocal"


class ClientIndex:
    """An `Index` that a QdrantClient serves.

    Args:
        connect: Returns the client. Each process calls it once, because a forked child must not share its parent's
            sockets.
        owned: Whether closing the index closes the client too.
    """

    def __init__(self, connect: Callable[[], QdrantClient], *, owned: bool = True) -> None:
        self._connect = connect
        self._owned = owned
        self._clients: dict[int, QdrantClient] = {}

    def collections(self, prefix: str) -> list[str]:
        return sorted(c.name for c in self._client.get_collections().collections if c.name.startswith(prefix))

    def create(self, name: str, first: Point) -> None:
        client = self._client
        if not client.collection_exists(name):
            client.create_collection(name, models.VectorParams(size=len(first.vector), distance=models.Distance.COSINE))
        if not is_local(client):
            for field, kind in INDEXED_FIELDS.items():
                client.create_payload_index(name, field, models.PayloadSchemaType(kind))
        self.upsert(name, [], first)

    def upsert(self, name: str, points: Sequence[Point], marker: Point) -> None:
        self._client.upsert(name, [models.PointStruct(**point._asdict()) for point in (*points, marker)])

    def payloads(self, name: str, ids: Sequence[str]) -> list[Payload]:
        return [record.payload or {} for record in self._client.retrieve(name, ids)]

    def nearest(
        self, name: str, vector: Vector, keys: Sequence[str], only: Filter, limit: int, floor: float
    ) -> list[tuple[Payload, float]]:
        conditions: list[Any] = [_is_any_of("key", keys)]
        if only.kinds:
            conditions.append(_is_any_of("kind", only.kinds))
        if only.since is not None or only.until is not None:
            conditions.append(models.FieldCondition(key="at", range=models.Range(gte=only.since, lt=only.until)))
        wanted = models.Filter(must=conditions)
        found = self._client.query_points(name, vector, query_filter=wanted, limit=limit, score_threshold=floor)
        return [(point.payload or {}, point.score) for point in found.points]

    def remove(self, name: str, keys: Sequence[str], ids: Sequence[str]) -> None:
        conditions: list[Any] = [_is_any_of("key", keys)] if keys else []
        if ids:
            conditions.append(models.HasIdCondition(has_id=list(ids)))
        if conditions:  # An empty filter would match every point.
            self._client.delete(name, models.FilterSelector(filter=models.Filter(should=conditions)))

    def drop(self, name: str) -> None:
        self._client.delete_collection(name)

    def release(self) -> None:
        pass

    def close(self) -> None:
        client = self._clients.pop(os.getpid(), None)
        if client and self._owned:
            client.close()

    def pages(self, name: str) -> Iterator[list[Point]]:
        """Yields every point of a collection, a page at a time."""
        offset: Any = None
        while True:
            page: Any = self._client.scroll(name, limit=_PAGE_SIZE, offset=offset, with_vectors=True)
            records, offset = page
            if records:
                yield [Point(record.id, record.vector, record.payload) for record in records]
            if offset is None:
                return

    @property
    def _client(self) -> QdrantClient:
        pid = os.getpid()
        return self._clients.get(pid) or self._clients.setdefault(pid, self._connect())


def _is_any_of(field: str, values: Sequence[str]) -> models.FieldCondition:
    return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))
