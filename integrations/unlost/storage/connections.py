"""The pools of connections to SQLite and PostgreSQL, and what each must do when the process forks."""

import os
import sqlite3
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sqlalchemy import URL, create_engine, event
from sqlalchemy.pool import QueuePool, StaticPool

from unlost.errors import StorageError, needs

_POOL_SIZES: dict[str, Any] = {"pool_size": 8, "max_overflow": 8, "pool_use_lifo": True}
_creating = threading.Lock()


def _create_private(path: Path) -> None:
    """Creates a missing file that only its owner can read. SQLite gives the file's log the same rights."""
    # Closing the new file would drop the locks of a thread that had opened it meanwhile, so threads take turns.
    with _creating, suppress(OSError):  # It exists already, or else opening it says what is wrong.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.resolve().touch(mode=0o600, exist_ok=False)


def _sqlite_address(path: Path | None, read_only: bool) -> str:
    if path is None:
        return ":memory:"
    if not read_only:
        return f"{path.as_uri()}?mode=rwc"
    if not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
        # Unless it is immutable, reading a write-ahead database has to create a file beside it.
        return f"{path.as_uri()}?mode=ro&immutable=1"
    return f"{path.as_uri()}?mode=ro"


def _connect_sqlite(address: str, wait: float) -> sqlite3.Connection:
    connection = sqlite3.connect(address, timeout=wait, isolation_level=None, check_same_thread=False, uri=True)
    try:
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        # A small log is reused, and a reused log syncs faster than one that grows.
        connection.execute("PRAGMA wal_autocheckpoint=256")
        # Recall reads passages from all over the file. This lets the cache of pages grow from 2 MB to 8 MB.
        connection.execute("PRAGMA cache_size=-8000")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


class SqlitePool:
    """Connections to a SQLite file, or the one connection of a database in memory.

    No file may be open across a fork. SQLite keeps one table of file locks for a whole process, and a child inherits
    the table but not the locks. The child would then write to a log that the parent is free to delete.
    """

    def __init__(self, path: Path | None, read_only: bool, wait: float) -> None:
        if path and read_only and not path.is_file():
            raise StorageError(f"There is no database at {path}. Check the path.")
        if path and not read_only:
            _create_private(path)

        connect = partial(_connect_sqlite, _sqlite_address(path, read_only), wait)
        pooling: dict[str, Any] = {"poolclass": StaticPool}  # A database in memory has a single connection.
        if path:
            pooling = {"poolclass": QueuePool, "pool_timeout": wait, **_POOL_SIZES}
        self.engine = create_engine("sqlite://", creator=connect, pool_reset_on_return=None, **pooling)
        self.file = path.resolve() if path else None
        # SQLite waits for its write lock by polling, so this process's writers queue on a lock of their own.
        self.writing: AbstractContextManager[Any] = threading.RLock()
        self.reading = nullcontext() if path else self.writing
        self._spare: list[Any] = []

    def take(self) -> Any:
        try:
            return self._spare.pop()
        except IndexError:
            return self.engine.raw_connection()

    def give_back(self, connection: Any) -> None:
        """Keeps one connection out of SQLAlchemy's pool, whose bookkeeping costs as much as a query."""
        if self._spare:
            connection.close()
        else:
            self._spare.append(connection)

    def close(self) -> None:
        while self._spare:
            self._spare.pop().close()
        self.engine.dispose()

    def drop_shared_connections(self) -> None:
        """Closes the file, so that the two sides of a fork share nothing. A database in memory is simply copied."""
        if self.file:
            self.close()


class PostgresPool:
    """Connections to PostgreSQL.

    A connection holds no state between transactions, not even a prepared statement, so a pooler may swap it.
    """

    file = None
    writing = reading = nullcontext()

    def __init__(self, url: URL, wait: float) -> None:
        arguments = {"autocommit": True, "client_encoding": "utf8", "prepare_threshold": None}
        with needs("PostgreSQL", extra="postgres"):
            self.engine = create_engine(
                url, connect_args=arguments, pool_reset_on_return=None, pool_timeout=wait, **_POOL_SIZES
            )
        opened = WeakSet[Any]()  # The listener must not refer to `self`, or the engine would keep the pool alive.
        self._opened = opened
        event.listen(self.engine, "connect", lambda connection, _: opened.add(connection))

    def take(self) -> Any:
        return self.engine.raw_connection()

    def give_back(self, connection: Any) -> None:
        connection.close()

    def close(self) -> None:
        self.engine.dispose()

    def drop_shared_connections(self) -> None:
        """Closes a forked child's copies of the parent's sockets.

        A copy would keep the parent's row locks alive after the parent's death. Each is first pointed at the null
        device, so that closing it does not tell the server to end the parent's session.
        """
        with open(os.devnull, "wb") as nowhere:
            for connection in self._opened:
                if not connection.closed:
                    os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
                    connection.close()
        self.engine.dispose(close=False)


Pool = SqlitePool | PostgresPool
