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
    """Raise if neither of Qdrant's packages is installed."""
    if not _has_engine():
        with needs("Vector search", extra="qdrant"):
            import qdrant_client  # noqa: F401


def server_url(place: object) -> str | None:
    """The server that `place` names, if it is a URL, or an address such as localhost:6333."""
    address = place.strip() if isinstance(place, str) else ""
    if "://" in address:
        return address
    # qdrant-client then chooses the scheme: https if there is an API key.
    return f"//{address}" if _ADDRESS.fullmatch(address) else None


def lacks_index(place: str) -> bool:
    """Whether `place` names a folder, and no index is there."""
    folder = Path(place).expanduser()
    return not (server_url(place) or (folder / "shards").is_dir() or (folder / "meta.json").is_file())


@dataclass
class _Shared:
    index: Index
    embedded: bool
    """An embedded index is not safe under threads, so its users take turns."""
    users: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)


_shared: dict[object, _Shared] = {}
_registry = threading.RLock()


class Connection:
    """Opens on first use, so an outage at start-up is no different from a later one.

    `place` is a QdrantClient, a server's address, a folder, or None to keep the vectors for this process only.
    """

    def __init__(self, place: Any) -> None:
        folder = None
        if isinstance(place, str | os.PathLike) and place != ":memory:" and not server_url(place):
            folder = Path(place).expanduser().resolve()
        key = folder or (object() if place is None or isinstance(place, str) else id(place))
        with _registry:
            self._shared = _shared[key] = _shared.get(key) or _open(place, folder)
            self._shared.users += 1
        self.close = weakref.finalize(self, _leave, key)

    @contextmanager
    def index(self) -> Iterator[Index]:
        turn: AbstractContextManager[Any] = self._shared.lock if self._shared.embedded else nullcontext()
        with turn:
            if not self.close.alive:
                raise ConnectionError("closed")
            yield self._shared.index


def _has_engine() -> bool:
    return all(map(find_spec, ("qdrant_edge", "filelock")))


def _open(place: Any, folder: Path | None) -> _Shared:
    embedded = folder is not None or place in (None, ":memory:")
    with needs("Vector search", extra="qdrant"):
        if embedded and _has_engine():
            from unlost.search.qdrant.edge_index import EdgeIndex

            return _Shared(EdgeIndex(folder), embedded)
        from qdrant_client import QdrantClient

        from unlost.search.qdrant import client_index

    if embedded:
        logger.warning(
            'Without qdrant-edge-py, vector search slows as the index grows. Run: pip install "unlost[qdrant]"'
        )
        return _Shared(client_index.ClientIndex(partial(client_index.in_local_mode, folder)), embedded)
    if url := server_url(place):
        return _Shared(client_index.ClientIndex(partial(client_index.on_server, url)), embedded)
    if not isinstance(place, QdrantClient):
        raise ConfigurationError(f"qdrant is a {type(place).__name__}. Pass a URL, a folder or a QdrantClient.")
    return _Shared(client_index.ClientIndex(lambda: place, owned=False), client_index.is_local(place))


def _leave(key: object) -> None:
    with _registry, (shared := _shared[key]).lock:
        shared.users -= 1
        if not shared.users:
            del _shared[key]
            shared.index.close()


_held_for_fork: list[_Shared] = []


def _before_fork() -> None:
    """A child must inherit no open shard: it would keep the folder locked, and write stale state there as it ends."""
    _registry.acquire()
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
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
