"""Reads the messages in another program's SQLite or PostgreSQL database, which is opened read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, NullPool
from sqlalchemy.exc import SQLAlchemyError

from unlost.data.sources import fields, messages, shapes
from unlost.data.sources.fields import pick
from unlost.errors import MessageError, needs
from unlost.storage.locations import without_search_path
from unlost.support import entry_points

_CHECKPOINTS = {"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint"}


def is_sqlite(path: Path) -> bool:
    """SQLite itself is asked: closing a file that was opened in any other way drops this process's locks on it."""
    if not path.is_file() or path.stat().st_size < 512:
        return False
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return "malformed" in str(error)
    return True


def name_of(source: Path | URL) -> str:
    return str(source) if isinstance(source, Path) else source.set(query={}).render_as_string(hide_password=True)


def holds_unlost(source: Path | URL) -> bool:
    with _connected(source) as connection:
        return sqlalchemy.inspect(connection).has_table("unlost_tapes")


def records(source: Path | URL, table: str | None) -> Iterator[tuple[str, Any]]:
    """Each row or thread, with its place."""
    with _connected(source) as connection:
        inspector = sqlalchemy.inspect(connection)
        names = [*inspector.get_table_names(), *inspector.get_view_names()]
        if table is not None and table not in names:
            raise MessageError(f"{name_of(source)} has no table {table!r}. Pass --table with one of {_listed(names)}.")
        columns = {name: [one["name"] for one in inspector.get_columns(name)] for name in ([table] if table else names)}
        table = table or _only_table(name_of(source), columns)
        place = f"{name_of(source)}, table {table}"
        if set(columns[table]) >= _CHECKPOINTS:
            threads = entry_points.load("readers", "langgraph", "A database of LangGraph checkpoints")
            for thread in threads(connection.connection.driver_connection):
                yield f"{place}, thread {thread['thread_id']!r:.60}", thread
            return
        keys = inspector.get_pk_constraint(table)["constrained_columns"]
        # Untyped columns, so that values come as they are stored.
        query = sqlalchemy.select(sqlalchemy.table(table, *map(sqlalchemy.column, columns[table])))
        if connection.dialect.name != "sqlite":  # SQLite gives rows in the order of their insertion.
            counted = [one["name"] for one in inspector.get_columns(table) if one.get("autoincrement")]
            query = query.order_by(*(sqlalchemy.column(key) for key in keys if key in counted))
        for number, row in enumerate(connection.execute(query, execution_options={"yield_per": 200}).mappings(), 1):
            yield f"{place}, row {number}", {key: _plain(value) for key, value in row.items()}


def _plain(value: Any) -> Any:
    return value if value is None or isinstance(value, str | bytes | int | float | list | dict | date) else str(value)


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
    record = dict.fromkeys(columns)
    if "checkpoint_ns" in record:  # A checkpointer has further tables, which its saver reads.
        return record.keys() >= _CHECKPOINTS
    spoken = any(pick(record, messages.ROLE[:-1])) and any(pick(record, messages.CONTENT))
    held = any(pick(record, fields.CONVERSATION)) and any(pick(record, (*messages.WRAPPERS, *shapes.LISTS, "content")))
    return spoken or held or "messages" in record


def _listed(names: list[str]) -> str:
    return ", ".join(names[:20]) or "none"


@contextmanager
def _connected(source: Path | URL) -> Iterator[Connection]:
    changed = search_path = None
    if isinstance(source, Path):
        # With no log beside it nobody is writing, and reading it as immutable leaves no files behind.
        idle = not any(Path(f"{source.resolve()}-{end}").exists() for end in ("wal", "journal"))
        address = f"{source.resolve().as_uri()}?mode=ro{'&immutable=1' * idle}"
        changed = source.stat().st_mtime_ns if idle else None
        engine = sqlalchemy.create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(address, uri=True, timeout=60), poolclass=NullPool
        )
    else:
        url, search_path = without_search_path(source)
        with needs("PostgreSQL", extra="postgres"):
            engine = sqlalchemy.create_engine(
                url,
                connect_args={"prepare_threshold": None},
                execution_options={"postgresql_readonly": True, "isolation_level": "REPEATABLE READ"},
                poolclass=NullPool,
            )
    try:
        with engine.connect() as connection:
            if search_path:
                connection.exec_driver_sql("SELECT set_config('search_path', %s, true)", (search_path,))
            yield connection
    except (SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        cause = str(getattr(error, "orig", None) or error).partition("\n")[0].partition(" with text ")[0]
        raise MessageError(f"Cannot read {name_of(source)}: {cause}. Check the database and its address.") from None
    if isinstance(source, Path) and changed not in (None, source.stat().st_mtime_ns):
        raise MessageError(f"{source} changed while it was read. Try again, or read a copy made with `.backup`.")
