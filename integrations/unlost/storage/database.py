"""Transactions. A SQLAlchemy Core statement is compiled once and run on the driver, which is much cheaper."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, ClauseElement, Dialect
from sqlalchemy.exc import SQLAlchemyError

from unlost.errors import StorageError
from unlost.storage.connections import Pool, PostgresPool, SqlitePool
from unlost.storage.locations import Location as Location
from unlost.storage.locations import url_of, without_search_path
from unlost.storage.process_forks import GATE

T = TypeVar("T")
Statement = ClauseElement | str
"""Core, with named parameters. What Core cannot say, such as full-text search, is text with `?` for each."""

WAIT_SECONDS = 60
_DEADLOCK = "40P01"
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
    "permission denied": "Grant the role CREATE on the schema and all rights on its unlost_ tables.",
    "connection option": "Take it out of the URL, or give it the name that libpq has for it.",
    "startup parameter": "Set it with ALTER ROLE instead. Of a URL's options, only search_path passes a pooler.",
}


class Sql:
    """Runs statements on one connection."""

    def __init__(self, cursor: Any, dialect: Dialect, views: str, prelude: str = "") -> None:
        self._cursor = cursor
        self.dialect = dialect
        self._views = views
        self._prelude = prelude
        self.postgres = dialect.name == "postgresql"

    def run(self, statement: Statement, /, *values: Any, **named: Any) -> None:
        text, constants = _compiled(statement, self.dialect)
        self._cursor.execute(self._prelude + self._views + text, values or {**constants, **named})
        while self._prelude and self._cursor.nextset():
            pass

    def many(self, statement: Statement, rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> None:
        """In a write. The rows give all of the statement's parameters."""
        text, listed = _compiled(statement, self.dialect)[0], list(rows)
        if len(listed) == 1:
            self._cursor.execute(text, listed[0])
        elif listed:
            self._cursor.executemany(text, listed)

    def rows(self, statement: Statement, /, *values: Any, **named: Any) -> list[Any]:
        self.run(statement, *values, **named)
        return self._cursor.fetchall()  # type: ignore[no-any-return]

    def value(self, statement: Statement, /, *values: Any, **named: Any) -> Any:
        rows = self.rows(statement, *values, **named)
        return rows[0][0] if rows else None


def marks(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


@cache
def _dialect(postgres: bool) -> Dialect:
    kind = URL.create("postgresql+psycopg" if postgres else "sqlite").get_dialect()
    return kind(paramstyle="pyformat" if postgres else "named")  # type: ignore[call-arg]


@lru_cache(maxsize=1024)
def _compiled(statement: Statement, dialect: Dialect) -> tuple[str, Mapping[str, Any]]:
    if isinstance(statement, str):
        return statement.replace("?", "%s") if dialect.name == "postgresql" else statement, {}
    compiled = statement.compile(dialect=dialect)
    return compiled.string, compiled.params or {}


class Database:
    """`read` and `write` run a function with a connection. A write commits whole or not at all."""

    def __init__(self, location: Location, *, read_only: bool = False) -> None:
        url, self.search_path = without_search_path(url_of(location))
        self.postgres = url.get_backend_name() == "postgresql"
        self.path = None if self.postgres or url.database in (None, "", ":memory:") else Path(url.database).absolute()
        self.name = str(self.path or url.set(query={}).render_as_string(hide_password=True))
        self.read_only = read_only
        self.views = ""
        """A WITH clause for every query, through which an older format is read as the current one."""
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        pool = PostgresPool(url, WAIT_SECONDS) if self.postgres else SqlitePool(self.path, read_only, WAIT_SECONDS)
        self._pool = pool
        self._driver = pool.engine.dialect.loaded_dbapi
        self._errors = (self._driver.Error, SQLAlchemyError)
        self.dialect = _dialect(self.postgres)
        self._settings = ""  # They are sent with each transaction, since a pooler shares sessions between clients.
        if self.postgres and self.search_path:
            quoted = self.search_path.replace("\\", "\\\\").replace("'", "''").replace("%", "%%")
            self._settings = f"SELECT set_config('search_path', E'{quoted}', true);"
        if self.postgres and read_only:
            self._settings += "SET TRANSACTION READ ONLY;"
        GATE.pools.add(pool)
        self.closed = False
        self._release = weakref.finalize(self, _release, pool)
        self._release.atexit = False

    def read(self, body: Callable[[Sql], T]) -> T:
        return self._run(body, "read", None)

    def snapshot(self, body: Callable[[Sql], T]) -> T:
        """`read`, with every statement seeing the same moment."""
        return self._run(body, "read", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if self.postgres else "BEGIN")

    def write(self, body: Callable[[Sql], T]) -> T:
        """`body` may run again, after a dropped connection or a deadlock, so it must only change the database."""
        # Writers wait for a tape's row and then read it anew, which any stricter default would refuse.
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED" if self.postgres else "BEGIN IMMEDIATE"
        return self._run(body, "write to", begin)

    def maintain(self, body: Callable[[Sql], T]) -> T:
        """For statements that no transaction may hold. This process's writers wait."""
        return self._run(body, "write to", None)

    def disconnect(self) -> None:
        """Close the idle connections. The next call opens one."""
        if self.path or self.postgres:
            _close(self._pool)

    def close(self) -> None:
        self.closed = True
        self._release()

    def _run(self, body: Callable[[Sql], T], verb: str, begin: str | None, again: bool = True) -> T:
        if self.closed:
            raise StorageError("This Memory is closed. Make a new one to go on.")
        pool, committing, dropped = self._pool, False, False
        visit = GATE.enter(pool)
        try:
            with pool.reading if verb == "read" else pool.writing:
                connection = pool.take()
                driver: Any = connection.dbapi_connection
                try:
                    if self._settings and not begin:  # Statements that are sent as one text are one transaction.
                        return body(Sql(self._driver.ClientCursor(driver), self.dialect, self.views, self._settings))
                    cursor = driver.cursor()
                    if begin:
                        cursor.execute(f"{begin};{self._settings}", ())
                    result = body(Sql(cursor, self.dialect, self.views))
                    if begin:
                        committing = True
                        cursor.execute("COMMIT")
                    return result
                except BaseException:
                    with suppress(*self._errors):
                        driver.rollback()
                    dropped = self.postgres and driver.closed
                    raise
                finally:
                    if dropped or self.closed:
                        connection.invalidate()
                    else:
                        pool.give_back(connection)
        except self._errors as error:
            if dropped:
                pool.close()  # After a restart the other pooled connections are dead too.
                if again and not committing:
                    return self._run(body, verb, begin, again=False)
            if again and getattr(error, "sqlstate", None) == _DEADLOCK:  # The other transaction has gone ahead.
                return self._run(body, verb, begin, again=False)
            raise self._failure(error, verb, unsure=dropped and committing and verb != "read") from None
        finally:
            GATE.leave(visit)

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


def _close(pool: Pool) -> None:
    visit = GATE.enter(pool)
    try:
        with pool.writing:
            pool.close()
    finally:
        GATE.leave(visit)


def _release(pool: Pool) -> None:
    if GATE.usable(pool):
        _close(pool)
        GATE.pools.discard(pool)
