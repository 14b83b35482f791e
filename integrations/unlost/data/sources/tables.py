"""Reads the messages in another program's SQLite or PostgreSQL database, which is opened read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, ColumnClause, Connection, Engine, Inspector, NullPool
from sqlalchemy.exc import SQLAlchemyError

from unlost.data.sources import fields, messages
from unlost.data.sources.fields import matching_fields
from unlost.data.sources.records import LISTS
from unlost.errors import MessageError, needs
from unlost.storage.locations import without_search_path
from unlost.support import entry_points

_CHECKPOINT_COLUMNS = {"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint"}
_SMALLEST_SQLITE_FILE = 512
_ROWS_PER_FETCH = 200
_MAX_LISTED_TABLES = 20
_WAIT_SECONDS = 60


def is_sqlite(path: Path) -> bool:
    """Asks SQLite itself, because closing a file that was opened in another way drops this process's locks on it."""
    if not path.is_file() or path.stat().st_size < _SMALLEST_SQLITE_FILE:
        return False
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return "malformed" in str(error)
    return True


def name_of(source: Path | URL) -> str:
    """Returns the name that errors use, which holds no password."""
    if isinstance(source, Path):
        return str(source)
    return source.set(query={}).render_as_string(hide_password=True)


def holds_unlost(source: Path | URL) -> bool:
    with _connected(source) as connection:
        return sqlalchemy.inspect(connection).has_table("unlost_tapes")


def records(source: Path | URL, table: str | None) -> Iterator[tuple[str, Any]]:
    """Yields each row of the table of messages, or each LangGraph thread, with its place."""
    with _connected(source) as connection:
        inspector = sqlalchemy.inspect(connection)
        names = [*inspector.get_table_names(), *inspector.get_view_names()]
        if table is None:
            table = _only_table(name_of(source), {name: _column_names(inspector, name) for name in names})
        elif table not in names:
            raise MessageError(f"{name_of(source)} has no table {table!r}. Pass --table with one of {_listed(names)}.")

        place = f"{name_of(source)}, table {table}"
        if _CHECKPOINT_COLUMNS.issubset(_column_names(inspector, table)):
            read_threads = entry_points.load("readers", "langgraph", "A database of LangGraph checkpoints")
            for thread in read_threads(connection.connection.driver_connection):
                yield f"{place}, thread {thread['thread_id']!r:.60}", thread
        else:
            for number, row in enumerate(_rows(connection, inspector, table), 1):
                yield f"{place}, row {number}", row


def _column_names(inspector: Inspector, table: str) -> list[str]:
    return [column["name"] for column in inspector.get_columns(table)]


def _rows(connection: Connection, inspector: Inspector, table: str) -> Iterator[dict[str, Any]]:
    """Yields a table's rows in the order of their insertion, as far as the database can tell it."""
    # The columns have no types, so that values come as they are stored.
    columns: list[ColumnClause[Any]] = [sqlalchemy.column(name) for name in _column_names(inspector, table)]
    query = sqlalchemy.select(sqlalchemy.table(table, *columns))
    if connection.dialect.name != "sqlite":  # SQLite gives that order by itself.
        primary_key = inspector.get_pk_constraint(table)["constrained_columns"]
        serial = [column["name"] for column in inspector.get_columns(table) if column.get("autoincrement")]
        query = query.order_by(*(sqlalchemy.column(name) for name in primary_key if name in serial))
    for row in connection.execute(query, execution_options={"yield_per": _ROWS_PER_FETCH}).mappings():
        yield {name: _plain(value) for name, value in row.items()}


def _plain(value: Any) -> Any:
    """Spells out a value of a type that JSON files do not have, such as a UUID."""
    if value is None or isinstance(value, str | bytes | int | float | list | dict | date):
        return value
    return str(value)


def _only_table(name: str, columns: dict[str, list[str]]) -> str:
    likely = [table for table, names in columns.items() if not table.startswith("unlost_") and _has_messages(names)]
    if len(likely) == 1:
        return likely[0]
    if likely:
        raise MessageError(f"{name} has several tables of messages: {_listed(likely)}. Choose one with --table.")
    if "unlost_tapes" in columns:
        raise MessageError(f"{name} is an unlost database. Write it out with `unlost export`, and import that file.")
    raise MessageError(
        f"{name} has no table that unlost knows as one of messages (it has {_listed(list(columns))}). Pass --table "
        "with a table or view that has the columns conversation_id, role and content."
    )


def _has_messages(columns: list[str]) -> bool:
    if "checkpoint_ns" in columns:  # A checkpointer has further tables with this column, which its saver reads.
        return _CHECKPOINT_COLUMNS.issubset(columns)

    def has_column(*known: str) -> bool:
        return bool(matching_fields(dict.fromkeys(columns), known))

    has_split_messages = has_column(*messages.ROLE) and has_column(*messages.CONTENT)
    has_whole_messages = has_column(*fields.CONVERSATION) and has_column(*messages.WRAPPERS, *LISTS, "content")
    return has_split_messages or has_whole_messages or "messages" in columns


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_TABLES]) or "none"


def _connected(source: Path | URL) -> AbstractContextManager[Connection]:
    return _connected_to_sqlite(source) if isinstance(source, Path) else _connected_to_postgres(source)


@contextmanager
def _connected_to_sqlite(path: Path) -> Iterator[Connection]:
    # With no log beside the file, nobody is writing to it. Reading it as immutable then leaves no files behind.
    is_idle = not any(Path(f"{path.resolve()}{suffix}").exists() for suffix in ("-wal", "-journal"))
    address = f"{path.resolve().as_uri()}?mode=ro"
    if is_idle:
        address += "&immutable=1"
    modified = path.stat().st_mtime_ns
    engine = sqlalchemy.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True, timeout=_WAIT_SECONDS), poolclass=NullPool
    )
    with _as_message_error(path, engine), engine.connect() as connection:
        yield connection
    if is_idle and path.stat().st_mtime_ns != modified:
        raise MessageError(f"{path} changed while it was read. Try again, or read a copy made with `.backup`.")


@contextmanager
def _connected_to_postgres(source: URL) -> Iterator[Connection]:
    url, search_path = without_search_path(source)
    with needs("PostgreSQL", extra="postgres"):
        engine = sqlalchemy.create_engine(
            url,
            connect_args={"prepare_threshold": None},
            execution_options={"postgresql_readonly": True, "isolation_level": "REPEATABLE READ"},
            poolclass=NullPool,
        )
    with _as_message_error(source, engine), engine.connect() as connection:
        if search_path:
            connection.exec_driver_sql("SELECT set_config('search_path', %s, true)", (search_path,))
        yield connection


@contextmanager
def _as_message_error(source: Path | URL, engine: Engine) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        # Later lines, and SQLite's "with text ...", quote what the database holds.
        first_line = str(getattr(error, "orig", None) or error).partition("\n")[0]
        cause = first_line.partition(" with text ")[0]
        raise MessageError(f"Cannot read {name_of(source)}: {cause}. Check the database and its address.") from None
