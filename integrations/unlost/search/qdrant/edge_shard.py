"""One collection of the embedded index: a shard of Qdrant's own engine, in a folder."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import qdrant_edge as edge
from qdrant_edge import UpdateOperation

from unlost.search.qdrant.interface import INDEXED_FIELDS, Payload, Point, Vector
from unlost.storage.passages import Filter

_MAX_UNSAVED = 64
"""A save takes as long as a turn, so it waits for this many points. After a crash, the unsaved are embedded again."""
_PAGE_SIZE = 4096


def build_shard(folder: Path, pages: Iterator[list[Point]]) -> None:
    """Makes a shard of these points, if there are any. Its folder appears only once the shard is complete."""
    first = next(pages, None)
    if first is None:
        return
    unfinished = folder.with_name(f".{folder.name}")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    config = edge.EdgeConfig(
        vectors=edge.EdgeVectorParams(size=len(first[0].vector), distance=edge.Distance.Cosine),
        # This turns off the HNSW graph. For 50,000 points it takes a minute to build, and an exact search 10 ms.
        optimizers=edge.EdgeOptimizersConfig(indexing_threshold=0, deleted_threshold=0.5, default_segment_number=1),
        max_search_threads=1,
        wal_enabled=False,  # A write-ahead log would keep forgotten vectors.
    )
    shard = edge.EdgeShard.create(str(unfinished), config)
    try:
        for field, kind in INDEXED_FIELDS.items():
            shard.update(UpdateOperation.create_field_index(field, getattr(edge.PayloadSchemaType, kind.title())))
        for points in chain([first], pages):
            shard.update(_upsert(points))
        shard.flush()
    finally:
        shard.close()
    unfinished.rename(folder)


class Shard:
    """An open shard. Its methods are those of `Index`, for one collection."""

    def __init__(self, folder: Path) -> None:
        self._shard = edge.EdgeShard.load(str(folder))
        self._markers: dict[str, Point] = {}
        """The markers that wait until their points are on disk, because the engine saves its files one by one."""
        self._unsaved = 0

    def upsert(self, points: Sequence[Point], marker: Point) -> None:
        if points:
            self._shard.update(_upsert(points))
        self._markers[marker.id] = marker
        self._unsaved += len(points)
        if self._unsaved >= _MAX_UNSAVED:
            self._save()

    def payloads(self, ids: Sequence[str]) -> list[Payload]:
        saved = self._shard.retrieve([id for id in ids if id not in self._markers], True, False)
        waiting = [self._markers[id] for id in ids if id in self._markers]
        return [record.payload or {} for record in saved] + [marker.payload for marker in waiting]

    def nearest(
        self, vector: Vector, keys: Sequence[str], only: Filter, limit: int, floor: float
    ) -> list[tuple[Payload, float]]:
        conditions: list[Any] = [_is_any_of("key", keys)]
        if only.kinds:
            conditions.append(_is_any_of("kind", only.kinds))
        if only.since is not None or only.until is not None:
            conditions.append(edge.FieldCondition(key="at", range=edge.RangeFloat(gte=only.since, lt=only.until)))
        query = edge.Query.Nearest(vector)
        wanted = edge.Filter(must=conditions)
        request = edge.QueryRequest(limit, query=query, filter=wanted, with_payload=True, score_threshold=floor)
        return [(point.payload or {}, point.score) for point in self._shard.query(request)]

    def remove(self, keys: Sequence[str], ids: Sequence[str]) -> None:
        """Overwrites the vectors and then deletes the points.

        The engine only flags a point as deleted, and a text can be guessed from the vector that would stay on disk.
        """
        self._save()
        conditions: list[Any] = [_is_any_of("key", keys), edge.HasIdCondition(set(ids))]
        request = edge.ScrollRequest(limit=_PAGE_SIZE, filter=edge.Filter(should=conditions), with_vector=True)
        while records := self._shard.scroll(request)[0]:
            vector: Any = records[0].vector
            blank = [1.0] * len(vector)
            self._shard.update(UpdateOperation.update_vectors([edge.PointVectors(r.id, blank) for r in records]))
            self._shard.update(UpdateOperation.delete_points([record.id for record in records]))
        self._shard.flush()
        if self._shard.optimize():  # Once half of the points are deleted, this copies the others to a new segment.
            self._shard.flush()  # Only this removes the old copy.

    def close(self) -> None:
        try:
            self._save()
        finally:
            self._shard.close()

    def _save(self) -> None:
        if self._markers:
            self._shard.flush()
            self._shard.update(_upsert(self._markers.values()))
            self._shard.flush()
        self._markers, self._unsaved = {}, 0


def _upsert(points: Iterable[Point]) -> UpdateOperation:
    return UpdateOperation.upsert_points([edge.Point(*point) for point in points])


def _is_any_of(field: str, values: Sequence[str]) -> edge.FieldCondition:
    return edge.FieldCondition(key=field, match=edge.MatchAny(list(values)))
