"""What a vector index holds, and what both ways to reach Qdrant do with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from unlost.storage.passages import Filter

Vector = list[float]
Payload = dict[str, Any]

INDEXED_FIELDS = {"key": "keyword", "kind": "keyword", "at": "integer"}


class Point(NamedTuple):
    id: str
    vector: Vector
    payload: Payload


class QdrantError(Exception):
    """A fault of the index whose message names the cause and the fix, and quotes no text."""


class FolderInUseError(QdrantError):
    def __str__(self) -> str:
        return (
            f"Another process has the embedded Qdrant index at {self.args[0]} open. For several workers, run a Qdrant "
            "server and pass its URL as qdrant=."
        )


class Index(Protocol):
    """Named collections of points. It opens on first use."""

    def collections(self, prefix: str) -> list[str]: ...

    def create(self, name: str, first: Point) -> None: ...

    def upsert(self, name: str, points: Sequence[Point], mark: Point) -> None:
        """After a crash the mark is there only if the points are."""

    def payloads(self, name: str, ids: Sequence[str]) -> list[Payload]: ...

    def nearest(
        self, name: str, vector: Vector, keys: Sequence[str], only: Filter, most: int, floor: float
    ) -> list[tuple[Payload, float]]:
        """Among the points with one of these keys, those closest to the vector, each with its cosine."""

    def remove(self, name: str, keys: Sequence[str], ids: Sequence[str]) -> None:
        """Delete the points that have one of the keys or one of the ids."""

    def drop(self, name: str) -> None: ...

    def release(self) -> None:
        """Let go of what a forked child must not inherit, until the next use."""

    def close(self) -> None: ...
