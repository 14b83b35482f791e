"""Opens a database, and brings its tables to the current format. Never change a released migration. Add another."""

import logging
import uuid
from collections.abc import Callable
from datetime import datetime, timezone

from sqlalchemy import ClauseElement
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from unlost.errors import StorageError
from unlost.storage import passages, tapes
from unlost.storage.database import WAIT_SECONDS, Database, Location, Sql
from unlost.storage.schema import FIRST_FORMAT, SECOND_FORMAT, TAPES_BY_BASE

logger = logging.getLogger("unlost")

_LEDGER = "unlost_migrations"
_ADVISORY_LOCK = int.from_bytes(b"unlost", "big")


def _first_format(sql: Sql) -> None:
    for table in FIRST_FORMAT:
        sql.run(_ddl(sql, CreateTable(table)))
        for index in table.indexes:
            sql.run(_ddl(sql, CreateIndex(index)))
    if sql.postgres:
        sql.run("ALTER TABLE unlost_passages ADD COLUMN lexemes tsvector NOT NULL")
        sql.run("CREATE INDEX unlost_passages_by_term ON unlost_passages USING gin (lexemes) WITH (fastupdate=off)")
    else:
        options = "content='', detail=none, columnsize=0, tokenize=ascii"
        sql.run(f"CREATE VIRTUAL TABLE unlost_terms USING fts5(terms, {options})")
    sql.run(f"INSERT INTO unlost_meta VALUES ('id', '{uuid.uuid4().hex}')")


def _second_format(sql: Sql) -> None:
    for table, columns in SECOND_FORMAT.items():
        for column in columns:
            sql.run(f"ALTER TABLE {table.name} ADD {_ddl(sql, CreateColumn(column))}")
    sql.run(_ddl(sql, CreateIndex(TAPES_BY_BASE)))


def _third_format(sql: Sql) -> None:
    """On SQLite, a passage's id stops being its rowid, so that the table grows only at its end.

    `secure_delete` explains why that matters.
    """
    if sql.postgres:
        return
    sql.run("ALTER TABLE unlost_passages RENAME TO unlost_old_passages")
    sql.run(
        "CREATE TABLE unlost_passages (id BIGINT UNIQUE, seq BIGINT NOT NULL, at BIGINT NOT NULL, "
        "start INTEGER NOT NULL, stop INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, terms TEXT NOT NULL, "
        '"offset" INTEGER NOT NULL, name TEXT NOT NULL)'
    )
    sql.run("INSERT INTO unlost_passages SELECT * FROM unlost_old_passages")
    sql.run("DROP TABLE unlost_old_passages")
    passages.rebuild_terms(sql, tapes.every(sql))


def _ddl(sql: Sql, definition: ClauseElement) -> str:
    return str(definition.compile(dialect=sql.dialect))


MIGRATIONS: list[tuple[str, Callable[[Sql], None]]] = [
    ("tapes, entries and the text index", _first_format),
    ("time zones, speakers and an index of forks", _second_format),
    ("erasure in place, and traces of erased messages", _third_format),
]

_FIRST_AS_SECOND = (
    'WITH unlost_entries AS (SELECT *, 0 AS "offset" FROM {0}unlost_entries), '
    "unlost_passages AS (SELECT *, 0 AS \"offset\", '' AS name FROM {0}unlost_passages) "
)
"""Supplies the columns that format 1 lacks, so that it can be read without being migrated."""


def open_database(location: Location, *, read_only: bool = False) -> Database:
    """Opens a database and brings it to the current format. A foreign or read-only one is left as it is."""
    database = Database(location, read_only=read_only)
    try:
        version = database.read(lambda sql: _version(sql, database))
        if read_only and not version:
            raise StorageError(f"{database.name} holds no unlost data. Check the path.")
        if read_only and version == 1:
            database.views = _FIRST_AS_SECOND.format("" if database.postgres else "main.")
        elif not read_only and version < len(MIGRATIONS):
            if database.path:
                _use_write_ahead_log(database)
            database.write(lambda sql: _migrate(sql, database))
        database.disconnect()  # A server's master opens a Memory and then forks, perhaps without Python's hooks.
    except BaseException:
        database.close()
        raise
    return database


def _version(sql: Sql, database: Database) -> int:
    """Returns the database's format, or 0 if it has no unlost tables yet. Refuses one that unlost must not touch."""
    if sql.postgres:
        home, schemas_with_tables = _schemas(sql, database)
        tables = [_LEDGER] if home in schemas_with_tables else []
    else:
        tables = [name for (name,) in sql.rows("SELECT name FROM sqlite_master WHERE type = 'table'")]
    if _LEDGER not in tables:
        # SQLite takes a file of one byte for an empty database.
        if tables or (database.path and database.path.stat().st_size == 1):
            raise StorageError(f"{database.name} is not an unlost database: it holds other data. Give another path.")
        return 0
    version = int(sql.value(f"SELECT max(version) FROM {_LEDGER}") or 0)
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{database.name} has format version {version}, from a newer unlost; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade unlost."
        )
    return version


def _schemas(sql: Sql, database: Database) -> tuple[str, list[str]]:
    """Returns the schema for unlost's tables, and the schemas on the search path that have such tables already.

    The tables belong in the first schema of the search path.
    """
    # to_regclass would be simpler, but its cache can miss a table that another worker made while this one waited.
    [(search_path, on_path, with_ledger)] = sql.rows(
        "SELECT current_setting('search_path'), current_schemas(false)::text[], "
        "ARRAY(SELECT schemaname::text FROM pg_tables WHERE tablename = ?)",
        _LEDGER,
    )
    schemas_with_tables = [name for name in on_path if name in with_ledger]
    first = search_path.split(",")[0].strip()
    first = first[1:-1] if first.startswith('"') else first.lower()
    # Under the server's default path, a role may have been given its own schema after the tables were made.
    if first == "$user" and schemas_with_tables:
        return schemas_with_tables[0], schemas_with_tables
    if not on_path or (database.search_path and first not in ("$user", on_path[0])):
        raise StorageError(
            f"{database.name} has no schema {first!r} that this role may use. Run CREATE SCHEMA and GRANT USAGE, or "
            "correct search_path."
        )
    return on_path[0], schemas_with_tables


def _use_write_ahead_log(database: Database) -> None:
    # This statement does not wait for a lock by itself, and workers often start together.
    while_locked = Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, StorageError) and "is locked" in str(error)),
        stop=stop_after_delay(WAIT_SECONDS),
        wait=wait_fixed(0.01),
        reraise=True,
    )
    while_locked(database.maintain, lambda sql: sql.rows("PRAGMA journal_mode=WAL"))


def _migrate(sql: Sql, database: Database) -> None:
    if sql.postgres:
        sql.rows("SELECT pg_advisory_xact_lock(?)", _ADVISORY_LOCK)
        home, schemas_with_tables = _schemas(sql, database)
        if schemas_with_tables and home not in schemas_with_tables:
            logger.warning(
                "unlost makes new tables in the schema %r, the first on the search path. To use those that are in "
                "%r instead, put that schema first.",
                home,
                schemas_with_tables[0],
            )
    done = _version(sql, database)
    sql.run(f"CREATE TABLE IF NOT EXISTS {_LEDGER} (version INTEGER PRIMARY KEY, name TEXT, applied_at TEXT)")
    for version, (name, migrate) in enumerate(MIGRATIONS[done:], done + 1):
        migrate(sql)
        sql.run(f"INSERT INTO {_LEDGER} VALUES (?, ?, ?)", version, name, datetime.now(timezone.utc).isoformat())
