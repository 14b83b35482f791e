"""The embedded vector index: a folder of shards, which one process at a time may open."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from unlost.errors import needs
from unlost.search.qdrant.edge_shard import Shard, build_shard
from unlost.search.qdrant.interface import FolderInUseError, Payload, Point, QdrantError, Vector
from unlost.storage.passages import Filter

logger = logging.getLogger("unlost")


class EdgeIndex:
    """An `Index` on qdrant-edge-py. It is not safe under threads. With no folder, each process uses a temporary one."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._temporary: dict[int, Path] = {}
        self._shards: dict[str, Shard] = {}
        self._locked_root: Path | None = None
        self._folder_lock = ExitStack()

    def collections(self, prefix: str) -> list[str]:
        root = self._root()
        if any(root.parent.glob(f"collection/{prefix}*")):
            _convert_local_mode(root, prefix)
        return sorted(folder.name for folder in root.glob(f"{prefix}*"))

    def create(self, name: str, first: Point) -> None:
        folder = self._root() / name
        if not folder.exists():
            build_shard(folder, iter([[first]]))

    def upsert(self, name: str, points: Sequence[Point], marker: Point) -> None:
        with self._shard(name) as shard:
            shard.upsert(points, marker)

    def payloads(self, name: str, ids: Sequence[str]) -> list[Payload]:
        with self._shard(name) as shard:
            return shard.payloads(ids)

    def nearest(
        self, name: str, vector: Vector, keys: Sequence[str], only: Filter, limit: int, floor: float
    ) -> list[tuple[Payload, float]]:
        with self._shard(name) as shard:
            return shard.nearest(vector, keys, only, limit, floor)

    def remove(self, name: str, keys: Sequence[str], ids: Sequence[str]) -> None:
        with self._shard(name) as shard:
            shard.remove(keys, ids)

    def drop(self, name: str) -> None:
        if shard := self._shards.pop(name, None):
            shard.close()
        shutil.rmtree(self._root() / name)

    def release(self) -> None:
        # Every shard is closed, and the folder is unlocked, even if one of them fails to close.
        with self._folder_lock, ExitStack() as shards:
            while self._shards:
                shards.enter_context(closing(self._shards.popitem()[1]))
            self._locked_root = None

    def close(self) -> None:
        try:
            self.release()
        finally:
            if folder := self._temporary.pop(os.getpid(), None):
                shutil.rmtree(folder, ignore_errors=True)

    def _root(self) -> Path:
        """Returns the folder that holds the shards. The first use locks it for this process."""
        if self._locked_root is not None:
            return self._locked_root
        root = (self._folder or self._temporary_folder()) / "shards"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self._folder_lock.enter_context(FileLock(root / ".lock", timeout=0, thread_local=False))
        except Timeout:
            raise FolderInUseError(root.parent) from None
        for unfinished in root.glob(".unlost_*"):  # A crash interrupted `build_shard`.
            shutil.rmtree(unfinished)
        self._locked_root = root
        return root

    def _temporary_folder(self) -> Path:
        pid = os.getpid()
        if pid not in self._temporary:
            self._temporary[pid] = Path(tempfile.mkdtemp(prefix="unlost-vectors-"))
        return self._temporary[pid]

    @contextmanager
    def _shard(self, name: str) -> Iterator[Shard]:
        folder = self._root() / name
        try:
            if name not in self._shards:
                self._shards[name] = Shard(folder)
            yield self._shards[name]
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in the engine's Rust code is not an Exception.
            raise QdrantError(
                f"The embedded Qdrant index failed ({error}). If it is damaged, stop the app and delete {folder}: "
                "it is made again."
            ) from None


def _convert_local_mode(root: Path, prefix: str) -> None:
    """Converts one database's collections from qdrant-client's local format. Any others there stay as they are."""
    with needs(f"Reading the vectors in {root.parent}", extra="qdrant"):
        from unlost.search.qdrant.client_index import ClientIndex, in_local_mode

    with closing(ClientIndex(partial(in_local_mode, root.parent))) as old:
        for name in old.collections(prefix):
            logger.info("Converting the vectors in %s. This is done once.", root.parent)
            if not (root / name).exists():
                build_shard(root / name, old.pages(name))
            old.drop(name)
    for leftover in root.parent.glob(f"collection/{prefix}*"):
        shutil.rmtree(leftover)
