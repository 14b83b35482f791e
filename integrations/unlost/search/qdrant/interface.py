"""The interface of a vector index, which `EdgeIndex` and `ClientIndex` implement."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from unlost.storage.passages import Filter

Vector = list[float]
Payload = dict[str, Any]

INDEXED_FIELDS = {"key": "keyword", "kind": "keyword", "at": "integer"}
"""The fields of a payload that searches filter by: the tape's index key, the message's kind, and its time."""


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
    """Named collections of points. An index opens when it is first used."""

    def collections(self, prefix: str) -> list[str]:
        """Lists the collections whose names start with the prefix, in order."""

    def create(self, name: str, first: Point) -> None:
        """Creates a collection with one point, which also sets the size of its vectors."""

    def upsert(self, name: str, points: Sequence[Point], marker: Point) -> None:
        """Stores points, and a marker of how far their tape is embedded. After a crash, the marker never runs ahead."""

    def payloads(self, name: str, ids: Sequence[str]) -> list[Payload]:
        """Returns the payloads of those of the points that exist."""

    def nearest(
        self, name: str, vector: Vector, keys: Sequence[str], only: Filter, limit: int, floor: float
    ) -> list[tuple[Payload, float]]:
        """Finds the closest points that have one of the keys and a cosine of at least `floor`, with their cosines."""

    def remove(self, name: str, keys: Sequence[str], ids: Sequence[str]) -> None:
        """Deletes the points that have one of the keys or one of the ids."""

    def drop(self, name: str) -> None:
        """Deletes a collection."""

    def release(self) -> None:
        """Closes what a forked child must not inherit. The index opens again when it is next used."""

    def close(self) -> None: ...
