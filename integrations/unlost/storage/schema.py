"""The tables. docs/storage.md says what each holds."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, text

METADATA = MetaData()


def _required(kind: Any, *names: str) -> list["Column[Any]"]:
    return [Column(name, kind, nullable=False) for name in names]


_KEYED = text("key IS NOT NULL")

META = Table("unlost_meta", METADATA, Column("key", Text, primary_key=True), *_required(Text, "value"))
TAPES = Table(
    "unlost_tapes",
    METADATA,
    Column("id", Integer, primary_key=True),
    *_required(Text, "kind", "name"),
    Column("owner", Text),
    Column("base_id", Integer),
    *_required(BigInteger, "base_seq", "head"),
    *_required(Text, "scope", "index_key"),
    *_required(BigInteger, "indexed", "passages", "words"),
    Index("unlost_tapes_by_name", "kind", "name", unique=True),
    Index("unlost_tapes_by_owner", "owner"),
    sqlite_autoincrement=True,
)
ENTRIES = Table(
    "unlost_entries",
    METADATA,
    Column("tape", Integer, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    *_required(Text, "kind"),
    *_required(BigInteger, "at"),
    *(Column(name, Text) for name in ("key", "digest", "source", "counted_by")),
    Column("tokens", Integer),
    *_required(Text, "body"),
    Index("unlost_entries_by_kind", "tape", "kind", "seq"),
    Index("unlost_entries_by_key", "tape", "key", "seq", sqlite_where=_KEYED, postgresql_where=_KEYED),
)
PASSAGES = Table(
    "unlost_passages",
    METADATA,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    *_required(BigInteger, "seq", "at"),
    *_required(Integer, "start", "stop"),
    *_required(Text, "kind", "text", "terms"),
)
PURGES = Table("unlost_purges", METADATA, Column("index_key", Text, primary_key=True))

FIRST_FORMAT = [table.to_metadata(MetaData()) for table in METADATA.sorted_tables]

SECOND_FORMAT: dict[Table, list["Column[Any]"]] = {
    ENTRIES: [Column("offset", Integer, nullable=False, server_default=text("0"))],
    PASSAGES: [
        Column("offset", Integer, nullable=False, server_default=text("0")),
        Column("name", Text, nullable=False, server_default=""),
    ],
}
for _table, _columns in SECOND_FORMAT.items():
    for _column in _columns:
        _table.append_column(_column)
TAPES_BY_BASE = Index("unlost_tapes_by_base", TAPES.c.base_id)
