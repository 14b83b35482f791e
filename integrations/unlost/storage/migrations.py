"""The schema, as an ordered list of migrations. A released migration never changes; add another."""

import uuid
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, text
from sqlalchemy.schema import CreateIndex, CreateTable

from unlost.errors import StorageError
from unlost.storage.database import Database, Location, Sql

_LEDGER = "unlost_migrations"
_ADVISORY_LOCK = 0x756E6C6F7374


def _first_format(dialect: Any) -> Iterator[str]:
    metadata = MetaData()

    def required(kind: Any, *names: str) -> list["Column[Any]"]:
        return [Column(name, kind, nullable=False) for name in names]

    Table("unlost_meta", metadata, Column("key", Text, primary_key=True), *required(Text, "value"))
    Table(
        "unlost_tapes",
        metadata,
        Column("id", Integer, primary_key=True),
        *required(Text, "kind", "name"),
        Column("owner", Text),
        Column("base_id", Integer),
        *required(BigInteger, "base_seq", "head"),
        *required(Text, "scope", "index_key"),
        *required(BigInteger, "indexed", "passages", "words"),
        Index("unlost_tapes_by_name", "kind", "name", unique=True),
        Index("unlost_tapes_by_owner", "owner"),
        sqlite_autoincrement=True,
    )
    Table(
        "unlost_entries",
        metadata,
        Column("tape", Integer, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        *required(Text, "kind"),
        *required(BigInteger, "at"),
        *(Column(name, Text) for name in ("key", "digest", "source", "counted_by")),
        Column("tokens", Integer),
        *required(Text, "body"),
        Index("unlost_entries_by_kind", "tape", "kind", "seq"),
        Index(
            "unlost_entries_by_key",
            "tape",
            "key",
            "seq",
            sqlite_where=text("key IS NOT NULL"),
            postgresql_where=text("key IS NOT NULL"),
        ),
    )
    Table(
        "unlost_passages",
        metadata,
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
        *required(BigInteger, "seq", "at"),
        *required(Integer, "start", "stop"),
        *required(Text, "kind", "text", "terms"),
    )
    Table("unlost_purges", metadata, Column("index_key", Text, primary_key=True))
    for table in metadata.sorted_tables:
        yield str(CreateTable(table).compile(dialect=dialect))
        yield from (str(CreateIndex(index).compile(dialect=dialect)) for index in table.indexes)
    if dialect.name == "postgresql":
        yield "ALTER TABLE unlost_passages ADD COLUMN lexemes tsvector NOT NULL"
        yield "CREATE INDEX unlost_passages_by_term ON unlost_passages USING gin (lexemes) WITH (fastupdate=off)"
    else:
        options = "content='', detail=none, columnsize=0, tokenize=ascii"
        yield f"CREATE VIRTUAL TABLE unlost_terms USING fts5(terms, {options})"
    yield f"INSERT INTO unlost_meta VALUES ('id', '{uuid.uuid4().hex}')"


MIGRATIONS: list[tuple[str, Callable[[Any], Iterator[str]]]] = [("tapes, entries and the text index", _first_format)]


def open_database(location: Location, *, read_only: bool = False) -> Database:
    """Open a database and bring it to the current format. One that is not ours is left as it is."""
    database = Database(location, read_only=read_only)
    try:
        version = database.read(lambda sql: _version(sql, database))
        if version < len(MIGRATIONS):
            if read_only:
                raise StorageError(
                    f"{database.name} holds no unlost data in the current format. Check the path, or open it once "
                    "with unlost.Memory to upgrade it."
                )
            database.use_write_ahead_log()
            database.write(lambda sql: _migrate(sql, database))
    except BaseException:
        database.close()
        raise
    return database


def _version(sql: Sql, database: Database) -> int:
    if sql.postgres:
        # Not to_regclass: its cache can miss a table that another worker made while this one waited for the lock.
        listed = "SELECT tablename FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        tables = [name for (name,) in sql.rows(listed, _LEDGER)]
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


def _migrate(sql: Sql, database: Database) -> None:
    if sql.postgres:
        sql.rows("SELECT pg_advisory_xact_lock(?)", _ADVISORY_LOCK)
    done = _version(sql, database)
    sql.run(f"CREATE TABLE IF NOT EXISTS {_LEDGER} (version INTEGER PRIMARY KEY, name TEXT, applied_at TEXT)")
    for version, (name, statements) in enumerate(MIGRATIONS[done:], done + 1):
        for statement in statements(database.dialect):
            sql.run(statement)
        sql.run(f"INSERT INTO {_LEDGER} VALUES (?, ?, ?)", version, name, datetime.now(timezone.utc).isoformat())
