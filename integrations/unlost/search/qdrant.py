"""Reaches Qdrant: embedded in a folder or in memory, or on a server."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unlost.errors import ConfigurationError, needs

logger = logging.getLogger("unlost")


class FolderInUseError(Exception):
    """Embedded Qdrant admits one process to a folder."""


@dataclass
class _Shared:
    """An embedded client is not safe under threads, so all its users in this process take turns."""

    client: Any = None
    users: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)


_shared: dict[object, _Shared] = {}
_registry = threading.Lock()


def library() -> Any:
    with needs("Vector search", extra="qdrant"):
        import qdrant_client
    return qdrant_client


class Connection:
    """Opens on first use, so an outage at start-up is no different from a later one.

    `place` is a QdrantClient, a server's URL, a folder, or None to keep the vectors in memory.
    """

    def __init__(self, place: Any) -> None:
        self._given = not (place is None or isinstance(place, str | os.PathLike))
        if self._given and not isinstance(place, library().QdrantClient):
            raise ConfigurationError(f"qdrant is a {type(place).__name__}. Pass a URL, a folder or a QdrantClient.")
        self._url = place if isinstance(place, str) and "://" in place else None
        elsewhere = self._given or self._url or place in (None, ":memory:")
        self.folder = None if elsewhere else Path(place).expanduser().resolve()
        self.embedded = type(place._client).__name__ == "QdrantLocal" if self._given else not self._url
        self._key = id(place) if self._given else self.folder or object()
        self._pid = os.getpid()
        self._closed = False
        with _registry:
            self._shared = _shared.setdefault(self._key, _Shared(place if self._given else None))
            self._shared.users += 1

    @contextmanager
    def client(self) -> Iterator[Any]:
        shared = self._shared
        if self.folder and shared.client is not None and self._pid != os.getpid():
            raise FolderInUseError(self.folder)
        with shared.lock:
            if self._closed:
                raise ConnectionError("closed")
            if shared.client is None:
                shared.client, self._pid = self._open(), os.getpid()
        turn: AbstractContextManager[Any] = shared.lock if self.embedded else nullcontext()
        with turn:
            yield shared.client

    def close(self) -> None:
        with _registry, self._shared.lock:
            if self._closed:
                return
            self._closed = True
            self._shared.users -= 1
            if not self._shared.users:
                del _shared[self._key]
                if self._shared.client is not None and not self._given:
                    self._shared.client.close()

    def _open(self) -> Any:
        connect = library().QdrantClient
        if self._url:
            return connect(url=self._url, api_key=os.environ.get("QDRANT_API_KEY"), timeout=5)
        if self.folder is None:
            return connect(":memory:")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ResourceWarning)
                return connect(path=str(self.folder), force_disable_check_same_thread=True)
        except RuntimeError as error:
            if "already accessed" in str(error):
                raise FolderInUseError(self.folder) from None
            raise
