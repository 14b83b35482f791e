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

_UNSAVED = 64
"""Saving costs as much as a turn, so it waits for this many points. After a crash they are embedded again."""
_PAGE = 4096


def build(folder: Path, pages: Iterator[list[Point]]) -> None:
    """Make a shard of these points, if there are any. The folder appears only once it is whole."""
    if (first := next(pages, None)) is None:
        return
    unfinished = folder.with_name(f".{folder.name}")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    config = edge.EdgeConfig(
        vectors=edge.EdgeVectorParams(size=len(first[0].vector), distance=edge.Distance.Cosine),
        # No graph: one takes a minute to build for 50,000 points, which an exact search reads in 10 ms.
        optimizers=edge.EdgeOptimizersConfig(indexing_threshold=0, deleted_threshold=0.5, default_segment_number=1),
        max_search_threads=1,
        wal_enabled=False,  # A log would keep forgotten vectors.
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
    def __init__(self, folder: Path) -> None:
        self._shard = edge.EdgeShard.load(str(folder))
        self._marks: dict[str, Point] = {}
        """The engine saves its files one by one, so a mark is held back until the points that it vouches for are."""
        self._unsaved = 0

    def upsert(self, points: Sequence[Point], mark: Point) -> None:
        if points:
            self._shard.update(_upsert(points))
        self._marks[mark.id] = mark
        self._unsaved += len(points)
        if self._unsaved >= _UNSAVED:
            self._save()

    def payloads(self, ids: Sequence[str]) -> list[Payload]:
        saved = self._shard.retrieve([id for id in ids if id not in self._marks], True, False)
        return [record.payload or {} for record in saved] + [self._marks[id].payload for id in ids if id in self._marks]

    def nearest(
        self, vector: Vector, keys: Sequence[str], only: Filter, most: int, floor: float
    ) -> list[tuple[Payload, float]]:
        tests: list[Any] = [_among("key", keys)]
        if only.kinds:
            tests.append(_among("kind", only.kinds))
        if only.since is not None or only.until is not None:
            tests.append(edge.FieldCondition(key="at", range=edge.RangeFloat(gte=only.since, lt=only.until)))
        query, among = edge.Query.Nearest(vector), edge.Filter(must=tests)
        request = edge.QueryRequest(most, query=query, filter=among, with_payload=True, score_threshold=floor)
        return [(point.payload or {}, point.score) for point in self._shard.query(request)]

    def remove(self, keys: Sequence[str], ids: Sequence[str]) -> None:
        """The engine only marks a point as deleted. Text can be guessed from a vector, so it is overwritten first."""
        self._save()
        tests: list[Any] = [_among("key", keys), edge.HasIdCondition(set(ids))]
        request = edge.ScrollRequest(limit=_PAGE, filter=edge.Filter(should=tests), with_vector=True)
        while records := self._shard.scroll(request)[0]:
            vector: Any = records[0].vector
            blank = [1.0] * len(vector)
            self._shard.update(UpdateOperation.update_vectors([edge.PointVectors(r.id, blank) for r in records]))
            self._shard.update(UpdateOperation.delete_points([record.id for record in records]))
        self._shard.flush()
        if self._shard.optimize():  # It copies the points that are left, once half are deleted ones.
            self._shard.flush()  # Only this removes the old copy.

    def close(self) -> None:
        try:
            self._save()
        finally:
            self._shard.close()

    def _save(self) -> None:
        if self._marks:
            self._shard.flush()
            self._shard.update(_upsert(self._marks.values()))
            self._shard.flush()
        self._marks, self._unsaved = {}, 0


def _upsert(points: Iterable[Point]) -> UpdateOperation:
    return UpdateOperation.upsert_points([edge.Point(*point) for point in points])


def _among(field: str, values: Sequence[str]) -> edge.FieldCondition:
    return edge.FieldCondition(key=field, match=edge.MatchAny(list(values)))
