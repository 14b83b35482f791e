"""Connections and transactions. SQLAlchemy reads the URL and pools; statements go straight to the driver."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
from sqlalchemy.pool import QueuePool, StaticPool

from unlost.errors import ConfigurationError, StorageError, needs

T = TypeVar("T")
Location = str | os.PathLike[str] | URL | None

WAIT_SECONDS = 60
_POOL: dict[str, Any] = {"pool_size": 8, "max_overflow": 8, "pool_timeout": WAIT_SECONDS, "pool_use_lifo": True}
_ADVICE = {
    "not a database": "The file is not an unlost database. Give another path.",
    "malformed": "The file is damaged. Restore it from a backup.",
    "full": "Free some disk space and try again.",
    "no space": "Free some disk space and try again.",
    "disk i/o": "Check the disk and its free space, and try again.",
    "locked": "Another process has held it for a long time. Try again, or use PostgreSQL for many workers.",
    "readonly": "Make the file and its folder writable.",
    "unable to open": "Check that the path is a file in a folder that you can write to.",
    "fts5": "Use a Python whose SQLite has FTS5.",
}


class Sql:
    """Runs statements, written with `?` for parameters, on one connection."""

    def __init__(self, cursor: Any, postgres: bool) -> None:
        self._cursor = cursor
        self.postgres = postgres

    def run(self, statement: str, *values: Any) -> None:
        self._cursor.execute(_for_psycopg(statement) if self.postgres else statement, values)

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._cursor.executemany(_for_psycopg(statement) if self.postgres else statement, rows)

    def rows(self, statement: str, *values: Any) -> list[Any]:
        self.run(statement, *values)
        return self._cursor.fetchall()  # type: ignore[no-any-return]

    def value(self, statement: str, *values: Any) -> Any:
        rows = self.rows(statement, *values)
        return rows[0][0] if rows else None


def marks(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


@lru_cache(maxsize=512)
def _for_psycopg(statement: str) -> str:
    return statement.replace("?", "%s")


class Database:
    """`read` and `write` run a function with a connection. A write commits whole or not at all."""

    def __init__(self, location: Location, *, read_only: bool = False) -> None:
        url = _url(location)
        self.postgres = url.get_backend_name() == "postgresql"
        self.path = None if self.postgres or url.database in (None, "", ":memory:") else Path(url.database).absolute()
        self.name = str(self.path or url.set(query={}).render_as_string(hide_password=True))
        self.read_only = read_only
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        self._engine = _postgres(url, read_only) if self.postgres else _sqlite(self.path, read_only)
        self._errors = (self._engine.dialect.loaded_dbapi.Error, SQLAlchemyError)
        self._closed = False
        self._adopt()

    @property
    def dialect(self) -> Any:
        return self._engine.dialect

    def read(self, body: Callable[[Sql], T]) -> T:
        return self._run(body, begin=None)

    def write(self, body: Callable[[Sql], T]) -> T:
        """`body` may run twice, if the server had dropped the connection, so it must only change the database."""
        return self._run(body, begin="BEGIN" if self.postgres else "BEGIN IMMEDIATE")

    def use_write_ahead_log(self) -> None:
        if self.path and not self.read_only:
            self.read(_switch_journal)

    def close(self) -> None:
        self._closed = True
        with self._writing:
            while self._at_hand:
                self._at_hand.pop().close()
            self._engine.dispose()

    def _adopt(self) -> None:
        self._pid = os.getpid()
        self._at_hand: list[Any] = []
        # SQLite's own wait for the write lock polls, so threads queue here. In memory there is one connection.
        self._writing: AbstractContextManager[Any] = nullcontext() if self.postgres else threading.RLock()
        self._reading = nullcontext() if self.path else self._writing

    def _run(self, body: Callable[[Sql], T], begin: str | None, again: bool = True) -> T:
        if self._closed:
            raise StorageError("This Memory is closed. Make a new one to go on.")
        if self._pid != os.getpid():
            if self.postgres or self.path:
                self._engine.dispose(close=False)  # A forked worker must not use its parent's connections.
            self._adopt()
        committing = dropped = False
        try:
            with self._writing if begin else self._reading:
                connection = self._take()
                driver: Any = connection.dbapi_connection
                try:
                    sql = Sql(driver.cursor(), self.postgres)
                    if begin:
                        sql.run(begin)
                    result = body(sql)
                    if begin:
                        committing = True
                        sql.run("COMMIT")
                    return result
                except BaseException:
                    with suppress(*self._errors):
                        driver.rollback()
                    if dropped := self.postgres and driver.closed:
                        connection.invalidate()
                    raise
                finally:
                    self._give_back(connection)
        except self._errors as error:
            if dropped:
                self._engine.dispose()  # After a restart the other pooled connections are dead too.
                if again and not committing:
                    return self._run(body, begin, again=False)
            raise self._failure(error, "write to" if begin else "read", unsure=dropped and committing) from None

    def _take(self) -> Any:
        try:
            return self._at_hand.pop()
        except IndexError:
            return self._engine.raw_connection()

    def _give_back(self, connection: Any) -> None:
        """One SQLite connection stays out of the pool, whose bookkeeping costs as much as a query there."""
        if self.postgres or self._closed or self._at_hand:
            connection.close()
        else:
            self._at_hand.append(connection)

    def _failure(self, error: BaseException, verb: str, unsure: bool) -> StorageError:
        # Only the first line: PostgreSQL's detail lines quote the row.
        cause = (str(getattr(error, "orig", error)).splitlines() or [type(error).__name__])[0]
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        advice = next((text for sign, text in _ADVICE.items() if sign in cause.lower()), None)
        advice = advice or "Check that the database is running and that the URL is right, and try again."
        if unsure:
            advice = "The write may or may not have been stored. Look at the history before you repeat it."
        return StorageError(f"Cannot {verb} {self.name}: {cause}. {advice}")


def _url(location: Location) -> URL:
    if isinstance(location, URL):
        url = location
    elif isinstance(location, str) and "://" in location:
        try:
            url = make_url(location)
        except (ArgumentError, ValueError):
            raise ConfigurationError(
                "The database URL cannot be read. Write it as postgresql://user:password@host/name, or give a path."
            ) from None
    elif location is None:
        return URL.create("sqlite")
    elif isinstance(location, str | os.PathLike) and os.fspath(location).strip() and "\0" not in os.fspath(location):
        return URL.create("sqlite", database=os.path.expanduser(location))
    else:
        raise ConfigurationError(f"The database is {location!r:.60}. Give a path or a URL, or leave it out.")
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgres", "postgresql"):
        raise ConfigurationError(f"unlost does not support {backend}. Use a SQLite file or a postgresql:// URL.")
    return url if backend == "sqlite" else url.set(drivername="postgresql+psycopg")


def _postgres(url: URL, read_only: bool) -> Engine:
    arguments: dict[str, Any] = {"autocommit": True, "client_encoding": "utf8"}
    if "connect_timeout" not in url.query:
        arguments["connect_timeout"] = 10
    if read_only:
        arguments["options"] = f"{url.query.get('options', '')} -c default_transaction_read_only=on"
    with needs("PostgreSQL", extra="postgres"):
        return create_engine(url, connect_args=arguments, pool_reset_on_return=None, **_POOL)


def _sqlite(path: Path | None, read_only: bool) -> Engine:
    if path and read_only and not path.is_file():
        raise StorageError(f"There is no database at {path}. Check the path.")
    if path and not read_only:
        with suppress(OSError):  # Opening the file then says what is wrong.
            path.parent.mkdir(parents=True, exist_ok=True)
    address = f"{path.as_uri()}?mode={'ro' if read_only else 'rwc'}" if path else ":memory:"
    if path and read_only and not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
        address += "&immutable=1"  # Reading a write-ahead database otherwise needs to make a file beside it.

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            address, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            connection.execute("PRAGMA synchronous=FULL")
            connection.execute("PRAGMA secure_delete=ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    pool = {"poolclass": QueuePool, **_POOL} if path else {"poolclass": StaticPool}
    return create_engine("sqlite://", creator=connect, pool_reset_on_return=None, **pool)


def _switch_journal(sql: Sql) -> None:
    # This statement does not wait for a lock by itself, and workers often start together.
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            sql.rows("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
