"""The tables. docs/storage.md says what each holds."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, text

METADATA = MetaData()

_HAS_KEY = text("key IS NOT NULL")

# These are the tables as format 1 made them. What later formats added follows below.
META = Table(
    "unlost_meta",
    METADATA,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
TAPES = Table(
    "unlost_tapes",
    METADATA,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("owner", Text),
    Column("base_id", Integer),
    Column("base_seq", BigInteger, nullable=False),
    Column("head", BigInteger, nullable=False),
    Column("scope", Text, nullable=False),
    Column("index_key", Text, nullable=False),
    Column("indexed", BigInteger, nullable=False),
    Column("passages", BigInteger, nullable=False),
    Column("words", BigInteger, nullable=False),
    Index("unlost_tapes_by_name", "kind", "name", unique=True),
    Index("unlost_tapes_by_owner", "owner"),
    sqlite_autoincrement=True,
)
ENTRIES = Table(
    "unlost_entries",
    METADATA,
    Column("tape", Integer, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("key", Text),
    Column("digest", Text),
    Column("source", Text),
    Column("counted_by", Text),
    Column("tokens", Integer),
    Column("body", Text, nullable=False),
    Index("unlost_entries_by_kind", "tape", "kind", "seq"),
    Index("unlost_entries_by_key", "tape", "key", "seq", sqlite_where=_HAS_KEY, postgresql_where=_HAS_KEY),
)
PASSAGES = Table(
    "unlost_passages",
    METADATA,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("start", Integer, nullable=False),
    Column("stop", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("terms", Text, nullable=False),
)
PURGES = Table("unlost_purges", METADATA, Column("index_key", Text, primary_key=True))

FIRST_FORMAT = [table.to_metadata(MetaData()) for table in METADATA.sorted_tables]
"""Copies of the tables, taken before the later columns are added. The first migration creates these."""

SECOND_FORMAT: dict[Table, list["Column[Any]"]] = {
    ENTRIES: [Column("offset", Integer, nullable=False, server_default=text("0"))],
    PASSAGES: [
        Column("offset", Integer, nullable=False, server_default=text("0")),
        Column("name", Text, nullable=False, server_default=""),
    ],
}
"""The columns that format 2 added."""

for _table, _columns in SECOND_FORMAT.items():
    for _column in _columns:
        _table.append_column(_column)
TAPES_BY_BASE = Index("unlost_tapes_by_base", TAPES.c.base_id)
