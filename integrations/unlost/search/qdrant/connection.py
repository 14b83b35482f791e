"""Finds the index that `qdrant=` names, and shares it among this process's Memories and threads."""

import logging
import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unlost.errors import ConfigurationError, needs
from unlost.search.qdrant.interface import Index

logger = logging.getLogger("unlost")

_WELL_KNOWN_HOST = r"localhost|\d+(\.\d+){3}|\[[\da-f:]+\]|[\w.-]+\.qdrant\.io"
_ADDRESS = re.compile(rf"({_WELL_KNOWN_HOST})/?|({_WELL_KNOWN_HOST}|[\w.-]{{2,}}):\d{{1,5}}(/.*)?", re.IGNORECASE)


def require_qdrant() -> None:
    """Raises an error if neither of Qdrant's packages is installed."""
    if not _has_engine():
        with needs("Vector search", extra="qdrant"):
            import qdrant_client  # noqa: F401


def server_url(place: object) -> str | None:
    """Returns the URL of the server that `place` names, by a URL or an address such as localhost:6333, or else None."""
    address = place.strip() if isinstance(place, str) else ""
    if "://" in address:
        return address
    # qdrant-client then chooses the scheme: https if there is an API key.
    return f"//{address}" if _ADDRESS.fullmatch(address) else None


def lacks_index(place: str) -> bool:
    """Tells whether `place` names a folder that holds no index."""
    folder = Path(place).expanduser()
    if server_url(place):
        return False
    return not (folder / "shards").is_dir() and not (folder / "meta.json").is_file()


@dataclass
class _SharedIndex:
    index: Index
    embedded: bool
    """An embedded index is not safe under threads, so its users take turns."""
    users: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)


_shared: dict[object, _SharedIndex] = {}
_registry_lock = threading.RLock()


class Connection:
    """A hold on an index. The index opens on first use, so an outage at start-up is like any later one.

    `place` is a QdrantClient, a server's address, a folder, or None to keep the vectors for this process only.
    """

    def __init__(self, place: Any) -> None:
        folder = None
        if isinstance(place, str | os.PathLike) and place != ":memory:" and not server_url(place):
            folder = Path(place).expanduser().resolve()
        key: object
        if folder is not None:
            key = folder
        elif place is None or isinstance(place, str):
            key = object()  # A temporary index, or a connection to a server, is not shared.
        else:
            key = id(place)
        with _registry_lock:
            self._shared = _shared.get(key) or _open(place, folder)
            _shared[key] = self._shared
            self._shared.users += 1
        self.close = weakref.finalize(self, _disconnect, key)

    @contextmanager
    def index(self) -> Iterator[Index]:
        turn: AbstractContextManager[Any] = self._shared.lock if self._shared.embedded else nullcontext()
        with turn:
            if not self.close.alive:
                raise ConnectionError("closed")
            yield self._shared.index


def _has_engine() -> bool:
    return all(map(find_spec, ("qdrant_edge", "filelock")))


def _open(place: Any, folder: Path | None) -> _SharedIndex:
    embedded = folder is not None or place in (None, ":memory:")
    with needs("Vector search", extra="qdrant"):
        if embedded and _has_engine():
            from unlost.search.qdrant.edge_index import EdgeIndex

            return _SharedIndex(EdgeIndex(folder), embedded)
        from qdrant_client import QdrantClient

        from unlost.search.qdrant import client_index

    if embedded:
        logger.warning(
            'Without qdrant-edge-py, vector search slows as the index grows. Run: pip install "unlost[qdrant]"'
        )
        return _SharedIndex(client_index.ClientIndex(partial(client_index.in_local_mode, folder)), embedded)
    if url := server_url(place):
        return _SharedIndex(client_index.ClientIndex(partial(client_index.on_server, url)), embedded)
    if not isinstance(place, QdrantClient):
        raise ConfigurationError(f"qdrant is a {type(place).__name__}. Pass a URL, a folder or a QdrantClient.")
    return _SharedIndex(client_index.ClientIndex(lambda: place, owned=False), client_index.is_local(place))


def _disconnect(key: object) -> None:
    with _registry_lock, (shared := _shared[key]).lock:
        shared.users -= 1
        if not shared.users:
            del _shared[key]
            shared.index.close()


_held_for_fork: list[_SharedIndex] = []


def _before_fork() -> None:
    """Closes the shards. A child that inherited one would keep its folder locked, and write stale state as it ends."""
    _registry_lock.acquire()
    for shared in list(_shared.values()):
        shared.lock.acquire()
        _held_for_fork.append(shared)
        try:
            shared.index.release()
        except Exception as error:
            logger.warning("The embedded Qdrant index could not be saved before a fork (%s).", error)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
