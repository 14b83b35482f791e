"""Runs transactions on SQLite or PostgreSQL.

Statements are written with SQLAlchemy Core, compiled once, and run directly on the driver. That takes much less CPU
than SQLAlchemy's own execution.
"""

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
"""A Core statement with named parameters, or SQL text with a `?` for each parameter."""

WAIT_SECONDS = 60
_DEADLOCK = "40P01"  # PostgreSQL's SQLSTATE.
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
"""What to tell the user when the driver's error contains these words."""
_DEFAULT_ADVICE = "Check that the database is running and that the URL is right, and try again."
_UNSURE_ADVICE = "The write may or may not have been stored. Look at the history before you repeat it."


class Sql:
    """Runs statements on one connection. `Database` hands one to the function that it runs."""

    def __init__(self, cursor: Any, dialect: Dialect, views: str, prelude: str = "") -> None:
        self._cursor = cursor
        self.dialect = dialect
        self._views = views
        self._prelude = prelude
        self.postgres = dialect.name == "postgresql"

    def run(self, statement: Statement, /, *values: Any, **named: Any) -> None:
        text, constants = _compiled(statement, self.dialect)
        self._cursor.execute(self._prelude + self._views + text, values or {**constants, **named})
        while self._prelude and self._cursor.nextset():  # Skip the results of the prelude's statements.
            pass

    def many(self, statement: Statement, rows: Iterable[Sequence[Any] | Mapping[str, Any]]) -> None:
        """Runs a statement once for each row, which gives all of its parameters. Use it only in a write."""
        text, _ = _compiled(statement, self.dialect)
        listed = list(rows)
        if len(listed) == 1:
            self._cursor.execute(text, listed[0])
        elif listed:
            self._cursor.executemany(text, listed)

    def rows(self, statement: Statement, /, *values: Any, **named: Any) -> list[Any]:
        self.run(statement, *values, **named)
        return self._cursor.fetchall()  # type: ignore[no-any-return]

    def value(self, statement: Statement, /, *values: Any, **named: Any) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        rows = self.rows(statement, *values, **named)
        return rows[0][0] if rows else None


def marks(values: Sequence[Any]) -> str:
    """Returns one placeholder for each value, as in "?,?,?"."""
    return ",".join("?" * len(values))


def is_one_of(sql: Sql, column: str, numbers: Iterable[int]) -> tuple[str, str]:
    """Returns a condition that a column holds one of these numbers, and the value for its `?`.

    The numbers travel as one parameter, so the statement's text is the same however many there are.
    """
    listed = ",".join(map(str, numbers))
    if sql.postgres:
        return f"{column} = ANY(?::bigint[])", "{" + listed + "}"
    return f"{column} IN (SELECT value FROM json_each(?))", f"[{listed}]"


@cache
def _dialect(postgres: bool) -> Dialect:
    kind = URL.create("postgresql+psycopg" if postgres else "sqlite").get_dialect()
    return kind(paramstyle="pyformat" if postgres else "named")  # type: ignore[call-arg]


@lru_cache(maxsize=1024)
def _compiled(statement: Statement, dialect: Dialect) -> tuple[str, Mapping[str, Any]]:
    """Returns a statement's SQL, and the values of the constants in it."""
    if isinstance(statement, str):
        text = statement.replace("?", "%s") if dialect.name == "postgresql" else statement
        return text, {}
    compiled = statement.compile(dialect=dialect)
    return compiled.string, compiled.params or {}


class Database:
    """A SQLite or PostgreSQL database. `migrations.open_database` opens one that is ready for use."""

    def __init__(self, location: Location, *, read_only: bool = False) -> None:
        url, self.search_path = without_search_path(url_of(location))
        self.postgres = url.get_backend_name() == "postgresql"
        self.path: Path | None = None
        """The SQLite file. It is None for PostgreSQL and for a database in memory."""
        if not self.postgres and url.database and url.database != ":memory:":
            self.path = Path(url.database).absolute()
        self.name = str(self.path or url.set(query={}).render_as_string(hide_password=True))
        self.read_only = read_only
        self.views = ""
        """A WITH clause that is put before every query, so that an older format reads as the current one."""
        self._secrets = [str(secret) for secret in (url.password, url.query.get("password")) if secret]
        pool = PostgresPool(url, WAIT_SECONDS) if self.postgres else SqlitePool(self.path, read_only, WAIT_SECONDS)
        self._pool = pool
        self._driver = pool.engine.dialect.loaded_dbapi
        self._errors = (self._driver.Error, SQLAlchemyError)
        self.dialect = _dialect(self.postgres)
        self._settings = _transaction_settings(self.search_path, read_only) if self.postgres else ""
        GATE.pools.add(pool)
        self.closed = False
        self._release = weakref.finalize(self, _release, pool)
        self._release.atexit = False

    def read(self, body: Callable[[Sql], T]) -> T:
        """Runs `body` outside a transaction, so each statement sees the latest commits."""
        return self._run(body, writes=False, begin=None)

    def snapshot(self, body: Callable[[Sql], T]) -> T:
        """Runs `body` so that all of its statements see the same moment."""
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if self.postgres else "BEGIN"
        return self._run(body, writes=False, begin=begin)

    def write(self, body: Callable[[Sql], T]) -> T:
        """Runs `body` in a transaction, which commits whole or not at all.

        After a dropped connection or a deadlock `body` is run again, so it must change nothing but the database.
        """
        # A writer waits for a tape's row and then reads it anew, which a stricter isolation level would refuse.
        begin = "BEGIN ISOLATION LEVEL READ COMMITTED" if self.postgres else "BEGIN IMMEDIATE"
        return self._run(body, writes=True, begin=begin)

    def maintain(self, body: Callable[[Sql], T]) -> T:
        """Runs statements that cannot be in a transaction, such as VACUUM. This process's writers wait meanwhile."""
        return self._run(body, writes=True, begin=None)

    def disconnect(self) -> None:
        """Closes the idle connections. The next call opens a new one."""
        if self.path or self.postgres:
            _close(self._pool)

    def close(self) -> None:
        self.closed = True
        self._release()

    def _run(self, body: Callable[[Sql], T], writes: bool, begin: str | None, may_retry: bool = True) -> T:
        """Runs `body` on a pooled connection, in a transaction if `begin` gives the statement that opens one."""
        if self.closed:
            raise StorageError("This Memory is closed. Make a new one to go on.")
        pool = self._pool
        is_committing = False
        was_disconnected = False
        visit = GATE.enter(pool)
        try:
            with pool.writing if writes else pool.reading:
                pooled = pool.take()
                connection = pooled.dbapi_connection
                try:
                    if not begin and self._settings:
                        # Statements that are sent as one text are one transaction, so the settings hold for the query.
                        cursor = self._driver.ClientCursor(connection)
                        return body(Sql(cursor, self.dialect, self.views, prelude=self._settings))
                    cursor = connection.cursor()
                    if not begin:
                        return body(Sql(cursor, self.dialect, self.views))
                    cursor.execute(f"{begin};{self._settings}", ())
                    result = body(Sql(cursor, self.dialect, self.views))
                    is_committing = True
                    cursor.execute("COMMIT")
                    return result
                except BaseException:
                    with suppress(*self._errors):
                        connection.rollback()
                    was_disconnected = self.postgres and connection.closed
                    raise
                finally:
                    if was_disconnected or self.closed:
                        pooled.invalidate()
                    else:
                        pool.give_back(pooled)
        except self._errors as error:
            if was_disconnected:
                pool.close()  # After a restart of the server, the other pooled connections are dead too.
            was_deadlocked = getattr(error, "sqlstate", None) == _DEADLOCK
            if may_retry and (was_deadlocked or (was_disconnected and not is_committing)):
                return self._run(body, writes, begin, may_retry=False)
            may_be_stored = writes and was_disconnected and is_committing
            raise self._storage_error(error, writes, may_be_stored) from None
        finally:
            GATE.leave(visit)

    def _storage_error(self, error: BaseException, writes: bool, may_be_stored: bool) -> StorageError:
        lines = str(getattr(error, "orig", error)).splitlines()
        cause = lines[0] if lines else type(error).__name__  # PostgreSQL's further lines quote the row.
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        advice = _UNSURE_ADVICE if may_be_stored else _advice_for(cause)
        action = "write to" if writes else "read"
        return StorageError(f"Cannot {action} {self.name}: {cause}. {advice}")


def _advice_for(cause: str) -> str:
    for words, advice in _ADVICE.items():
        if words in cause.lower():
            return advice
    return _DEFAULT_ADVICE


def _transaction_settings(search_path: str | None, read_only: bool) -> str:
    """Returns the statements that open each PostgreSQL transaction. A pooler shares sessions, so none can be kept."""
    settings = ""
    if search_path:
        quoted = search_path.replace("\\", "\\\\").replace("'", "''").replace("%", "%%")
        settings += f"SELECT set_config('search_path', E'{quoted}', true);"
    if read_only:
        settings += "SET TRANSACTION READ ONLY;"
    return settings


def _close(pool: Pool) -> None:
    visit = GATE.enter(pool)
    try:
        with pool.writing:
            pool.close()
    finally:
        GATE.leave(visit)


def _release(pool: Pool) -> None:
    if GATE.is_usable(pool):
        _close(pool)
        GATE.pools.discard(pool)
