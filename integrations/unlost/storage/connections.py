"""Each database's pool of connections, and what a fork does to it."""

import os
import sqlite3
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sqlalchemy import URL, create_engine, event
from sqlalchemy.pool import QueuePool, StaticPool

from unlost.errors import StorageError, needs

_POOL: dict[str, Any] = {"pool_size": 8, "max_overflow": 8, "pool_use_lifo": True}
_creating = threading.Lock()


def _create_private(path: Path) -> None:
    """Make a missing file, readable by its owner only. SQLite gives its log the same rights."""
    # Closing the new file would drop the locks of a thread that had opened it meanwhile, so threads take turns.
    with _creating, suppress(OSError):  # It exists already, or else opening it says what is wrong.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.resolve().touch(mode=0o600, exist_ok=False)


class SqlitePool:
    """SQLite keeps one table of file locks for a whole process, and a child inherits the table but not the locks.

    A child would then write to a log that the parent is free to delete. So no file is open across a fork.
    """

    def __init__(self, path: Path | None, read_only: bool, wait: float) -> None:
        if path and read_only and not path.is_file():
            raise StorageError(f"There is no database at {path}. Check the path.")
        if path and not read_only:
            _create_private(path)
        address = f"{path.as_uri()}?mode={'ro' if read_only else 'rwc'}" if path else ":memory:"
        if path and read_only and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
            address += "&immutable=1"  # Reading a write-ahead database otherwise needs to make a file beside it.

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(address, timeout=wait, isolation_level=None, check_same_thread=False, uri=True)
            try:
                connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
                connection.execute("PRAGMA wal_autocheckpoint=256")  # A log that is reused syncs faster than it grows.
            except sqlite3.Error:
                connection.close()
                raise
            return connection

        pool = {"poolclass": QueuePool, "pool_timeout": wait, **_POOL} if path else {"poolclass": StaticPool}
        self.engine = create_engine("sqlite://", creator=connect, pool_reset_on_return=None, **pool)
        self.file = path and path.resolve()
        # SQLite's own wait for the write lock polls, so threads queue here. In memory there is one connection.
        self.writing: AbstractContextManager[Any] = threading.RLock()
        self.reading = nullcontext() if path else self.writing
        self._at_hand: list[Any] = []

    def take(self) -> Any:
        try:
            return self._at_hand.pop()
        except IndexError:
            return self.engine.raw_connection()

    def give_back(self, connection: Any) -> None:
        """One connection stays out of the pool, whose bookkeeping costs as much as a query."""
        if self._at_hand:
            connection.close()
        else:
            self._at_hand.append(connection)

    def close(self) -> None:
        while self._at_hand:
            self._at_hand.pop().close()
        self.engine.dispose()

    def part(self) -> None:
        """Share nothing with the other side of a fork. A database in memory is simply copied."""
        if self.file:
            self.close()


class PostgresPool:
    """A connection holds no state between transactions, not even a prepared statement, so a pooler may swap it."""

    file = None
    writing = reading = nullcontext()

    def __init__(self, url: URL, wait: float) -> None:
        arguments = {"autocommit": True, "client_encoding": "utf8", "prepare_threshold": None}
        with needs("PostgreSQL", extra="postgres"):
            self.engine = create_engine(
                url, connect_args=arguments, pool_reset_on_return=None, pool_timeout=wait, **_POOL
            )
        opened = self._opened = WeakSet[Any]()
        event.listen(self.engine, "connect", lambda connection, _: opened.add(connection))

    def take(self) -> Any:
        return self.engine.raw_connection()

    def give_back(self, connection: Any) -> None:
        connection.close()

    def close(self) -> None:
        self.engine.dispose()

    def part(self) -> None:
        """In a child. Its copy of a socket would keep the parent's row locks alive after the parent's death."""
        with open(os.devnull, "wb") as nowhere:
            for connection in self._opened:
                if not connection.closed:
                    os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
                    connection.close()
        self.engine.dispose(close=False)


Pool = SqlitePool | PostgresPool
